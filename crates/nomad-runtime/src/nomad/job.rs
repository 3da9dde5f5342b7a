//! A run as a Nomad job. It holds the run's token and the way to the daemon, and nothing of the task.

use std::time::Duration;

use dispatch_state::Run;
use serde_json::{Map, Value, json};

use crate::{Cluster, wire};

pub(super) const PREFIX: &str = "dogwatch-";

const NAME: &str = "run";
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// Until then an allocation on a silent node is kept as unknown, and its node may bring it back.
const LOST_AFTER: Duration = DAY.saturating_mul(100 * 365);
/// A relay that is started again starts no work. It ends what is left, and reports that.
const RESTARTS: u32 = 2;
/// On top of the grace period, for the last report.
const TIME_TO_REPORT: Duration = Duration::from_secs(20);

pub(super) fn id(run: &Run) -> String {
    format!("{PREFIX}{}", run.key())
}

pub(super) fn for_run(run: &Run, cluster: &Cluster, daemon_roots: Option<&str>) -> Value {
    let constraints = cluster.constraints.iter().map(|constraint| {
        json!({
            "LTarget": constraint.attribute,
            "Operand": constraint.operator,
            "RTarget": constraint.value,
        })
    });
    json!({"Job": {
        "ID": id(run),
        "Name": id(run),
        "Type": "batch",
        "Namespace": cluster.access.namespace,
        "Region": cluster.access.region,
        "NodePool": cluster.node_pool,
        "Datacenters": ["*"],
        "Meta": {"dogwatch_task": run.task.to_string()},
        "TaskGroups": [{
            "Name": NAME,
            "Count": 1,
            "Constraints": constraints.collect::<Value>(),
            // Retries are the ledger's. A copy that Nomad made would only be refused the permit.
            "ReschedulePolicy": {"Attempts": 0, "Unlimited": false},
            "Disconnect": {
                "Replace": false,
                "LostAfter": nanos(LOST_AFTER),
                "Reconcile": "keep_original",
            },
            "RestartPolicy": {
                "Attempts": RESTARTS,
                "Interval": nanos(DAY),
                "Delay": nanos(Duration::from_secs(1)),
                "Mode": "fail",
            },
            "EphemeralDisk": {"SizeMB": cluster.disk_mib},
            "Tasks": [task(run, cluster, daemon_roots)],
        }],
    }})
}

fn task(run: &Run, cluster: &Cluster, daemon_roots: Option<&str>) -> Value {
    let mut config = Map::from_iter(cluster.driver_config.clone());
    config.insert("command".into(), cluster.program.as_str().into());
    config.insert("args".into(), json!([wire::FLAG]));
    config.extend(cluster.image.as_deref().map(|image| ("image".into(), image.into())));
    let mut environment = json!({
        wire::URL_VARIABLE: cluster.daemon_url,
        wire::TOKEN_VARIABLE: run.token.reveal(),
        wire::NODE_VARIABLE: "${node.unique.name}",
    });
    if let Some(roots) = daemon_roots {
        environment[wire::ROOTS_VARIABLE] = roots.into();
    }
    let memory_mib = run.memory.map_or(cluster.memory_mib.into(), |bytes| bytes.div_ceil(1 << 20));
    json!({
        "Name": NAME,
        "Driver": cluster.driver,
        "User": cluster.user,
        "Config": config,
        "Env": environment,
        "KillSignal": "SIGTERM",
        "KillTimeout": nanos(cluster.stop_grace.saturating_add(TIME_TO_REPORT)),
        "Resources": {"CPU": cluster.cpu_mhz, "MemoryMB": memory_mib},
        // Only the relay's own complaints go there.
        "LogConfig": {"MaxFiles": 1, "MaxFileSizeMB": 1},
    })
}

fn nanos(span: Duration) -> i64 {
    i64::try_from(span.as_nanos()).unwrap_or(i64::MAX)
}
