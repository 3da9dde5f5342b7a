//! A task's status, and counts of tasks by status.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A task's status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// Not started, or waiting for another attempt.
    Todo,
    /// Running, or waiting for its children.
    InProgress,
    /// Waiting for approval.
    Review,
    /// Needs a person; the task's reason says why.
    Blocked,
    /// Finished successfully.
    Done,
    /// Cancelled before it finished.
    Cancelled,
    /// A step whose condition was false.
    Skipped,
}

/// The error for text that names no [`Status`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a status; use todo, in_progress, review, blocked, done, cancelled or skipped"
)]
pub struct UnknownStatus(String);

/// How many tasks have each status.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts([u64; 7]);

impl Status {
    /// Every status.
    pub const ALL: &[Self] = &[
        Self::Todo,
        Self::InProgress,
        Self::Review,
        Self::Blocked,
        Self::Done,
        Self::Cancelled,
        Self::Skipped,
    ];

    /// The statuses of tasks that have not ended.
    pub const OPEN: &[Self] = &[Self::Todo, Self::InProgress, Self::Review, Self::Blocked];

    /// The statuses of tasks that are neither done nor skipped.
    pub(crate) const UNFINISHED: &[Self] =
        &[Self::Todo, Self::InProgress, Self::Review, Self::Blocked, Self::Cancelled];

    /// True for `done`, `cancelled` and `skipped`.
    pub fn has_ended(self) -> bool {
        !Self::OPEN.contains(&self)
    }

    /// True if a task with this status has ended or is blocked.
    pub(crate) fn is_at_rest(self) -> bool {
        self.has_ended() || self == Self::Blocked
    }

    /// True if tasks that depend on a task with this status may start.
    pub fn satisfies_dependents(self) -> bool {
        matches!(self, Self::Done | Self::Skipped)
    }

    /// Returns the name used on the command line and in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Todo => "todo",
            Self::InProgress => "in_progress",
            Self::Review => "review",
            Self::Blocked => "blocked",
            Self::Done => "done",
            Self::Cancelled => "cancelled",
            Self::Skipped => "skipped",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Status {
    type Err = UnknownStatus;

    fn from_str(text: &str) -> Result<Self, UnknownStatus> {
        let name = text.to_ascii_lowercase().replace('-', "_");
        let found = Self::ALL.iter().find(|status| status.name() == name);
        found.copied().ok_or_else(|| UnknownStatus(text.to_owned()))
    }
}

impl Counts {
    /// Returns how many tasks have this status.
    pub fn of(&self, status: Status) -> u64 {
        self.0[status as usize]
    }

    /// Returns how many tasks have not ended.
    pub fn open(&self) -> u64 {
        Status::OPEN.iter().map(|status| self.of(*status)).sum()
    }

    /// Returns the number of tasks.
    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    pub(crate) fn drop_one(&mut self, status: Status) {
        self.0[status as usize] = self.of(status).saturating_sub(1);
    }

    /// Moves `count` tasks to a status, from another or from nowhere.
    pub(crate) fn shift(&mut self, from: Option<Status>, to: Status, count: u64) {
        if let Some(from) = from {
            self.0[from as usize] = self.of(from).saturating_sub(count);
        }
        self.0[to as usize] += count;
    }
}
