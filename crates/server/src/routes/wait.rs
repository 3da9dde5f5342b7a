//! Waiting for tasks. A client that hangs up drops the wait.

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::State;
use dispatch_state::{Filter, Snapshot, Status, Task, TaskId, View};
use dispatcher::{Cause, Rest, Selection};

use super::standing::{alone, deepest_step, standing};
use super::steer::{MAX_SELECTION_MIB, selection};
use crate::api::{Outcome, Standing, Wait, Waited, WorkSummary};
use crate::caller::Caller;
use crate::context::Api;
use crate::error::{Answer, ApiError};
use crate::extract::Body;

/// How many open tasks a timeout names, and how many reviews an answer does.
const MAX_NAMED: usize = 20;
/// How many of the tasks that did not succeed are followed down to their deepest step.
const MAX_FOLLOWED: usize = 1000;

/// A task that did not succeed, and its place in the answer.
struct Troubled {
    place: usize,
    task: Task,
    cause: Cause,
}

pub(super) async fn wait(
    State(api): State<Api>,
    caller: Caller,
    Body(wait): Body<Wait, MAX_SELECTION_MIB>,
) -> Answer<Waited> {
    let tasks = selection(wait.select)?;
    let waiting = api.while_open(api.service.wait_as(
        &caller,
        tasks.clone(),
        wait.run_token.as_deref(),
        wait.timeout.is_some(),
    ));
    let rests = match wait.timeout {
        Some(timeout) => tokio::time::timeout(timeout.get(), waiting).await,
        None => Ok(waiting.await),
    };
    if let Ok(rests) = rests {
        let (rests, service) = (rests??, api.service.clone());
        let read = move |view: &Snapshot| {
            at_rest(view, rests, |task| WorkSummary::read(&service, view, task))
        };
        let (mut waited, troubled) = api.read(read).await?;
        for Troubled { place, task, cause } in troubled {
            waited.tasks[place].step = deepest_step(&api, &task, &cause).await?;
        }
        return Ok(Json(waited));
    }
    let mut open = Vec::new();
    for id in api.read(move |view| still_open(view, tasks)).await? {
        open.push(standing(&api, id).await?);
    }
    Ok(Json(Waited { outcome: Outcome::TimedOut, tasks: open, reviews: Vec::new() }))
}

/// Builds the answer to a wait that has ended. A task that retention has removed since then counts
/// only for the outcome.
fn at_rest(
    view: &Snapshot,
    rests: Vec<Rest>,
    work_of: impl Fn(&Task) -> Option<WorkSummary>,
) -> Result<(Waited, Vec<Troubled>), ApiError> {
    let outcome = |rest: &Rest| match rest.held_by.map_or(rest.status, |(_, status)| status) {
        Status::Done | Status::Skipped => Outcome::Done,
        Status::Review => Outcome::Review,
        _ => Outcome::Failed,
    };
    let holders = rests.iter().filter_map(|rest| rest.held_by);
    let reviews: BTreeSet<_> =
        holders.filter(|(_, status)| *status == Status::Review).map(|(task, _)| task).collect();
    let mut waited = Waited {
        reviews: reviews.into_iter().take(MAX_NAMED).collect(),
        outcome: rests.iter().map(outcome).max().unwrap_or(Outcome::Done),
        tasks: Vec::new(),
    };
    let mut troubled = Vec::new();
    for rest in rests {
        let Some(task) = view.task_if_kept(rest.task)? else { continue };
        if !rest.status.satisfies_dependents() && troubled.len() < MAX_FOLLOWED {
            let (place, task, cause) = (waited.tasks.len(), task.clone(), rest.cause.clone());
            troubled.push(Troubled { place, task, cause });
        }
        let work = work_of(&task);
        waited.tasks.push(Standing { work, ..standing_at_rest(task, &rest) });
    }
    Ok((waited, troubled))
}

fn standing_at_rest(task: Task, rest: &Rest) -> Standing {
    let mut standing = Standing { status: rest.status, ..alone(task, &rest.cause) };
    let is_unnamed = |(holder, _): &(TaskId, Status)| {
        ![Some(rest.task), rest.cause.task()].contains(&Some(*holder))
    };
    if let Some((holder, status)) = rest.held_by.filter(is_unnamed) {
        standing.cause.message += &format!("; held up by task {holder}, which is {status}");
    }
    standing
}

fn still_open(view: &Snapshot, tasks: Selection) -> Result<Vec<TaskId>, ApiError> {
    Ok(match tasks {
        Selection::Tasks(ids) => {
            let is_open = |id: &TaskId| view.task(*id).is_ok_and(|task| !task.status.has_ended());
            ids.into_iter().filter(is_open).take(MAX_NAMED).collect()
        }
        Selection::Matching { group, statuses, .. } => {
            let statuses = if statuses.is_empty() { Status::OPEN } else { &statuses };
            let filter = Filter::new().statuses(statuses).limit(MAX_NAMED);
            view.task_ids(&group.into_iter().fold(filter, Filter::group))?
        }
        _ => Vec::new(),
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use dispatch_state::{DispatchState, Kind, NewTask};
    use dispatcher::{Dispatcher, Sweep};

    use super::*;

    #[tokio::test]
    async fn a_cancelled_task_that_is_removed_at_once_still_fails_the_wait() {
        let folder = tempfile::tempdir().unwrap();
        let state = DispatchState::open(folder.path().join("ledger.redb")).unwrap();
        let dispatcher = Dispatcher::builder(state.clone()).start();
        let task = dispatcher.submit(NewTask::new(Kind::External, "resize")).await.unwrap().id;
        dispatcher.cancel(task).await.unwrap();
        let rests = dispatcher.wait(task).await.unwrap();
        dispatcher.forget_history(Sweep::older_than(Duration::ZERO), |_| false).await.unwrap();

        let (waited, _) = at_rest(&state.snapshot().unwrap(), rests, |_| None).unwrap();

        assert_eq!((waited.outcome, waited.tasks.len()), (Outcome::Failed, 0));
    }
}
