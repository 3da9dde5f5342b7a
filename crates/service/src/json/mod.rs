//! The JSON forms that notices share with the API. The JSON is promised; these Rust types are not.

mod event;
mod notice;
pub mod stand_in;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::event::{Event, Evidence};
pub use self::notice::{Mention, Notice, Subject};

/// A reason, a failure or a cause of waiting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Explanation {
    /// For programs.
    pub kind: String,
    /// For people.
    pub message: String,
}

impl Explanation {
    #[doc(hidden)]
    pub fn new(kind: &str, message: &impl ToString) -> Self {
        Self { kind: kind.into(), message: message.to_string() }
    }

    /// Explains why a task is blocked or cancelled, if it is.
    #[doc(hidden)]
    pub fn of_reason(task: &dispatch_state::Task) -> Option<Self> {
        task.reason.as_ref().map(|reason| Self::new(reason.name(), reason))
    }
}

/// Converts a ledger's time to one that shows as RFC 3339.
pub fn time(at: dispatch_state::Timestamp) -> jiff::Timestamp {
    jiff::Timestamp::try_from(std::time::SystemTime::from(at)).unwrap_or(jiff::Timestamp::MAX)
}
