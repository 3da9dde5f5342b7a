//! The groups and folders that tasks are in.

use dispatch_state::TaskId;
use runtime::{OsText, Sandbox};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use service::json::stand_in;

/// A group that has tasks.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Group {
    /// Its name.
    pub name: String,
}

/// Selects groups.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GroupQuery {
    /// Only those whose names begin so.
    pub start: String,
}

/// A folder that a person has lately added a task in.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Folder {
    /// Its path.
    #[schemars(with = "stand_in::OsText")]
    pub path: OsText,
    /// The latest such task.
    #[schemars(with = "stand_in::TaskId")]
    pub task: TaskId,
    /// Whether that task's variables are still stored.
    pub has_environment: bool,
    /// Whether that task has a worktree.
    pub worktree: bool,
    /// What confines that task.
    #[schemars(with = "Option<stand_in::Sandbox>")]
    pub sandbox: Option<Sandbox>,
}

/// Completes a submission.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SubmitQuery {
    /// For an operator, in place of `env`: this task's variables, but for those in its `pass_env`.
    /// The daemon's `HOME`, `LANG`, `LOGNAME`, `PATH`, `SHELL` and `USER` fill any gap.
    #[schemars(with = "Option<stand_in::TaskId>")]
    pub env_of: Option<TaskId>,
}
