//! Opening the TCP side on request.

use std::net::Ipv4Addr;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;

use crate::api::{Listen, Listening};
use crate::caller::Operator;
use crate::context::{Api, aside};
use crate::error::{Answer, ApiError};
use crate::extract::Body;
use crate::tcp::TcpError;

/// Only ever on loopback: to listen more widely is for whoever starts the daemon to decide.
pub(super) async fn listen(
    State(api): State<Api>,
    _: Operator,
    Body(request): Body<Listen>,
) -> Answer<Listening> {
    let unable = |message: String| ApiError::new(StatusCode::CONFLICT, "cannot_listen", message);
    let tcp = api.tcp.clone().ok_or_else(|| unable("this server has no TCP side".into()))?;
    aside(move || {
        let was_shut = tcp.address().is_none();
        let listen = |port: u16| tcp.listen((Ipv4Addr::LOCALHOST, port).into());
        let listening = match listen(request.port.unwrap_or_default()) {
            Err(TcpError::Bind(..)) => listen(0),
            listening => listening,
        };
        let address = listening.map_err(|error| unable(error.to_string()))?;
        if was_shut {
            logger::info!("serving on http://{address}");
        }
        Ok(Json(Listening { address }))
    })
    .await
}
