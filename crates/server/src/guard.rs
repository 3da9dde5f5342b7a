//! What every request passes on its way to a handler, and every answer on its way back.

use std::panic::AssertUnwindSafe;

use axum::extract::{Request, State};
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use dispatch_state::{Actor, TaskId, Version};
use futures_util::FutureExt;

use crate::caller::{Acting, Identity};
use crate::context::Api;
use crate::error::ApiError;
use crate::tcp::Remote;

const IF_UNCHANGED: &str = "dogwatch-if-unchanged";
const MAX_TARGET_KIB: usize = 8;
const MAX_HEADERS_KIB: usize = 32;

/// A page of ours may load our own files and call our own API. It cannot turn text into markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";

/// On every answer, unless its handler has set them.
const SAFETY_HEADERS: [(HeaderName, &str); 7] = [
    (header::CACHE_CONTROL, "no-store"),
    (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::X_FRAME_OPTIONS, "DENY"),
    (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

/// Around every route, those that need no token too.
pub(crate) async fn screen(request: Request, next: Next) -> Response {
    let answer = async {
        check_head(&request)?;
        let handled = AssertUnwindSafe(next.run(request)).catch_unwind().await;
        handled.map_err(|_| ApiError::internal("the request's handler panicked"))
    };
    let mut response = answer.await.into_response();
    for (name, value) in SAFETY_HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Around every route that holds data, and the answer to an unknown one. It reads no body.
pub(crate) async fn admit(
    State(api): State<Api>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let identity = Identity::of(&request, &api)?;
    let actor = identity.actor(&request, &api)?;
    request.extensions_mut().insert(identity);
    if let Some(run) = &actor {
        request.extensions_mut().insert(Acting(run.clone()));
    }
    let _in_hand = api.in_hand();
    if *api.closing.borrow() {
        return Err(ApiError::shutting_down());
    }
    let answer = dispatcher::if_unchanged(shown(&request)?, next.run(request));
    Ok(match actor {
        Some(run) => Actor::scope(&run, answer).await,
        None => answer.await,
    })
}

/// Reads the versions that a request expects its tasks to have, as in `7=3, 9=1`.
fn shown(request: &Request) -> Result<Vec<(TaskId, Version)>, ApiError> {
    let entry = |entry: &str| {
        let (task, version) = entry.trim().split_once('=')?;
        Some((task.parse().ok()?, Version::new(version.parse().ok()?)))
    };
    let headers = request.headers().get_all(IF_UNCHANGED).iter();
    let entries = headers.flat_map(|value| value.to_str().unwrap_or_default().split(','));
    entries.map(entry).collect::<Option<_>>().ok_or_else(|| {
        ApiError::bad_request(format!("{IF_UNCHANGED}: give TASK=VERSION, with commas between"))
    })
}

fn check_head(request: &Request) -> Result<(), ApiError> {
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    if target > MAX_TARGET_KIB << 10 {
        let message = format!("the path and query are too long: the limit is {MAX_TARGET_KIB} KiB");
        return Err(ApiError::new(StatusCode::URI_TOO_LONG, "over_limit", message));
    }
    let headers = request.headers().iter().map(|(name, value)| name.as_str().len() + value.len());
    if headers.sum::<usize>() > MAX_HEADERS_KIB << 10 {
        let message = format!("the headers are too large: the limit is {MAX_HEADERS_KIB} KiB");
        let status = StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;
        return Err(ApiError::new(status, "over_limit", message));
    }
    let remote = request.extensions().get::<Remote>();
    remote.map_or(Ok(()), |Remote(settings)| settings.check_names(request.headers()))
}
