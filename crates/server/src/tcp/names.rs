//! Which `Host` and `Origin` a request may carry.
//!
//! A page elsewhere can aim a browser at us in two ways. It can ask outright, and then `Origin`
//! names it. Or it can point its own name at our address, and then `Host` does.

use std::net::IpAddr;
use std::str::FromStr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};

use super::TcpSettings;
use crate::error::ApiError;

/// A name that clients know the server by, such as a reverse proxy's.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct HostName(String);

/// Text that is not a [`HostName`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a host's name; write it as in \"tasks.example.com\", with no scheme, port or `*`"
)]
pub struct BadHostName(String);

impl FromStr for HostName {
    type Err = BadHostName;

    fn from_str(text: &str) -> Result<Self, BadHostName> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        let is_name = !text.is_empty() && text.bytes().all(is_plain);
        if is_name { Ok(Self(text.into())) } else { Err(BadHostName(text.into())) }
    }
}

impl TryFrom<String> for HostName {
    type Error = BadHostName;

    fn try_from(text: String) -> Result<Self, BadHostName> {
        text.parse()
    }
}

impl TcpSettings {
    pub(crate) fn check_names(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let mut hosts = headers.get_all(header::HOST).iter();
        let only = hosts.next().filter(|_| hosts.next().is_none());
        let host = only.and_then(|value| authority(value.to_str().ok()?));
        let Some(host) = host.filter(|host| is_ours_alone(host) || self.lists(host)) else {
            let message = "`Host` must be localhost, an IP address, or one of the allowed `hosts`";
            return Err(ApiError::new(StatusCode::FORBIDDEN, "foreign_host", message));
        };
        let mut origins = headers.get_all(header::ORIGIN).iter().map(|value| {
            let (scheme, rest) = value.to_str().ok()?.split_once("://")?;
            authority(rest).filter(|_| matches!(scheme, "http" | "https"))
        });
        if origins.all(|origin| origin.is_some_and(|origin| origin == host || self.lists(&origin)))
        {
            return Ok(());
        }
        let message = "`Origin` must be this server, or one of the allowed `hosts`";
        Err(ApiError::new(StatusCode::FORBIDDEN, "foreign_origin", message))
    }

    fn lists(&self, authority: &Authority) -> bool {
        self.hosts.iter().any(|name| name.0.eq_ignore_ascii_case(authority.host()))
    }
}

fn authority(text: &str) -> Option<Authority> {
    text.parse().ok().filter(|_| !text.contains('@'))
}

/// True for `localhost` or an IP address, which nobody else's DNS can point at this server.
fn is_ours_alone(authority: &Authority) -> bool {
    let host = authority.host();
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}
