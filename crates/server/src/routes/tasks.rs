//! Looking at tasks.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use dispatch_state::{Filter, Snapshot, TaskId, View};

use super::{page, page_size};
use crate::api::{Page, Summary, Task, TaskQuery, WorkSummary, Worktree};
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

pub(super) async fn current(api: &Api, id: TaskId) -> Answer<Task> {
    let shared = Arc::clone(api);
    api.read(move |view| described(&shared, view, id).map(Json)).await
}

/// Reads all that is shown of a task. An embedder's workspace that is not a worktree is left out.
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
