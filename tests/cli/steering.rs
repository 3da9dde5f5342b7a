//! `wait`, `cancel`, `retry`, `pause` and review.

use serde_json::json;

use crate::support::{Scratch, column};

#[test]
fn wait_exits_with_the_worst_outcome_and_says_which() {
    let scratch = Scratch::new();
    let done = scratch.add(&["--", "true"]);
    let review = scratch.add(&["--review", "--", "true"]);
    let blocked = scratch.add(&["--", "false"]);
    let behind_review = scratch.add(&["--after", &review, "--", "true"]);
    let behind_blocked = scratch.add(&["--after", &blocked, "--", "true"]);

    scratch.run(&["wait", &done]).exits(0).prints("task 1 is done");
    scratch
        .run(&["wait", &done, &behind_review])
        .exits(3)
        .prints("waits for task 2, which is in review");
    scratch.run(&["wait", &review, &behind_blocked]).exits(1).prints("task 3, which is blocked");
    assert_eq!(scratch.run(&["wait", "--all", "--json"]).exits(1).json()["outcome"], "failed");
    scratch.run(&["wait", &done, "--timeout", "0s"]).exits(0);
}

#[test]
fn a_wait_that_times_out_says_what_is_still_open() {
    let scratch = Scratch::new();
    let id = scratch.add(&["--external", "never"]);
    scratch
        .run(&["wait", &id, "--timeout", "100ms"])
        .exits(124)
        .notes("timed out")
        .prints("worker");
}

#[test]
fn cancel_stops_a_run_and_retry_starts_it_afresh() {
    let scratch = Scratch::new();
    let id = scratch.add(&["--shell", "[ -e began ] || { touch began; exec sleep 600; }"]);
    scratch.await_file("began");
    scratch.run(&["cancel", &id]).exits(0).prints("task 1 cancelled");
    scratch.run(&["wait", &id]).exits(1);

    scratch.ok(&["retry", &id]);
    scratch.ok(&["wait", &id]);
    assert_eq!(column(&scratch.task(&id)["runs"], "status"), ["cancelled", "succeeded"]);
}

#[test]
fn a_refusal_for_one_task_stops_no_other() {
    let scratch = Scratch::new();
    scratch.ok(&["run", "--", "true"]);
    let open = scratch.add(&["--external", "open"]);
    scratch.run(&["cancel", "1", &open, "99"]).exits(1).notes("task 1 is done").notes("no task 99");
    assert_eq!(scratch.task(&open)["status"], "cancelled");
}

#[test]
fn a_group_and_a_status_select_only_their_own_tasks() {
    let scratch = Scratch::new();
    for group in ["a", "b", "a"] {
        scratch.add(&["--group", group, "--shell", "[ -e fixed ]"]);
    }
    scratch.run(&["wait", "--all"]).exits(1);
    scratch.write("fixed", "");
    assert_eq!(scratch.json(&["retry", "--group", "a"])["ids"], json!([1, 3]));
    scratch.ok(&["wait", "--group", "a"]);
    assert_eq!(scratch.json(&["cancel", "--status", "blocked"])["ids"], json!([2]));
}

#[test]
fn a_pause_holds_only_its_group_and_outlasts_the_daemon() {
    let scratch = Scratch::new();
    scratch.ok(&["pause", "--group", "held"]);
    let held = scratch.add(&["--group", "held", "--", "true"]);
    scratch.ok(&["shutdown"]);
    scratch.ok(&["run", "--", "true"]);
    scratch.run(&["resume"]).exits(0).prints("still paused: group `held`");
    assert_eq!(scratch.task(&held)["status"], "todo");
    scratch.ok(&["resume", "--group", "held"]);
    scratch.ok(&["wait", &held]);
}

#[test]
fn a_review_ends_in_approval_or_in_a_reason() {
    let scratch = Scratch::new();
    let [good, bad] = [(); 2].map(|()| scratch.add(&["--review", "--", "true"]));
    scratch.run(&["wait", "--all"]).exits(3);
    let rejected = scratch.json(&["reject", &bad, "--reason", "too slow"]);
    assert_eq!(rejected["reason"], json!({"kind": "rejected", "message": "rejected: too slow"}));
    scratch
        .run(&["approve", &bad, &good])
        .exits(1)
        .notes("task 2 is blocked")
        .prints("task 1 approved");
    assert_eq!(scratch.task(&good)["status"], "done");
}
