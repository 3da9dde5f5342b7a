//! The one shape of every error.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The body of every answer whose status is not a success.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ErrorBody {
    /// What went wrong.
    pub error: Problem,
}

/// What went wrong.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Problem {
    /// For programs, as in `no_such_task`.
    pub code: String,
    /// For people.
    pub message: String,
}

impl ErrorBody {
    /// An error with this code and message.
    pub fn new(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self { error: Problem { code: code.into(), message: message.into() } }
    }
}

impl Problem {
    /// A workflow's files are wrong. The message has a line for each fault, and excerpts.
    pub const BAD_WORKFLOW: &str = "bad_workflow";
    /// The ledger is not what was written.
    pub const DAMAGED: &str = "damaged";
    /// The daemon is leaving, and did not act on the request.
    pub const SHUTTING_DOWN: &str = "shutting_down";
    /// The write may or may not have been saved.
    pub const OUTCOME_UNKNOWN: &str = "outcome_unknown";
}
