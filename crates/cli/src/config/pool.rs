//! A `[pools.NAME]` section: its slots and, for a pool on Nomad, its cluster.
#![cfg_attr(not(feature = "nomad"), allow(dead_code, reason = "the keys are read, to be refused"))]

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use dispatcher::Pool;
use serde::Deserialize;
use toml::Value;

use super::key::{Key, offset, value};
use super::values::{Interval, Slots, VariableName};

/// The least memory or disk that Nomad accepts.
const MIN_MEBIBYTES: u64 = 10;
/// A shorter lease would end runs over a brief network fault.
const MIN_LEASE: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `slots`")]
pub(super) struct PoolSection {
    slots: Slots,
    env: Option<VariableName>,
    runtime: Key<Runtime>,
    pub(super) address: Key<String>,
    pub(super) token_file: Key<PathBuf>,
    pub(super) ca_cert: Key<PathBuf>,
    pub(super) client_cert: Key<PathBuf>,
    pub(super) client_key: Key<PathBuf>,
    pub(super) tls_server_name: Key<String>,
    pub(super) namespace: Key<String>,
    pub(super) region: Key<String>,
    pub(super) node_pool: Key<String>,
    pub(super) daemon_url: Key<String>,
    pub(super) daemon_ca_cert: Key<PathBuf>,
    pub(super) driver: Key<String>,
    pub(super) image: Key<String>,
    pub(super) driver_config: Key<BTreeMap<String, serde_json::Value>>,
    pub(super) program: Key<String>,
    pub(super) user: Key<String>,
    pub(super) resources: Key<Resources>,
    pub(super) constraints: Key<Vec<ConstraintKeys>>,
    pub(super) pass_env: Key<Passed>,
    pub(super) shared_folders: Key<bool>,
    pub(super) lease: Key<Interval>,
    pub(super) report_every: Key<Interval>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Runtime {
    Local,
    Nomad,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `cpu`, `memory` or `disk`")]
pub(super) struct Resources {
    pub(super) cpu: Option<Megahertz>,
    pub(super) memory: Option<Mebibytes>,
    pub(super) disk: Option<Mebibytes>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `attribute` and `value`")]
pub(super) struct ConstraintKeys {
    pub(super) attribute: String,
    pub(super) operator: Option<String>,
    #[serde(default)]
    pub(super) value: String,
}

/// The names of variables, or `None` for all.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Passed(pub(super) Option<Vec<String>>);

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Megahertz(pub(super) u32);

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Mebibytes(pub(super) u32);

impl PoolSection {
    pub(super) fn pool(&self) -> Pool {
        let mut pool = self.slots.0.clone();
        if let Some(name) = &self.env {
            pool = pool.variable(&name.0);
        }
        if self.nomad_key().is_some() { pool.remote() } else { pool }
    }

    /// Where `runtime = "nomad"` is in the file.
    pub(super) fn nomad_key(&self) -> Option<usize> {
        offset(&self.runtime).filter(|_| value(&self.runtime) == Some(&Runtime::Nomad))
    }

    /// What is wrong with it that no single value shows, and where.
    pub(super) fn fault(&self, name: &str) -> Option<(usize, String)> {
        let (offset, fault) = match self.nomad_key() {
            None => (self.first_cluster_key()?, "this key needs `runtime = \"nomad\"` in its pool"),
            Some(offset) if !cfg!(feature = "nomad") => {
                (offset, "this build has no Nomad support; build it with the `nomad` feature")
            }
            Some(offset) if name == dispatcher::MERGE_POOL => {
                (offset, "merges need this machine's worktrees, so their pool cannot be on Nomad")
            }
            Some(_) => self.cluster_fault()?,
        };
        Some((offset, fault.into()))
    }

    fn cluster_fault(&self) -> Option<(usize, &'static str)> {
        let is_short = value(&self.lease).is_some_and(|lease| lease.0 < MIN_LEASE);
        let is_blank = |key: &&Key<String>| value(key).is_some_and(|text| text.trim().is_empty());
        let faults = [
            (
                offset(&self.image).filter(|_| self.driver.is_none()),
                "an `image` needs a `driver` that takes one, as in driver = \"docker\"",
            ),
            (
                offset(&self.client_key).filter(|_| self.client_cert.is_none()),
                "a `client_key` needs its `client_cert`",
            ),
            (
                offset(&self.lease).filter(|_| is_short),
                "a lease is at least 5s, and better minutes",
            ),
            (self.texts().into_iter().find(is_blank).and_then(offset), "this cannot be empty"),
        ];
        faults.into_iter().find_map(|(offset, fault)| Some((offset?, fault)))
    }

    fn texts(&self) -> [&Key<String>; 9] {
        [
            &self.address,
            &self.namespace,
            &self.region,
            &self.node_pool,
            &self.daemon_url,
            &self.driver,
            &self.image,
            &self.program,
            &self.user,
        ]
    }

    fn first_cluster_key(&self) -> Option<usize> {
        let files = [
            &self.token_file,
            &self.ca_cert,
            &self.client_cert,
            &self.client_key,
            &self.daemon_ca_cert,
        ];
        let others = [
            offset(&self.tls_server_name),
            offset(&self.driver_config),
            offset(&self.resources),
            offset(&self.constraints),
            offset(&self.pass_env),
            offset(&self.shared_folders),
            offset(&self.lease),
            offset(&self.report_every),
        ];
        self.texts().map(offset).into_iter().chain(files.map(offset)).chain(others).flatten().min()
    }
}

impl TryFrom<Value> for Passed {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        if let Value::Boolean(all) = value {
            return Ok(Self((!all).then(Vec::new)));
        }
        let names: Vec<VariableName> =
            value.try_into().map_err(|_| "expected true, false, or a list of variables' names")?;
        Ok(Self(Some(names.into_iter().map(|name| name.0).collect())))
    }
}

impl TryFrom<Value> for Megahertz {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let megahertz = value.as_integer().and_then(|number| u32::try_from(number).ok());
        megahertz.filter(|number| *number > 0).map(Self).ok_or("expected whole MHz, as in 2000")
    }
}

impl TryFrom<Value> for Mebibytes {
    type Error = &'static str;

    /// A bare number is in MiB, as it is in Nomad's own files.
    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let mebibytes = match value {
            Value::Integer(number) => u64::try_from(number).ok(),
            Value::String(text) => text.trim().parse().ok().map(|ByteSize(bytes)| bytes >> 20),
            _ => None,
        };
        let mebibytes = mebibytes.filter(|size| *size >= MIN_MEBIBYTES).map(u32::try_from);
        mebibytes.and_then(Result::ok).map(Self).ok_or("expected at least 10MiB, as in \"2GiB\"")
    }
}
