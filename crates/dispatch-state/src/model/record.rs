//! What a handler has done so far, and what it waits for while it has no run.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Failure, Json, RunId, TaskId, Timestamp};

/// The most steps that one task may record, and the most signals that it may be sent.
pub const MAX_STEPS: u32 = 100_000;
/// The greatest size of all of a task's recorded results together, in bytes.
pub const MAX_RECORDED_BYTES: u64 = 64 << 20;
/// The greatest size of the log of one run of a handler, in bytes.
pub const MAX_HANDLER_LOG_BYTES: usize = 1 << 20;

/// One recorded step of a handler.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Record {
    /// Which step it is.
    pub step: StepId,
    /// What the step gave.
    pub outcome: Result<Json, Failure>,
    /// The child that it added or waited for, or the number of the signal that it took.
    #[doc(hidden)]
    pub subject: Option<u64>,
    /// True for a failure that ended its run. The next run does the step again.
    pub is_void: bool,
    /// The run that recorded it.
    pub run: RunId,
    /// When it was recorded.
    pub at: Timestamp,
    /// The numbers of the records whose outcomes the handler was given since the record before
    /// this one, in that order.
    #[doc(hidden)]
    pub seen: Vec<u32>,
    /// True if the handler had no other call under way.
    #[doc(hidden)]
    pub was_alone: bool,
}

/// How a step is found again by a later run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StepId {
    /// What sort of call it is.
    pub kind: StepKind,
    /// The name that the handler gave it.
    pub name: String,
    /// How many calls of that kind and name came before it.
    pub count: u32,
}

/// The sorts of call that a handler records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum StepKind {
    /// A closure has run.
    Step,
    /// A child was added.
    Spawn,
    /// A child has ended.
    Join,
    /// A child was cancelled.
    Cancel,
    /// A task of its own was added.
    Submit,
    /// A sleep has begun.
    Sleep,
    /// A sleep is over.
    Wake,
    /// A question was asked.
    Ask,
    /// A question was answered.
    Answer,
    /// A signal was taken.
    Signal,
}

/// The totals of a task's records.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Recorded {
    /// How many records there are. They are numbered from 0.
    pub steps: u32,
    /// The progress that the handler last reported: how much is done, and the total.
    pub progress: Option<(u64, u64)>,
    pub(crate) bytes: u64,
    /// The length of all the records' `seen` lists together.
    pub(crate) seen: u32,
    pub(crate) latest_run: Option<RunId>,
    /// What the next record's `seen` will begin with.
    #[doc(hidden)]
    pub seen_since: Vec<u32>,
}

/// What a suspended task waits for. Any one of these wakes it, and with none it is awake.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Wake {
    /// A time.
    pub at: Option<Timestamp>,
    /// The end or block of one of these children.
    pub children: Vec<TaskId>,
    /// True if it waits for more children than are listed, so that any child wakes it.
    pub any_child: bool,
    /// A signal with one of these names, and a higher number than the one beside the name.
    pub signals: Vec<(String, u64)>,
}

impl StepId {
    /// Creates the id of the call of this kind and name that has `count` such calls before it.
    #[doc(hidden)]
    pub fn new(kind: StepKind, name: String, count: u32) -> Self {
        Self { kind, name, count }
    }
}

impl StepKind {
    /// Returns the name used in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Step => "step",
            Self::Spawn => "spawn",
            Self::Join => "join",
            Self::Cancel => "cancel",
            Self::Submit => "submit",
            Self::Sleep => "sleep",
            Self::Wake => "wake",
            Self::Ask => "ask",
            Self::Answer => "answer",
            Self::Signal => "signal",
        }
    }
}

impl Record {
    /// Returns the task that the step added or waited for.
    pub fn task(&self) -> Option<TaskId> {
        self.subject.filter(|_| self.step.kind != StepKind::Signal).map(TaskId::new)
    }
}

impl Wake {
    /// Returns the children that it names, if nothing else can wake the task.
    #[doc(hidden)]
    pub fn only_children(&self) -> Option<&[TaskId]> {
        (self.at.is_none() && self.signals.is_empty() && !self.any_child).then_some(&self.children)
    }

    /// True if there is nothing to wait for.
    pub fn is_due(&self) -> bool {
        *self == Self::default()
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} `{}`", self.kind.name(), self.name)?;
        if self.count > 0 { write!(f, " (number {})", self.count + 1) } else { Ok(()) }
    }
}
