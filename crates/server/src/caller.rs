//! Who asks, and how far they reach.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use dispatch_state::{Refusal, Run, TaskId, Token, View};

use crate::context::Api;
use crate::error::ApiError;

/// An operator, or the run whose token the request bears.
pub(crate) struct Caller(Option<Run>);

/// A caller that bears no run's token.
pub(crate) struct Operator;

/// A caller that bears a run's token. The run may have ended: a late report must be recorded.
pub(crate) struct Worker(pub(crate) Run);

impl Caller {
    pub(crate) fn token(&self) -> Option<Token> {
        self.0.as_ref().map(|run| run.token)
    }

    /// A run reaches its own task and that task's descendants, for as long as it holds its claim.
    /// `None` stands for a request that is not confined to any task.
    pub(crate) fn must_reach(&self, task: Option<TaskId>, api: &Api) -> Result<(), ApiError> {
        let Some(run) = &self.0 else { return Ok(()) };
        if let Some(end) = run.end {
            return Err(Refusal::RunEnded(run.id, end).into());
        }
        if let Some(task) = task
            && (task == run.task || api.snapshot()?.descends_from(task, run.task)?)
        {
            return Ok(());
        }
        let message = format!("this token reaches only task {} and its descendants", run.task);
        Err(ApiError::new(StatusCode::FORBIDDEN, "out_of_reach", message))
    }
}

impl FromRequestParts<Api> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, ApiError> {
        let Some(value) = parts.headers.get(header::AUTHORIZATION) else { return Ok(Self(None)) };
        let credentials = value.to_str().ok().and_then(|value| value.split_once(' '));
        let bearer = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let token: Token =
            bearer.and_then(|(_, token)| token.parse().ok()).ok_or(Refusal::BadToken)?;
        Ok(Self(Some(api.snapshot()?.run_of(&token)?)))
    }
}

impl FromRequestParts<Api> for Operator {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, ApiError> {
        Caller::from_request_parts(parts, api).await?.must_reach(None, api).map(|()| Self)
    }
}

impl FromRequestParts<Api> for Worker {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, ApiError> {
        let message = "a report needs its run's token, as `Authorization: Bearer TOKEN`";
        let missing = || ApiError::new(StatusCode::UNAUTHORIZED, "bad_token", message);
        Caller::from_request_parts(parts, api).await?.0.map(Self).ok_or_else(missing)
    }
}
