//! An operator's requests, and their answers.

use dispatch_state::{Status, TaskId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Change, Explanation, Problem, Span};
use service::json::stand_in;

/// Picks tasks: by `ids`, or by `group` and `statuses`, or `all`. Picking nothing is an error, so
/// that an empty request never means every task.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    /// These tasks.
    #[schemars(with = "Vec<stand_in::TaskId>")]
    pub ids: Vec<TaskId>,
    /// This group's tasks.
    pub group: Option<String>,
    /// Tasks with one of these statuses.
    #[schemars(with = "Vec<stand_in::Status>")]
    pub statuses: Vec<Status>,
    /// Every task.
    pub all: bool,
}

/// Picks tasks to retry, as a [`Selection`] does.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    /// These tasks.
    #[schemars(with = "Vec<stand_in::TaskId>")]
    pub ids: Vec<TaskId>,
    /// This group's tasks.
    pub group: Option<String>,
    /// Tasks with one of these statuses.
    #[schemars(with = "Vec<stand_in::Status>")]
    pub statuses: Vec<Status>,
    /// Every task.
    pub all: bool,
    /// Whether all of their steps and children run again, and not only those that failed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub afresh: bool,
    /// A note for their next runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// Picks the runs that an operator vouches are dead: by `ids`, or by `node`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Declaration {
    /// The live runs of these tasks.
    #[schemars(with = "Vec<stand_in::TaskId>")]
    pub ids: Vec<TaskId>,
    /// The live runs on this node.
    pub node: Option<String>,
}

/// What a request did to each task that it was for.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Affected {
    /// The tasks that it was carried out on.
    #[schemars(with = "Vec<stand_in::TaskId>")]
    pub ids: Vec<TaskId>,
    /// The tasks that it was refused for. They stopped no other.
    pub refused: Vec<Refused>,
    /// After a cancel, the workflows among `ids` that stay in progress until they have torn down.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<stand_in::TaskId>")]
    pub tearing_down: Vec<TaskId>,
}

/// One task that a request was refused for.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Refused {
    /// The task.
    #[schemars(with = "stand_in::TaskId")]
    pub id: TaskId,
    /// Why.
    pub error: Problem,
}

/// Changes tasks, each whole or not at all.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    /// The tasks. With no status given, a group or `all` means the open ones or, with `retry`, the
    /// blocked ones.
    pub select: Selection,
    /// What changes.
    pub change: Change,
}

/// Resizes a pool, until the config gives it another size.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Slots {
    /// The pool; the default one if absent.
    pub pool: Option<String>,
    /// How many slots it is to have.
    pub slots: std::num::NonZeroU32,
}

/// Overrides a task's status.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Move {
    /// The new status.
    #[schemars(with = "stand_in::Status")]
    pub status: Status,
}

/// Turns down a task in review.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rejection {
    /// Why.
    pub reason: String,
    /// Send the task straight back to work, and do not leave it blocked.
    #[serde(default)]
    pub retry: bool,
}

/// What a pause holds back: a group, an agent or, with neither, everything.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PauseTarget {
    /// This group's tasks.
    pub group: Option<String>,
    /// This agent's tasks.
    pub agent: Option<String>,
}

/// The answer to a pause or a resumption.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PauseState {
    /// False if it was so already.
    pub changed: bool,
    /// The pauses that are now in force.
    pub pauses: Vec<PauseTarget>,
}

/// Asks the daemon to leave.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Shutdown {
    /// Start nothing more, and leave only once the runs have ended.
    pub drain: bool,
    /// Leave only if a client started it, and let other clients wait for the one that takes its place.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub replace: bool,
}

/// Waits until each task has ended, or only a person can advance it.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Wait {
    /// The tasks.
    pub select: Selection,
    /// Give up after this long.
    pub timeout: Option<Span>,
    /// The token of the run that waits, which then lends its slot to its descendants.
    pub run_token: Option<String>,
}

/// The answer to a [`Wait`].
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Waited {
    /// The worst that came of any task.
    pub outcome: Outcome,
    /// Where each task stands. After a timeout, only the first of those that are still open.
    pub tasks: Vec<Standing>,
    /// The first of the tasks in review that hold them up.
    #[serde(default)]
    #[schemars(with = "Vec<stand_in::TaskId>")]
    pub reviews: Vec<TaskId>,
}

/// What came of a wait, from best to worst.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Done or skipped.
    Done,
    /// In review, or behind a task that is.
    Review,
    /// Blocked or cancelled, or behind a task that is.
    Failed,
    /// Still on its way when the time was up.
    TimedOut,
}

/// Where a task stands, and why.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Standing {
    /// The task.
    #[schemars(with = "stand_in::TaskId")]
    pub id: TaskId,
    /// Its title.
    pub title: String,
    /// Its status.
    #[schemars(with = "stand_in::Status")]
    pub status: Status,
    /// What it is doing or waiting for.
    pub cause: Explanation,
    /// True for a workflow that will be cancelled once it has torn down.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cancelling: bool,
    /// For a workflow, the deepest step that the cause leads to. Its `title` is its path, as in
    /// `fix[2]/build`.
    pub step: Option<Box<Standing>>,
    /// For a task with a worktree of its own, its work at a glance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub work: Option<super::WorkSummary>,
}

impl Selection {
    /// These tasks.
    pub fn of(ids: impl IntoIterator<Item = TaskId>) -> Self {
        Self { ids: ids.into_iter().collect(), ..Self::default() }
    }
}

/// Gives tasks a new environment.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Refresh {
    /// The tasks. With no status given, a group or `all` means the blocked ones.
    pub select: Selection,
    /// The whole environment, as `NAME=value`.
    #[serde(deserialize_with = "service::without_echo")]
    #[schemars(with = "Vec<stand_in::OsText>")]
    pub env: Vec<runtime::OsText>,
}
