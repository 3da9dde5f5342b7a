//! An operator's retry, which goes down a task's tree to what did not finish.

use serde::{Deserialize, Serialize};

use super::cascade::{CHUNK, Cascade};
use crate::schema::Table;
use crate::store::key::Key;
use crate::txn::TaskDraft;
use crate::{EventKind, Filter, Kind, Reason, StateError, Status, Task, TaskId, Txn, View};

/// Why a task that is being retried had stopped, which says which cancelled children come back.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Wanted {
    pub(crate) failed_step: Option<TaskId>,
    pub(crate) misses_children: bool,
}

impl Txn<'_> {
    /// Retries a blocked or cancelled task with all its counts reset, or ends a task's back-off or delay.
    /// Work that succeeded does not repeat: for a workflow, or a parent that only waits, the failed
    /// and abandoned descendants are retried. A task that was rejected, even a workflow, does all
    /// its work again. The rest of a large workflow is left for [`catch_up`](Self::catch_up).
    ///
    /// # Errors
    /// A [`Refusal`](crate::Refusal) if there is nothing to retry, the task's parent has ended, or
    /// its environment has been erased.
    pub fn retry(&mut self, task: TaskId) -> Result<Task, StateError> {
        let before = self.task(task)?;
        let mut reopened = Vec::new();
        self.reopen_tree(before.clone(), &mut reopened)?;
        if reopened.is_empty() {
            return Err(before.wrong_status("retried").into());
        }
        self.conclude_all(reopened)?;
        self.task(task)
    }

    /// Retries the next chunk of a workflow's children.
    pub(super) fn continue_retry(
        &mut self,
        workflow: TaskId,
        after: TaskId,
        wanted: Wanted,
    ) -> Result<(), StateError> {
        let mut reopened = Vec::new();
        self.reopen_children(workflow, (after, CHUNK), wanted, &mut reopened)?;
        // Keep one join mark for each chunk. The workflow already knows of the retry, and would
        // otherwise read a mark for every child at once.
        for child in reopened.iter().skip(1) {
            self.remove(Table::Joins, Key::of(workflow.get()).number(child.get()))?;
        }
        self.conclude_all(reopened)
    }

    /// Concludes the reopened tasks whose own work has succeeded. This comes last, or a child that
    /// ends at once could end its parent before its siblings reopen.
    fn conclude_all(&mut self, reopened: Vec<TaskId>) -> Result<(), StateError> {
        for task in reopened.into_iter().rev() {
            let task = self.draft(task)?;
            if task.succeeded && task.status == Status::InProgress {
                self.conclude(task)?;
            }
        }
        Ok(())
    }

    /// Reopens a task and its unfinished descendants. A parent goes before its children, which need
    /// it open.
    fn reopen_tree(&mut self, task: Task, reopened: &mut Vec<TaskId>) -> Result<(), StateError> {
        if task.is_tearing_down() {
            return Ok(());
        }
        let (id, succeeded) = (task.id, task.succeeded);
        let failed_step = match task.reason {
            Some(Reason::StepFailed { task, .. }) => Some(task),
            _ => None,
        };
        let misses_children = matches!(task.reason, Some(Reason::ChildCancelled { .. }));
        let goes_down =
            (succeeded || task.kind == Kind::Workflow) && !task.status.satisfies_dependents();
        // A parent that only waits is judged by all its children at once.
        let limit = if succeeded { usize::MAX } else { CHUNK };
        let reopens = matches!(task.status, Status::Blocked | Status::Cancelled)
            || (task.status == Status::Todo && (task.timer.is_some() || task.not_before.is_some()));
        if reopens {
            let mut task = TaskDraft::from(task);
            task.not_before = task.not_before.filter(|_| task.status != Status::Todo);
            (task.failures, task.transient_failures, task.failed_trials) = (0, 0, 0);
            (task.session_failures, task.recoveries) = (0, 0);
            // It was only interrupted, by a workflow that is not being cancelled. So it goes on.
            if let Some(Reason::Abandoned { by }) = task.cancelling.as_deref()
                && self.task(*by)?.cancelling.is_none()
            {
                task.cancelling = None;
            }
            let task = self.transition(task, EventKind::TaskRetried)?;
            if succeeded {
                self.transition(task.into(), EventKind::TaskStarted)?;
            }
            reopened.push(id);
        }
        if goes_down {
            let wanted = Wanted { failed_step, misses_children };
            self.reopen_children(id, (TaskId::new(0), limit), wanted, reopened)?;
        }
        Ok(())
    }

    fn reopen_children(
        &mut self,
        parent: TaskId,
        (after, limit): (TaskId, usize),
        wanted: Wanted,
        reopened: &mut Vec<TaskId>,
    ) -> Result<(), StateError> {
        let Wanted { failed_step, misses_children } = wanted;
        let is_cancelling = self.task(parent)?.cancelling.is_some();
        let unfinished = [Status::InProgress, Status::Blocked, Status::Cancelled];
        let children = Filter::new().parent(parent).statuses(&unfinished).beyond(after);
        let children = self.tasks(&children.limit(limit))?;
        if let Some(last) = children.last().filter(|_| children.len() == limit) {
            self.put(Table::Cascades, Key::of(parent.get()), &Cascade::Reopen(last.id, wanted))?;
        }
        for child in children {
            // What an operator cancelled stays cancelled, unless it is what stopped its parent.
            let is_wanted = match child.reason {
                Some(Reason::Outdated) => false,
                // Only its tear-down is tried again.
                _ if is_cancelling => {
                    child.status == Status::Blocked || failed_step == Some(child.id)
                }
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
        Ok(())
    }
}
