//! The payload of a prompt task, which the runtime of agents reads.

use dispatch_state::Json;
use serde::{Deserialize, Serialize};

use crate::spec::with_run_options;

with_run_options! {
    /// What an agent is asked, with the options of a [`RunSpec`](crate::RunSpec).
    #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    #[non_exhaustive]
    pub struct Prompt {
        /// The text that the agent is given.
        pub text: String,
        /// The JSON Schema that the agent's answer must fit.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub output_schema: Option<serde_json::Value>,
    }
}

impl Prompt {
    /// Makes a prompt with this text and default options.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Encodes the prompt as a task's payload.
    pub fn to_payload(&self) -> Json {
        // Strings, JSON values and string-keyed maps always serialise.
        Json::from_text(serde_json::to_string(self).unwrap_or_default())
    }

    /// Decodes a task's payload.
    ///
    /// # Errors
    /// When the payload is not a prompt.
    pub fn from_payload(payload: &Json) -> Result<Self, serde_json::Error> {
        serde_json::from_str(payload.as_str())
    }
}
