//! Adding tasks.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;

use crate::api::{Receipt, Submission, SubmitQuery};
use crate::caller::Caller;
use crate::context::Api;
use crate::error::ApiError;
use crate::extract::{Body, Query};

/// Room for the largest batch.
const MAX_SUBMISSION_MIB: usize = 512;

pub(super) async fn submit(
    State(api): State<Api>,
    caller: Caller,
    Query(query): Query<SubmitQuery>,
    Body(mut new): Body<Submission, MAX_SUBMISSION_MIB>,
) -> Result<(StatusCode, Json<Receipt>), ApiError> {
    if let Some(task) = query.env_of {
        api.service.copy_environment(&caller, task, &mut new)?;
    }
    let receipt = api.service.submit_as(&caller, new).await?;
    Ok((if receipt.created { StatusCode::CREATED } else { StatusCode::OK }, Json(receipt)))
}
