//! Waiting for tasks. A client that hangs up drops the wait.

use axum::Json;
use axum::extract::State;
use dispatch_state::{Filter, Snapshot, Status, TaskId, Token, View};
use dispatcher::{Rest, Selection};

use super::steer::{MAX_SELECTION_MIB, selection};
use super::tasks::standing;
use crate::api::{Explanation, Outcome, Standing, Wait, Waited};
use crate::caller::Caller;
use crate::context::Api;
use crate::error::{Answer, ApiError};
use crate::extract::Body;

/// How many of the tasks that are still open a timeout names.
const MAX_NAMED: usize = 20;

pub(super) async fn wait(
    State(api): State<Api>,
    caller: Caller,
    Body(wait): Body<Wait, MAX_SELECTION_MIB>,
) -> Answer<Waited> {
    let tasks = selection(wait.select, &caller, &api)?;
    let lender = caller.token().or_else(|| known_token(&api, wait.run_token.as_deref()?));
    let waiting = api.while_open(api.dispatcher.wait(tasks.clone(), lender));
    let rests = match wait.timeout {
        Some(timeout) => tokio::time::timeout(timeout.get(), waiting).await,
        None => Ok(waiting.await),
    };
    if let Ok(rests) = rests {
        let rests = rests??;
        return api.read(move |view| at_rest(view, &rests).map(Json)).await;
    }
    let mut open = Vec::new();
    for id in api.read(move |view| still_open(view, tasks)).await? {
        open.push(standing(&api, id).await?);
    }
    Ok(Json(Waited { outcome: Outcome::TimedOut, tasks: open }))
}

/// A run of one home may wait for tasks of another, where it has nothing to lend.
fn known_token(api: &Api, text: &str) -> Option<Token> {
    text.parse().ok().filter(|token| api.snapshot().is_ok_and(|view| view.run_of(token).is_ok()))
}

fn at_rest(view: &Snapshot, rests: &[Rest]) -> Result<Waited, ApiError> {
    let outcome = |rest: &Rest| match rest.held_by.map_or(rest.status, |(_, status)| status) {
        Status::Done | Status::Skipped => Outcome::Done,
        Status::Review => Outcome::Review,
        _ => Outcome::Failed,
    };
    let standing = |rest: &Rest| {
        let mut cause = Explanation::new(rest.cause.name(), &rest.cause);
        let is_unnamed = |(holder, _): &(TaskId, Status)| {
            ![Some(rest.task), rest.cause.task()].contains(&Some(*holder))
        };
        if let Some((holder, status)) = rest.held_by.filter(is_unnamed) {
            cause.message += &format!("; held up by task {holder}, which is {status}");
        }
        Ok(Standing {
            id: rest.task,
            title: view.task(rest.task)?.title,
            status: rest.status,
            cause,
            step: None,
        })
    };
    Ok(Waited {
        outcome: rests.iter().map(outcome).max().unwrap_or(Outcome::Done),
        tasks: rests.iter().map(standing).collect::<Result<_, ApiError>>()?,
    })
}

fn still_open(view: &Snapshot, tasks: Selection) -> Result<Vec<TaskId>, ApiError> {
    Ok(match tasks {
        Selection::Tasks(ids) => {
            let is_open = |id: &TaskId| view.task(*id).is_ok_and(|task| !task.status.has_ended());
            ids.into_iter().filter(is_open).take(MAX_NAMED).collect()
        }
        Selection::Matching { group, statuses } => {
            let statuses = if statuses.is_empty() { Status::OPEN } else { &statuses };
            let filter = Filter::new().statuses(statuses).limit(MAX_NAMED);
            view.task_ids(&group.into_iter().fold(filter, Filter::group))?
        }
        _ => Vec::new(),
    })
}
