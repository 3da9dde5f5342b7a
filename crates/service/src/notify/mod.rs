//! The two notifiers that come with Dogwatch: a program and a webhook.

mod format;
mod program;
mod webhook;

use dispatcher::{Notice, NotifyError};

pub use format::Format;
pub use program::ProgramNotifier;
pub use webhook::Webhook;

/// Encodes a notice as one line of JSON.
fn json_line(notice: &Notice) -> Result<Vec<u8>, NotifyError> {
    let json = serde_json::to_string(&crate::json::Notice::from(notice));
    Ok((json.map_err(NotifyError::new)? + "\n").into_bytes())
}
