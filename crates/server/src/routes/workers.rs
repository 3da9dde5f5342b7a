//! Claims and reports.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use dispatch_state::{Claim as Terms, Failure, Run, View};

use super::remote::must_not_be_remote;
use crate::api::{Claim, Claimed, Completion, FailureReport, Reported};
use crate::caller::{Caller, Worker};
use crate::context::Api;
use crate::error::{Answer, ApiError};
use crate::extract::Body;

pub(super) async fn claim(
    State(api): State<Api>,
    caller: Caller,
    Body(claim): Body<Claim>,
) -> Answer<Claimed> {
    caller.must_reach(claim.task, &api)?;
    must_not_be_remote(&caller)?;
    let none =
        || ApiError::new(StatusCode::CONFLICT, "nothing_to_claim", "no external task is ready");
    let terms = claim.worker.into_iter().fold(Terms::new(), Terms::agent);
    let run = match claim.task {
        Some(task) => api.dispatcher.claim(task, terms).await?,
        None => api.dispatcher.claim_next(terms).await?.ok_or_else(none)?,
    };
    let title = api.snapshot()?.task(run.task)?.title;
    Ok(Json(Claimed {
        task: run.task,
        title,
        run: run.id,
        attempt: run.attempt,
        token: run.token.reveal(),
    }))
}

pub(super) async fn heartbeat(State(api): State<Api>, Worker(run): Worker) -> Answer<Reported> {
    api.dispatcher.heartbeat(run.token).await?;
    Ok(reported(&run))
}

/// A `RawValue` has been parsed, so only valid JSON reaches the ledger, and in the worker's own spelling.
pub(super) async fn complete(
    State(api): State<Api>,
    Worker(run): Worker,
    Body(completion): Body<Completion>,
) -> Answer<Reported> {
    let output = completion.output.map(|json| dispatch_state::Json::from_text(json.get()));
    api.dispatcher.complete(run.token, output).await?;
    Ok(reported(&run))
}

pub(super) async fn fail(
    State(api): State<Api>,
    Worker(run): Worker,
    Body(report): Body<FailureReport>,
) -> Answer<Reported> {
    api.dispatcher.fail(run.token, Failure::failed(report.reason)).await?;
    Ok(reported(&run))
}

fn reported(run: &Run) -> Json<Reported> {
    Json(Reported { task: run.task, run: run.id })
}
