//! Every route. Each handler names who may call it among its arguments: an `Operator`, a `Worker`,
//! or a `Caller` whose reach is checked, as `Addressed` does for the task in the path.

mod board;
mod cards;
mod clean;
mod daemon;
mod events;
mod health;
mod listen;
mod log;
mod schedules;
mod steer;
mod submit;
mod tasks;
mod tree;
mod wait;
mod workers;
mod worktrees;

use axum::http::{Method, StatusCode, Uri};
use axum::routing::{get, post};
use axum::{Router, middleware};

use crate::api::{MAX_PAGE, Page};
use crate::context::Api;
use crate::error::ApiError;
use crate::guard;

const DEFAULT_PAGE: usize = 100;

pub(crate) fn router(api: &Api) -> Router {
    let guarded = guarded().method_not_allowed_fallback(wrong_method).fallback(no_such_route);
    let guarded = guarded.layer(middleware::from_fn_with_state(api.clone(), guard::admit));
    let open = open().method_not_allowed_fallback(wrong_method);
    guarded.merge(open).layer(middleware::from_fn(guard::screen)).with_state(api.clone())
}

/// These hold no data, and need no token.
fn open() -> Router<Api> {
    Router::new().route("/healthz", get(health::check)).merge(board::router())
}

fn guarded() -> Router<Api> {
    Router::new()
        .route("/v1/tasks", get(tasks::list).post(submit::submit))
        .route("/v1/summaries", get(tasks::summaries))
        .route("/v1/cards", get(cards::list))
        .route("/v1/tasks/{id}/card", get(cards::show))
        .route("/v1/tasks/{id}", get(tasks::show).patch(steer::change))
        .route("/v1/tasks/{id}/why", get(tasks::why))
        .route("/v1/tasks/{id}/tree", get(tree::tree))
        .route("/v1/tasks/{id}/log", get(log::read))
        .route("/v1/tasks/{id}/diff", get(worktrees::diff))
        .route("/v1/tasks/{id}/move", post(steer::move_to))
        .route("/v1/tasks/{id}/approve", post(steer::approve))
        .route("/v1/tasks/{id}/reject", post(steer::reject))
        .route("/v1/wait", post(wait::wait))
        .route("/v1/cancel", post(steer::cancel))
        .route("/v1/retry", post(steer::retry))
        .route("/v1/pause", post(steer::pause))
        .route("/v1/resume", post(steer::resume))
        .route("/v1/clean", post(clean::clean))
        .route("/v1/schedules", get(schedules::list).post(schedules::add))
        .route("/v1/schedules/{name}", get(schedules::show).delete(schedules::remove))
        .route("/v1/claim", post(workers::claim))
        .route("/v1/run/heartbeat", post(workers::heartbeat))
        .route("/v1/run/complete", post(workers::complete))
        .route("/v1/run/fail", post(workers::fail))
        .route("/v1/events", get(events::list))
        .route("/v1/events/stream", get(events::stream))
        .route("/v1/status", get(daemon::overview))
        .route("/v1/doctor", get(daemon::doctor))
        .route("/v1/daemon", get(daemon::identify))
        .route("/v1/shutdown", post(daemon::shutdown))
        .route("/v1/listen", post(listen::listen))
}

async fn no_such_route(uri: Uri) -> ApiError {
    let message = format!("there is no route {}", uri.path());
    ApiError::new(StatusCode::NOT_FOUND, "no_such_route", message)
}

async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    let message = format!("{} does not take {method}", uri.path());
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "wrong_method", message)
}

fn page_size(asked: Option<usize>) -> usize {
    asked.unwrap_or(DEFAULT_PAGE).min(MAX_PAGE)
}

/// `found` holds one more than `size` if there are more.
fn page<T>(mut found: Vec<T>, size: usize) -> Page<T> {
    let more = found.len() > size;
    found.truncate(size);
    Page { items: found, more }
}
