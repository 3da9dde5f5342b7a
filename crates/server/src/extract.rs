//! Reading a request's body, query and path, with failures in the API's own error shape.

use axum::extract::{self, FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use dispatch_state::TaskId;
use serde::de::DeserializeOwned;

use crate::caller::Caller;
use crate::context::{Api, aside};
use crate::error::ApiError;

/// Up to here, parsing costs less than handing over to another thread.
const SMALL_BODY_BYTES: usize = 64 << 10;

/// A JSON body of at most `MAX_MIB`. An empty one stands for `{}`.
pub(crate) struct Body<T, const MAX_MIB: usize = 4>(pub(crate) T);

/// A query string.
pub(crate) struct Query<T>(pub(crate) T);

/// The task in the path, once it is known to be within the caller's reach.
pub(crate) struct Addressed(pub(crate) TaskId);

impl<T: DeserializeOwned + Send + 'static, const MAX_MIB: usize> FromRequest<Api>
    for Body<T, MAX_MIB>
{
    type Rejection = ApiError;

    async fn from_request(mut request: Request, api: &Api) -> Result<Self, ApiError> {
        extract::DefaultBodyLimit::max(MAX_MIB << 20).apply(&mut request);
        let bytes = axum::body::Bytes::from_request(request, api).await;
        let bytes = bytes.map_err(|rejection| match rejection.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => {
                let message = format!("the request is too large: the limit is {MAX_MIB} MiB");
                ApiError::new(status, "over_limit", message)
            }
            _ => ApiError::bad_request(rejection.body_text()),
        })?;
        let is_small = bytes.len() <= SMALL_BODY_BYTES;
        let parse = move || {
            let json = serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes });
            json.map(Self).map_err(|error| ApiError::bad_request(format!("bad JSON body: {error}")))
        };
        if is_small { parse() } else { aside(parse).await }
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
        Caller::from_request_parts(parts, api).await?.must_reach(Some(task), api)?;
        Ok(Self(task))
    }
}
