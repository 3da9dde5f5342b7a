//! What a workflow does once it cannot succeed: its tear-down steps, its timeout, and its cancelling.
//!
//! A tear-down step is one whose `if` calls `always()` or `failure()`. It has its turn once nothing
//! before it can go on. It passes the failure on, so no ordinary step after it starts, and if the
//! failed step is retried it has another turn.

use dispatch_state::{Failure, FailureKind, Filter, Reason, StateError, Status, Task, Txn, View};

use super::rewind::has_dying_run;
use super::steps::Flow;
use super::{News, active_children, failure_of, has_failed};
use crate::definition::OnFailure;

/// What a step means for those that need it. Of several needs, the greatest counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Passed,
    Failed,
    Pending,
}

impl Flow<'_> {
    /// Starts the workflow's timeout when it starts, and stops its steps when that has passed. The
    /// tear-down steps then have as long again.
    pub(super) fn keep_time(
        &mut self,
        txn: &mut Txn<'_>,
        news: News<'_>,
    ) -> Result<(), StateError> {
        let Some(limit) = self.definition.timeout else { return Ok(()) };
        let has_passed = match news {
            News::Of(changed) if !changed.contains(&self.task.id) => return Ok(()),
            News::Of(_) => true,
            News::Unknown => false,
        };
        if has_passed {
            self.abandon_steps(txn, self.rewinds.has_timed_out)?;
        }
        self.rewinds.has_timed_out = has_passed;
        self.rewinds.write(txn, self.task.id)?;
        txn.set_deadline(self.task.id, limit)
    }

    pub(super) fn halt_for_timeout(&mut self, txn: &mut Txn<'_>) -> Result<(), StateError> {
        if self.tear_down(txn, true)? || active_children(txn, self.task.id)? > 0 {
            return Ok(());
        }
        let limit = self.definition.timeout.unwrap_or_default();
        let failure =
            Failure::new(FailureKind::TimedOut, format!("the workflow timed out after {limit:?}"));
        txn.block(self.task.id, Reason::Failed(failure)).map(drop)
    }

    /// Cancels the workflow for a step with `on_failure: cancel`, after any tear-down.
    pub(super) fn halt_for_failure(
        &mut self,
        txn: &mut Txn<'_>,
        failed: &Task,
    ) -> Result<(), StateError> {
        if self.has_tear_down() {
            self.abandon_steps(txn, false)?;
            if self.tear_down(txn, true)? || active_children(txn, self.task.id)? > 0 {
                return Ok(());
            }
        }
        txn.call_off(self.task.id, failure_of(failed)).map(drop)
    }

    /// The step for which the workflow is to be cancelled, while its tear-down goes on.
    pub(super) fn failure_that_cancels(
        &self,
        view: &impl View,
    ) -> Result<Option<Task>, StateError> {
        if view.child_counts(self.task.id)?.of(Status::Cancelled) == 0 || !self.has_tear_down() {
            return Ok(None);
        }
        for (index, step) in self.definition.steps.iter().enumerate() {
            if step.on_failure == OnFailure::Cancel
                && let Some(task) = self.current(view, index)?
                && has_failed(&task)
                && !matches!(task.reason, Some(Reason::Abandoned { .. }))
            {
                return Ok(Some(task));
            }
        }
        Ok(None)
    }

    /// Gives tear-down steps their turn, or takes it back. True if more news will come of that.
    /// While the workflow `is_halting`, no ordinary step will start.
    pub(super) fn tear_down(
        &mut self,
        txn: &mut Txn<'_>,
        is_halting: bool,
    ) -> Result<bool, StateError> {
        let counts = txn.child_counts(self.task.id)?;
        let has_failures = counts.of(Status::Blocked) + counts.of(Status::Cancelled) > 0;
        if !((has_failures || is_halting) && self.has_tear_down())
            && self.rewinds.after_failure.is_empty()
        {
            return Ok(false);
        }
        let (definition, workflow) = (self.definition, self.task.id);
        let mut standings = vec![Standing::Pending; definition.steps.len()];
        let (mut has_changed, mut waits_for_a_death) = (false, false);
        for index in definition.in_order_of_needs() {
            let step = &definition.steps[index];
            let before =
                step.needs.iter().map(|need| standings[*need]).max().unwrap_or(Standing::Passed);
            let follows_a_failure =
                before == Standing::Failed || (is_halting && before == Standing::Passed);
            if self.rewinds.after_failure.contains(&step.id) && !follows_a_failure {
                self.rewinds.void_step(
                    txn,
                    workflow,
                    &step.id,
                    &Reason::Withdrawn { by: workflow },
                )?;
                has_changed = true;
            }
            standings[index] = match self.current(txn, index)? {
                Some(task) if !task.status.has_ended() && task.status != Status::Blocked => {
                    Standing::Pending
                }
                // What it tears down must not be in use.
                Some(task) if has_failed(&task) && has_dying_run(txn, task.id)? => {
                    waits_for_a_death = true;
                    Standing::Pending
                }
                Some(task) if self.lets_others_go_on(index, &task) => Standing::Passed,
                Some(_) => Standing::Failed,
                None if !follows_a_failure => Standing::Pending,
                None if !step.tears_down => Standing::Failed,
                None if self.rewinds.is_dying(txn, &step.id)? => {
                    waits_for_a_death = true;
                    Standing::Pending
                }
                None => {
                    self.spawn(txn, index, true)?;
                    self.rewinds.after_failure.insert(step.id.clone());
                    has_changed = true;
                    Standing::Pending
                }
            };
        }
        if has_changed {
            self.rewinds.write(txn, workflow)?;
        }
        Ok(waits_for_a_death || (has_changed && txn.has_news(workflow)?))
    }

    fn has_tear_down(&self) -> bool {
        self.definition.steps.iter().any(|step| step.tears_down)
    }

    fn abandon_steps(&self, txn: &mut Txn<'_>, tear_down_too: bool) -> Result<(), StateError> {
        let active = [Status::Todo, Status::InProgress, Status::Review];
        for child in txn.tasks(&Filter::new().parent(self.task.id).statuses(&active))? {
            let index = child.step.and_then(|step| self.definition.step_index(&step.name));
            if tear_down_too || !index.is_some_and(|index| self.definition.steps[index].tears_down)
            {
                txn.call_off(child.id, Reason::Abandoned { by: self.task.id })?;
            }
        }
        Ok(())
    }
}
