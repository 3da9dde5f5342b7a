//! An operator's retry, which goes down a task's tree to what did not finish.

use crate::txn::TaskDraft;
use crate::{EventKind, Filter, Kind, Reason, StateError, Status, Task, TaskId, Txn, View};

impl Txn<'_> {
    /// Retries a blocked or cancelled task with all its counts reset, or ends a task's back-off.
    /// Work that succeeded does not repeat: for a workflow, or a parent that only waits, the failed
    /// and abandoned descendants are retried. A task that was rejected, even a workflow, does all
    /// its work again.
    ///
    /// # Errors
    /// A [`Refusal`](crate::Refusal) if there is nothing to retry, or the task's parent has ended.
    pub fn retry(&mut self, task: TaskId) -> Result<Task, StateError> {
        let before = self.task(task)?;
        let mut reopened = Vec::new();
        self.reopen_tree(before.clone(), &mut reopened)?;
        if reopened.is_empty() {
            return Err(before.wrong_status("retried").into());
        }
        // Only now, or a child that ends at once could end its parent before its siblings reopen.
        for task in reopened.into_iter().rev() {
            let task = self.draft(task)?;
            if task.succeeded && task.status == Status::InProgress {
                self.conclude(task)?;
            }
        }
        self.task(task)
    }

    /// Reopens a task and its unfinished descendants. A parent goes before its children, which need
    /// it open.
    fn reopen_tree(&mut self, task: Task, reopened: &mut Vec<TaskId>) -> Result<(), StateError> {
        let (id, succeeded) = (task.id, task.succeeded);
        let failed_step = match task.reason {
            Some(Reason::StepFailed { task, .. }) => Some(task),
            _ => None,
        };
        let misses_children = matches!(task.reason, Some(Reason::ChildCancelled { .. }));
        let goes_down =
            (succeeded || task.kind == Kind::Workflow) && !task.status.satisfies_dependents();
        let reopens = matches!(task.status, Status::Blocked | Status::Cancelled)
            || (task.status == Status::Todo && task.timer.is_some());
        if reopens {
            let mut task = TaskDraft::from(task);
            (task.failures, task.transient_failures, task.failed_trials) = (0, 0, 0);
            (task.session_failures, task.recoveries) = (0, 0);
            let task = self.transition(task, EventKind::TaskRetried)?;
            if succeeded {
                self.transition(task.into(), EventKind::TaskStarted)?;
            }
            reopened.push(id);
        }
        if goes_down {
            let unfinished = [Status::InProgress, Status::Blocked, Status::Cancelled];
            for child in self.tasks(&Filter::new().parent(id).statuses(&unfinished))? {
                // What an operator cancelled stays cancelled, unless it is what stopped its parent.
                let is_wanted = match child.reason {
                    _ if child.status != Status::Cancelled || failed_step == Some(child.id) => true,
                    _ if misses_children && child.is_missed_by_its_parent() => true,
                    Some(Reason::StepFailed { .. }) => {
                        failed_step.is_some()
                            && child.step.as_ref().is_some_and(|step| step.item.is_some())
                    }
                    Some(Reason::Abandoned { .. }) => true,
                    _ => false,
                };
                if is_wanted
                    && (child.status != Status::Cancelled || self.successor_of(&child)?.is_none())
                {
                    self.reopen_tree(child, reopened)?;
                }
            }
        }
        Ok(())
    }
}
