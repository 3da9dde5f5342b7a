//! The daemon as a whole.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use dispatch_state::{Filter, StateError, Status, View, audit};
use dispatcher::{Dispatcher, Pool};

use super::echoes;
use super::steer::pauses;
use crate::api::{
    AgentUse, Alert, Daemon, Daily, Diagnosis, Explanation, HeldUp, MAX_PAGE, NoticeBacklog,
    Overview, OverviewQuery, PoolUse, Shutdown, Slots,
};
use crate::caller::Operator;
use crate::context::{Api, Leave, aside};
use crate::error::{Answer, ApiError};
use crate::extract::{Body, Query};

pub(super) async fn identify(State(api): State<Api>, _: Operator) -> Json<Daemon> {
    Json(daemon(&api))
}

/// Answers at once. The daemon is gone when its socket is.
pub(super) async fn shutdown(
    State(api): State<Api>,
    _: Operator,
    Body(request): Body<Shutdown>,
) -> Answer<Daemon> {
    let asked = match request {
        Shutdown { replace: true, .. }
            if !api.is_replaceable || *api.leave.borrow() == Leave::OnceDrained =>
        {
            return Err(ApiError::new(
                StatusCode::CONFLICT,
                "not_replaceable",
                "this daemon was not autostarted, or is draining",
            ));
        }
        Shutdown { replace: true, .. } => Leave::ForASuccessor,
        Shutdown { drain: true, .. } => Leave::OnceDrained,
        _ => Leave::Now,
    };
    api.leave.send_modify(|leave| *leave = asked.max(*leave));
    Ok(Json(daemon(&api)))
}

pub(super) async fn reload(State(api): State<Api>, _: Operator) -> Answer<Daemon> {
    let embedded = || {
        ApiError::new(
            StatusCode::CONFLICT,
            "no_config",
            "this daemon is part of another program, and reads no config file",
        )
    };
    let (answer, answered) = tokio::sync::oneshot::channel();
    api.reloads
        .as_ref()
        .ok_or_else(embedded)?
        .send(answer)
        .map_err(|_| ApiError::shutting_down())?;
    match api.while_open(answered).await?.map_err(|_| ApiError::shutting_down())? {
        Ok(()) => Ok(Json(daemon(&api))),
        Err(fault) => Err(ApiError::new(StatusCode::BAD_REQUEST, "bad_config", fault)),
    }
}

pub(super) async fn resize(
    State(api): State<Api>,
    _: Operator,
    Body(request): Body<Slots>,
) -> Answer<PoolUse> {
    api.dispatcher().set_slots(request.pool.as_deref(), request.slots.get()).await?;
    pool_use(&api.snapshot()?, api.dispatcher(), request.pool).map(Json)
}

pub(super) async fn overview(
    State(api): State<Api>,
    _: Operator,
    Query(query): Query<OverviewQuery>,
) -> Answer<Overview> {
    let daemon = daemon(&api);
    let (dispatcher, service) = (api.dispatcher().clone(), api.service.clone());
    api.read(move |view| {
        let limit =
            query.measure.map(|seconds| std::time::Duration::from_secs(seconds.min(60).into()));
        let used = limit.map(|limit| service.disk_use(limit)).transpose()?.flatten();
        let echoes = query.echoes.then(|| echoes::count(view, query.group.as_ref())).transpose()?;
        let counts = query.group.map_or(Ok(view.counts()), |group| view.group_counts(&group))?;
        Ok(Json(Overview {
            daemon,
            counts: Status::ALL.iter().map(|status| (*status, counts.of(*status))).collect(),
            pools: pools(view, &dispatcher)?,
            agents: agent_use(view, &dispatcher)?,
            pauses: pauses(view)?,
            alerts: view.alerts()?.into_iter().map(Alert::from_row).collect(),
            held_up: held_up(view)?,
            schedules: view.schedules()?.len(),
            notices: dispatcher.notice_backlog()?.map(NoticeBacklog::of),
            worktrees: used.map(|it| crate::api::DiskUse {
                count: it.worktrees,
                bytes: it.bytes,
                whole: it.is_whole,
            }),
            echoes,
            last_event: view.last_event(),
        }))
    })
    .await
}

pub(super) async fn doctor(State(api): State<Api>, _: Operator) -> Answer<Diagnosis> {
    let state = api.dispatcher().state().clone();
    aside(move || {
        let (mut violations, mut tasks) = (Vec::new(), None);
        let file = state.verify_file();
        let rows = state.snapshot().and_then(|view| {
            tasks = Some(view.counts().total());
            audit(&view)
        });
        for checked in [file.map(|()| Vec::new()), rows] {
            match checked {
                Err(damage @ StateError::Damaged(_)) => violations.push(damage.to_string()),
                found => violations.extend(found?.iter().map(ToString::to_string)),
            }
        }
        // Damage that has stopped the ledger fails both checks alike.
        violations.dedup();
        let more = violations.len().saturating_sub(MAX_PAGE) as u64;
        violations.truncate(MAX_PAGE);
        Ok(Json(Diagnosis { ok: violations.is_empty(), tasks, violations, more }))
    })
    .await
}

pub(super) fn pools(view: &impl View, dispatcher: &Dispatcher) -> Result<Vec<PoolUse>, ApiError> {
    let named = Vec::from_iter(dispatcher.settings().pools.keys().cloned().map(Some));
    [None].into_iter().chain(named).map(|name| pool_use(view, dispatcher, name)).collect()
}

fn held_up(view: &impl View) -> Result<Vec<HeldUp>, StateError> {
    let (cancelled, mut held_up) = (Filter::new().statuses(&[Status::Cancelled]), Vec::new());
    for by in view.task_ids(&cancelled.newest_first().limit(MAX_PAGE))? {
        held_up.extend(view.waiting_behind(by, 1)?.pop().map(|task| HeldUp { task, by }));
    }
    Ok(held_up)
}

fn agent_use(view: &impl View, dispatcher: &Dispatcher) -> Result<Vec<AgentUse>, ApiError> {
    let settings = dispatcher.settings();
    let agents = settings.agents.iter().map(|(name, limits)| {
        let teams = settings.teams.iter().filter(|(_, team)| team.members.contains(name));
        let held_back = dispatcher.why_held_back(name)?;
        Ok(AgentUse {
            name: name.clone(),
            busy: view.agent_runs(name)?.len() as u64,
            max_concurrent: limits.max_concurrent,
            teams: teams.map(|(team, _)| team.clone()).collect(),
            account: settings.account_of(name).to_owned(),
            held_back: held_back.map(|cause| Explanation::new(cause.name(), &cause)),
            spent: Daily::spent(view.spending(name)?.into_iter().map(|(_, spent)| spent).sum()),
            budget: Daily::allowed(limits.budget),
        })
    });
    agents.collect()
}

fn pool_use(
    view: &impl View,
    dispatcher: &Dispatcher,
    name: Option<String>,
) -> Result<PoolUse, ApiError> {
    let (settings, pool) = (dispatcher.settings(), name.as_deref());
    let slots =
        pool.and_then(|name| settings.pools.get(name)).map_or(settings.max_concurrent, Pool::size);
    Ok(PoolUse {
        busy: view.busy_slots(pool)?,
        remote: settings.is_remote(pool),
        configured: dispatcher
            .configured_slots(pool)
            .ok()
            .filter(|configured| *configured != slots),
        name,
        slots,
    })
}

fn daemon(api: &Api) -> Daemon {
    let draining = *api.leave.borrow() == Leave::OnceDrained;
    Daemon {
        version: env!("CARGO_PKG_VERSION").into(),
        pid: std::process::id(),
        draining,
        config: api.config.clone(),
        config_error: api.config_error.borrow().clone(),
        disk_full: api.dispatcher().state().is_disk_full(),
    }
}
