//! Showing and discarding a task's worktree.

use axum::Json;
use axum::extract::State;
use worktrees::Detail;

use crate::api::{Diff, DiffQuery, Discarded, Worktree};
use crate::caller::{Caller, Operator};
use crate::context::Api;
use crate::error::Answer;
use crate::extract::{Addressed, Query};

pub(super) async fn diff(
    State(api): State<Api>,
    caller: Caller,
    Addressed(id): Addressed,
    Query(query): Query<DiffQuery>,
) -> Answer<Diff> {
    let detail = if query.stat { Detail::Files } else { Detail::Patch };
    let diff = match query.to {
        Some(to) => {
            api.service.must_reach(&caller, Some(to))?;
            api.service.diff_between(id, to, detail).await?
        }
        None => api.service.diff(id, detail).await?,
    };
    Ok(Json(Diff {
        worktree: Worktree::of(&api.service.worktree(id)?),
        from: diff.from,
        tree: diff.tree,
        files: diff.files.into_iter().map(Into::into).collect(),
        patch: (!query.stat).then_some(diff.patch),
        truncated: diff.truncated,
    }))
}

pub(super) async fn discard(
    State(api): State<Api>,
    _: Operator,
    Addressed(id): Addressed,
) -> Answer<Discarded> {
    Ok(Json(Discarded { id, commit: api.service.discard(id).await? }))
}
