//! What may be concluded when a relay stops reporting.

use std::time::Duration;

use dispatch_state::View;
use runtime::{Probe, Stop, Supervisor};
use serde_json::json;

use super::rig::{MINUTE, Rig, allocation};

#[tokio::test]
async fn nothing_that_a_server_says_by_itself_makes_a_silent_run_dead() {
    let rig = Rig::running(|_| {}).await;
    rig.pass(600 * MINUTE);
    let running = Some(("running", "started"));
    for (status, copies, told) in [
        (200, allocation("run", "running", running), "it is running"),
        (200, allocation("run", "unknown", running), "it is unknown"),
        (200, allocation("stop", "lost", None), "it is lost"),
        (200, allocation("stop", "complete", running), "it is complete"),
        (200, allocation("stop", "failed", None), "it is failed"),
        (200, json!([]), "no longer lists it"),
        (500, json!("No cluster leader"), "No cluster leader"),
    ] {
        rig.nomad_says("allocations", status, copies);
        let probe = rig.after_a_look().await;
        assert!(matches!(&probe, Probe::CannotTell(why) if why.contains(told)), "{probe:?}");
    }
    assert!(matches!(rig.runtime.stop(&rig.run).await, Stop::CannotTell(_)));
    assert_eq!(rig.describe(), ["run_placed", "alert_raised"]);
}

#[tokio::test]
async fn run_that_comes_back_gets_a_fresh_stuck_after_and_loses_its_alert() {
    let rig = Rig::running(|_| {}).await;
    rig.pass(MINUTE);
    rig.after_a_look().await;
    let alerts = || rig.state.snapshot().unwrap().alerts().unwrap().len();
    assert_eq!(alerts(), 1);

    rig.report(json!({}), b"").await;
    assert_eq!(rig.probe().await, Probe::Alive { progress: 1 });
    rig.state.note_progress(rig.run.id, 1);
    assert_eq!(alerts(), 0);
}

#[tokio::test]
async fn mark_rests_only_while_reports_come_on_time() {
    let rig = Rig::running(|_| {}).await;
    let mut marks = Vec::new();
    for is_on_time in [true, true, false, false, false, false] {
        rig.pass(Duration::from_secs(2));
        if is_on_time {
            rig.report(json!({}), b"").await;
        }
        marks.push(rig.probe().await);
    }
    let moved: Vec<_> = marks.windows(2).map(|pair| pair[0] != pair[1]).collect();
    assert_eq!(moved, [false, false, false, true, true]);
}

#[tokio::test]
async fn run_whose_node_reports_the_end_of_its_relay_is_gone() {
    let rig = Rig::running(|_| {}).await;
    rig.nomad_says("allocations", 200, allocation("stop", "complete", Some(("dead", "killed"))));
    rig.pass(MINUTE);
    assert_eq!(rig.after_a_look().await, Probe::Gone);
    assert_eq!(rig.runtime.stop(&rig.run).await, Stop::Dead(None));
}

#[tokio::test]
async fn lease_is_waited_out_with_a_margin_from_the_last_report_and_never_renewed_after() {
    let rig = Rig::running(|cluster| cluster.lease = Some(MINUTE)).await;
    for _ in 0..2 {
        rig.report(json!({}), b"").await;
        rig.pass(MINUTE + Duration::from_secs(7));
        assert!(
            matches!(rig.after_a_look().await, Probe::CannotTell(why) if why.contains("lease of 1m"))
        );
    }
    rig.pass(Duration::from_secs(1));
    assert_eq!(rig.after_a_look().await, Probe::Gone);
    assert_eq!(rig.report(json!({}), b"").await, "leave");
}

#[tokio::test]
async fn later_daemon_waits_out_the_whole_lease_that_was_granted() {
    let mut rig = Rig::running(|cluster| cluster.lease = Some(10 * MINUTE)).await;
    rig.pass(9 * MINUTE);
    rig.cluster.lease = Some(MINUTE);
    rig.restart();
    assert_eq!(rig.probe().await, Probe::Alive { progress: 0 });

    rig.pass(10 * MINUTE);
    assert!(matches!(rig.after_a_look().await, Probe::CannotTell(_)));
    rig.pass(2 * MINUTE);
    assert_eq!(rig.after_a_look().await, Probe::Gone);
}

#[tokio::test]
async fn report_after_a_declared_death_is_recorded_and_told_to_leave() {
    let rig = Rig::running(|_| {}).await;
    let run = rig.run.id;
    rig.state.with_lock(move |txn| txn.declare_dead(run)).await.unwrap();

    assert_eq!(rig.report(json!({}), b"late").await, "leave");
    assert_eq!(rig.log().await, "");
    assert_eq!(
        rig.describe(),
        ["run_placed", "run_declared_dead", "run_lost", "run_stopped", "report_refused"]
    );
}
