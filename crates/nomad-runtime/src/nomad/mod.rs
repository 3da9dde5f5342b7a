//! Nomad's HTTP API: the four calls that are needed.

mod job;
mod sightings;

use std::path::Path;
use std::{fmt, fs, io};

use dispatch_state::Run;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::sync::Semaphore;
use ureq::http::{HeaderValue, Method, Request, StatusCode};
use ureq::tls::{ClientCert, PrivateKey};

pub(crate) use sightings::{Allocation, Evaluation};

use crate::cluster::{Access, Cluster, Fault};
use crate::http::{self, Client};

/// Each call takes a thread, and Nomad allows one address 100 connections.
const MAX_CALLS: usize = 8;
const MAX_COMPLAINT_CHARS: usize = 600;

/// One pool's cluster.
pub(crate) struct Nomad {
    pub(crate) cluster: Cluster,
    client: Client,
    token: Option<HeaderValue>,
    /// The namespace and region, as a query.
    scope: String,
    daemon_roots: Option<String>,
    calls: Semaphore,
}

/// Why a call gave no answer. Each holds a sentence for people.
pub(crate) enum Miss {
    /// It may well work later.
    Away(String),
    /// It will hardly work until a person changes something.
    Refused(String),
}

impl Nomad {
    /// Reads the files that the settings name, and sends nothing.
    pub(crate) fn new(mut cluster: Cluster) -> Result<Self, Fault> {
        cluster.daemon_url = http::base(&cluster.daemon_url).ok_or(Fault::Url("`daemon_url`"))?;
        let access = &mut cluster.access;
        access.address = http::base(&access.address).ok_or(Fault::Url("Nomad's address"))?;
        let token = access.token.as_deref().map(|token| HeaderValue::from_str(token.trim()));
        let scope = [("namespace", &access.namespace), ("region", &access.region)];
        let as_text = |pem: &[u8]| {
            http::certificates(pem)?;
            // Every reader of the job would see it.
            match PrivateKey::from_pem(pem) {
                Ok(_) => {
                    Err(io::Error::other("it holds a private key; give the certificate alone"))
                }
                Err(_) => Ok(String::from_utf8_lossy(pem).into_owned()),
            }
        };
        Ok(Self {
            token: token.transpose().map_err(|_| Fault::Token)?,
            scope: serde_urlencoded::to_string(scope).unwrap_or_default(),
            client: client(access)?,
            daemon_roots: read(cluster.daemon_ca_cert.as_deref(), as_text)?,
            calls: Semaphore::new(MAX_CALLS),
            cluster,
        })
    }

    /// Repeating this starts nothing more, unless the job has been collected. Then the permit does.
    pub(crate) async fn register(&self, run: &Run) -> Result<(), Miss> {
        let job = job::for_run(run, &self.cluster, self.daemon_roots.as_deref());
        self.call(Method::POST, "jobs?", job.to_string().into()).await.map(|IgnoredAny| ())
    }

    /// An empty list proves nothing: Nomad forgets allocations whose processes live on.
    pub(crate) async fn allocations(&self, run: &Run) -> Result<Vec<Allocation>, Miss> {
        self.call(Method::GET, &format!("job/{}/allocations?", job::id(run)), Vec::new()).await
    }

    pub(crate) async fn evaluations(&self, run: &Run) -> Result<Vec<Evaluation>, Miss> {
        self.call(Method::GET, &format!("job/{}/evaluations?", job::id(run)), Vec::new()).await
    }

    pub(crate) async fn purge(&self, run: &Run) -> Result<(), Miss> {
        let target = format!("job/{}?purge=true&", job::id(run));
        self.call(Method::DELETE, &target, Vec::new()).await.map(|IgnoredAny| ())
    }

    /// `target` ends where more of a query can follow.
    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        target: &str,
        body: Vec<u8>,
    ) -> Result<T, Miss> {
        let address = &self.cluster.access.address;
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

impl fmt::Display for Miss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Away(why) | Self::Refused(why)) = self;
        f.write_str(why)
    }
}

/// Nomad answers 500 both to a bad job and while it has no leader. Only the words differ.
fn complaint(status: StatusCode, body: &str) -> Miss {
    let words = sightings::on_one_line(body).chars().take(MAX_COMPLAINT_CHARS).collect::<String>();
    let is_passing = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
    match status {
        StatusCode::FORBIDDEN => Miss::Refused(
            "Nomad denies permission; NOMAD_TOKEN needs `submit-job` and `read-job` in the pool's namespace".into(),
        ),
        _ if is_passing && !body.contains(" occurred:") => {
            Miss::Away(format!("Nomad answers {status}: {words}"))
        }
        _ => Miss::Refused(format!("Nomad refuses the job: {words}")),
    }
}

fn client(access: &Access) -> Result<Client, Fault> {
    let roots = read(access.ca_cert.as_deref(), http::certificates)?;
    let chain = read(access.client_cert.as_deref(), http::certificates)?;
    let key_file =
        access.client_cert.as_ref().map(|cert| access.client_key.as_ref().unwrap_or(cert));
    let as_key = |pem: &[u8]| PrivateKey::from_pem(pem).map_err(io::Error::other);
    let key = read(key_file.map(AsRef::as_ref), as_key)?;
    let own = chain.zip(key).map(|(chain, key)| ClientCert::new_with_certs(&chain, key));
    Ok(Client::new(roots.as_deref(), own))
}

fn read<T>(
    path: Option<&Path>,
    parse: impl Fn(&[u8]) -> io::Result<T>,
) -> Result<Option<T>, Fault> {
    let read = |path: &Path| {
        fs::read(path).and_then(|pem| parse(&pem)).map_err(|error| Fault::File(path.into(), error))
    };
    path.map(read).transpose()
}
