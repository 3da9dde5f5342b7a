//! The faults do to a plain Nomad job what the other tests rely on.

use std::fs::File;

use serde_json::json;

use crate::rig::{Api, Cluster};
use crate::support::{Scratch, eventually};

#[test]
#[ignore = "needs Nomad: cargo xtask cluster-test"]
fn a_task_outlives_its_agent_and_a_freeze_but_nomad_repeats_it_after_a_reboot() {
    let (cluster, scratch) = (Cluster::start(), Scratch::new());
    let access = cluster.access();
    let line = format!(
        "cd {}; exec 9>lock; flock 9; echo >>starts; exec setsid --wait sleep 600",
        scratch.path("").display()
    );
    let job = json!({"ID": "plain", "Type": "batch", "Namespace": access.namespace, "TaskGroups": [{
        "Name": "group",
        "Disconnect": {"Replace": false, "LostAfter": 3_600_000_000_000_u64},
        "Tasks": [{"Name": "task", "Driver": "raw_exec", "Config": {"command": "sh", "args": ["-c", line]}}],
    }]});
    let tenant = Api::new(access.address.clone(), &access.token);
    tenant.put("jobs", json!({"Job": job}));
    assert!(tenant.try_get("nodes").unwrap_err().contains("403"));
    let allocation = || cluster.allocations(&access, "plain")[0].clone();
    let starts = || scratch.read("starts").len();
    let is_alive = || File::open(scratch.path("lock")).unwrap().try_lock().is_err();
    eventually("it runs", || starts() == 1 && allocation()["ClientStatus"] == "running");
    let node = allocation()["NodeName"].as_str().unwrap().to_owned();
    let client = cluster.client(&node);

    client.kill();
    client.start();
    cluster.restart_server();
    cluster.collect_garbage();
    client.freeze();
    client.thaw();
    assert!(is_alive() && starts() == 1);

    client.cut_power();
    assert!(!is_alive());
    client.start();
    eventually("it runs again", || starts() == 2);
}
