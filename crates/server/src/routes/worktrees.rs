//! The diff of a task's worktree.

use axum::Json;
use axum::extract::State;
use worktrees::Detail;

use crate::api::{Diff, DiffQuery, Worktree};
use crate::context::Api;
use crate::error::Answer;
use crate::extract::{Addressed, Query};

pub(super) async fn diff(
    State(api): State<Api>,
    Addressed(id): Addressed,
    Query(query): Query<DiffQuery>,
) -> Answer<Diff> {
    let diff = api.service.diff(id, if query.stat { Detail::Files } else { Detail::Patch }).await?;
    Ok(Json(Diff {
        worktree: Worktree::of(&api.service.worktree(id)?),
        from: diff.from,
        files: diff.files.into_iter().map(Into::into).collect(),
        patch: (!query.stat).then_some(diff.patch),
        truncated: diff.truncated,
    }))
}
