//! Adding, showing, steering and removing schedules.

use axum::Json;
use axum::extract::{FromRequestParts, Path, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use dispatch_state::{self as ledger, Refusal, View};

use crate::api::{Applied, NewSchedule, Page, Schedule, ScheduleSet, Task};
use crate::caller::Operator;
use crate::context::Api;
use crate::error::{Answer, ApiError};
use crate::extract::Body;
use crate::openapi::{Describe, Operation};

/// Room for the largest workflow or prompt, and an environment.
const MAX_SCHEDULE_MIB: usize = 32;
/// Room for the most schedules, each with an environment.
const MAX_SET_MIB: usize = 256;

/// The schedule in the path.
pub(super) struct Named(String);

pub(super) struct Added(Schedule);

pub(super) async fn add(
    State(api): State<Api>,
    Operator(caller): Operator,
    Body(new): Body<NewSchedule, MAX_SCHEDULE_MIB>,
) -> Result<Added, ApiError> {
    let row = api.service.add_schedule_as(&caller, new).await?;
    Ok(Added(Schedule::read(&api.snapshot()?, row)?))
}

pub(super) async fn apply(
    State(api): State<Api>,
    Operator(caller): Operator,
    Body(set): Body<ScheduleSet, MAX_SET_MIB>,
) -> Answer<Applied> {
    Ok(Json(api.service.apply_schedules_as(&caller, set).await?))
}

pub(super) async fn run(State(api): State<Api>, _: Operator, Named(name): Named) -> Answer<Task> {
    super::tasks::current(&api, api.dispatcher().run_schedule(&name).await?).await
}

pub(super) async fn pause(
    State(api): State<Api>,
    _: Operator,
    Named(name): Named,
) -> Answer<Schedule> {
    let row = api.dispatcher().pause_schedule(&name).await?;
    Ok(Json(Schedule::read(&api.snapshot()?, row)?))
}

pub(super) async fn resume(
    State(api): State<Api>,
    _: Operator,
    Named(name): Named,
) -> Answer<Schedule> {
    let row = api.dispatcher().resume_schedule(&name).await?;
    Ok(Json(Schedule::read(&api.snapshot()?, row)?))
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
    let row = api.dispatcher().remove_schedule(&name).await?;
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
