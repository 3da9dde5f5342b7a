//! `doctor`.

use serde_json::json;

use crate::support::Scratch;

#[test]
fn a_sound_ledger_passes_and_one_too_damaged_to_open_is_reported() {
    let scratch = Scratch::new();
    scratch.ok(&["run", "--", "true"]);
    assert_eq!(
        scratch.json(&["doctor"]),
        json!({ "ok": true, "tasks": 1, "violations": [], "more": 0 })
    );

    scratch.ok(&["shutdown"]);
    std::fs::write(scratch.home().join("ledger.redb"), "not a ledger").unwrap();
    scratch.run(&["doctor"]).exits(1).prints("ledger.redb").prints("damaged").prints("1 violation");
    assert_eq!(scratch.run(&["doctor", "--json"]).exits(1).json()["ok"], false);
}
