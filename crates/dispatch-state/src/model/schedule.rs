//! Schedules: a task to submit at each occurrence of a calendar.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{EventId, Json, Kind, NewTask, Refusal, TaskId, Timestamp};

const MAX_NAME_BYTES: usize = 100;

/// A copy of a schedule's row. The task that it submits is stored apart, by value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Schedule {
    /// Its name.
    pub name: String,
    /// Its calendar's expression.
    pub expression: String,
    /// Its calendar's time zone.
    pub zone: String,
    /// What happens when its last task is still going.
    pub overlap: Overlap,
    /// What happens to occurrences that nobody was awake for.
    pub catch_up: CatchUp,
    /// Its tasks' title.
    pub title: String,
    /// Its tasks' kind.
    pub kind: Kind,
    /// Its tasks' group.
    pub group: String,
    /// When it was added, or last replaced.
    pub created_at: Timestamp,
    /// The first occurrence that has not been dealt with. Only a replacement moves it back.
    pub next: Option<Occurrence>,
    /// The occurrences that are due and wait for their turn, oldest first.
    pub waiting: Vec<Occurrence>,
    /// What came of it last.
    pub last: Option<Fire>,
    /// The latest task that it added, which may no longer exist.
    pub task: Option<TaskId>,
    /// The event of its adding, which tells it from any other of its name.
    pub(crate) added: EventId,
    pub(crate) request: Option<String>,
}

/// A schedule to add.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewSchedule {
    pub(crate) name: String,
    pub(crate) overlap: Overlap,
    pub(crate) catch_up: CatchUp,
    pub(crate) replace: bool,
    pub(crate) template: Template,
}

/// Says when a schedule is due. The ledger stores its two texts, and never reads them.
#[doc(hidden)]
pub trait Calendar {
    /// Its rule, as a person wrote it.
    fn expression(&self) -> &str;

    /// The time zone of that rule.
    fn zone(&self) -> &str;

    /// The first occurrence later than this time.
    fn after(&self, time: Timestamp) -> Option<Occurrence>;

    /// The last occurrence no later than this time.
    fn until(&self, time: Timestamp) -> Option<Occurrence>;
}

/// One time at which a schedule is due.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Occurrence {
    /// That time.
    pub at: Timestamp,
    /// The same as its zone shows it, with the offset, so that no other time has this label.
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
    /// Fire once that task has come to rest.
    Queue,
    /// Fire all the same.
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

/// An occurrence, and what came of it. `Display` tells it as a phrase.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fire {
    /// The occurrence.
    pub due: Occurrence,
    /// What came of it.
    pub outcome: FireOutcome,
}

/// What came of an occurrence.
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
    /// It was missed, as were all since this one.
    Missed(Occurrence),
    /// It was skipped, because it had added this task before the clock went back.
    Repeated(TaskId),
}

/// All that a fire needs. It refers to no other row, so no clean-up can take anything from it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Template {
    pub(crate) task: NewTask,
    pub(crate) document: Option<Json>,
}

impl Schedule {
    /// Whether a schedule may have this name. It must be fit for a URL's path as it is.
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
    /// Submits `task` at each occurrence, in the group `name` unless it has one. The task's request
    /// id stands for the adding of the schedule.
    pub fn new(name: impl Into<String>, task: NewTask) -> Self {
        Self {
            name: name.into(),
            overlap: Overlap::default(),
            catch_up: CatchUp::default(),
            replace: false,
            template: Template { task, document: None },
        }
    }

    /// What happens when its last task is still going. The default is to skip.
    pub fn overlap(mut self, overlap: Overlap) -> Self {
        self.overlap = overlap;
        self
    }

    /// What happens to missed occurrences. The default is to make up for the latest.
    pub fn catch_up(mut self, catch_up: CatchUp) -> Self {
        self.catch_up = catch_up;
        self
    }

    /// Whether it may take the place of a schedule of its name.
    pub fn replace(mut self, replace: bool) -> Self {
        self.replace = replace;
        self
    }

    /// Whatever else is needed to submit its task, such as a workflow's files.
    #[doc(hidden)]
    pub fn document(mut self, document: Json) -> Self {
        self.template.document = Some(document);
        self
    }

    /// The task that it submits.
    #[doc(hidden)]
    pub fn task(&self) -> &NewTask {
        &self.template.task
    }
}

impl Overlap {
    /// Its name on the command line and in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Skip => "skip",
            Self::Queue => "queue",
            Self::Allow => "allow",
        }
    }
}

impl CatchUp {
    /// Its name on the command line and in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Latest => "latest",
            Self::All => "all",
        }
    }
}

impl Occurrence {
    /// The occurrence at this time, with this label.
    #[doc(hidden)]
    pub fn new(at: Timestamp, label: impl Into<String>) -> Self {
        Self { at, label: label.into() }
    }
}

impl FireOutcome {
    /// `fired`, `failed` or `skipped`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Added(_) => "fired",
            Self::Failed(_) => "failed",
            _ => "skipped",
        }
    }

    /// The task that it added.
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
