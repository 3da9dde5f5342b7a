//! The answer to a scrape.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};

use super::daemon::pools;
use crate::caller::Operator;
use crate::context::Api;
use crate::error::ApiError;
use crate::openapi::{Describe, Operation};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) struct Exposition(String);

pub(super) async fn scrape(State(api): State<Api>, _: Operator) -> Result<Exposition, ApiError> {
    let context = Arc::clone(&api);
    api.read(move |view| {
        let dispatcher = context.dispatcher();
        let pools = pools(view, dispatcher)?;
        context.metrics.render(view, &pools, dispatcher.state().queued()).map(Exposition)
    })
    .await
}

impl IntoResponse for Exposition {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, OPEN_METRICS)], self.0).into_response()
    }
}

impl Describe for Exposition {
    fn describe(operation: &mut Operation<'_>) {
        operation.raw_answer("application/openmetrics-text", "Each metric, with its help.");
    }
}
