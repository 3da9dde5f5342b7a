//! Who may start the work, and what they are told.

use dispatch_state::Environment;
use runtime::{Command, Probe, Stop, Supervisor};
use serde_json::json;

use super::rig::{MINUTE, Rig};
use crate::PassEnv;

#[tokio::test]
async fn of_racing_copies_one_starts_and_may_ask_again() {
    let rig = Rig::launched(|_| {}).await;
    let (first, second) = tokio::join!(biased; rig.ask("first", "a1"), rig.ask("second", "a2"));

    let orders = json!({"start": {
        "command": {"argv": ["sh", "-c", "make ${secret}"]}, "environment": [],
        "timeout": null, "stuck_after": null, "lease": null, "max_log_size": 64 << 20,
        "stop_grace": {"secs": 10, "nanos": 0}, "report_every": {"secs": 2, "nanos": 0},
    }});
    assert_eq!((&first, second), (&orders, json!("leave")));
    assert_eq!(rig.ask("first", "a1").await, orders);
    assert_eq!(rig.report(json!({"allocation": "a2", "outcome": "lost"}), b"").await, "leave");
    assert_eq!(rig.probe().await, Probe::Alive { progress: 0 });
    assert_eq!(rig.describe(), ["run_placed", "start_refused"]);
}

#[tokio::test]
async fn relay_that_is_restarted_in_place_only_clears_up() {
    let mut rig = Rig::running(|_| {}).await;
    rig.restart();
    assert_eq!(rig.ask("second", "a1").await, "clear_up");
    assert_eq!(rig.probe().await, Probe::Alive { progress: 0 });

    assert_eq!(rig.report(json!({"outcome": "lost"}), b"").await, "leave");
    assert_eq!(rig.probe().await, Probe::Gone);
}

#[tokio::test]
async fn stop_before_the_ask_withholds_the_permit_for_good() {
    let mut rig = Rig::launched(|_| {}).await;
    assert_eq!(rig.runtime.stop(&rig.run).await, Stop::Dead(None));

    std::fs::remove_dir_all(rig.folder.path().join(rig.run.key())).unwrap();
    rig.restart();
    rig.launch().await;
    assert_eq!(rig.ask("first", "a1").await, "leave");
    assert_eq!(rig.probe().await, Probe::Gone);
}

#[tokio::test]
async fn run_that_was_fenced_after_its_launch_gets_no_permit() {
    let rig = Rig::launched(|_| {}).await;
    let task = rig.run.task;
    rig.state.with_lock(move |txn| txn.cancel(task)).await.unwrap();
    assert_eq!(rig.ask("first", "a1").await, "leave");
}

#[tokio::test]
async fn later_daemon_has_the_run_launched_again_to_get_its_orders() {
    for was_granted in [false, true] {
        let mut rig = Rig::launched(|cluster| cluster.lease = Some(MINUTE)).await;
        if was_granted {
            rig.ask("first", "a1").await;
        }
        rig.cluster.lease = Some(2 * MINUTE);
        rig.restart();
        assert_eq!(rig.ask("first", "a1").await, "not_yet");
        assert_eq!(rig.probe().await, Probe::NotStarted);

        rig.launch().await;
        let lease = &rig.ask("first", "a1").await["start"]["lease"]["secs"];
        assert_eq!(lease, if was_granted { 60 } else { 120 });
        assert_eq!(rig.describe(), ["run_placed"]);
    }
}

#[tokio::test]
async fn only_variables_that_were_asked_for_leave_this_machine() {
    let named = PassEnv::Named(vec!["WANTED".into(), "UNSET".into()]);
    for (pass_env, sent) in [
        (PassEnv::Named(Vec::new()), json!([["GIVEN", "1"]])),
        (named, json!([["GIVEN", "1"], ["WANTED", "4"]])),
        (PassEnv::All, json!([["GIVEN", "1"], ["SECRET", "3"], ["WANTED", "4"]])),
    ] {
        let mut rig = Rig::claimed(|cluster| cluster.pass_env = pass_env).await;
        let all = [("GIVEN", "1"), ("NOMAD_TOKEN", "2"), ("SECRET", "3"), ("WANTED", "4")];
        rig.launch.environment = Environment::from_iter(all);
        rig.launch.environment.pass("GIVEN");
        rig.launch().await;
        assert_eq!(rig.ask("first", "a1").await["start"]["environment"], sent);
    }
}

#[tokio::test]
async fn submitters_folder_goes_only_if_it_was_named_or_is_shared() {
    for (is_implied, is_shared, goes) in
        [(true, false, false), (true, true, true), (false, false, true)]
    {
        let mut rig = Rig::claimed(|cluster| cluster.shared_folders = is_shared).await;
        let mut command = Command::new(["make"]).cwd("/srv");
        command.cwd_is_implied = is_implied;
        rig.launch.payload = command.to_payload();
        rig.launch().await;
        assert_eq!(rig.ask("first", "a1").await["start"]["command"]["cwd"] == "/srv", goes);
    }
}

#[tokio::test]
async fn relay_that_does_not_know_an_option_gets_no_permit() {
    let mut rig = Rig::claimed(|_| {}).await;
    let mut command = Command::new(["make"]);
    command.check = Some("make test".into());
    rig.launch.payload = command.to_payload();
    rig.launch().await;

    let ask = json!({"process": "first", "allocation": "a1", "node": "one", "options": ["cwd"]});
    assert_eq!(rig.send(&json!({"ask": ask}), b"").await.unwrap(), "leave");
    let Probe::Exited(exit) = rig.probe().await else { panic!("the run goes on") };
    assert_eq!(
        exit.result.unwrap_err().message,
        "the `program` on node `one` is too old to honour `check`; upgrade it"
    );
    assert_eq!(rig.ask("second", "a2").await, "leave");
}
