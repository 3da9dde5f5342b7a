//! Waiting for tasks. A client that hangs up drops the wait.

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use dispatch_state::{Filter, Snapshot, Status, TaskId, Token, View};
use dispatcher::{Rest, Selection};

use super::steer::{MAX_SELECTION_MIB, selection};
use super::tasks::{alone, deepest_step, standing};
use crate::api::{Outcome, Wait, Waited};
use crate::caller::Caller;
use crate::context::Api;
use crate::error::{Answer, ApiError};
use crate::extract::Body;

/// How many open tasks a timeout names, and how many reviews an answer does.
const MAX_NAMED: usize = 20;
/// How many of the tasks that did not succeed are followed down to their deepest step.
const MAX_FOLLOWED: usize = 1000;

pub(super) async fn wait(
    State(api): State<Api>,
    caller: Caller,
    Body(wait): Body<Wait, MAX_SELECTION_MIB>,
) -> Answer<Waited> {
    let tasks = selection(wait.select, &caller, &api)?;
    if let Selection::Matching { group: Some(group), .. } = &tasks
        && api.snapshot()?.group_counts(group)?.total() == 0
    {
        let message = format!("no task is in group `{group}`");
        return Err(ApiError::new(StatusCode::NOT_FOUND, "no_such_group", message));
    }
    let lender = caller.token().or_else(|| known_token(&api, wait.run_token.as_deref()?));
    let waiting = api.while_open(async {
        match lender {
            Some(token) => api.dispatcher.wait_as(token, tasks.clone()).await,
            None => api.dispatcher.wait(tasks.clone()).await,
        }
    });
    let rests = match wait.timeout {
        Some(timeout) => tokio::time::timeout(timeout.get(), waiting).await,
        None => Ok(waiting.await),
    };
    if let Ok(rests) = rests {
        let mut rests = rests??;
        let described = api.read(move |view| {
            // Retention may have removed one since.
            rests
                .retain(|rest| !rest.status.satisfies_dependents() || view.task(rest.task).is_ok());
            Ok((at_rest(view, &rests)?, rests))
        });
        let (mut waited, rests) = described.await?;
        let pairs = waited.tasks.iter_mut().zip(&rests);
        let troubled = pairs.filter(|(_, rest)| !rest.status.satisfies_dependents());
        for (standing, rest) in Vec::from_iter(troubled.take(MAX_FOLLOWED)) {
            let task = api.snapshot()?.task(rest.task)?;
            standing.step = deepest_step(&api, &task, &rest.cause).await?;
        }
        return Ok(Json(waited));
    }
    let mut open = Vec::new();
    for id in api.read(move |view| still_open(view, tasks)).await? {
        open.push(standing(&api, id).await?);
    }
    Ok(Json(Waited { outcome: Outcome::TimedOut, tasks: open, reviews: Vec::new() }))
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
        let mut standing = alone(view.task(rest.task)?, &rest.cause);
        standing.status = rest.status;
        let is_unnamed = |(holder, _): &(TaskId, Status)| {
            ![Some(rest.task), rest.cause.task()].contains(&Some(*holder))
        };
        if let Some((holder, status)) = rest.held_by.filter(is_unnamed) {
            standing.cause.message += &format!("; held up by task {holder}, which is {status}");
        }
        Ok(standing)
    };
    let holders = rests.iter().filter_map(|rest| rest.held_by);
    let reviews: BTreeSet<_> =
        holders.filter(|(_, status)| *status == Status::Review).map(|(task, _)| task).collect();
    Ok(Waited {
        reviews: reviews.into_iter().take(MAX_NAMED).collect(),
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
        Selection::Matching { group, statuses, .. } => {
            let statuses = if statuses.is_empty() { Status::OPEN } else { &statuses };
            let filter = Filter::new().statuses(statuses).limit(MAX_NAMED);
            view.task_ids(&group.into_iter().fold(filter, Filter::group))?
        }
        _ => Vec::new(),
    })
}
