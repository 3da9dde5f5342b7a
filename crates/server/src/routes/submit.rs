//! Adding tasks.

use std::ffi::OsString;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use dispatch_state::{TaskId, View};
use runtime::OsText;

use crate::api::{Receipt, Submission, SubmitQuery};
use crate::caller::Caller;
use crate::context::Api;
use crate::error::ApiError;
use crate::extract::{Body, Query};

/// Room for the largest batch.
const MAX_SUBMISSION_MIB: usize = 512;
/// What a task gets of the daemon's own variables. The rest may hold another task's secrets.
const BASIC_VARIABLES: [&str; 6] = ["HOME", "LANG", "LOGNAME", "PATH", "SHELL", "USER"];

pub(super) async fn submit(
    State(api): State<Api>,
    caller: Caller,
    Query(query): Query<SubmitQuery>,
    Body(mut new): Body<Submission, MAX_SUBMISSION_MIB>,
) -> Result<(StatusCode, Json<Receipt>), ApiError> {
    if let Some(task) = query.env_of {
        api.service.must_reach(&caller, None)?;
        if new.env.replace(variables_of(&api, task)?).is_some() {
            return Err(ApiError::bad_request("give `env` or `env_of`, not both"));
        }
    }
    let receipt = api.service.submit_as(&caller, new).await?;
    Ok((if receipt.created { StatusCode::CREATED } else { StatusCode::OK }, Json(receipt)))
}

fn variables_of(api: &Api, task: TaskId) -> Result<Vec<OsText>, ApiError> {
    let view = api.snapshot()?;
    let mut variables = view.environment(&view.task(task)?)?.unwrap_or_default();
    // What was given by name was meant for that task alone.
    let stored = variables.clone();
    variables.retain(|name, _| !stored.is_passed(name));
    for name in BASIC_VARIABLES {
        if let (None, Some(value)) = (variables.get(name), std::env::var_os(name)) {
            variables.set(name, value);
        }
    }
    let entry = |(name, value)| OsString::from_iter([name, "=".as_ref(), value]).into();
    Ok(variables.iter().map(entry).collect())
}
