//! Runs on other machines.

use axum::extract::State;
use axum::http::StatusCode;

use super::steer::affected;
use crate::api::{Affected, Declaration};
use crate::caller::{Operator, Worker};
use crate::context::Api;
use crate::error::{Answer, ApiError};
use crate::extract::{Body, Opaque};

pub(super) async fn relay(
    State(api): State<Api>,
    Worker(run): Worker,
    Opaque(message): Opaque,
) -> Result<Opaque, ApiError> {
    Ok(Opaque(api.dispatcher().relay(&run, message).await?))
}

pub(super) async fn declare_dead(
    State(api): State<Api>,
    _: Operator,
    Body(declaration): Body<Declaration>,
) -> Answer<Affected> {
    let tasks = match (declaration.node, declaration.ids) {
        (Some(node), ids) if ids.is_empty() => match api.dispatcher().tasks_on(&node)? {
            tasks if tasks.is_empty() => {
                let message = format!("no live run is on a node named `{node}`");
                return Err(ApiError::new(StatusCode::CONFLICT, "refused", message));
            }
            tasks => tasks,
        },
        (None, ids) if !ids.is_empty() => ids,
        _ => return Err(ApiError::bad_request("select by `ids` or by `node`")),
    };
    Ok(affected(api.dispatcher().declare_dead(tasks).await?))
}
