//! Payloads and outputs, which the ledger stores without reading.

use serde::{Deserialize, Serialize};

/// The greatest size of a prompt or an output, in bytes.
pub const MAX_TEXT_BYTES: usize = 1 << 20;

/// The greatest size of a workflow's output, which can hold a whole map's results.
#[doc(hidden)]
pub const MAX_JOINED_BYTES: usize = 16 << 20;

/// JSON text. The ledger never parses it, so whoever creates one must make sure that it is valid.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Json(String);

impl Json {
    /// Wraps text that is already JSON.
    pub fn from_text(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// Returns the JSON text.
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
