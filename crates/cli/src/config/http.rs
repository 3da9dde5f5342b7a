//! `[http]`: the daemon's TCP side.

use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;

use serde::Deserialize;
use server::{HostName, TcpSettings};

use super::values::{Count, Interval};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(crate) struct Http {
    pub(crate) listen: Option<Address>,
    hosts: Vec<HostName>,
    client_timeout: Option<Interval>,
    max_connections: Option<Count>,
}

/// Where to listen. A port alone is on loopback.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Written")]
pub(crate) struct Address(pub(crate) SocketAddr);

#[derive(Deserialize)]
#[serde(untagged, expecting = "an address in quotes, as in \"127.0.0.1:7878\"")]
enum Written {
    Port(i64),
    Text(String),
}

impl Http {
    pub(super) fn settings(&self) -> TcpSettings {
        let mut settings = TcpSettings::default();
        settings.hosts = self.hosts.clone();
        settings.client_timeout =
            self.client_timeout.map_or(settings.client_timeout, |limit| limit.0);
        settings.max_connections =
            self.max_connections.map_or(settings.max_connections, |count| count.0 as usize);
        settings
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = text.trim().to_ascii_lowercase();
        let port = plain.strip_prefix("localhost:").unwrap_or(&plain).parse::<u16>();
        let on_loopback = port.map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        on_loopback.or_else(|_| plain.parse()).map(Self).map_err(|_| {
            format!(
                "{text:?} is not an address to listen on; write an IP address and a port, as in 127.0.0.1:7878 or [::1]:7878"
            )
        })
    }
}

impl TryFrom<Written> for Address {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        match written {
            Written::Port(port) => port.to_string().parse(),
            Written::Text(text) => text.parse(),
        }
    }
}
