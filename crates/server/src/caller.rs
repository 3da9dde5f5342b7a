//! Establishing who makes a request. How far they reach is the service's rule.

use std::ops::Deref;

use axum::extract::connect_info::Connected;
use axum::extract::{ConnectInfo, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::serve::IncomingStream;
use dispatch_state::{Run, StateError, Token, View};
use tokio::net::UnixListener;

use crate::context::Api;
use crate::error::ApiError;
use crate::openapi::{Bearer, Describe, Operation};
use crate::tcp::Remote;

const NO_TOKEN: &str = "a request on TCP needs a token, as `Authorization: Bearer TOKEN`";
const CONFINED: &str = "in a sandbox, a request needs its run's token, from `DOGWATCH_RUN_TOKEN`";
const WRONG_TOKEN: &str = "that token is neither the operator's nor any run's";

/// The run whose token a request bears, or none for an operator. The guard establishes it.
#[derive(Clone)]
pub(crate) struct Identity(Option<Run>);

/// The run that a request to change something comes from. The guard finds it.
#[derive(Clone)]
pub(crate) struct Acting(pub(crate) Run);

/// An operator, or a run that holds its claim.
pub(crate) struct Caller(service::Caller);

/// A caller that bears no run's token.
pub(crate) struct Operator(pub(crate) service::Caller);

/// Marks a request that has come on the socket for sandboxes.
#[derive(Clone)]
pub(crate) struct Confined;

/// The process at the other end of the socket.
#[derive(Clone)]
pub(crate) struct Peer(Option<i32>);

impl Connected<IncomingStream<'_, UnixListener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, UnixListener>) -> Self {
        Self(stream.io().peer_cred().ok().and_then(|peer| peer.pid()))
    }
}

/// A caller that bears a run's token. The run may have ended: a late report must be recorded.
pub(crate) struct Worker(pub(crate) Run);

impl Deref for Caller {
    type Target = service::Caller;

    fn deref(&self) -> &service::Caller {
        &self.0
    }
}

impl Identity {
    /// Only on the home's own socket is a request with no token an operator's.
    pub(crate) fn of(request: &Request, api: &Api) -> Result<Self, ApiError> {
        let is_remote = request.extensions().get::<Remote>().is_some();
        let is_confined = request.extensions().get::<Confined>().is_some();
        let bearer = match request.headers().get(header::AUTHORIZATION) {
            Some(value) => bearer(value).unwrap_or_default(),
            None if is_remote => return Err(unauthorized(NO_TOKEN)),
            None if is_confined => return Err(unauthorized(CONFINED)),
            None => return Ok(Self(None)),
        };
        if !is_confined && api.tcp.as_ref().is_some_and(|tcp| tcp.is_operator(bearer)) {
            return Ok(Self(None));
        }
        let token: Token = bearer.parse().map_err(|_| unauthorized(WRONG_TOKEN))?;
        match api.snapshot()?.run_of(token) {
            Err(StateError::Refused(_)) => Err(unauthorized(WRONG_TOKEN)),
            run => Ok(Self(Some(run?))),
        }
    }

    /// The run that a request to change something comes from: by its token, or else by the socket's
    /// peer, which a run cannot disguise.
    pub(crate) fn actor(&self, request: &Request, api: &Api) -> Result<Option<Run>, ApiError> {
        if self.0.is_some() || request.method().is_safe() {
            return Ok(self.0.clone());
        }
        let process = request.extensions().get::<ConnectInfo<Peer>>().and_then(|peer| peer.0.0);
        Ok(process.map(|pid| api.service.run_of_process(pid)).transpose()?.flatten())
    }

    pub(crate) fn is_a_remote_run(&self) -> bool {
        self.0.as_ref().is_some_and(Run::is_remote)
    }

    /// A route that the guard does not cover has no caller, and is refused.
    fn established(parts: &Parts) -> Result<Option<Run>, ApiError> {
        let identity = parts.extensions.get::<Self>().ok_or_else(|| unauthorized(NO_TOKEN))?;
        Ok(identity.0.clone())
    }
}

impl FromRequestParts<Api> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &Api) -> Result<Self, ApiError> {
        let run = Identity::established(parts)?;
        let acting = parts.extensions.get::<Acting>().map(|Acting(run)| run.clone());
        Ok(Self(service::Caller::new(run, acting)?))
    }
}

impl FromRequestParts<Api> for Operator {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, ApiError> {
        let Caller(caller) = Caller::from_request_parts(parts, api).await?;
        api.service.must_reach(&caller, None)?;
        Ok(Self(caller))
    }
}

impl FromRequestParts<Api> for Worker {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &Api) -> Result<Self, ApiError> {
        let message = "a report needs its run's token, as `Authorization: Bearer TOKEN`";
        Identity::established(parts)?.map(Self).ok_or_else(|| unauthorized(message))
    }
}

impl Describe for Caller {
    fn describe(operation: &mut Operation<'_>) {
        operation.needs(Bearer::Either);
    }
}

impl Describe for Operator {
    fn describe(operation: &mut Operation<'_>) {
        operation.needs(Bearer::Operator);
    }
}

impl Describe for Worker {
    fn describe(operation: &mut Operation<'_>) {
        operation.needs(Bearer::Run);
    }
}

fn bearer(value: &HeaderValue) -> Option<&str> {
    let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn unauthorized(message: &str) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, "bad_token", message)
}
