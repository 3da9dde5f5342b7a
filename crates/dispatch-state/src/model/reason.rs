//! Why a run failed, and why a task is blocked or cancelled.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::encoding::since;
use crate::{Step, TaskId, Timestamp};

const MAX_MESSAGE_BYTES: usize = 8 << 10;

/// Why a run, or an attempt to start one, failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}{}", advice.as_ref().map_or(String::new(), |advice| format!("\n{advice}")))]
#[non_exhaustive]
pub struct Failure {
    /// The kind of failure, which decides whether the task is retried.
    pub kind: FailureKind,
    /// What happened, and what to change. An agent that gets another try is told this.
    pub message: String,
    /// Advice that only a person can act on. `Display` shows it after the message.
    pub advice: Option<String>,
    /// For a usage limit, when it ends, if that is known.
    pub resets_at: Option<Timestamp>,
    /// How long to wait before a retry, in place of the back-off.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub retry_after: Option<Duration>,
}

/// The kinds of failure. Each has its own rule for retries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureKind {
    /// The work itself failed. Retried up to the task's `retries`.
    Failed,
    /// The run exceeded its timeout. Retried up to the task's `retries`.
    TimedOut,
    /// The run's check failed. Retried up to the task's `retries`.
    CheckFailed,
    /// The output is not JSON, is too large, or does not match its schema. Retried up to the task's
    /// `retries`.
    BadOutput,
    /// A temporary fault, as in the network, kept the work from being done. Retried up to a fixed
    /// limit, whatever the task's `retries`.
    Transient,
    /// Trying again cannot help until a person changes something. Blocks at once.
    Structural,
    /// A usage limit was reached. The account is parked, or else the task waits for the time that
    /// the failure names. It uses up no retry.
    RateLimited,
    /// An agent's program ended in mid-turn. Retried once, then split if the task allows it.
    SessionDied,
    /// An agent's context outgrew its model. Retried once, then split if the task allows it.
    ContextOverflow,
    /// The work conflicts with the branch that it was to be merged into. Blocks at once.
    MergeConflict,
    /// The work can never succeed, and nobody need look at it. The task is cancelled at once.
    Fatal,
    /// An agent's account has no credit. It is parked. A team's task goes to another member, and any
    /// other is blocked.
    NoCredit,
    /// The run went past its share of memory, or the kernel killed it for want of memory. Retried up
    /// to the task's `retries`.
    OutOfMemory,
}

/// Why a task is blocked or cancelled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Reason {
    /// The task failed, and has no retry left for that kind of failure.
    Failed(Failure),
    /// The task was stranded again after its last allowed recovery.
    RecoveriesExhausted {
        /// How many recoveries it had.
        recoveries: u32,
    },
    /// The task's run was lost or stuck, and the task asked not to be repeated automatically.
    Lost,
    /// One of the workflow's steps is blocked or cancelled, and no other step can run.
    StepFailed {
        /// The task of the failed step.
        task: TaskId,
        /// The failed step.
        step: Step,
    },
    /// A reviewer rejected the task.
    Rejected {
        /// What the reviewer said.
        comment: String,
    },
    /// An operator cancelled or blocked the task.
    Operator,
    /// An ancestor ended before the task did, or gave up on it.
    Abandoned {
        /// The ancestor.
        by: TaskId,
    },
    /// The task was approved, and its merge failed.
    MergeFailed(Failure),
    /// Its parent's own run cancelled it, so the parent can be done without it.
    Withdrawn {
        /// The parent.
        by: TaskId,
    },
    /// The task's own work succeeded, but a child that it needed was cancelled.
    ChildCancelled {
        /// The child.
        task: TaskId,
    },
    /// The ledger was damaged, and the text says what the task lost. It may have run, or may be
    /// unable to run as intended.
    Damaged(String),
    /// The task's handler succeeded, but a child that it spawned and never joined is blocked.
    ChildFailed {
        /// The child.
        task: TaskId,
    },
    /// It had failed, and a later task of the same schedule has succeeded.
    Overtaken {
        /// That task.
        by: TaskId,
    },
    /// Its workflow was given a file in which this step is gone, or must start anew.
    Outdated,
}

impl Failure {
    /// Creates a failure of this kind. A message over 8 KiB is truncated.
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: clipped(message.into()),
            advice: None,
            resets_at: None,
            retry_after: None,
        }
    }

    /// Creates a [`FailureKind::Failed`], which is retried up to the task's `retries`. It suits
    /// `map_err`.
    pub fn failed(error: impl fmt::Display) -> Self {
        Self::new(FailureKind::Failed, error.to_string())
    }

    /// Creates a [`FailureKind::Transient`], which is retried whatever the task's `retries`.
    pub fn transient(error: impl fmt::Display) -> Self {
        Self::new(FailureKind::Transient, error.to_string())
    }

    /// Creates a [`FailureKind::Structural`], which blocks the task at once.
    pub fn structural(error: impl fmt::Display) -> Self {
        Self::new(FailureKind::Structural, error.to_string())
    }

    /// Creates a [`FailureKind::Fatal`], which ends the task for good.
    pub fn fatal(error: impl fmt::Display) -> Self {
        Self::new(FailureKind::Fatal, error.to_string())
    }

    /// Creates a [`FailureKind::RateLimited`]. Give it the time to wait with
    /// [`retry_after`](Self::retry_after), or it counts as transient.
    pub fn rate_limited(error: impl fmt::Display) -> Self {
        Self::new(FailureKind::RateLimited, error.to_string())
    }

    /// Has the retry, if there is one, wait this long by the calendar.
    #[must_use]
    pub fn retry_after(mut self, delay: Duration) -> Self {
        self.retry_after = Some(delay);
        self
    }

    /// Adds advice for a person. Advice over 8 KiB is truncated.
    #[must_use]
    pub fn advising(mut self, advice: impl Into<String>) -> Self {
        self.advice = Some(clipped(advice.into()));
        self
    }

    /// Sets the time at which the usage limit ends.
    #[must_use]
    pub fn resetting_at(mut self, reset: Timestamp) -> Self {
        self.resets_at = Some(reset);
        self
    }

    /// Truncates the texts again, since the fields are public and may come from a message.
    pub(crate) fn clipped(self) -> Self {
        Self { message: clipped(self.message), advice: self.advice.map(clipped), ..self }
    }
}

impl FailureKind {
    /// Returns the name used in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::TimedOut => "timed_out",
            Self::OutOfMemory => "out_of_memory",
            Self::CheckFailed => "check_failed",
            Self::BadOutput => "bad_output",
            Self::Transient => "transient",
            Self::Structural => "structural",
            Self::RateLimited => "rate_limited",
            Self::SessionDied => "session_died",
            Self::ContextOverflow => "context_overflow",
            Self::MergeConflict => "merge_conflict",
            Self::Fatal => "fatal",
            Self::NoCredit => "no_credit",
        }
    }
}

impl Reason {
    /// True if a later fire or a corrected workflow file has replaced the task. It then does not
    /// count as a failure of its group.
    pub fn has_a_successor(&self) -> bool {
        matches!(self, Self::Overtaken { .. } | Self::Outdated)
    }

    /// Returns the variant's name, as used in JSON.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Failed(failure) => failure.kind.name(),
            Self::RecoveriesExhausted { .. } => "recoveries_exhausted",
            Self::Lost => "lost",
            Self::StepFailed { .. } => "step_failed",
            Self::Rejected { .. } => "rejected",
            Self::Operator => "operator",
            Self::Abandoned { .. } => "abandoned",
            Self::MergeFailed(_) => "merge_failed",
            Self::Withdrawn { .. } => "withdrawn",
            Self::Damaged(_) => "damaged",
            Self::ChildCancelled { .. } => "child_cancelled",
            Self::ChildFailed { .. } => "child_failed",
            Self::Overtaken { .. } => "overtaken",
            Self::Outdated => "outdated",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(failure) => failure.fmt(f),
            Self::RecoveriesExhausted { recoveries } => {
                write!(f, "stuck or lost with its recoveries used up ({recoveries})")
            }
            Self::Lost => f.write_str(
                "stuck or lost, and on_lost is `block`; check what it did, then retry it",
            ),
            Self::StepFailed { task, step } => {
                write!(f, "step `{step}` (task {task}) did not finish")
            }
            Self::Rejected { comment } => write!(f, "rejected: {comment}"),
            Self::Operator => f.write_str("an operator said so"),
            Self::Abandoned { by } => write!(f, "task {by} no longer needs it"),
            Self::MergeFailed(why) => write!(f, "not merged: {why}"),
            Self::Damaged(loss) => write!(f, "the ledger was damaged, and {loss}"),
            Self::Withdrawn { by } => write!(f, "its parent, task {by}, called it off"),
            Self::Overtaken { by } => {
                write!(f, "it had failed, and a later fire, task {by}, has succeeded")
            }
            Self::Outdated => f.write_str("its workflow's file was corrected"),
            Self::ChildFailed { task } => write!(
                f,
                "its child, task {task}, has failed; retry that, or move it to `skipped` to go on without it"
            ),
            Self::ChildCancelled { task } => write!(
                f,
                "its child, task {task}, was cancelled; retry that, or move it to `skipped` to go on without it"
            ),
        }
    }
}

/// Truncates a message. Messages are copied into rows and events, which must stay small.
pub(crate) fn clipped(mut message: String) -> String {
    // One that was cut before stays as it is.
    if message.strip_suffix('…').unwrap_or(&message).len() > MAX_MESSAGE_BYTES {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        message.push('…');
    }
    message
}
