//! Payloads and outputs, which the ledger stores without reading.

use serde::{Deserialize, Serialize};

/// The most that a prompt or an output may hold.
pub const MAX_TEXT_BYTES: usize = 1 << 20;

/// The most that a workflow's output may hold, since it can be a whole map's results.
#[doc(hidden)]
pub const MAX_JOINED_BYTES: usize = 16 << 20;

/// JSON text. Whoever makes one vouches that it is valid: the ledger never parses it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Json(String);

impl Json {
    /// Wraps text that is already JSON.
    pub fn from_text(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// The text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for Json {
    /// `null`.
    fn default() -> Self {
        Self::from_text("null")
    }
}
