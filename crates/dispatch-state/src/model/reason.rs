//! Why a run failed, and why a task is blocked or cancelled.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Step, TaskId, Timestamp};

const MAX_MESSAGE_BYTES: usize = 8 << 10;

/// Why a run, or an attempt to start one, failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}{}", advice.as_ref().map_or(String::new(), |advice| format!("\n{advice}")))]
#[non_exhaustive]
pub struct Failure {
    /// Decides the response.
    pub kind: FailureKind,
    /// What happened, and what to change. An agent that gets another try is told this.
    pub message: String,
    /// What only a person can do about it. `Display` gives it after the message.
    pub advice: Option<String>,
    /// For a usage limit, when it ends, if that is known.
    pub resets_at: Option<Timestamp>,
}

/// The kinds of failure, each with its own response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureKind {
    /// The work itself failed. Retried up to the task's `retries`.
    Failed,
    /// It ran past its timeout. Retried likewise.
    TimedOut,
    /// Its check failed. Retried likewise.
    CheckFailed,
    /// Its output is not JSON, is too large, or is off its schema. Retried likewise.
    BadOutput,
    /// Something on the way to the work failed. Retried up to a limit of its own.
    Transient,
    /// Trying again cannot help until a person changes something. Blocks at once.
    Structural,
    /// A usage limit was met. Its account is parked, and the task spends nothing.
    RateLimited,
    /// An agent's program ended in mid-turn. Retried once, then split if the task allows it.
    SessionDied,
    /// An agent's context outgrew its model. Retried likewise.
    ContextOverflow,
    /// The work conflicts with the branch that it was to be merged into. Blocks at once.
    MergeConflict,
}

/// Why a task is blocked or cancelled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Reason {
    /// It failed, and has no retry left for that kind of failure.
    Failed(Failure),
    /// It was stranded again after its last allowed recovery.
    RecoveriesExhausted {
        /// How many recoveries it had.
        recoveries: u32,
    },
    /// Its run was lost or stuck, and it must not be repeated unasked.
    Lost,
    /// One of its steps is blocked or cancelled, and it has nothing else to do.
    StepFailed {
        /// That step's task.
        task: TaskId,
        /// That step.
        step: Step,
    },
    /// A reviewer rejected it.
    Rejected {
        /// What the reviewer said.
        comment: String,
    },
    /// An operator said so.
    Operator,
    /// An ancestor ended before it did, or gave up on it.
    Abandoned {
        /// That ancestor.
        by: TaskId,
    },
    /// It was approved, and its merge failed in this way.
    MergeFailed(Failure),
}

impl Failure {
    /// A failure of this kind. A message past 8 KiB is cut.
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: clipped(message.into()), advice: None, resets_at: None }
    }

    /// A failure of the work, which is retried up to the task's `retries`. It suits `map_err`.
    pub fn failed(error: impl fmt::Display) -> Self {
        Self::new(FailureKind::Failed, error.to_string())
    }

    /// A failure on the way to the work, which is retried whatever the task's `retries`.
    pub fn transient(error: impl fmt::Display) -> Self {
        Self::new(FailureKind::Transient, error.to_string())
    }

    /// A failure that only a person can mend, which blocks the task at once.
    pub fn structural(error: impl fmt::Display) -> Self {
        Self::new(FailureKind::Structural, error.to_string())
    }

    /// With advice for a person. Past 8 KiB it is cut.
    #[must_use]
    pub fn advising(mut self, advice: impl Into<String>) -> Self {
        self.advice = Some(clipped(advice.into()));
        self
    }

    /// With the time at which its usage limit ends.
    #[must_use]
    pub fn resetting_at(mut self, reset: Timestamp) -> Self {
        self.resets_at = Some(reset);
        self
    }

    /// Its fields are public, and may have been read from a message.
    pub(crate) fn clipped(self) -> Self {
        Self { message: clipped(self.message), advice: self.advice.map(clipped), ..self }
    }
}

impl FailureKind {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::TimedOut => "timed_out",
            Self::CheckFailed => "check_failed",
            Self::BadOutput => "bad_output",
            Self::Transient => "transient",
            Self::Structural => "structural",
            Self::RateLimited => "rate_limited",
            Self::SessionDied => "session_died",
            Self::ContextOverflow => "context_overflow",
            Self::MergeConflict => "merge_conflict",
        }
    }
}

impl Reason {
    /// Its kind's name in JSON.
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
        }
    }
}

/// Messages are copied into rows and events, which must stay small.
pub(crate) fn clipped(mut message: String) -> String {
    // One that was cut before stays as it is.
    if message.strip_suffix('…').unwrap_or(&message).len() > MAX_MESSAGE_BYTES {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        message.push('…');
    }
    message
}
