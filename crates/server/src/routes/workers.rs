//! Claims and reports.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use dispatch_state::{
    Claim as Terms, Failure, Reason, Refusal, Run, RunEnd, Snapshot, StateError, View,
};
use dispatcher::DispatchError;
use serde_json::Value;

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
    let task = api.snapshot()?.task(run.task)?;
    Ok(Json(Claimed {
        task: run.task,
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
    let answer = api.dispatcher.complete(run.token, output.clone()).await;
    unless_resent(answer, &api, &run, |view, ended| {
        // Under a schema it is stored in another spelling.
        let value = |json: Option<dispatch_state::Json>| {
            serde_json::from_str::<Value>(json.unwrap_or_default().as_str()).ok()
        };
        Ok(ended.end == Some(RunEnd::Succeeded)
            && view.task(ended.task)?.last_run == Some(ended.id)
            && value(view.output(ended.task)?) == value(output))
    })
}

pub(super) async fn fail(
    State(api): State<Api>,
    Worker(run): Worker,
    Body(report): Body<FailureReport>,
) -> Answer<Reported> {
    let failure = Failure::failed(report.reason);
    let answer = api.dispatcher.fail(run.token, failure.clone()).await;
    unless_resent(answer, &api, &run, |_, ended| Ok(ended.failure == Some(failure)))
}

/// A worker whose answer was lost reports again. That is late, but it must not be told that it
/// failed if the run has ended just as it says.
fn unless_resent(
    answer: Result<(), DispatchError>,
    api: &Api,
    run: &Run,
    has_ended_so: impl FnOnce(&Snapshot, Run) -> Result<bool, StateError>,
) -> Answer<Reported> {
    if let Err(DispatchError::State(StateError::Refused(Refusal::RunEnded { .. }))) = answer {
        let view = api.snapshot()?;
        if has_ended_so(&view, view.run(run.id)?)? {
            return Ok(reported(run));
        }
    }
    Ok(answer.map(|()| reported(run))?)
}

fn reported(run: &Run) -> Json<Reported> {
    Json(Reported { task: run.task, run: run.id })
}
