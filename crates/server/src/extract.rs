//! Reading a request's body, query and path, with failures in the API's own error shape.

use axum::body::HttpBody;
use axum::extract::{self, FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use dispatch_state::{MAX_BATCH_TASKS, TaskId};
use futures_util::StreamExt;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use service::json::stand_in;

use crate::caller::{Caller, Identity};
use crate::context::{Api, aside};
use crate::error::ApiError;
use crate::openapi::{Describe, Operation};
use crate::tcp::Remote;

/// Up to here, parsing costs less than handing over to another thread.
const SMALL_BODY_BYTES: usize = 64 << 10;

/// Room for the largest output with every byte escaped, and a piece of log.
const MAX_OPAQUE_MIB: usize = 8;

/// Whoever can read a cluster's jobs has its runs' tokens, and must not fill the daemon's memory.
const MAX_NODE_MIB: usize = 32;

/// Room for the largest batch, and for the largest payload if that is all numbers.
const MAX_VALUES: usize = 5 * MAX_BATCH_TASKS;

/// A JSON body of at most `MAX_MIB`. An empty one stands for `{}`.
pub(crate) struct Body<T, const MAX_MIB: usize = 4>(pub(crate) T);

/// A body or an answer whose form is a matter between two parts of Dogwatch.
pub(crate) struct Opaque(pub(crate) Vec<u8>);

/// A query string.
pub(crate) struct Query<T>(pub(crate) T);

/// The task in the path, once it is known to be within the caller's reach.
pub(crate) struct Addressed(pub(crate) TaskId);

impl<T: DeserializeOwned + Send + 'static, const MAX_MIB: usize> FromRequest<Api>
    for Body<T, MAX_MIB>
{
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &Api) -> Result<Self, ApiError> {
        let is_from_a_node = request.extensions().get().is_some_and(Identity::is_a_remote_run);
        let max_mib = if is_from_a_node { MAX_MIB.min(MAX_NODE_MIB) } else { MAX_MIB };
        let bytes = read_body(request, max_mib, Some(Commas::default())).await?;
        let is_small = bytes.len() <= SMALL_BODY_BYTES;
        let parse = move || {
            let json = serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes });
            json.map(Self).map_err(|error| ApiError::bad_request(format!("bad JSON body: {error}")))
        };
        if is_small { parse() } else { aside(parse).await }
    }
}

impl FromRequest<Api> for Opaque {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &Api) -> Result<Self, ApiError> {
        read_body(request, MAX_OPAQUE_MIB, None).await.map(Self)
    }
}

impl<T: DeserializeOwned> FromRequestParts<Api> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &Api) -> Result<Self, ApiError> {
        let query = extract::Query::try_from_uri(&parts.uri);
        Ok(Self(query.map_err(|rejection| ApiError::bad_request(rejection.body_text()))?.0))
    }
}

impl FromRequestParts<Api> for Addressed {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, ApiError> {
        let path = extract::Path::from_request_parts(parts, api).await;
        let extract::Path(task) =
            path.map_err(|_| ApiError::bad_request("a task's id is a whole number"))?;
        api.service.must_reach(&*Caller::from_request_parts(parts, api).await?, Some(task))?;
        Ok(Self(task))
    }
}

impl<T: JsonSchema, const MAX_MIB: usize> Describe for Body<T, MAX_MIB> {
    fn describe(operation: &mut Operation<'_>) {
        operation.body::<T>(MAX_MIB);
    }
}

impl Describe for Opaque {
    fn describe(operation: &mut Operation<'_>) {
        operation.opaque_exchange(MAX_OPAQUE_MIB);
    }
}

impl IntoResponse for Opaque {
    fn into_response(self) -> Response {
        self.0.into_response()
    }
}

impl<T: JsonSchema> Describe for Query<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.query::<T>();
    }
}

impl Describe for Addressed {
    fn describe(operation: &mut Operation<'_>) {
        Caller::describe(operation);
        operation.path::<stand_in::TaskId>("id", "The task.");
    }
}

/// Counts the values of a JSON text as it arrives. Each takes far more memory parsed than it does as text.
#[derive(Default)]
struct Commas {
    count: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl Commas {
    fn count(&mut self, piece: &[u8]) -> Result<(), ApiError> {
        for byte in piece {
            match byte {
                _ if std::mem::take(&mut self.is_escaped) => {}
                b'\\' => self.is_escaped = true,
                b'"' => self.is_in_string ^= true,
                b',' if !self.is_in_string => self.count += 1,
                _ => {}
            }
        }
        if self.count <= MAX_VALUES {
            return Ok(());
        }
        let message = format!(
            "the request has too many values: the limit is {MAX_VALUES}, and {MAX_BATCH_TASKS} for a batch"
        );
        Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "over_limit", message))
    }
}

async fn read_body(
    request: Request,
    max_mib: usize,
    mut commas: Option<Commas>,
) -> Result<Vec<u8>, ApiError> {
    let within_limit = |length: u64| {
        if length <= (max_mib as u64) << 20 {
            return Ok(());
        }
        let message = format!("the request is too large: the limit is {max_mib} MiB");
        Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "over_limit", message))
    };
    let stalled =
        |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "too_slow", "the request's body stalled");
    let patience = request.extensions().get().map(|Remote(settings)| settings.client_timeout);

    within_limit(request.body().size_hint().lower())?;
    let (mut pieces, mut bytes) = (request.into_body().into_data_stream(), Vec::new());
    loop {
        let piece = match patience {
            Some(limit) => tokio::time::timeout(limit, pieces.next()).await.map_err(stalled)?,
            None => pieces.next().await,
        };
        let Some(piece) = piece else { return Ok(bytes) };
        let piece = piece.map_err(|error| ApiError::bad_request(format!("bad body: {error}")))?;
        within_limit((bytes.len() + piece.len()) as u64)?;
        commas.iter_mut().try_for_each(|commas| commas.count(&piece))?;
        bytes.extend_from_slice(&piece);
    }
}
