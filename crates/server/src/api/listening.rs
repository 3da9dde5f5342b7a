//! Reaching the server.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Asks for a TCP listener on loopback, unless there is a listener already.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Listen {
    /// The port to try first. If it is absent or taken, any free one is used.
    pub port: Option<u16>,
}

/// The TCP listener.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Listening {
    /// Its IP address and port.
    pub address: SocketAddr,
}

/// The server answers, and can read its ledger.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Health {
    /// Always true: anything else is an error.
    pub ok: bool,
}
