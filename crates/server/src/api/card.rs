//! A task at a glance, with why it is where it is.

use dispatch_state::{Kind, TaskId, Version};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Counts, Explanation, Headway, Standing, StatusList, Summary, Usage};
use service::json::stand_in;

/// The most cards on a page.
pub const MAX_CARDS: usize = 200;

/// What a board shows of a task. Its size does not grow with the task's work.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Card {
    /// Its short row.
    pub task: Summary,
    /// What carries it out.
    #[schemars(with = "stand_in::Kind")]
    pub kind: Kind,
    /// Goes up with every write to it.
    #[schemars(with = "stand_in::Version")]
    pub version: Version,
    /// When the latest such write was.
    #[schemars(with = "stand_in::Timestamp")]
    pub changed_at: Timestamp,
    /// The tasks above it, from the top down.
    pub ancestors: Vec<Ancestor>,
    /// The agent or worker that has it.
    pub agent: Option<String>,
    /// Whether it has a run that is not confirmed dead.
    pub live: bool,
    /// The start of what a gate asks.
    pub question: Option<String>,
    /// For a question, the answers that it takes. If there are none, it takes any.
    #[serde(default)]
    pub choices: Option<Vec<String>>,
    /// How many of its runs were found stuck, and replaced.
    #[serde(default)]
    pub times_stuck: u32,
    /// How much of its work a handler has said is done.
    #[serde(default)]
    pub headway: Option<Headway>,
    /// The tasks whose work it builds on, and that have yet to be approved.
    #[serde(default)]
    #[schemars(with = "Vec<stand_in::TaskId>")]
    pub unapproved_below: Vec<TaskId>,
    /// True if its merge failed for a cause outside its work, such as edits in the checkout.
    #[serde(default)]
    pub merge_was_hindered: bool,
    /// Higher starts first.
    #[serde(default)]
    pub priority: i32,
    /// What it is doing or waiting for. None once it has ended, or if it has just moved on.
    pub cause: Option<Explanation>,
    /// For a workflow, the deepest step that the cause leads to. Its `title` is its path.
    pub step: Option<Box<Standing>>,
    /// How far its steps, items or children have come, if it has any.
    pub progress: Option<Progress>,
    /// What its runs and its descendants' have used, if any reported it.
    pub usage: Option<Usage>,
    /// The task whose worktree it works in: itself, or an ancestor.
    #[schemars(with = "Option<stand_in::TaskId>")]
    pub worktree_of: Option<TaskId>,
}

/// A task above a [`Card`]'s.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Ancestor {
    /// Its id.
    #[schemars(with = "stand_in::TaskId")]
    pub id: TaskId,
    /// Its title.
    pub title: String,
}

/// How far the work below a task has come.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    /// The statuses of its children; for a workflow, of each step's latest task.
    #[schemars(with = "stand_in::Counts")]
    pub counts: Counts,
    /// How many there will be, with the steps and items whose turn has not come.
    pub total: u64,
}

/// Selects a page of cards. Every condition given must hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CardQuery {
    /// Only this group's.
    pub group: Option<String>,
    /// Only those with one of these statuses.
    pub status: StatusList,
    /// Only this task's children.
    #[schemars(with = "Option<stand_in::TaskId>")]
    pub parent: Option<TaskId>,
    /// Only those with no parent.
    pub top_level: bool,
    /// Only those with a standing alert, or only those without.
    pub alert: Option<bool>,
    /// Leave out a task that needs a person only because another does, as a workflow whose step has failed.
    pub incidents: bool,
    /// Only those with each of these words in their title, command or prompt, in any case, or with this
    /// id. `#7` is task 7 alone.
    pub search: Option<String>,
    /// The `next` of the page before.
    #[schemars(with = "Option<stand_in::TaskId>")]
    pub beyond: Option<TaskId>,
    /// Highest id first.
    pub newest_first: bool,
    /// Highest priority first, if at most 5,000 tasks have the group, parent and statuses asked for.
    pub by_priority: bool,
    /// At most this many; 100 if absent, and never more than 200.
    pub limit: Option<usize>,
}

/// Part of a list of cards. A search looks only so far at once, so a part may be short or empty
/// and still not be the last.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Cards {
    /// The cards.
    pub items: Vec<Card>,
    /// The `beyond` to ask with for the next part; none after the last.
    #[schemars(with = "Option<stand_in::TaskId>")]
    pub next: Option<TaskId>,
}
