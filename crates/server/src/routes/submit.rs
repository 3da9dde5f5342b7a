//! Adding tasks.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use dispatch_state::{NewTask, Submitted, View};

use super::remote::confined;
use super::worktrees::origin_for;
use crate::api::{Receipt, Submission, Work};
use crate::caller::Caller;
use crate::context::{Api, aside};
use crate::error::ApiError;
use crate::extract::Body;
use crate::new_task::{batch_items, check_setting, checked_workflow, task_of};

/// Room for the largest batch.
const MAX_SUBMISSION_MIB: usize = 512;

pub(super) async fn submit(
    State(api): State<Api>,
    caller: Caller,
    Body(mut new): Body<Submission, MAX_SUBMISSION_MIB>,
) -> Result<(StatusCode, Json<Receipt>), ApiError> {
    caller.must_reach(new.parent, &api)?;
    new.after.iter().try_for_each(|task| caller.must_reach(Some(*task), &api))?;
    if new.key.as_ref().is_some_and(|key| key.starts_with("schedule:")) {
        return Err(ApiError::bad_request(
            "keys that begin with `schedule:` are the schedules' own",
        ));
    }
    let last_event = api.snapshot()?.last_event();
    check_setting(&new)?;
    let workflow = checked_workflow(&new, &api).await?;
    if let Some(run) = caller.remote_run() {
        new = confined(new, workflow.as_ref(), run, &api)?;
    }
    let task = task_of(&new, origin_for(&new, &api).await?, workflow.as_ref())?;
    let submitted = match (workflow, &new.work) {
        (Some(workflow), _) => api.dispatcher.submit_checked_workflow(task, workflow).await?,
        (None, Work::Batch(_)) => submit_batch(api, task, new).await?,
        (None, _) => api.dispatcher.submit(task).await?,
    };
    let (id, count, created) = (submitted.id, submitted.count, submitted.created);
    let status = if created { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, Json(Receipt { id, count, created, last_event })))
}

async fn submit_batch(api: Api, task: NewTask, new: Submission) -> Result<Submitted, ApiError> {
    let items = aside(move || batch_items(&new)).await?;
    // On a task of its own: a client that hangs up must not leave a batch half staged.
    let submitting = tokio::spawn(async move { api.dispatcher.submit_batch(task, items).await });
    Ok(submitting.await.map_err(ApiError::internal)??)
}
