//! Progress, the log and the outcome.

use std::io::ErrorKind;

use dispatch_state::{Exit, Json};
use runtime::{Probe, Stop, Supervisor};
use serde_json::{Value, json};

use super::rig::{Rig, report};

fn heard(log_end: u64) -> Value {
    json!({"heard": {"log_end": log_end, "must_stop": false}})
}

fn success(output: &str) -> Value {
    json!({"exited": {"code": 0, "signal": null, "result": {"Ok": output}, "recap": null}})
}

#[tokio::test]
async fn outcome_is_durable_before_the_relay_may_leave() {
    let mut rig = Rig::running(|_| {}).await;
    assert_eq!(rig.report(json!({"outcome": success("42")}), b"done").await, "leave");

    rig.restart();
    let exit = Exit::new(Ok(Some(Json::from_text("42")))).code(0);
    assert_eq!((rig.probe().await, rig.log().await), (Probe::Exited(exit.clone()), "done".into()));
    assert_eq!(rig.report(json!({"outcome": success("7")}), b"").await, "leave");
    assert_eq!(rig.runtime.stop(&rig.run).await, Stop::Dead(Some(exit)));
}

#[tokio::test]
async fn outcome_waits_for_the_rest_of_the_log_but_not_for_a_disk_that_takes_none() {
    let rig = Rig::running(|_| {}).await;
    let last_words = json!({"log_length": 9, "outcome": success("42")});
    assert_eq!(rig.report(last_words.clone(), b"some").await, heard(4));

    let (run, folder) = (rig.run.id, rig.folder.path().join(rig.run.key()));
    std::fs::remove_dir_all(&folder).unwrap();
    std::fs::write(&folder, "in the way").unwrap();
    assert_eq!(rig.report(json!({"log_from": 4, "log_offset": 4}), b"more").await, heard(4));
    for _ in 0..2 {
        assert_eq!(rig.report(last_words.clone(), b"some").await, "not_yet");
    }
    let Probe::Exited(exit) = rig.probe().await else { panic!("the outcome was not taken") };
    rig.state.with_lock(move |txn| txn.settle(run, exit)).await.unwrap();
    std::fs::remove_file(&folder).unwrap();
    assert_eq!(rig.report(last_words, b"some").await, "leave");
}

#[tokio::test]
async fn piece_that_is_repeated_or_early_moves_the_relay_and_not_the_log() {
    let mut rig = Rig::running(|_| {}).await;
    assert_eq!(rig.report(json!({}), b"one ").await, heard(4));
    rig.restart();
    assert_eq!(rig.report(json!({}), b"one two ").await, heard(4));

    let early = json!({"log_from": 8, "log_offset": 8, "outcome": success("1")});
    assert_eq!(rig.report(early, b"three").await, heard(4));
    assert_eq!(rig.probe().await, Probe::Alive { progress: 0 });
    assert_eq!(rig.report(json!({"log_from": 4, "log_offset": 4}), b"two ").await, heard(8));
    assert_eq!(rig.log().await, "one two ");
}

#[tokio::test]
async fn copy_of_the_log_marks_the_nodes_cuts_and_keeps_its_own_cap() {
    let rig = Rig::running(|cluster| cluster.max_log_size = 1024).await;
    rig.report(json!({}), b"head").await;
    assert_eq!(rig.report(json!({"log_from": 4, "log_offset": 100}), b"").await, heard(100));
    assert_eq!(rig.log().await, "head\n[dogwatch: 96 bytes cut]\n");

    for end in (100..10_000).step_by(100) {
        let piece = format!("{end:>99}\n");
        let answer = rig.report(json!({"log_from": end, "log_offset": end}), piece.as_bytes());
        assert_eq!(answer.await, heard(end + 100));
    }
    let log = rig.log().await;
    assert!(log.len() < 1100 && log.starts_with("head") && log.ends_with("9900\n"), "{log}");
}

#[tokio::test]
async fn stop_is_passed_on_and_is_dying_until_the_relay_says_otherwise() {
    let rig = Rig::running(|_| {}).await;
    assert_eq!(rig.runtime.stop(&rig.run).await, Stop::Dying);
    assert_eq!(rig.report(json!({}), b"").await["heard"]["must_stop"], true);
    assert_eq!(rig.runtime.stop(&rig.run).await, Stop::Dying);

    rig.report(json!({"outcome": "lost"}), b"").await;
    assert_eq!(rig.runtime.stop(&rig.run).await, Stop::Dead(None));
}

#[tokio::test]
async fn bad_message_is_refused_and_changes_nothing() {
    let rig = Rig::running(|_| {}).await;
    for message in [
        json!("hello"),
        json!({"ask": {"process": "p", "allocation": "a1", "node": "\u{1b}[2J"}}),
        report(json!({"outcome": success("not JSON")})),
        report(json!({"log_from": 5, "log_offset": 4})),
        report(json!({"log_offset": u64::MAX})),
    ] {
        let error = rig.send(&message, b"x").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidData, "{message}");
    }
    assert_eq!((rig.probe().await, rig.log().await), (Probe::Alive { progress: 0 }, String::new()));
}
