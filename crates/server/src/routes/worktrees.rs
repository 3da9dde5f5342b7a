//! A task's worktree: asking for one, its diff, and its merge.

use std::path::{Path, PathBuf};

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use dispatch_state::{Kind, NewTask, StuckAfter, Task, TaskId, View};
use worktrees::{Detail, Origin, Worktree};

use crate::api::{self, Diff, DiffQuery, Submission};
use crate::context::{Api, aside};
use crate::error::{Answer, ApiError};
use crate::extract::{Addressed, Query};

pub(super) async fn diff(
    State(api): State<Api>,
    Addressed(id): Addressed,
    Query(query): Query<DiffQuery>,
) -> Answer<Diff> {
    let (_, tree) = with_worktree(&api, id)?;
    aside(move || {
        let diff = tree.diff(if query.stat { Detail::Files } else { Detail::Patch })?;
        Ok(Json(Diff {
            worktree: api::Worktree::of(&tree),
            from: diff.from,
            files: diff.files.into_iter().map(Into::into).collect(),
            patch: (!query.stat).then_some(diff.patch),
            truncated: diff.truncated,
        }))
    })
    .await
}

/// The merge checks the work as the task did: in its folder and environment, and within its limits.
pub(super) async fn merge(api: &Api, id: TaskId) -> Result<(), ApiError> {
    let (task, tree) = with_worktree(api, id)?;
    let title = format!("merge {} into {}", tree.branch(), tree.origin().base());
    // Spelled out, since a quiet command with the default would only raise an alert, and keep the slot.
    let threshold = api.dispatcher.settings().recovery.threshold(&task);
    let merge = NewTask::new(Kind::Command, title)
        .payload(tree.origin().merge_command().to_payload())
        .stuck_after(threshold.map_or(StuckAfter::Off, StuckAfter::After));
    api.dispatcher.merge(id, task.policy.timeout.into_iter().fold(merge, NewTask::timeout)).await?;
    Ok(())
}

/// Where a submission's own worktree starts from, if it is to have one.
pub(super) async fn origin_for(new: &Submission, api: &Api) -> Result<Option<Origin>, ApiError> {
    if !new.worktree {
        return Ok(None);
    }
    api.worktrees()?;
    let view = api.snapshot()?;
    let parent = new.parent.map(|parent| view.task(parent)).transpose()?;
    let shared = parent.map_or(Ok(None), |parent| api.worktree_of(&view, &parent))?;
    let cwd = new.cwd.as_ref().map(|cwd| PathBuf::from(cwd.as_os_str()));
    let check = new.check.clone();
    aside(move || match (shared, cwd) {
        (Some(shared), Some(cwd)) => must_cover(&shared, &cwd).map(|()| None),
        (Some(_), None) => Ok(None),
        (None, Some(cwd)) => {
            Ok(Some(check.into_iter().fold(Origin::discover(&cwd)?, Origin::checked_by)))
        }
        (None, None) => Err(ApiError::bad_request("a worktree needs a `cwd` in its repository")),
    })
    .await
}

fn with_worktree(api: &Api, id: TaskId) -> Result<(Task, Worktree), ApiError> {
    let view = api.snapshot()?;
    let task = view.task(id)?;
    let tree = api.worktree_of(&view, &task)?.ok_or_else(|| {
        let message = format!("task {id} has no worktree: it was added without --worktree");
        ApiError::new(StatusCode::CONFLICT, "no_worktree", message)
    })?;
    Ok((task, tree))
}

/// Outside its parent's repository, a child that asked for a worktree would get none.
fn must_cover(shared: &Worktree, cwd: &Path) -> Result<(), ApiError> {
    shared.place_of(cwd).map(drop).ok_or_else(|| {
        ApiError::bad_request(format!(
            "a child shares the worktree of task {}, and `{}` is not in that repository",
            shared.owner(),
            cwd.display()
        ))
    })
}
