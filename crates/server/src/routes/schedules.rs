//! Adding, showing and removing schedules.

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use dispatch_state::{self as ledger, Refusal, View};
use dispatcher::Timetable;

use super::submit::{check_setting, with_options, workflow_of};
use super::worktrees::origin_for;
use crate::api::{NewSchedule, Page, Schedule, Work};
use crate::caller::Operator;
use crate::context::{Api, aside};
use crate::error::{Answer, ApiError};
use crate::extract::Body;

/// Room for the largest workflow or prompt, and an environment.
const MAX_SCHEDULE_MIB: usize = 32;

type Named = Result<Path<String>, PathRejection>;

pub(super) async fn add(
    State(api): State<Api>,
    _: Operator,
    Body(new): Body<NewSchedule, MAX_SCHEDULE_MIB>,
) -> Result<(StatusCode, Json<Schedule>), ApiError> {
    let NewSchedule { name, cron, tz, overlap, catch_up, replace, task: submission } = new;
    if matches!(submission.work, Work::Batch(_)) {
        let message = "a schedule adds one task, not a batch; use a workflow with a map";
        return Err(ApiError::bad_request(message));
    }
    let timetable = Timetable::new(&cron, &tz).map_err(ApiError::bad_request)?;
    check_setting(&submission)?;
    let origin = origin_for(&submission, &api).await?;
    let (workflow, context) = (workflow_of(&submission), api.clone());
    let task = aside(move || with_options(&submission, origin, &context)).await?;

    let new = ledger::NewSchedule::new(name, task).overlap(overlap).catch_up(catch_up);
    let new = new.replace(replace);
    let row = match workflow {
        Some(workflow) => api.dispatcher.add_workflow_schedule(new, timetable, workflow).await?,
        None => api.dispatcher.add_schedule(new, timetable).await?,
    };
    Ok((StatusCode::CREATED, Json(Schedule::read(&api.snapshot()?, row)?)))
}

/// The most schedules that there can be fit on one page.
pub(super) async fn list(State(api): State<Api>, _: Operator) -> Answer<Page<Schedule>> {
    api.read(|view| {
        let items = view.schedules()?.into_iter().map(|row| Schedule::read(view, row));
        Ok(Json(Page { items: items.collect::<Result<_, _>>()?, more: false }))
    })
    .await
}

pub(super) async fn show(State(api): State<Api>, _: Operator, path: Named) -> Answer<Schedule> {
    let (name, view) = (name_in(path)?, api.snapshot()?);
    let row = view.schedule(&name)?.ok_or(Refusal::NoSuchSchedule(name))?;
    Ok(Json(Schedule::read(&view, row)?))
}

pub(super) async fn remove(State(api): State<Api>, _: Operator, path: Named) -> Answer<Schedule> {
    let row = api.dispatcher.remove_schedule(&name_in(path)?).await?;
    Ok(Json(Schedule::read(&api.snapshot()?, row)?))
}

fn name_in(path: Named) -> Result<String, ApiError> {
    let Path(name) = path.map_err(|rejection| ApiError::bad_request(rejection.body_text()))?;
    ledger::Schedule::check_name(&name)?;
    Ok(name)
}
