//! One call to Nomad's HTTP API, and what its failure means.

use std::sync::Arc;

use http_client::header::HeaderValue;
use http_client::{Error, Method, Request, StatusCode, Tls, certificates, private_key};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use super::job_status::on_one_line;
use crate::Access;
use crate::error::{Fault, read_pem};
use crate::http::{self, Client};

/// Each call takes a connection, and Nomad allows one address 100 connections.
const MAX_CALLS: usize = 8;
const MAX_COMPLAINT_CHARS: usize = 600;

pub(crate) struct Api {
    address: String,
    client: Arc<Client>,
    token: Option<HeaderValue>,
    /// The namespace and region, as a query.
    scope: String,
    calls: Semaphore,
}

/// Why a call gave no answer. Each holds a sentence for people.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    /// It may well work later.
    #[error("{0}")]
    Away(String),
    /// It will hardly work until a person changes something.
    #[error("{0}")]
    Refused(String),
}

impl Api {
    /// Reads the files that `access` names, and sends nothing.
    pub(crate) fn new(access: &Access) -> Result<Self, Fault> {
        let token = access.token.as_deref().map(|token| HeaderValue::from_str(token.trim()));
        let scope = [("namespace", &access.namespace), ("region", &access.region)];
        let bad_address = || Fault::Url("Nomad's address");
        let address = http::base(&access.address).ok_or_else(bad_address)?;
        Ok(Self {
            token: token.transpose().map_err(|_| Fault::Token)?,
            scope: serde_urlencoded::to_string(scope).unwrap_or_default(),
            client: Client::new(address.parse().map_err(|_| bad_address())?, tls(access)?),
            address,
            calls: Semaphore::new(MAX_CALLS),
        })
    }

    /// `target` is below `/v1/`, and ends where more of a query can follow.
    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        target: &str,
        body: Vec<u8>,
    ) -> Result<T, CallError> {
        let address = &self.address;
        let mut request =
            Request::builder().method(method).uri(format!("{address}/v1/{target}{}", self.scope));
        if let Some(token) = &self.token {
            request = request.header("x-nomad-token", token);
        }
        let request =
            request.body(body.into()).map_err(|error| CallError::Refused(error.to_string()))?;
        let _turn = self.calls.acquire().await;
        match self.client.send(request).await {
            Ok((StatusCode::OK, body)) => serde_json::from_slice(&body).map_err(|error| {
                CallError::Refused(format!("{address} does not answer as Nomad does: {error}"))
            }),
            Ok((status, body)) => Err(error_for_status(status, &String::from_utf8_lossy(&body))),
            Err(Error::Tls(error)) => Err(CallError::Refused(format!(
                "no TLS with Nomad at {address}: {error}; check NOMAD_CACERT and the address"
            ))),
            Err(error) => Err(CallError::Away(format!("cannot reach Nomad at {address}: {error}"))),
        }
    }
}

/// Sorts a failed call. Nomad answers 500 both to a bad job and while it has no leader; only the
/// words differ.
fn error_for_status(status: StatusCode, body: &str) -> CallError {
    let words = on_one_line(body).chars().take(MAX_COMPLAINT_CHARS).collect::<String>();
    let is_passing = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
    match status {
        StatusCode::FORBIDDEN => CallError::Refused(
            "Nomad denies permission; NOMAD_TOKEN needs `submit-job` and `read-job` in the pool's namespace".into(),
        ),
        _ if is_passing && !body.contains(" occurred:") => {
            CallError::Away(format!("Nomad answers {status}: {words}"))
        }
        _ => CallError::Refused(format!("Nomad refuses: {words}")),
    }
}

fn tls(access: &Access) -> Result<Tls, Fault> {
    let roots = access.ca_cert.as_ref().map(|file| read_pem(file, certificates));
    let identity = access.client_cert.as_ref().map(|file| {
        let key = read_pem(access.client_key.as_ref().unwrap_or(file), private_key)?;
        Ok((read_pem(file, certificates)?, key))
    });
    Ok(Tls {
        roots: roots.transpose()?,
        identity: identity.transpose()?,
        server_name: access.tls_server_name.clone(),
    })
}
