//! From a launch to what its node is told.

use std::ffi::OsStr;
use std::time::Duration;

use dispatch_state::Failure;
use runtime::Launch;

use crate::wire::Orders;
use crate::{Cluster, PassEnv};

/// Reports that fit in a lease or in `stuck_after`, so that one lost report uses up neither.
const REPORTS_A_LIMIT: u32 = 4;
const SHORTEST_GAP: Duration = Duration::from_millis(50);

pub(super) fn for_launch(launch: Launch, cluster: &Cluster) -> Result<Orders, Failure> {
    if !launch.run.is_remote() {
        return Err(Failure::structural(
            "the run was not claimed as remote, so it has no start permit",
        ));
    }
    let mut command = launch.command()?;
    if command.cwd_is_implied && !cluster.shared_folders {
        command.cwd = None;
    }
    let may_go = |name: &OsStr| match &cluster.pass_env {
        _ if launch.environment.is_passed(name) => true,
        PassEnv::Named(names) => names.iter().any(|named| name == named.as_str()),
        // These describe the allocation, and hold the daemon's own way into Nomad.
        PassEnv::All => !name.as_encoded_bytes().starts_with(b"NOMAD_"),
    };
    let passed = launch.environment.iter().filter(|(name, _)| may_go(name));
    let limits = [launch.stuck_after, cluster.lease].into_iter().flatten();
    let gaps = limits.map(|limit| limit / REPORTS_A_LIMIT);
    Ok(Orders {
        command,
        environment: passed.map(|(name, value)| (name.into(), value.into())).collect(),
        timeout: launch.timeout,
        stuck_after: launch.stuck_after,
        memory: launch.run.memory,
        stop_grace: cluster.stop_grace,
        max_log_size: cluster.max_log_size,
        report_every: gaps.fold(cluster.report_every, Duration::min).max(SHORTEST_GAP),
        lease: cluster.lease,
    })
}
