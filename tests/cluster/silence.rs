//! A node that stops reporting: nothing is retried, unless a person or a lease says so.

use rustix::process::{Signal, kill_process};

use crate::rig::Cluster;
use crate::site::Site;

#[test]
#[ignore = "needs Nomad: cargo xtask cluster-test"]
fn a_frozen_node_keeps_its_run_until_it_is_declared_dead_and_its_late_report_changes_nothing() {
    let cluster = Cluster::start();
    let site = Site::on(&cluster, "");
    let gate = site.witness.gate("work");
    let task = site.add_work("work");
    let node = site.witness.await_start("work", 1).node;
    site.await_nomad_seeing(1);
    site.run(&["declare-dead", &task]).exits(1);

    cluster.client(&node).freeze();
    site.await_cause(&task, "cannot_tell");
    // It comes long after Nomad has given up on the node, and after dozens of the watchdog's scans.
    site.await_event(&task, "alert_raised");
    cluster.await_node(&node, "disconnected");
    site.run(&["why", &task]).prints(&format!("node `{node}`")).prints("declare-dead");
    assert_eq!(site.of_runs(&task, "status"), ["running"]);

    site.ok(&["declare-dead", "--node", &node]);
    assert_ne!(site.witness.await_start("work", 2).node, node);
    gate.open();
    site.ok(&["wait", &task]);
    assert_eq!(site.of_runs(&task, "status"), ["lost", "succeeded"]);
    let (settled, events) = (site.task(&task), site.event_kinds(&task));

    cluster.client(&node).thaw();
    site.await_tidiness();
    assert_eq!(site.task(&task), settled);
    assert_eq!(site.event_kinds(&task)[events.len()..], ["report_refused"]);
}

#[test]
#[ignore = "needs Nomad: cargo xtask cluster-test"]
fn under_a_lease_a_silent_run_is_retried_unasked_and_its_tree_is_dead_by_then() {
    let site = Site::new("lease = '5s'");
    let gate = site.witness.gate("work");
    let task = site.add_work("work");
    site.witness.await_start("work", 1);

    // To both ends this is a cut in the network. The keeper and the work run on.
    let relay = site.only_relay();
    kill_process(relay, Signal::STOP).unwrap();
    site.witness.await_start("work", 2);
    site.witness.expect_no_overlap();

    kill_process(relay, Signal::CONT).unwrap();
    gate.open();
    site.ok(&["wait", &task]);
    assert_eq!(site.of_runs(&task, "status"), ["lost", "succeeded"]);
    assert_eq!(site.witness.finishes(), ["work"]);
    site.await_tidiness();
}
