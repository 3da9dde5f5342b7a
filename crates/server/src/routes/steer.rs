//! An operator's commands.

use axum::Json;
use axum::extract::State;
use dispatch_state::{Pause, View};
use dispatcher::Steered;

use super::tasks::current;
use crate::api::{
    Affected, Approval, Change, Edit, Move, PauseState, PauseTarget, Refresh, Refused, Rejection,
    Retry, Selection, Task,
};
use crate::caller::{Caller, Operator};
use crate::context::Api;
use crate::error::{Answer, ApiError};
use crate::extract::{Addressed, Body};

/// Room for the ids of the largest batch.
pub(super) const MAX_SELECTION_MIB: usize = 32;

type Selected = Body<Selection, MAX_SELECTION_MIB>;

pub(super) async fn cancel(
    State(api): State<Api>,
    caller: Caller,
    Body(tasks): Selected,
) -> Answer<Affected> {
    Ok(affected(api.service.cancel_as(&caller, selection(tasks)?).await?))
}

pub(super) async fn retry(
    State(api): State<Api>,
    caller: Caller,
    Body(Retry { ids, group, statuses, all, afresh, note }): Body<Retry, MAX_SELECTION_MIB>,
) -> Answer<Affected> {
    let tasks = selection(Selection { ids, group, statuses, all })?;
    Ok(affected(api.service.retry_as(&caller, tasks, afresh, note).await?))
}

pub(super) async fn skip(
    State(api): State<Api>,
    _: Operator,
    Body(tasks): Selected,
) -> Answer<Affected> {
    Ok(affected(api.dispatcher().skip(selection(tasks)?).await?))
}

pub(super) async fn refresh(
    State(api): State<Api>,
    _: Operator,
    Body(request): Body<Refresh, MAX_SELECTION_MIB>,
) -> Answer<Affected> {
    Ok(affected(api.service.refresh_environment(selection(request.select)?, &request.env).await?))
}

pub(super) async fn change(
    State(api): State<Api>,
    caller: Caller,
    Addressed(id): Addressed,
    Body(change): Body<Change, MAX_SELECTION_MIB>,
) -> Answer<Task> {
    match api.service.edit_as(&caller, id.into(), change).await?.refused.pop() {
        Some((_, refusal)) => Err(refusal.into()),
        None => current(&api, id).await,
    }
}

pub(super) async fn edit(
    State(api): State<Api>,
    caller: Caller,
    Body(Edit { select, change }): Body<Edit, MAX_SELECTION_MIB>,
) -> Answer<Affected> {
    Ok(affected(api.service.edit_as(&caller, selection(select)?, change).await?))
}

/// For operators alone, like the two below: a run must not get round its own check or review.
pub(super) async fn move_to(
    State(api): State<Api>,
    _: Operator,
    Addressed(id): Addressed,
    Body(request): Body<Move>,
) -> Answer<Task> {
    api.dispatcher().move_to(id, request.status).await?;
    current(&api, id).await
}

pub(super) async fn approve(
    State(api): State<Api>,
    _: Operator,
    Addressed(id): Addressed,
    Body(approval): Body<Approval>,
) -> Answer<Task> {
    current(&api, api.service.approve_with(id, approval).await?.id).await
}

pub(super) async fn reject(
    State(api): State<Api>,
    _: Operator,
    Addressed(id): Addressed,
    Body(rejection): Body<Rejection>,
) -> Answer<Task> {
    let rejected = match rejection.retry {
        true => api.service.send_back(id, &rejection.reason).await?,
        false => api.service.reject(id, &rejection.reason).await?,
    };
    current(&api, rejected.id).await
}

pub(super) async fn pause(
    State(api): State<Api>,
    _: Operator,
    Body(target): Body<PauseTarget>,
) -> Answer<PauseState> {
    let changed = api.dispatcher().pause(pause_of(target)?).await?;
    Ok(Json(PauseState { changed, pauses: pauses(&api.snapshot()?)? }))
}

pub(super) async fn resume(
    State(api): State<Api>,
    _: Operator,
    Body(target): Body<PauseTarget>,
) -> Answer<PauseState> {
    let changed = api.dispatcher().resume(pause_of(target)?).await?;
    Ok(Json(PauseState { changed, pauses: pauses(&api.snapshot()?)? }))
}

pub(super) fn pauses(view: &impl View) -> Result<Vec<PauseTarget>, ApiError> {
    let target = |pause| match pause {
        Pause::Group(group) => PauseTarget { group: Some(group), agent: None },
        Pause::Agent(agent) => PauseTarget { group: None, agent: Some(agent) },
        _ => PauseTarget::default(),
    };
    Ok(view.pauses()?.into_iter().map(target).collect())
}

pub(super) fn selection(tasks: Selection) -> Result<dispatcher::Selection, ApiError> {
    let Selection { ids, group, statuses, all } = tasks;
    match (!ids.is_empty(), group.is_some() || !statuses.is_empty(), all) {
        (true, false, false) => Ok(dispatcher::Selection::Tasks(ids)),
        (false, true, false) | (false, false, true) => {
            Ok(dispatcher::Selection::matching(group, &statuses))
        }
        _ => Err(ApiError::bad_request("select by `ids`, or by `group` and `statuses`, or `all`")),
    }
}

fn pause_of(target: PauseTarget) -> Result<Pause, ApiError> {
    match (target.group, target.agent) {
        (None, None) => Ok(Pause::All),
        (Some(group), None) => Ok(Pause::Group(group)),
        (None, Some(agent)) => Ok(Pause::Agent(agent)),
        (Some(_), Some(_)) => Err(ApiError::bad_request("name a group or an agent, not both")),
    }
}

pub(super) fn affected(steered: Steered) -> Json<Affected> {
    let refused = steered.refused.into_iter();
    let refused =
        refused.map(|(id, refusal)| Refused { id, error: ApiError::from(refusal).body.error });
    Json(Affected {
        ids: steered.changed,
        refused: refused.collect(),
        tearing_down: steered.tearing_down,
    })
}
