//! Deciding whether a failure is retried, and after what back-off.

use std::time::Duration;

use crate::txn::TaskDraft;
use crate::{EventKind, Failure, FailureKind, Reason, StateError, Status, Task, TaskId, Txn, View};

/// How many transient failures are retried, whatever the task's own `retries`.
pub(crate) const TRANSIENT_RETRIES: u32 = 5;

/// How often an agent whose session died or overflowed is told so, and tries again.
pub(crate) const CORRECTIVE_RETRIES: u32 = 1;

impl Txn<'_> {
    /// Records that a `todo` task could not be started, as when routing fails. The task is retried
    /// or blocked as after a failed run, but no attempt is counted.
    ///
    /// # Errors
    /// [`Refusal::WrongStatus`] unless the task is in `todo`.
    #[doc(hidden)]
    pub fn fail_to_start(&mut self, task: TaskId, failure: Failure) -> Result<Task, StateError> {
        let task = self.draft(task)?;
        if task.status != Status::Todo {
            return Err(task.wrong_status("started").into());
        }
        self.retry_or_block(task, failure.clipped())
    }

    /// Puts a task whose account is parked back in its queue, or its team's, without using up a
    /// retry.
    pub(crate) fn requeue(
        &mut self,
        mut task: TaskDraft,
        limit: Failure,
    ) -> Result<(), StateError> {
        task.drop_pick();
        self.transition(task, EventKind::RetryScheduled { delay: Duration::ZERO, failure: limit })
            .map(drop)
    }

    pub(crate) fn retry_or_block(
        &mut self,
        mut task: TaskDraft,
        failure: Failure,
    ) -> Result<Task, StateError> {
        let (id, retries, may_split) =
            (task.id, task.policy.retries.unwrap_or(0), task.policy.split);
        let is_a_limit = failure.kind == FailureKind::RateLimited;
        let (back_off, now) = (task.policy.back_off.unwrap_or_default(), self.now().wall);
        let until_reset = failure.resets_at.filter(|_| is_a_limit).map(|reset| reset.since(now));
        let asked = failure.retry_after.or(until_reset).filter(|delay| !delay.is_zero());
        let (rung, limit) = match failure.kind {
            FailureKind::Fatal => {
                return self.transition(task, EventKind::TaskCancelled(Reason::Failed(failure)));
            }
            FailureKind::RateLimited if asked.is_some() => (&mut 0, 1),
            FailureKind::Structural | FailureKind::MergeConflict | FailureKind::NoCredit => {
                (&mut 0, 0)
            }
            // A limit gets here only if there is no account to park.
            FailureKind::Transient | FailureKind::RateLimited => {
                (&mut task.transient_failures, TRANSIENT_RETRIES)
            }
            FailureKind::SessionDied | FailureKind::ContextOverflow => {
                (&mut task.session_failures, CORRECTIVE_RETRIES + u32::from(may_split))
            }
            _ => (&mut task.failures, retries),
        };
        *rung = rung.saturating_add(1);
        let event = if *rung > limit {
            EventKind::TaskBlocked(Reason::Failed(failure))
        } else {
            let delay = asked.unwrap_or_else(|| back_off.before(*rung, id.get()));
            task.not_before = asked.map(|delay| now + delay);
            EventKind::RetryScheduled { delay, failure }
        };
        self.transition(task, event)
    }
}
