//! The answer to a probe.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;

use crate::api::Health;
use crate::context::Api;
use crate::error::{Answer, ApiError};

/// Anyone may ask, so a failure gives no detail.
pub(super) async fn check(State(api): State<Api>) -> Answer<Health> {
    if *api.closing.borrow() {
        return Err(ApiError::shutting_down());
    }
    let message = "the ledger cannot be read; `dogwatch doctor` says why";
    let unreadable = |_| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "storage", message);
    api.snapshot().map(|_| Json(Health { ok: true })).map_err(unreadable)
}
