//! Cleaning up when asked.

use axum::Json;
use axum::extract::State;

use crate::api::{Clean, Cleaned};
use crate::caller::Operator;
use crate::context::Api;
use crate::error::Answer;
use crate::extract::Body;

pub(super) async fn clean(
    State(api): State<Api>,
    _: Operator,
    Body(terms): Body<Clean>,
) -> Answer<Cleaned> {
    Ok(Json(api.while_open(api.service.clean(terms)).await??))
}
