//! Showing and discarding a task's worktree.

use axum::Json;
use axum::extract::State;
use worktrees::Detail;

use crate::api::{Diff, DiffQuery, Discarded, Worktree};
use crate::caller::{Caller, Operator};
use crate::context::Api;
use crate::error::{Answer, ApiError};
use crate::extract::{Addressed, Query};

pub(super) async fn diff(
    State(api): State<Api>,
    caller: Caller,
    Addressed(id): Addressed,
    Query(query): Query<DiffQuery>,
) -> Answer<Diff> {
    let detail = match query {
        DiffQuery { stat: true, .. } => Detail::Files,
        DiffQuery { whole: true, .. } => Detail::WholePatch,
        _ => Detail::Patch,
    };
    let diff = match (query.file, query.to) {
        (Some(path), None) if detail == Detail::Patch => api.service.diff_of(id, path).await?,
        (Some(_), _) => return Err(ApiError::bad_request("`file` goes with no other option")),
        (None, Some(to)) => {
            api.service.must_reach(&caller, Some(to))?;
            api.service.diff_between(id, to, detail).await?
        }
        (None, None) => api.service.diff(id, detail).await?,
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
