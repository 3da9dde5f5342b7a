//! From the pools on Nomad to their clusters' settings.

use std::net::SocketAddr;
use std::path::PathBuf;

use nomad_runtime::{Access, Cluster, Constraint, PassEnv};

use super::Config;
use super::key::value;
use super::pool::{ConstraintKeys, PoolSection};

impl Config {
    /// `listening` is where the daemon is to listen on TCP.
    pub(super) fn clusters(
        &self,
        listening: Option<SocketAddr>,
    ) -> Result<Vec<(String, Cluster)>, String> {
        let cluster = |(name, pool): (&String, &PoolSection)| {
            let cluster = self.cluster(pool, listening);
            Ok((name.clone(), cluster.map_err(|fault| format!("pool `{name}`: {fault}"))?))
        };
        self.pools_on_nomad().map(cluster).collect()
    }

    /// Each pool on Nomad, with the way to its API.
    pub(crate) fn accesses(&self) -> impl Iterator<Item = (&String, Result<Access, String>)> {
        self.pools_on_nomad().map(|(name, pool)| (name, self.access(pool)))
    }

    fn pools_on_nomad(&self) -> impl Iterator<Item = (&String, &PoolSection)> {
        self.pools.iter().filter(|(_, pool)| pool.nomad_key().is_some())
    }

    fn cluster(
        &self,
        pool: &PoolSection,
        listening: Option<SocketAddr>,
    ) -> Result<Cluster, String> {
        let mut cluster = Cluster::new(self.access(pool)?, daemon_url(pool, listening)?);
        cluster.daemon_ca_cert = value(&pool.daemon_ca_cert).map(|path| self.folder.join(path));
        cluster.driver = value(&pool.driver).cloned().unwrap_or(cluster.driver);
        cluster.image = value(&pool.image).cloned();
        cluster.driver_config = value(&pool.driver_config).cloned().unwrap_or_default();
        cluster.program = value(&pool.program).cloned().unwrap_or(cluster.program);
        cluster.user = value(&pool.user).cloned();
        cluster.node_pool = value(&pool.node_pool).cloned();

        let resources = value(&pool.resources).copied().unwrap_or_default();
        cluster.cpu_mhz = resources.cpu.map_or(cluster.cpu_mhz, |cpu| cpu.0);
        cluster.memory_mib = resources.memory.map_or(cluster.memory_mib, |size| size.0);
        cluster.disk_mib = resources.disk.map_or(cluster.disk_mib, |size| size.0);
        cluster.constraints =
            value(&pool.constraints).into_iter().flatten().map(constraint).collect();

        if let Some(passed) = value(&pool.pass_env) {
            cluster.pass_env = passed.0.clone().map_or(PassEnv::All, PassEnv::Named);
        }
        cluster.shared_folders = value(&pool.shared_folders).is_some_and(|shared| *shared);
        cluster.lease = value(&pool.lease).map(|lease| lease.0);
        cluster.report_every = value(&pool.report_every).map_or(cluster.report_every, |gap| gap.0);
        (cluster.stop_grace, cluster.max_log_size) = (self.stop_grace(), self.max_log_size());
        Ok(cluster)
    }

    /// A key in the file comes before Nomad's variable for it.
    fn access(&self, pool: &PoolSection) -> Result<Access, String> {
        let mut access = Access::from_env();
        let file = |key| value::<PathBuf>(key).map(|path| self.folder.join(path));
        access.address = value(&pool.address).unwrap_or(&access.address).clone();
        access.namespace = value(&pool.namespace).cloned().or(access.namespace);
        access.region = value(&pool.region).cloned().or(access.region);
        access.tls_server_name = value(&pool.tls_server_name).cloned().or(access.tls_server_name);
        access.ca_cert = file(&pool.ca_cert).or(access.ca_cert);
        access.client_cert = file(&pool.client_cert).or(access.client_cert);
        access.client_key = file(&pool.client_key).or(access.client_key);
        if let Some(path) = file(&pool.token_file) {
            let text = super::read(&path)
                .map_err(|error| format!("cannot use `{}`: {error}", path.display()))?;
            access.token = Some(text.trim_start_matches('\u{feff}').into());
        }
        Ok(access)
    }
}

/// The URL at which a pool's nodes reach the daemon. It must stay the same across a restart.
fn daemon_url(pool: &PoolSection, listening: Option<SocketAddr>) -> Result<String, &'static str> {
    match (listening, value(&pool.daemon_url)) {
        (None, _) => {
            Err("its nodes report over TCP, so set `listen` under [http], as in \"10.0.0.5:7878\"")
        }
        (Some(address), _) if address.port() == 0 => {
            Err("its nodes need a port that stays the same, and `listen` has 0")
        }
        (_, Some(url)) => Ok(url.clone()),
        (Some(address), None) if address.ip().is_unspecified() => Err(
            "`listen` names no single address, so set `daemon_url` to the one that its nodes can reach",
        ),
        (Some(address), None) => Ok(format!("http://{address}")),
    }
}

fn constraint(keys: &ConstraintKeys) -> Constraint {
    Constraint::new(&keys.attribute, keys.operator.as_deref().unwrap_or("="), &keys.value)
}
