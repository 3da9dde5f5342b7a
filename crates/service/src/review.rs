//! Reviewing a task: its diff, its rejection, and throwing its work away.

use dispatch_state::{Filter, Kind, Refusal, StateError, Status, Task, TaskId, View};
use worktrees::{Detail, Diff, Worktree};

use crate::error::Result;
use crate::{Service, ServiceError};

/// How many waiting gates are listed for one workflow.
const MAX_GATES: usize = 20;

impl Service {
    /// Finds a task's worktree, which may be an ancestor's.
    ///
    /// # Errors
    /// [`ServiceError::NoWorktree`], or when there is no such task.
    pub fn worktree(&self, task: TaskId) -> Result<Worktree, ServiceError> {
        let view = self.snapshot()?;
        self.worktree_of(&view, &view.task(task)?)?.ok_or(ServiceError::NoWorktree(task))
    }

    /// Shows all that has changed in a task's worktree, committed or not.
    ///
    /// # Errors
    /// As for [`worktree`](Self::worktree), or when git fails.
    pub async fn diff(&self, task: TaskId, detail: Detail) -> Result<Diff, ServiceError> {
        self.blocking(move |service| Ok(service.worktree(task)?.diff(detail)?)).await
    }

    /// Shows the changes to one file of a task's worktree.
    #[doc(hidden)]
    pub async fn diff_of(&self, task: TaskId, path: String) -> Result<Diff, ServiceError> {
        self.blocking(move |service| Ok(service.worktree(task)?.diff_of(&path)?)).await
    }

    /// Shows what would turn one task's files into another's.
    ///
    /// # Errors
    /// As for [`diff`](Self::diff), or when they are of different repositories.
    pub async fn diff_between(
        &self,
        from: TaskId,
        to: TaskId,
        detail: Detail,
    ) -> Result<Diff, ServiceError> {
        self.blocking(move |service| {
            Ok(service.worktree(from)?.diff_to(&service.worktree(to)?, detail)?)
        })
        .await
    }

    /// Rejects a task in review, which blocks it.
    ///
    /// # Errors
    /// As for [`approve`](Self::approve).
    pub async fn reject(&self, task: TaskId, reason: &str) -> Result<Task, ServiceError> {
        Ok(self.dispatcher.reject(self.under_review(task).await?, reason).await?)
    }

    /// Rejects a task in review and retries it. Its next run is told the reason.
    ///
    /// # Errors
    /// As for [`approve`](Self::approve).
    pub async fn send_back(&self, task: TaskId, reason: &str) -> Result<Task, ServiceError> {
        Ok(self.dispatcher.send_back(self.under_review(task).await?, reason).await?)
    }

    /// Cancels a task, and deletes its worktree and branch with all that they hold. Gives the
    /// branch's last commit.
    ///
    /// # Errors
    /// When the task has no worktree of its own, is being merged, or git fails.
    pub async fn discard(&self, id: TaskId) -> Result<Option<String>, ServiceError> {
        let tree = self.worktree(id)?;
        let cancelled = self.dispatcher.write(move |txn| match txn.task(id)? {
            task if task.workspace() != Some(id) => Err(Refusal::NoWorkspace(id).into()),
            task if task.status == Status::Done && !task.landed => {
                txn.move_to(id, Status::Cancelled)
            }
            task if task.status.has_ended() => Ok(task),
            _ => txn.cancel(id),
        });
        cancelled.await?;
        self.dispatcher.wait(id).await?;
        self.blocking(move |service| {
            let task = || service.snapshot().and_then(|view| view.task(id));
            Ok(tree.discard(|| {
                task().is_ok_and(|it| it.status.has_ended() && it.live_run.is_none())
            })?)
        })
        .await
    }

    /// Measures the worktrees, for at most this long.
    #[doc(hidden)]
    pub fn disk_use(&self, limit: std::time::Duration) -> Result<Option<worktrees::DiskUse>> {
        let used = self.worktrees.as_ref().map(|all| all.disk_use(limit)).transpose()?;
        Ok(used.filter(|used| used.worktrees > 0))
    }

    /// Finds the task that a review of this one is meant for.
    pub(crate) async fn under_review(&self, id: TaskId) -> Result<TaskId> {
        self.blocking(move |service| {
            let view = service.snapshot()?;
            let task = view.task(id)?;
            if task.kind != Kind::Workflow || task.status == Status::Review {
                return Ok(id);
            }
            let gates = gates_below(&view, id)?;
            match gates.as_slice() {
                [gate] => Ok(*gate),
                [] => Err(ServiceError::NoGate { task: id, status: task.status }),
                _ => Err(ServiceError::SeveralGates { task: id, gates }),
            }
        })
        .await
    }
}

/// Lists the oldest gates under a task that wait for approval.
#[doc(hidden)]
pub fn gates_below(view: &impl View, top: TaskId) -> Result<Vec<TaskId>, StateError> {
    in_review_below(view, top, |task| task.kind == Kind::Gate && !task.is_question)
}

/// Lists the oldest questions under a task that wait for an answer.
#[doc(hidden)]
pub fn questions_below(view: &impl View, top: TaskId) -> Result<Vec<TaskId>, StateError> {
    in_review_below(view, top, |task| task.is_question)
}

/// Lists the oldest such tasks in review under a task.
fn in_review_below(
    view: &impl View,
    top: TaskId,
    is_such: impl Fn(&Task) -> bool,
) -> Result<Vec<TaskId>, StateError> {
    let mut found = Vec::new();
    for id in view.task_ids(&Filter::new().statuses(&[Status::Review]).beyond(top))? {
        if view.descends_from(id, top)? && is_such(&view.task(id)?) {
            found.push(id);
        }
        if found.len() == MAX_GATES {
            break;
        }
    }
    Ok(found)
}
