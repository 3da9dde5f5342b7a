//! What workers ask and report. They have no `Debug` where they hold a token.

use dispatch_state::{RunId, TaskId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use service::json::stand_in;

/// Asks for an external task.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Claim {
    /// That task; the next that is ready if absent.
    #[schemars(with = "Option<stand_in::TaskId>")]
    pub task: Option<TaskId>,
    /// The worker's name, for people.
    pub worker: Option<String>,
}

/// A claim that was granted. This is the only answer that ever holds a token.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Claimed {
    /// The task.
    #[schemars(with = "stand_in::TaskId")]
    pub task: TaskId,
    /// Its title.
    pub title: String,
    /// What a reviewer said, if the task was sent back.
    pub rejection: Option<String>,
    /// The notes that were left for this run, oldest first.
    #[serde(default)]
    pub notes: Vec<String>,
    /// The new run.
    #[schemars(with = "stand_in::RunId")]
    pub run: RunId,
    /// That run's number among the task's runs, from 1.
    pub attempt: u32,
    /// The bearer token for the run's reports.
    pub token: String,
}

/// Reports success.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Completion {
    /// The task's result.
    #[schemars(with = "Option<serde_json::Value>")]
    pub output: Option<Box<RawValue>>,
}

/// Reports failure.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FailureReport {
    /// What went wrong.
    pub reason: String,
}

/// A report that counted.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Reported {
    /// The task.
    #[schemars(with = "stand_in::TaskId")]
    pub task: TaskId,
    /// The run that reported.
    #[schemars(with = "stand_in::RunId")]
    pub run: RunId,
}
