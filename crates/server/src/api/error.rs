//! The one shape of every error.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The body of every answer whose status is not a success.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ErrorBody {
    /// What went wrong.
    pub error: Problem,
}

/// What went wrong.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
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
    /// The config has no such pool, agent or team.
    pub const NOT_CONFIGURED: &str = "not_configured";
    /// The task has not had that attempt.
    pub const NO_SUCH_ATTEMPT: &str = "no_such_attempt";
    /// The task's status does not allow the request.
    pub const WRONG_STATUS: &str = "wrong_status";
    /// The daemon is leaving, and did not act on the request.
    pub const SHUTTING_DOWN: &str = "shutting_down";
    /// The write may or may not have been saved.
    pub const OUTCOME_UNKNOWN: &str = "outcome_unknown";
}
