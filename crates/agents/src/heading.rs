//! All that is needed to read one run's stream. It is the listener's settings, and the first line
//! of the log, so a log can be read whatever has since become of the config.

use dispatch_state::{TaskId, Usage};
use serde::{Deserialize, Serialize};

use crate::Program;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename = "dogwatch.run")]
pub(crate) struct Heading {
    pub(crate) task: TaskId,
    pub(crate) program: Program,
    /// The session that this run was asked to resume.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) resumes: Option<String>,
    /// What earlier runs have used in that session.
    #[serde(default, skip_serializing_if = "Usage::is_empty")]
    pub(crate) spent: Usage,
    /// Whether the session is about something other than the work, and so never to be resumed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_aside: bool,
    /// The program's `TZ`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) time_zone: Option<String>,
    /// The notes that this run was given, for its transcript.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) told: Vec<String>,
    /// How many tokens the run may use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) tokens_left: Option<u64>,
    /// How many millionths of a dollar it may cost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) cost_left: Option<u64>,
}

impl Heading {
    pub(crate) fn new(task: TaskId, program: Program) -> Self {
        Self {
            task,
            program,
            resumes: None,
            spent: Usage::default(),
            is_aside: false,
            time_zone: None,
            told: Vec::new(),
            tokens_left: None,
            cost_left: None,
        }
    }

    /// How the line of this task's heading begins. It holds the task, since a command may well
    /// print the log of another.
    pub(crate) fn opening(task: TaskId) -> String {
        format!(r#"{{"type":"dogwatch.run","task":{task},"#)
    }

    pub(crate) fn to_json(&self) -> String {
        // Strings and numbers always serialise.
        serde_json::to_string(self).unwrap_or_default()
    }
}
