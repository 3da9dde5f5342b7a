//! Runs on other machines.

use axum::extract::State;
use axum::http::StatusCode;
use dispatch_state::Run;
use topology::CheckedWorkflow;

use super::steer::affected;
use crate::api::{Affected, Declaration, Submission, Work};
use crate::caller::{Caller, Operator, Worker};
use crate::context::Api;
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
/// token, and must not gain a way to run commands on this machine, or to read more variables.
pub(super) fn confined(
    mut new: Submission,
    workflow: Option<&CheckedWorkflow>,
    run: &Run,
    api: &Api,
) -> Result<Submission, ApiError> {
    if new.worktree {
        return Err(out_of_reach("ask for a worktree"));
    }
    if !matches!(new.work, Work::External(_)) {
        new.pool = new.pool.or_else(|| run.pool.clone());
    }
    let settings = api.dispatcher.settings();
    let of_steps = workflow.iter().flat_map(|workflow| workflow.pools());
    let pools: Vec<_> = of_steps.chain(new.pool.as_deref()).collect();
    if let Some(pool) = pools.iter().find(|pool| !settings.is_remote(Some(pool))) {
        return Err(out_of_reach(&format!("add tasks to pool `{pool}`, which is not on one")));
    }
    // Another pool may pass on more of the inherited environment than the run itself was given.
    if pools.iter().any(|pool| Some(*pool) != run.pool.as_deref()) {
        new.env.get_or_insert_default();
    }
    Ok(new)
}

/// A claim would give it the token of a run that is not [confined].
pub(super) fn must_not_be_remote(caller: &Caller) -> Result<(), ApiError> {
    caller.remote_run().map_or(Ok(()), |_| Err(out_of_reach("claim a task")))
}

fn out_of_reach(deed: &str) -> ApiError {
    ApiError::new(
        StatusCode::FORBIDDEN,
        "out_of_reach",
        format!("a run on a cluster cannot {deed}"),
    )
}
