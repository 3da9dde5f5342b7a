//! Copying the ledger. The copy holds environments and tokens, so it goes to a file and never into a reply.

use std::path::Path;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use dispatch_state::StateError;

use crate::api::{BackedUp, Backup};
use crate::caller::Operator;
use crate::context::{Api, aside};
use crate::error::{Answer, ApiError};
use crate::extract::Body;

pub(super) async fn back_up(
    State(api): State<Api>,
    _: Operator,
    Body(Backup { path, replace }): Body<Backup>,
) -> Answer<BackedUp> {
    aside(move || {
        let file = Path::new(path.as_os_str());
        let refuse =
            |why: &dyn std::fmt::Display| ApiError::new(StatusCode::CONFLICT, "not_written", why);
        if file.is_relative() || file.file_name().is_none() {
            return Err(ApiError::bad_request("path must be the absolute path of a file"));
        }
        match file.symlink_metadata() {
            Ok(found) if !found.is_file() => {
                return Err(refuse(&format_args!("`{}` is not a regular file", file.display())));
            }
            Ok(_) if !replace => {
                return Err(refuse(&format_args!(
                    "`{}` exists; `--replace` replaces it",
                    file.display()
                )));
            }
            _ => {}
        }
        api.dispatcher.state().back_up(file).map_err(|error| match error {
            StateError::Aborted(_) | StateError::File { .. } => refuse(&error.to_string()),
            StateError::AlreadyOpen => refuse(&format_args!("`{}` is in use", file.display())),
            other => other.into(),
        })?;
        let bytes = file.metadata().map_err(|error| refuse(&error))?.len();
        Ok(Json(BackedUp { path, bytes }))
    })
    .await
}
