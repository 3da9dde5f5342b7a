//! Cancelling a workflow that must tear down first.
//!
//! An ended task can have no open child. So such a workflow stays in progress, marked as cancelling,
//! while its steps are stopped and its tear-down steps run. Nested workflows tear down before it.
//! If a tear-down fails, something is left behind, so the workflow is blocked for a person instead.

use dispatch_state::{Filter, Kind, Reason, StateError, Status, Task, TaskId, Txn, View};

use super::frame::Frame;
use super::steps::Flow;
use super::tear_down::tear_down_timed_out;
use super::{News, Workflows, active_children, failure_of, write_off};
use crate::definition::OnFailure;

impl Workflows {
    /// Cancels a task as [`Txn::cancel_as`] does, but first has a workflow run its tear-down steps.
    /// Repeating this changes nothing.
    ///
    /// # Errors
    /// As for [`Txn::cancel`].
    #[doc(hidden)]
    pub fn cancel(
        &self,
        txn: &mut Txn<'_>,
        task: TaskId,
        caller: Option<TaskId>,
    ) -> Result<Task, StateError> {
        let row = txn.task(task)?;
        match self.defer_cancel(txn, &row, &row.reason_to_cancel(caller))? {
            true => txn.task(task),
            false => txn.cancel_as(task, caller),
        }
    }

    /// Cancels a task as [`Txn::call_off`] does, but first has a workflow run its tear-down steps.
    pub(super) fn call_off(
        &self,
        txn: &mut Txn<'_>,
        task: &Task,
        reason: Reason,
    ) -> Result<(), StateError> {
        if !self.defer_cancel(txn, task, &reason)? {
            txn.call_off(task.id, reason)?;
        }
        Ok(())
    }

    /// Goes on with a map that is being cancelled. Its queued items cannot start, and go with it.
    pub(super) fn halt_map(
        &self,
        txn: &mut Txn<'_>,
        map: &Task,
        reason: &Reason,
    ) -> Result<(), StateError> {
        for item in txn.tasks(&children_in_progress(map.id))? {
            self.call_off(txn, &item, Reason::Abandoned { by: map.id })?;
        }
        if txn.child_counts(map.id)?.of(Status::InProgress) > 0 {
            return Ok(());
        }
        let mut left = txn.tasks(&Filter::new().parent(map.id).statuses(Status::OPEN))?;
        left.retain(|item| item.cancelling.is_some());
        match left.first() {
            _ if left.iter().any(Task::is_tearing_down) => Ok(()),
            Some(failed) => txn.block(map.id, failure_of(failed)).map(drop),
            None => txn.call_off(map.id, reason.clone()).map(drop),
        }
    }

    /// Starts a task's tear-down, if it has one to run. False if it can be cancelled at once.
    fn defer_cancel(
        &self,
        txn: &mut Txn<'_>,
        task: &Task,
        reason: &Reason,
    ) -> Result<bool, StateError> {
        if task.is_tearing_down() {
            return Ok(true);
        }
        // A workflow that cannot be read can still be cancelled.
        if !self.has_tear_down_left(txn, task).unwrap_or(false) {
            return Ok(false);
        }
        txn.begin_cancelling(task.id, reason.clone())?;
        // It opens no item of a map, so the number of slots does not matter.
        self.advance_one(txn, task.id, News::Of(&[]), 0).map(|()| true)
    }

    /// True for a workflow in progress with a tear-down step that has yet to end, at any depth.
    fn has_tear_down_left(&self, txn: &Txn<'_>, task: &Task) -> Result<bool, StateError> {
        if task.kind != Kind::Workflow || task.status != Status::InProgress {
            return Ok(false);
        }
        if let Frame::Steps(frame) = Frame::read(txn, task.id)? {
            let compiled = self.library.compiled(txn, frame.place)?;
            if Flow::read(self, txn, task, &frame, &compiled)?.has_tear_down_left(txn)? {
                return Ok(true);
            }
        }
        for child in txn.tasks(&children_in_progress(task.id))? {
            if self.has_tear_down_left(txn, &child)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Flow<'_> {
    /// Goes on with a workflow that is being cancelled, and cancels it once it has torn down.
    pub(super) fn halt_for_cancel(
        &mut self,
        txn: &mut Txn<'_>,
        reason: &Reason,
    ) -> Result<(), StateError> {
        self.remember_a_failure(txn)?;
        self.abandon_ordinary_steps(txn)?;
        if self.tear_down(txn, true)? || active_children(txn, self.task.id)? > 0 {
            return Ok(());
        }
        for (index, step) in self.definition.steps.iter().enumerate() {
            let Some(task) = self.current_or_stuck(txn, index)? else { continue };
            let may_fail = step.tears_down && step.on_failure != OnFailure::Block;
            let leaves_something = match (task.status, &task.reason) {
                (Status::Blocked, _) | (Status::Cancelled, Some(Reason::StepFailed { .. })) => {
                    step.tears_down || task.cancelling.is_some()
                }
                (_, reason) => *reason == Some(tear_down_timed_out()),
            };
            if may_fail {
                write_off(txn, &task)?;
            } else if leaves_something {
                return txn.block(self.task.id, failure_of(&task)).map(drop);
            }
        }
        if std::mem::take(&mut self.rewinds.has_cut_a_tear_down) {
            self.rewinds.write(txn, self.task.id)?;
            return txn.block(self.task.id, tear_down_timed_out()).map(drop);
        }
        txn.call_off(self.task.id, reason.clone()).map(drop)
    }

    /// Notes in the memo if an ordinary step has failed, so that `failure()` stays true.
    fn remember_a_failure(&mut self, txn: &mut Txn<'_>) -> Result<(), StateError> {
        if self.rewinds.had_failed || txn.child_counts(self.task.id)?.of(Status::Blocked) == 0 {
            return Ok(());
        }
        for (index, step) in self.definition.steps.iter().enumerate() {
            let has_failed =
                |task: Task| task.status == Status::Blocked && task.cancelling.is_none();
            if !step.tears_down && self.current(txn, index)?.is_some_and(has_failed) {
                self.rewinds.had_failed = true;
                return self.rewinds.write(txn, self.task.id);
            }
        }
        Ok(())
    }
}

fn children_in_progress(parent: TaskId) -> Filter {
    Filter::new().parent(parent).statuses(&[Status::InProgress])
}
