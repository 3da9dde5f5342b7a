//! The payload of a prompt task, which the runtime of agents reads.

use std::collections::BTreeMap;

use dispatch_state::Json;
use serde::{Deserialize, Serialize};

use crate::OsText;

/// What an agent is asked, and where it works.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Prompt {
    /// What it is asked.
    pub text: String,
    /// The folder to work in; the runtime's own when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cwd: Option<OsText>,
    /// Whether that is only where it was submitted from, which another machine need not have.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cwd_is_implied: bool,
    /// Variables laid over the task's environment.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// A shell line that runs after the agent succeeds, and must exit 0 for the run to count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    /// The JSON Schema that its answer must fit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<serde_json::Value>,
}

impl Prompt {
    /// A prompt with this text.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// This prompt as a task's payload.
    pub fn to_payload(&self) -> Json {
        // Strings, JSON values and string-keyed maps always serialise.
        Json::from_text(serde_json::to_string(self).unwrap_or_default())
    }

    /// The prompt that a task's payload holds.
    ///
    /// # Errors
    /// When the payload is not a prompt.
    pub fn from_payload(payload: &Json) -> Result<Self, serde_json::Error> {
        serde_json::from_str(payload.as_str())
    }
}
