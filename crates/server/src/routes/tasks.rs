//! Looking at tasks.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use dispatch_state::{self as ledger, Filter, Kind, Reason, Snapshot, TaskId, View};
use dispatcher::Cause;

use super::tree::name_of;
use super::{page, page_size};
use crate::api::{Explanation, Page, Standing, Summary, Task, TaskQuery, WorkSummary, Worktree};
use crate::caller::Caller;
use crate::context::Api;
use crate::error::{Answer, ApiError};
use crate::extract::{Addressed, Query};

/// A page ends early once it holds this much, since one output alone can be a mebibyte.
pub(super) const MAX_PAGE_BYTES: usize = 4 << 20;

pub(super) async fn list(
    State(api): State<Api>,
    caller: Caller,
    Query(query): Query<TaskQuery>,
) -> Answer<Page<Task>> {
    api.service.must_reach(&caller, query.parent)?;
    Arc::clone(&api)
        .read(move |view| {
            let ids = select(view, query)?;
            let (mut items, mut bytes) = (Vec::new(), 0);
            for id in &ids.items {
                let task = described(&api, view, *id)?;
                bytes += task.weight();
                items.push(task);
                if bytes > MAX_PAGE_BYTES {
                    break;
                }
            }
            Ok(Json(Page { more: ids.more || items.len() < ids.items.len(), items }))
        })
        .await
}

pub(super) async fn summaries(
    State(api): State<Api>,
    caller: Caller,
    Query(query): Query<TaskQuery>,
) -> Answer<Page<Summary>> {
    api.service.must_reach(&caller, query.parent)?;
    let service = api.service.clone();
    api.read(move |view| {
        let Page { items, more } = select(view, query)?;
        let rows = items.into_iter().map(|id| Summary::with_work(&service, view, view.task(id)?));
        Ok(Json(Page { items: rows.collect::<Result<_, _>>()?, more }))
    })
    .await
}

pub(super) async fn show(State(api): State<Api>, Addressed(id): Addressed) -> Answer<Task> {
    current(&api, id).await
}

pub(super) async fn why(State(api): State<Api>, Addressed(id): Addressed) -> Answer<Standing> {
    standing(&api, id).await.map(Json)
}

pub(super) async fn current(api: &Api, id: TaskId) -> Answer<Task> {
    let shared = Arc::clone(api);
    api.read(move |view| described(&shared, view, id).map(Json)).await
}

/// An embedder's workspace may be of another kind than a worktree, and is then not shown.
fn described(api: &Api, view: &Snapshot, id: TaskId) -> Result<Task, ApiError> {
    let row = view.task(id)?;
    let tree = api.service.worktree_of(view, &row).ok().flatten();
    let shown =
        |tree| Worktree { work: WorkSummary::read(&api.service, view, &row), ..Worktree::of(tree) };
    let mut task = Task { worktree: tree.as_ref().map(shown), ..Task::read(view, row.clone())? };
    task.options.sandbox =
        api.service.sandbox_of(view, &row, task.options.sandbox.take()).ok().flatten();
    Ok(task)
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

pub(super) fn alone(task: ledger::Task, cause: &Cause) -> Standing {
    let cause = Explanation::new(cause.name(), &cause.told_of(&task));
    Standing { id: task.id, title: task.title, status: task.status, cause, step: None, work: None }
}

/// Always a child, so a walk by this ends.
fn step_to_follow(task: &ledger::Task, cause: &Cause) -> Option<TaskId> {
    match cause {
        _ if task.kind != Kind::Workflow => None,
        Cause::Dependency { .. } => None,
        Cause::Ended { reason: Some(Reason::StepFailed { task, .. }), .. } => Some(*task),
        _ => cause.task(),
    }
}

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

fn select(view: &Snapshot, query: TaskQuery) -> Result<Page<TaskId>, ApiError> {
    query.parent.map(|parent| view.task(parent)).transpose()?;
    let size = page_size(query.limit);
    let mut filter = Filter::new().statuses(&query.status.0).limit(size + 1);
    filter = query.group.into_iter().fold(filter, Filter::group);
    filter = query.parent.into_iter().fold(filter, Filter::parent);
    filter = query.beyond.into_iter().fold(filter, Filter::beyond);
    if query.newest_first {
        filter = filter.newest_first();
    }
    Ok(page(view.task_ids(&filter)?, size))
}
