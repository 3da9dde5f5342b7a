//! `doctor`.

use std::os::unix::fs::FileExt;

use dispatch_state::{DispatchState, TaskId, View, testing};
use serde_json::json;

use crate::support::Scratch;

#[test]
fn a_sound_ledger_passes_and_one_too_damaged_to_open_is_reported() {
    let scratch = Scratch::new();
    scratch.ok(&["run", "--", "true"]);
    assert_eq!(
        scratch.json(&["doctor"])["ledger"],
        json!({ "ok": true, "tasks": 1, "violations": [], "more": 0 })
    );

    scratch.ok(&["shutdown"]);
    std::fs::write(scratch.home().join("ledger.redb"), "not a ledger").unwrap();
    scratch.run(&["doctor"]).exits(1).prints("ledger.redb").prints("damaged");
    assert_eq!(scratch.run(&["doctor", "--json"]).exits(1).json()["ok"], false);
}

#[test]
fn a_file_that_is_damaged_under_a_live_daemon_is_reported() {
    let scratch = Scratch::new();
    scratch.ok(&["run", "--", "echo", "needle"]);
    let (daemon, ledger) = (scratch.daemon(), scratch.home().join("ledger.redb"));
    let bytes = std::fs::read(&ledger).unwrap();
    let row = bytes.windows(6).position(|window| window == b"needle").unwrap();

    let file = std::fs::File::options().write(true).open(&ledger).unwrap();
    file.write_all_at(b"?", row as u64).unwrap();

    scratch.run(&["doctor"]).exits(1).prints("is unreadable");
    assert_eq!(scratch.daemon(), daemon);
}

#[tokio::test]
async fn a_ledger_that_opens_and_breaks_an_invariant_is_reported() {
    let scratch = Scratch::new();
    scratch.ok(&["run", "--", "true"]);
    scratch.ok(&["shutdown"]);
    let state = DispatchState::open(scratch.home().join("ledger.redb")).unwrap();
    let miscount = state.with_lock(|txn| {
        let mut task = txn.task(TaskId::new(1))?;
        task.attempts += 1;
        testing::overwrite_task(txn, &task)
    });
    miscount.await.unwrap();
    state.close().await;

    let violation = "task 1 has not as many runs as attempts";
    scratch.run(&["doctor"]).exits(1).prints(violation).prints("not sound: 1 violation");
    assert_eq!(
        scratch.run(&["doctor", "--json"]).exits(1).json()["ledger"],
        json!({ "ok": false, "tasks": 1, "violations": [violation], "more": 0 })
    );
}

#[test]
fn a_home_with_no_ledger_is_named_and_nothing_is_made() {
    let scratch = Scratch::new();
    let (missing, empty) = (scratch.path("mistyped"), scratch.path("empty"));
    std::fs::create_dir(&empty).unwrap();

    for home in [&missing, &empty] {
        let said = format!("there is no ledger at `{}`", home.join("ledger.redb").display());
        scratch.run(&["--home", home.to_str().unwrap(), "doctor"]).exits(1).prints(&said);
    }

    assert!(!missing.exists());
    assert_eq!(std::fs::read_dir(&empty).unwrap().count(), 0);
}

#[test]
fn a_missing_program_and_a_bad_config_are_each_named() {
    let scratch = Scratch::with_config(
        "agents.here = { kind = 'command', command = ['cat'] }
         agents.absent = { kind = 'codex', command = ['no-such-program'] }",
    );
    scratch.ok(&["status"]);
    let found = scratch.run(&["doctor"]).exits(1);
    let found = found.prints("ok    agent here: /").prints("FAULT agent absent: `no-such-program`");
    found.prints(&format!("ok    daemon: {}", env!("CARGO_PKG_VERSION"))).prints(" free");

    scratch.configure("[dispatch]\nmax_concurent = 2");
    let found = scratch.run(&["doctor"]).exits(1);
    found.prints("FAULT config:").prints("max_concurrent").prints("ok    ledger: sound");
}
