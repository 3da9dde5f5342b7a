//! Removing what ended tasks have left behind.

use axum::Json;
use axum::extract::State;
use dispatch_state::{Refusal, StateError, TaskId, View};
use worktrees::{Removal, Worktrees};

use super::worktrees::worktree_of;
use crate::api::{Clean, Cleaned, Explanation, KeptWorktree, WorktreesCleaned};
use crate::caller::Operator;
use crate::context::{Api, aside};
use crate::error::{Answer, ApiError};
use crate::extract::Body;

pub(super) async fn clean(
    State(api): State<Api>,
    _: Operator,
    Body(terms): Body<Clean>,
) -> Answer<Cleaned> {
    aside(move || {
        let worktrees = api.worktrees.as_ref().map(|all| clean_worktrees(&api, all, &terms));
        let worktrees = worktrees.transpose()?.unwrap_or_default();
        Ok(Json(Cleaned { dry_run: terms.dry_run, worktrees }))
    })
    .await
}

/// A fault with one worktree keeps that one, and stops no other.
fn clean_worktrees(
    api: &Api,
    worktrees: &Worktrees,
    terms: &Clean,
) -> Result<WorktreesCleaned, ApiError> {
    let mut cleaned = WorktreesCleaned::default();
    for task in worktrees.owners()? {
        if *api.closing.borrow() {
            return Err(ApiError::shutting_down());
        }
        let reasons = remove_worktree(api, task, terms)
            .unwrap_or_else(|fault| vec![Explanation::new("error", &fault.body.error.message)]);
        if reasons.is_empty() {
            cleaned.removed.push(task);
        } else {
            let folder = worktrees.folder(task).into();
            cleaned.kept.push(KeptWorktree { task, folder, reasons });
        }
    }
    Ok(cleaned)
}

/// Gives the reasons why it was not removed.
fn remove_worktree(api: &Api, id: TaskId, terms: &Clean) -> Result<Vec<Explanation>, ApiError> {
    let tree = {
        let view = api.snapshot()?;
        match view.task(id) {
            Err(StateError::Refused(Refusal::NoSuchTask(_))) => None,
            task => worktree_of(api, &view, &task?)?.filter(|tree| tree.owner() == id),
        }
    };
    let Some(tree) = tree else {
        return Ok(vec![Explanation::new("foreign", &"it was made for another ledger's task")]);
    };
    if let Some(reason) = still_needed(api, id, terms)? {
        return Ok(vec![reason]);
    }
    let removal = Removal::new().dry_run(terms.dry_run).ignored_files(terms.ignored);
    // Asked again under the worktree's lock, since the task may be retried at any moment.
    let kept = tree.remove(removal, || matches!(still_needed(api, id, terms), Ok(None)))?;
    Ok(kept.iter().map(|reason| Explanation::new(reason.name(), reason)).collect())
}

fn still_needed(api: &Api, id: TaskId, terms: &Clean) -> Result<Option<Explanation>, ApiError> {
    let view = api.snapshot()?;
    let task = view.task(id)?;
    if !task.status.has_ended() {
        return Ok(Some(Explanation::new(
            "open",
            &format!("its task's status is {}", task.status),
        )));
    }
    if task.live_run.is_some() || !topology::scope(&view, id)?.live_descendant_runs().is_empty() {
        return Ok(Some(Explanation::new("in_use", &"a run in it has not stopped yet")));
    }
    let ended = task.ended_at.unwrap_or(task.changed.wall);
    let age = view.now().wall.as_millis().saturating_sub(ended.as_millis());
    let limit = terms.older_than.filter(|limit| u128::from(age) < limit.get().as_millis());
    Ok(limit.map(|limit| Explanation::new("recent", &format!("its task ended under {limit} ago"))))
}
