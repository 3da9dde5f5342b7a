//! A task with what lies below it, at a size that does not grow with the work.

use dispatch_state::{Kind, TaskId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Counts, Summary};
use service::json::stand_in;

/// A workflow's steps. Of a map's items, only a few that run or have failed are in it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Tree {
    /// The task itself, and then each row followed by those below it.
    pub rows: Vec<TreeRow>,
    /// The oldest of the gates below the task that wait for an answer.
    #[schemars(with = "Vec<stand_in::TaskId>")]
    pub gates: Vec<TaskId>,
    /// The oldest of the questions below the task that wait for an answer.
    #[serde(default)]
    #[schemars(with = "Vec<stand_in::TaskId>")]
    pub questions: Vec<TaskId>,
    /// The latest gates whose rejection sent a workflow back, so that they have no row.
    #[serde(default)]
    pub rejections: Vec<Summary>,
    /// For an operator, if the task's work is stacked: the whole stack, lowest first.
    #[serde(default)]
    pub stack: Vec<Summary>,
}

/// A task in a [`Tree`], or a step whose turn has not come.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct TreeRow {
    /// How far below the top it is.
    pub depth: u32,
    /// Its step's id, as in `build` or `build[3]`; the title of a task that is no step.
    pub name: String,
    /// Its task, if it has one yet.
    pub task: Option<Summary>,
    /// That task's kind.
    #[schemars(with = "Option<stand_in::Kind>")]
    pub kind: Option<Kind>,
    /// The agent that has it.
    pub agent: Option<String>,
    /// The ids of the steps of its workflow that it starts after.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<String>,
    /// For a map, the length of its list.
    pub items: Option<u64>,
    /// The statuses of all its children, unless each step has a row.
    #[schemars(with = "stand_in::Counts")]
    pub counts: Counts,
}
