//! Reviewing a task: its diff, its approval or rejection, and its merge.

use dispatch_state::{
    Filter, Kind, NewTask, OnLost, StateError, Status, StuckAfter, Task, TaskId, View,
};
use worktrees::{Detail, Diff, Worktree};

use crate::error::Result;
use crate::new_task::spec_of;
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

    /// Approves a task in review, and gives its new row. A workflow stands for its one waiting gate.
    ///
    /// # Errors
    /// When it is not in review, or is a workflow without exactly one gate that waits.
    pub async fn approve(&self, task: TaskId) -> Result<Task, ServiceError> {
        Ok(self.dispatcher.approve(self.under_review(task).await?).await?)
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

    /// Approves a task on condition that its work merges, and gives the id of the merge, which is
    /// the task's child. The merge rebases the work, runs the task's check on the result, and moves
    /// the base branch there. [Wait](dispatcher::Dispatcher::wait) for the task to learn the outcome.
    ///
    /// # Errors
    /// As for [`worktree`](Self::worktree), or when the task cannot be merged in its present status.
    pub async fn merge(&self, task: TaskId) -> Result<TaskId, ServiceError> {
        Ok(self.dispatcher.merge(task, self.merge_task(task)?).await?)
    }

    /// The merge checks the work as the task did: in its folder and environment, and within its limits.
    fn merge_task(&self, id: TaskId) -> Result<NewTask> {
        let (tree, view) = (self.worktree(id)?, self.snapshot()?);
        let (task, check) = (view.task(id)?, tree.origin().merge_command());
        let spec = check.spec().inheriting(&spec_of(&view, &task)?);
        let title = format!("merge {} into {}", tree.branch(), tree.origin().base());
        // Spelled out, since a quiet command with the default would only raise an alert, and keep the slot.
        let threshold = self.dispatcher.settings().recovery.threshold(&task);
        Ok(NewTask::new(Kind::Command, title)
            .payload(check.with_spec(spec).to_payload())
            .inheriting(&task)
            .stuck_after(threshold.map_or(StuckAfter::Off, StuckAfter::After))
            // Merges run in the order of their approval, and one that is lost is safe to repeat.
            .priority(0)
            .on_lost(OnLost::Retry))
    }

    /// Finds the task that a review of this one is meant for.
    async fn under_review(&self, id: TaskId) -> Result<TaskId> {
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

/// Lists the oldest gates under a task that wait for an answer.
#[doc(hidden)]
pub fn gates_below(view: &impl View, top: TaskId) -> Result<Vec<TaskId>, StateError> {
    let mut gates = Vec::new();
    for id in view.task_ids(&Filter::new().statuses(&[Status::Review]).beyond(top))? {
        if view.descends_from(id, top)? && view.task(id)?.kind == Kind::Gate {
            gates.push(id);
        }
        if gates.len() == MAX_GATES {
            break;
        }
    }
    Ok(gates)
}
