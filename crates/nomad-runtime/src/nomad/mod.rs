//! A pool's jobs on Nomad: the few calls that are needed.

mod api;
mod job;
mod job_status;

use std::io;

use dispatch_state::Run;
use http_client::Method;
use serde::de::IgnoredAny;

pub(crate) use api::{Api, CallError};
pub(crate) use job_status::{Allocation, Evaluation};

use crate::error::{Fault, read_pem};
use crate::{Cluster, http};
use job_status::Listed;

/// One pool's cluster.
pub(crate) struct Nomad {
    pub(crate) cluster: Cluster,
    api: Api,
    daemon_roots: Option<String>,
}

impl Nomad {
    /// Reads the files that the settings name, and sends nothing.
    pub(crate) fn new(mut cluster: Cluster) -> Result<Self, Fault> {
        cluster.daemon_url = http::base(&cluster.daemon_url).ok_or(Fault::Url("`daemon_url`"))?;
        let daemon_roots =
            cluster.daemon_ca_cert.as_ref().map(|file| read_pem(file, public_certificates));
        Ok(Self {
            api: Api::new(&cluster.access)?,
            daemon_roots: daemon_roots.transpose()?,
            cluster,
        })
    }

    /// Registers the run's job. Repeating this starts no second copy, unless Nomad has collected
    /// the job; that copy is then refused the permit.
    pub(crate) async fn register(&self, run: &Run) -> Result<(), CallError> {
        let job = job::for_run(run, &self.cluster, self.daemon_roots.as_deref());
        self.api.call(Method::POST, "jobs?", job.to_string().into()).await.map(|IgnoredAny| ())
    }

    /// An empty list proves nothing: Nomad forgets allocations whose processes live on.
    pub(crate) async fn allocations(&self, run: &Run) -> Result<Vec<Allocation>, CallError> {
        self.api.call(Method::GET, &format!("job/{}/allocations?", job::id(run)), Vec::new()).await
    }

    pub(crate) async fn evaluations(&self, run: &Run) -> Result<Vec<Evaluation>, CallError> {
        self.api.call(Method::GET, &format!("job/{}/evaluations?", job::id(run)), Vec::new()).await
    }

    /// The keys of the runs that have a job here, of whatever ledger.
    pub(crate) async fn run_keys(&self) -> Result<Vec<String>, CallError> {
        let target = format!("jobs?prefix={}&", job::PREFIX);
        let jobs: Vec<Listed> = self.api.call(Method::GET, &target, Vec::new()).await?;
        Ok(jobs.iter().filter_map(|job| job.id.strip_prefix(job::PREFIX)).map(Into::into).collect())
    }

    pub(crate) fn has_the_jobs_of(&self, other: &Self) -> bool {
        let (own, other) = (&self.cluster.access, &other.cluster.access);
        (&own.address, &own.namespace, &own.region)
            == (&other.address, &other.namespace, &other.region)
    }

    pub(crate) async fn purge(&self, run: &Run) -> Result<(), CallError> {
        let target = format!("job/{}?purge=true&", job::id(run));
        self.api.call(Method::DELETE, &target, Vec::new()).await.map(|IgnoredAny| ())
    }
}

/// Accepts a PEM file only if it has certificates and no key, since every reader of a job sees it.
fn public_certificates(pem: &[u8]) -> io::Result<String> {
    http_client::certificates(pem)?;
    match http_client::private_key(pem) {
        Ok(_) => Err(io::Error::other("it holds a private key; give the certificate alone")),
        Err(_) => Ok(String::from_utf8_lossy(pem).into_owned()),
    }
}
