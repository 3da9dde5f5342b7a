//! The notifiers that `[notify]` can name.

mod program;
mod webhook;

use dispatcher::{Notice, NotifyError};

pub(crate) use program::ProgramNotifier;
pub(crate) use webhook::Webhook;

/// A notice as one line of JSON.
fn json_line(notice: &Notice) -> Result<Vec<u8>, NotifyError> {
    let json = serde_json::to_string(&server::api::Notice::from(notice));
    Ok((json.map_err(NotifyError::new)? + "\n").into_bytes())
}
