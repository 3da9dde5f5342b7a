//! Where a task stands, and why.

use axum::Json;
use axum::extract::State;
use dispatch_state::{self as ledger, Kind, Reason, TaskId, View};
use dispatcher::Cause;

use super::tree::name_of;
use crate::api::{Explanation, Standing, WorkSummary};
use crate::context::Api;
use crate::error::{Answer, ApiError};
use crate::extract::Addressed;

pub(super) async fn why(State(api): State<Api>, Addressed(id): Addressed) -> Answer<Standing> {
    standing(&api, id).await.map(Json)
}

pub(super) async fn standing(api: &Api, id: TaskId) -> Result<Standing, ApiError> {
    let (task, cause) = look(api, id).await?;
    let (service, row) = (api.service.clone(), task.clone());
    let work = match task.workspace() {
        Some(_) => api.read(move |view| Ok(WorkSummary::read(&service, view, &row))).await?,
        None => None,
    };
    Ok(Standing { step: deepest_step(api, &task, &cause).await?, work, ..alone(task, &cause) })
}

/// Follows a workflow's cause down to the step that it comes from.
pub(super) async fn deepest_step(
    api: &Api,
    task: &ledger::Task,
    cause: &Cause,
) -> Result<Option<Box<Standing>>, ApiError> {
    let (mut path, mut deepest) = (Vec::new(), None);
    let mut next = step_to_follow(task, cause);
    while let Some(id) = next {
        let (step, cause) = look(api, id).await?;
        // An item is named after its map, so the map's own name adds nothing.
        if step.step.as_ref().is_some_and(|step| step.item.is_some()) {
            path.pop();
        }
        path.push(name_of(&step));
        next = step_to_follow(&step, &cause);
        deepest = Some(Box::new(Standing { title: path.join("/"), ..alone(step, &cause) }));
    }
    Ok(deepest)
}

/// Says where a task stands, without its step or its work.
pub(super) fn alone(task: ledger::Task, cause: &Cause) -> Standing {
    let cause = Explanation::new(cause.name(), &cause.told_of(&task));
    let (id, status, cancelling) = (task.id, task.status, task.cancelling.is_some());
    Standing { id, title: task.title, status, cause, cancelling, step: None, work: None }
}

/// Returns the step that a workflow's cause names. It is always a child, so a walk by this ends.
fn step_to_follow(task: &ledger::Task, cause: &Cause) -> Option<TaskId> {
    match cause {
        _ if task.kind != Kind::Workflow => None,
        Cause::Dependency { .. } => None,
        Cause::Ended { reason: Some(Reason::StepFailed { task, .. }), .. } => Some(*task),
        _ => cause.task(),
    }
}

/// Reads a task together with its cause.
pub(super) async fn look(api: &Api, id: TaskId) -> Result<(ledger::Task, Cause), ApiError> {
    // The cause comes from a snapshot of its own, so a status that changed meanwhile may not fit it.
    const MAX_LOOKS: usize = 8;
    let mut looks = 0;
    loop {
        let before = api.snapshot()?.task(id)?;
        let cause = api.dispatcher().why(id).await?;
        looks += 1;
        if looks == MAX_LOOKS || api.snapshot()?.task(id)?.version == before.version {
            return Ok((before, cause));
        }
    }
}
