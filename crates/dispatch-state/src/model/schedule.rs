//! Schedules: a task to submit at each occurrence of a calendar.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::encoding::since;
use crate::{EventId, Json, Kind, NewTask, Refusal, TaskId, Timestamp};

const MAX_NAME_BYTES: usize = 100;

/// A schedule, as a copy of its row. The task that it submits is stored separately.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Schedule {
    /// The schedule's name.
    pub name: String,
    /// Its calendar's expression.
    pub expression: String,
    /// Its calendar's time zone.
    pub zone: String,
    /// What happens when its last task is still going.
    pub overlap: Overlap,
    /// What happens to occurrences that were missed, as while the daemon was down.
    pub catch_up: CatchUp,
    /// The title of the tasks that it submits.
    pub title: String,
    /// The kind of the tasks that it submits.
    pub kind: Kind,
    /// The group of the tasks that it submits.
    pub group: String,
    /// When it was added, or last replaced.
    pub created_at: Timestamp,
    /// The first occurrence that has not been handled. Only replacing the schedule moves it back.
    pub next: Option<Occurrence>,
    /// The occurrences that are due and wait for their turn, oldest first.
    pub waiting: Vec<Occurrence>,
    /// The latest occurrence that was handled, and its outcome.
    pub last: Option<Fire>,
    /// The latest task that it added, which may no longer exist.
    pub task: Option<TaskId>,
    /// The event that added it, which distinguishes it from an earlier schedule of the same name.
    pub(crate) added: EventId,
    pub(crate) request: Option<String>,
    /// See [`Calendar::dialect`].
    #[doc(hidden)]
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub dialect: u8,
    /// True while it is paused. It then has no `next`.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub is_paused: bool,
    /// See [`NewSchedule::digest`].
    #[doc(hidden)]
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub digest: Option<u128>,
}

/// A schedule to add.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewSchedule {
    pub(crate) name: String,
    pub(crate) overlap: Overlap,
    pub(crate) catch_up: CatchUp,
    pub(crate) replace: bool,
    pub(crate) digest: Option<u128>,
    pub(crate) template: Template,
}

/// Decides when a schedule is due. The ledger stores its expression and zone, and never parses
/// them.
#[doc(hidden)]
pub trait Calendar {
    /// Returns the rule, as a person wrote it.
    fn expression(&self) -> &str;

    /// Says how the rule is to be read, so that a stored one keeps its meaning. Format 1 had only 0.
    fn dialect(&self) -> u8 {
        0
    }

    /// Returns the rule's time zone.
    fn zone(&self) -> &str;

    /// Returns the first occurrence later than `time`.
    fn after(&self, time: Timestamp) -> Option<Occurrence>;

    /// Returns the last occurrence no later than `time`.
    fn until(&self, time: Timestamp) -> Option<Occurrence>;
}

/// One time at which a schedule is due.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Occurrence {
    /// When it is due.
    pub at: Timestamp,
    /// That time in the schedule's zone, with the offset, so that no other time has this label.
    pub label: String,
}

/// What a schedule does while its last task is queued, in progress or being stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Overlap {
    /// Drop the occurrence.
    #[default]
    Skip,
    /// Fire once that task has stopped running.
    Queue,
    /// Fire anyway.
    Allow,
}

/// Which missed occurrences a schedule makes up for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CatchUp {
    /// None of them.
    None,
    /// The last of them.
    #[default]
    Latest,
    /// The last 100 of them, oldest first.
    All,
}

/// An occurrence and its outcome. `Display` shows it as a phrase.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fire {
    /// The occurrence.
    pub due: Occurrence,
    /// Its outcome.
    pub outcome: FireOutcome,
}

/// The outcome of an occurrence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum FireOutcome {
    /// It added this task.
    Added(TaskId),
    /// Its task could not be added, for this reason.
    Failed(String),
    /// It was skipped, because this task was still going.
    Overlapped(TaskId),
    /// It was skipped, because this many earlier ones were waiting.
    Crowded(u32),
    /// It was missed, as was every occurrence since the one given.
    Missed(Occurrence),
    /// It was skipped, because it had added this task before the clock went back.
    Repeated(TaskId),
}

/// The task that a schedule submits. It refers to no row that a clean-up would remove.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Template {
    pub(crate) task: NewTask,
    pub(crate) document: Option<Json>,
    /// The number of the task's environment, which is stored apart.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub(crate) environment: Option<u64>,
    /// The task whose run added the schedule.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub(crate) made_by: Option<TaskId>,
}

impl Schedule {
    /// What the keys of schedules' tasks begin with, and the locks that keep them apart.
    #[doc(hidden)]
    pub const PREFIX: &str = "schedule:";

    /// Returns the key of the lock that its tasks take, unless they may overlap.
    pub(crate) fn lock(&self) -> Option<String> {
        (self.overlap != Overlap::Allow).then(|| format!("{}{}", Self::PREFIX, self.name))
    }

    /// Checks that a schedule may have this name, which must need no escaping in a URL's path.
    ///
    /// # Errors
    /// [`Refusal::BadScheduleName`].
    #[doc(hidden)]
    pub fn check_name(name: &str) -> Result<(), Refusal> {
        let fits = name.len() <= MAX_NAME_BYTES
            && name.starts_with(|letter: char| letter.is_ascii_alphanumeric())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-.".contains(letter));
        fits.then_some(()).ok_or(Refusal::BadScheduleName { limit: MAX_NAME_BYTES })
    }
}

impl NewSchedule {
    /// Creates a schedule that submits `task` at each occurrence, in the group `name` unless the
    /// task has one. The task's request id makes adding the schedule idempotent.
    pub fn new(name: impl Into<String>, task: NewTask) -> Self {
        Self {
            name: name.into(),
            overlap: Overlap::default(),
            catch_up: CatchUp::default(),
            replace: false,
            digest: None,
            template: Template { task, document: None, environment: None, made_by: None },
        }
    }

    /// Sets what happens when the schedule's last task is still going. The default is to skip.
    pub fn overlap(mut self, overlap: Overlap) -> Self {
        self.overlap = overlap;
        self
    }

    /// Sets what happens to missed occurrences. The default is to make up for the latest.
    pub fn catch_up(mut self, catch_up: CatchUp) -> Self {
        self.catch_up = catch_up;
        self
    }

    /// Sets whether the schedule may replace one of the same name.
    pub fn replace(mut self, replace: bool) -> Self {
        self.replace = replace;
        self
    }

    /// Stores a digest of all that the schedule was made from, to tell later whether that has changed.
    #[doc(hidden)]
    pub fn digest(mut self, digest: u128) -> Self {
        self.digest = Some(digest);
        self
    }

    /// Attaches whatever else is needed to submit the task, such as a workflow's files.
    #[doc(hidden)]
    pub fn document(mut self, document: Json) -> Self {
        self.template.document = Some(document);
        self
    }

    /// Returns the task that the schedule submits.
    #[doc(hidden)]
    pub fn task(&self) -> &NewTask {
        &self.template.task
    }
}

impl Overlap {
    /// Returns the name used on the command line and in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Skip => "skip",
            Self::Queue => "queue",
            Self::Allow => "allow",
        }
    }
}

impl CatchUp {
    /// Returns the name used on the command line and in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Latest => "latest",
            Self::All => "all",
        }
    }
}

impl Occurrence {
    /// Creates an occurrence at this time, with this label.
    #[doc(hidden)]
    pub fn new(at: Timestamp, label: impl Into<String>) -> Self {
        Self { at, label: label.into() }
    }
}

impl FireOutcome {
    /// Returns `fired`, `failed` or `skipped`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Added(_) => "fired",
            Self::Failed(_) => "failed",
            _ => "skipped",
        }
    }

    /// Returns the task that the occurrence added.
    pub fn task(&self) -> Option<TaskId> {
        match self {
            Self::Added(task) => Some(*task),
            _ => None,
        }
    }
}

impl fmt::Display for Fire {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let due = &self.due.label;
        match &self.outcome {
            FireOutcome::Added(task) => write!(f, "added task {task} for {due}"),
            FireOutcome::Failed(why) => write!(f, "could not fire for {due}: {why}"),
            FireOutcome::Overlapped(task) => write!(f, "skipped {due}: task {task} is still going"),
            FireOutcome::Crowded(count) => {
                write!(f, "skipped {due}: earlier fires still wait ({count})")
            }
            FireOutcome::Missed(first) => {
                let from = (*first != self.due).then(|| format!("{} to ", first.label));
                let from = from.unwrap_or_default();
                write!(f, "skipped {from}{due}: missed while the daemon was down or asleep")
            }
            FireOutcome::Repeated(task) => {
                write!(f, "skipped {due}: it has added task {task} already")
            }
        }
    }
}
