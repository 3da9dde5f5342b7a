//! Adding, showing and removing schedules.

use axum::Json;
use axum::extract::{FromRequestParts, Path, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use dispatch_state::{self as ledger, Refusal, View};
use dispatcher::Timetable;

use super::worktrees::origin_for;
use crate::api::{NewSchedule, Page, Schedule, Work};
use crate::caller::Operator;
use crate::context::Api;
use crate::error::{Answer, ApiError};
use crate::extract::Body;
use crate::new_task::{check_setting, checked_workflow, task_of, workflow_of};
use crate::openapi::{Describe, Operation};

/// Room for the largest workflow or prompt, and an environment.
const MAX_SCHEDULE_MIB: usize = 32;

/// The schedule in the path.
pub(super) struct Named(String);

pub(super) struct Added(Schedule);

pub(super) async fn add(
    State(api): State<Api>,
    _: Operator,
    Body(new): Body<NewSchedule, MAX_SCHEDULE_MIB>,
) -> Result<Added, ApiError> {
    let NewSchedule { name, cron, tz, overlap, catch_up, replace, task: submission } = new;
    if matches!(submission.work, Work::Batch(_)) {
        let message = "a schedule adds one task, not a batch; use a workflow with a map";
        return Err(ApiError::bad_request(message));
    }
    let timetable = Timetable::new(&cron, &tz).map_err(ApiError::bad_request)?;
    check_setting(&submission)?;
    let origin = origin_for(&submission, &api).await?;
    let task = task_of(&submission, origin, checked_workflow(&submission, &api).await?.as_ref())?;

    let new = ledger::NewSchedule::new(name, task).overlap(overlap).catch_up(catch_up);
    let new = new.replace(replace);
    let row = match workflow_of(&submission) {
        Some(workflow) => api.dispatcher.add_workflow_schedule(new, timetable, workflow).await?,
        None => api.dispatcher.add_schedule(new, timetable).await?,
    };
    Ok(Added(Schedule::read(&api.snapshot()?, row)?))
}

/// The most schedules that there can be fit on one page.
pub(super) async fn list(State(api): State<Api>, _: Operator) -> Answer<Page<Schedule>> {
    api.read(|view| {
        let items = view.schedules()?.into_iter().map(|row| Schedule::read(view, row));
        Ok(Json(Page { items: items.collect::<Result<_, _>>()?, more: false }))
    })
    .await
}

pub(super) async fn show(
    State(api): State<Api>,
    _: Operator,
    Named(name): Named,
) -> Answer<Schedule> {
    let view = api.snapshot()?;
    let row = view.schedule(&name)?.ok_or(Refusal::NoSuchSchedule(name))?;
    Ok(Json(Schedule::read(&view, row)?))
}

pub(super) async fn remove(
    State(api): State<Api>,
    _: Operator,
    Named(name): Named,
) -> Answer<Schedule> {
    let row = api.dispatcher.remove_schedule(&name).await?;
    Ok(Json(Schedule::read(&api.snapshot()?, row)?))
}

impl FromRequestParts<Api> for Named {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, ApiError> {
        let path = Path::<String>::from_request_parts(parts, api).await;
        let Path(name) = path.map_err(|rejection| ApiError::bad_request(rejection.body_text()))?;
        ledger::Schedule::check_name(&name)?;
        Ok(Self(name))
    }
}

impl Describe for Named {
    fn describe(operation: &mut Operation<'_>) {
        operation.path::<String>("name", "The schedule.");
    }
}

impl IntoResponse for Added {
    fn into_response(self) -> Response {
        (StatusCode::CREATED, Json(self.0)).into_response()
    }
}

impl Describe for Added {
    fn describe(operation: &mut Operation<'_>) {
        operation.answer::<Schedule>(StatusCode::CREATED, "It was added.");
    }
}
