//! Deciding whether a failure is retried, and after what back-off.

use std::time::Duration;

use crate::txn::TaskDraft;
use crate::{EventKind, Failure, FailureKind, Reason, StateError, Status, Task, TaskId, Txn};

/// How many transient failures are retried, whatever the task's own `retries`.
pub(crate) const TRANSIENT_RETRIES: u32 = 5;

/// How often an agent whose session died or overflowed is told so, and tries again.
pub(crate) const CORRECTIVE_RETRIES: u32 = 1;

const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);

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
        let (rung, limit) = match failure.kind {
            FailureKind::Structural | FailureKind::MergeConflict => (&mut 0, 0),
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
            EventKind::RetryScheduled { delay: back_off(id, *rung), failure }
        };
        self.transition(task, event)
    }
}

/// Returns a back-off that doubles with each retry up to a cap, less up to half as jitter. The
/// jitter comes from the task and the retry's number, so tasks that failed together spread out, and
/// a simulation still replays exactly.
fn back_off(task: TaskId, rung: u32) -> Duration {
    const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
    let full = FIRST_BACK_OFF.saturating_mul(2u32.saturating_pow(rung - 1)).min(LONGEST_BACK_OFF);
    let jitter = task.get().wrapping_add(u64::from(rung) << 32).wrapping_mul(GOLDEN_RATIO) >> 56;
    full - full * jitter as u32 / 512
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn back_off_doubles_up_to_the_cap_and_is_never_under_half() {
        for (rung, seconds) in [(1, 1), (2, 2), (3, 4), (9, 256), (10, 300), (u32::MAX, 300)] {
            let full = Duration::from_secs(seconds);
            let delays: BTreeSet<_> =
                (1..100).map(|task| back_off(TaskId::new(task), rung)).collect();
            assert!(delays.iter().all(|delay| full / 2 <= *delay && *delay <= full), "rung {rung}");
            assert!(delays.len() > 50, "tasks that fail together must spread out");
        }
    }
}
