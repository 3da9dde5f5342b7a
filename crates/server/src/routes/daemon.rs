//! The daemon as a whole.

use axum::Json;
use axum::extract::State;
use dispatch_state::{Status, View};

use super::steer::pauses;
use crate::api::{Alert, Daemon, Overview, OverviewQuery, PoolUse, Shutdown};
use crate::caller::Operator;
use crate::context::{Api, Leave};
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
) -> Json<Daemon> {
    let asked = if request.drain { Leave::OnceDrained } else { Leave::Now };
    api.leave.send_modify(|leave| *leave = asked.max(*leave));
    Json(daemon(&api))
}

pub(super) async fn overview(
    State(api): State<Api>,
    _: Operator,
    Query(query): Query<OverviewQuery>,
) -> Answer<Overview> {
    let (daemon, settings) = (daemon(&api), api.dispatcher.settings());
    api.read(move |view| {
        let counts = query.group.map_or(Ok(view.counts()), |group| view.group_counts(&group))?;
        let named = settings.pools.iter().map(|(name, pool)| (Some(name.clone()), pool.size()));
        let pools = [(None, settings.max_concurrent)].into_iter().chain(named);
        Ok(Json(Overview {
            daemon,
            counts: Status::ALL.iter().map(|status| (*status, counts.of(*status))).collect(),
            pools: pools
                .map(|(name, slots)| pool_use(view, name, slots))
                .collect::<Result<_, _>>()?,
            pauses: pauses(view)?,
            alerts: view.alerts()?.into_iter().map(Alert::from_row).collect(),
            last_event: view.last_event(),
        }))
    })
    .await
}

fn pool_use(view: &impl View, name: Option<String>, slots: u32) -> Result<PoolUse, ApiError> {
    let mut occupied = view.slots(name.as_deref())?;
    // A slot that is lent is listed once for each of its runs.
    occupied.dedup_by_key(|(slot, _)| *slot);
    Ok(PoolUse { name, slots, busy: u32::try_from(occupied.len()).unwrap_or(u32::MAX) })
}

fn daemon(api: &Api) -> Daemon {
    let draining = *api.leave.borrow() == Leave::OnceDrained;
    Daemon { version: env!("CARGO_PKG_VERSION").into(), pid: std::process::id(), draining }
}
