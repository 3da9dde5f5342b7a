//! Claims and reports.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use dispatch_state::{Claim as Terms, Failure, Reason, Run, View};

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
    let none =
        || ApiError::new(StatusCode::CONFLICT, "nothing_to_claim", "no external task is ready");
    let terms = claim.worker.map_or_else(Terms::new, |worker| Terms::new().agent(worker));
    let run = api.service.claim_as(&caller, claim.task, terms).await?.ok_or_else(none)?;
    let view = api.snapshot()?;
    let task = view.task(run.task)?;
    Ok(Json(Claimed {
        task: run.task,
        notes: view.notes(&task)?,
        title: task.title,
        rejection: match task.feedback {
            Some(Reason::Rejected { comment, .. }) => Some(comment),
            _ => None,
        },
        run: run.id,
        attempt: run.attempt,
        token: run.token.reveal(),
    }))
}

pub(super) async fn heartbeat(State(api): State<Api>, Worker(run): Worker) -> Answer<Reported> {
    api.dispatcher().heartbeat(run.token).await?;
    Ok(reported(&run))
}

/// A `RawValue` has been parsed, so only valid JSON reaches the ledger, and in the worker's own spelling.
pub(super) async fn complete(
    State(api): State<Api>,
    Worker(run): Worker,
    Body(completion): Body<Completion>,
) -> Answer<Reported> {
    let output = completion.output.map(|json| dispatch_state::Json::from_text(json.get()));
    api.service.complete(&run, output).await?;
    Ok(reported(&run))
}

pub(super) async fn fail(
    State(api): State<Api>,
    Worker(run): Worker,
    Body(report): Body<FailureReport>,
) -> Answer<Reported> {
    api.service.fail(&run, Failure::failed(report.reason)).await?;
    Ok(reported(&run))
}

fn reported(run: &Run) -> Json<Reported> {
    Json(Reported { task: run.task, run: run.id })
}
