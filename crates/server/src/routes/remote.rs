//! Runs on other machines.

use axum::extract::State;
use axum::http::StatusCode;
use dispatch_state::Run;
use dispatcher::DispatchError;

use super::steer::affected;
use super::submit::workflow_of;
use crate::api::{Affected, Declaration, Submission, Work};
use crate::caller::{Operator, Worker};
use crate::context::{Api, aside};
use crate::error::{Answer, ApiError};
use crate::extract::{Body, Opaque};

pub(super) async fn relay(
    State(api): State<Api>,
    Worker(run): Worker,
    Opaque(message): Opaque,
) -> Result<Opaque, ApiError> {
    Ok(Opaque(api.dispatcher.relay(&run, message).await?))
}

pub(super) async fn declare_dead(
    State(api): State<Api>,
    _: Operator,
    Body(declaration): Body<Declaration>,
) -> Answer<Affected> {
    let tasks = match (declaration.node, declaration.ids) {
        (Some(node), ids) if ids.is_empty() => match api.dispatcher.tasks_on(&node)? {
            tasks if tasks.is_empty() => {
                let message = format!("no live run is on a node named `{node}`");
                return Err(ApiError::new(StatusCode::CONFLICT, "refused", message));
            }
            tasks => tasks,
        },
        (None, ids) if !ids.is_empty() => ids,
        _ => return Err(ApiError::bad_request("select by `ids` or by `node`")),
    };
    Ok(affected(api.dispatcher.declare_dead(tasks).await?))
}

/// Keeps what a remote run adds on the cluster. Whoever can read the cluster's jobs has that run's
/// token, and must not gain a way to run commands on this machine.
pub(super) async fn confined(
    mut new: Submission,
    run: &Run,
    api: &Api,
) -> Result<Submission, ApiError> {
    if !matches!(new.work, Work::External(_)) {
        new.pool = new.pool.or_else(|| run.pool.clone());
    }
    let settings = api.dispatcher.settings();
    aside(move || {
        let workflow = workflow_of(&new).map(|workflow| workflow.validate(&settings.names()));
        let workflow = workflow.transpose().map_err(DispatchError::from)?;
        let of_steps = workflow.iter().flat_map(|workflow| workflow.pools());
        let mut pools = of_steps.chain(new.pool.as_deref());
        let local = pools.find(|pool| !settings.is_remote(Some(pool)));
        let message = match local {
            Some(pool) => {
                format!("a run on a cluster cannot add tasks to pool `{pool}`, which is not on one")
            }
            None if new.worktree => "a run on a cluster cannot ask for a worktree".into(),
            None => {
                drop(pools);
                return Ok(new);
            }
        };
        Err(ApiError::new(StatusCode::FORBIDDEN, "out_of_reach", message))
    })
    .await
}
