//! What a workflow does once it cannot succeed: its tear-down steps, and its timeout.
//!
//! A tear-down step is one whose `if` calls `always()` or `failure()`. It has its turn once nothing
//! before it can go on. It passes the failure on, so no ordinary step after it starts, and if the
//! failed step is retried it has another turn.

use dispatch_state::{Failure, FailureKind, Filter, Reason, StateError, Status, Task, Txn, View};

use super::rewind::has_dying_run;
use super::steps::Flow;
use super::{News, active_children, has_failed};
use crate::definition::Course;

/// The statuses of a step that comes to rest by itself, or by a review.
const ACTIVE: [Status; 3] = [Status::Todo, Status::InProgress, Status::Review];

/// What a step means for those that need it. Of several needs, the greatest counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Passed,
    Failed,
    /// It has failed, and a run under it is not yet dead.
    Dying,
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
        if has_passed && self.rewinds.has_timed_out {
            self.cut_the_tear_down(txn)?;
        } else if has_passed {
            self.abandon_ordinary_steps(txn)?;
        }
        self.rewinds.has_timed_out = has_passed;
        self.rewinds.write(txn, self.task.id)?;
        txn.set_deadline(self.task.id, limit)
    }

    /// Stops every step. During a cancel, it leaves word of that, or nobody would learn of it.
    fn cut_the_tear_down(&mut self, txn: &mut Txn<'_>) -> Result<(), StateError> {
        let is_cancelling = self.task.cancelling.is_some();
        for step in self.active_steps(txn)? {
            if is_cancelling && self.is_a_tear_down(&step) {
                txn.call_off(step.id, tear_down_timed_out())?;
            } else {
                self.rewinds.has_cut_a_tear_down |= is_cancelling;
                txn.call_off(step.id, Reason::Abandoned { by: self.task.id })?;
            }
        }
        Ok(())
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
            let follows_a_failure = match before {
                Standing::Passed => is_halting,
                Standing::Failed | Standing::Dying => true,
                Standing::Pending => false,
            };
            if self.rewinds.after_failure.contains(&step.id) && !follows_a_failure {
                self.void_step(txn, &step.id, &Reason::Withdrawn { by: workflow })?;
                has_changed = true;
            }
            standings[index] = match self.current_or_stuck(txn, index)? {
                Some(task) if ACTIVE.contains(&task.status) => Standing::Pending,
                Some(task) if has_failed(&task) && has_dying_run(txn, task.id)? => {
                    waits_for_a_death = true;
                    let counts = is_halting || !self.lets_others_go_on(index, &task);
                    if counts { Standing::Dying } else { Standing::Pending }
                }
                Some(task) if self.lets_others_go_on(index, &task) => Standing::Passed,
                Some(_) => Standing::Failed,
                None if !follows_a_failure => Standing::Pending,
                None if !step.tears_down => before.max(Standing::Failed),
                // What it tears down must not be in use.
                None if before == Standing::Dying || self.rewinds.is_dying(txn, &step.id)? => {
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

    /// True if one of this file's own tear-down steps has yet to run, or to end.
    pub(super) fn has_tear_down_left(&self, view: &impl View) -> Result<bool, StateError> {
        for (index, step) in self.definition.steps.iter().enumerate() {
            if step.tears_down
                && self.current(view, index)?.is_none_or(|task| ACTIVE.contains(&task.status))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns what `success()` and `failure()` are to say to a step. After a cancel, neither is
    /// true, unless a step has failed too or the cancel comes of a failure in an outer workflow.
    pub(super) fn course(
        &self,
        view: &impl View,
        follows_a_failure: bool,
    ) -> Result<Course, StateError> {
        if !follows_a_failure {
            return Ok(Course::Success);
        }
        let mut cause = self.task.cancelling.clone();
        while let Some(Reason::Abandoned { by }) = cause.as_deref() {
            cause = view.task(*by)?.cancelling;
        }
        let has_failed =
            self.rewinds.had_failed || view.child_counts(self.task.id)?.of(Status::Blocked) > 0;
        Ok(match cause.as_deref() {
            None | Some(Reason::StepFailed { .. }) => Course::Failure,
            Some(_) if has_failed => Course::Failure,
            Some(_) => Course::Cancel,
        })
    }

    pub(super) fn abandon_ordinary_steps(&self, txn: &mut Txn<'_>) -> Result<(), StateError> {
        for child in self.active_steps(txn)? {
            if !self.is_a_tear_down(&child) {
                self.workflows.call_off(txn, &child, Reason::Abandoned { by: self.task.id })?;
            }
        }
        Ok(())
    }

    fn is_a_tear_down(&self, child: &Task) -> bool {
        let index = child.step.as_ref().and_then(|step| self.definition.step_index(&step.name));
        index.is_some_and(|index| self.definition.steps[index].tears_down)
    }

    fn active_steps(&self, view: &impl View) -> Result<Vec<Task>, StateError> {
        view.tasks(&Filter::new().parent(self.task.id).statuses(&ACTIVE))
    }
}

/// The reason for stopping a cancel's tear-down.
pub(super) fn tear_down_timed_out() -> Reason {
    Reason::Failed(Failure::new(FailureKind::TimedOut, "the workflow's tear-down timed out"))
}
