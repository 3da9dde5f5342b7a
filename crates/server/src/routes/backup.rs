//! Copying the ledger. The copy holds environments and tokens, so it goes to a file and never into a reply.

use std::path::Path;

use axum::Json;
use axum::extract::State;

use crate::api::{BackedUp, Backup};
use crate::caller::Operator;
use crate::context::Api;
use crate::error::Answer;
use crate::extract::Body;

pub(super) async fn back_up(
    State(api): State<Api>,
    _: Operator,
    Body(Backup { path, replace }): Body<Backup>,
) -> Answer<BackedUp> {
    let bytes = api.service.back_up(Path::new(path.as_os_str()), replace).await?;
    Ok(Json(BackedUp { path, bytes }))
}
