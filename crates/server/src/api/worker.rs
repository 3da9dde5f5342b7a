//! What workers ask and report. They have no `Debug` where they hold a token.

use dispatch_state::{RunId, TaskId};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// Asks for an external task.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Claim {
    /// That task; the next that is ready if absent.
    pub task: Option<TaskId>,
    /// The worker's name, for people.
    pub worker: Option<String>,
}

/// A claim that was granted. This is the only answer that ever holds a token.
#[derive(Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Claimed {
    /// The task.
    pub task: TaskId,
    /// Its title.
    pub title: String,
    /// The new run.
    pub run: RunId,
    /// That run's number among the task's runs, from 1.
    pub attempt: u32,
    /// The bearer token for the run's reports.
    pub token: String,
}

/// Reports success.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Completion {
    /// The task's result.
    pub output: Option<Box<RawValue>>,
}

/// Reports failure.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct FailureReport {
    /// What went wrong.
    pub reason: String,
}

/// A report that counted.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reported {
    /// The task.
    pub task: TaskId,
    /// The run that reported.
    pub run: RunId,
}

impl FailureReport {
    /// A failure for this reason.
    pub fn new(reason: impl Into<String>) -> Self {
        Self { reason: reason.into() }
    }
}
