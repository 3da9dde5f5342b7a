//! A pool's jobs on Nomad: the few calls that are needed.

mod api;
mod job;
mod sightings;

use std::io;

use dispatch_state::Run;
use http_client::Method;
use serde::de::IgnoredAny;

pub(crate) use api::{Api, Miss};
pub(crate) use sightings::{Allocation, Evaluation};

use crate::error::{Fault, read_pem};
use crate::{Cluster, http};
use sightings::Listed;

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
            cluster.daemon_ca_cert.as_ref().map(|file| read_pem(file, fit_for_a_job));
        Ok(Self {
            api: Api::new(&cluster.access)?,
            daemon_roots: daemon_roots.transpose()?,
            cluster,
        })
    }

    /// Repeating this starts nothing more, unless the job has been collected. Then the permit does.
    pub(crate) async fn register(&self, run: &Run) -> Result<(), Miss> {
        let job = job::for_run(run, &self.cluster, self.daemon_roots.as_deref());
        self.api.call(Method::POST, "jobs?", job.to_string().into()).await.map(|IgnoredAny| ())
    }

    /// An empty list proves nothing: Nomad forgets allocations whose processes live on.
    pub(crate) async fn allocations(&self, run: &Run) -> Result<Vec<Allocation>, Miss> {
        self.api.call(Method::GET, &format!("job/{}/allocations?", job::id(run)), Vec::new()).await
    }

    pub(crate) async fn evaluations(&self, run: &Run) -> Result<Vec<Evaluation>, Miss> {
        self.api.call(Method::GET, &format!("job/{}/evaluations?", job::id(run)), Vec::new()).await
    }

    /// The keys of the runs that have a job here, of whatever ledger.
    pub(crate) async fn run_keys(&self) -> Result<Vec<String>, Miss> {
        let target = format!("jobs?prefix={}&", job::PREFIX);
        let jobs: Vec<Listed> = self.api.call(Method::GET, &target, Vec::new()).await?;
        Ok(jobs.iter().filter_map(|job| job.id.strip_prefix(job::PREFIX)).map(Into::into).collect())
    }

    pub(crate) fn has_the_jobs_of(&self, other: &Self) -> bool {
        let (own, other) = (&self.cluster.access, &other.cluster.access);
        (&own.address, &own.namespace, &own.region)
            == (&other.address, &other.namespace, &other.region)
    }

    pub(crate) async fn purge(&self, run: &Run) -> Result<(), Miss> {
        let target = format!("job/{}?purge=true&", job::id(run));
        self.api.call(Method::DELETE, &target, Vec::new()).await.map(|IgnoredAny| ())
    }
}

/// Every reader of a job sees these certificates.
fn fit_for_a_job(pem: &[u8]) -> io::Result<String> {
    http_client::certificates(pem)?;
    match http_client::private_key(pem) {
        Ok(_) => Err(io::Error::other("it holds a private key; give the certificate alone")),
        Err(_) => Ok(String::from_utf8_lossy(pem).into_owned()),
    }
}
