//! One call to Nomad's HTTP API, and what its failure means.

use std::io;

use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use ureq::http::{HeaderValue, Method, Request, StatusCode};
use ureq::tls::{ClientCert, PrivateKey};

use super::sightings::on_one_line;
use crate::Access;
use crate::error::{Fault, read_pem};
use crate::http::{self, Client};

/// Each call takes a thread, and Nomad allows one address 100 connections.
const MAX_CALLS: usize = 8;
const MAX_COMPLAINT_CHARS: usize = 600;

pub(crate) struct Api {
    address: String,
    client: Client,
    token: Option<HeaderValue>,
    /// The namespace and region, as a query.
    scope: String,
    calls: Semaphore,
}

/// Why a call gave no answer. Each holds a sentence for people.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Miss {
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
        Ok(Self {
            address: http::base(&access.address).ok_or(Fault::Url("Nomad's address"))?,
            token: token.transpose().map_err(|_| Fault::Token)?,
            scope: serde_urlencoded::to_string(scope).unwrap_or_default(),
            client: client(access)?,
            calls: Semaphore::new(MAX_CALLS),
        })
    }

    /// `target` is below `/v1/`, and ends where more of a query can follow.
    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        target: &str,
        body: Vec<u8>,
    ) -> Result<T, Miss> {
        let address = &self.address;
        let mut request =
            Request::builder().method(method).uri(format!("{address}/v1/{target}{}", self.scope));
        if let Some(token) = &self.token {
            request = request.header("x-nomad-token", token);
        }
        let _turn = self.calls.acquire().await;
        match async { self.client.send(request.body(body)?).await }.await {
            Ok((StatusCode::OK, body)) => serde_json::from_slice(&body).map_err(|error| {
                Miss::Refused(format!("{address} does not answer as Nomad does: {error}"))
            }),
            Ok((status, body)) => Err(complaint(status, &String::from_utf8_lossy(&body))),
            Err(error) if http::is_distrust(&error) => Err(Miss::Refused(format!(
                "no TLS with Nomad at {address}: {error}; check NOMAD_CACERT and the address"
            ))),
            Err(error) => Err(Miss::Away(format!("cannot reach Nomad at {address}: {error}"))),
        }
    }
}

/// Nomad answers 500 both to a bad job and while it has no leader. Only the words differ.
fn complaint(status: StatusCode, body: &str) -> Miss {
    let words = on_one_line(body).chars().take(MAX_COMPLAINT_CHARS).collect::<String>();
    let is_passing = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
    match status {
        StatusCode::FORBIDDEN => Miss::Refused(
            "Nomad denies permission; NOMAD_TOKEN needs `submit-job` and `read-job` in the pool's namespace".into(),
        ),
        _ if is_passing && !body.contains(" occurred:") => {
            Miss::Away(format!("Nomad answers {status}: {words}"))
        }
        _ => Miss::Refused(format!("Nomad refuses: {words}")),
    }
}

fn client(access: &Access) -> Result<Client, Fault> {
    let roots = access.ca_cert.as_ref().map(|file| read_pem(file, http::certificates));
    let own = access.client_cert.as_ref().map(|file| {
        let as_key = |pem: &[u8]| PrivateKey::from_pem(pem).map_err(io::Error::other);
        let key = read_pem(access.client_key.as_ref().unwrap_or(file), as_key)?;
        Ok(ClientCert::new_with_certs(&read_pem(file, http::certificates)?, key))
    });
    Ok(Client::new(roots.transpose()?.as_deref(), own.transpose()?))
}
