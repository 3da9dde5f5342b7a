//! `claim`, `heartbeat`, `complete` and `fail`.

use crate::support::Scratch;

#[test]
fn a_worker_claims_the_next_task_and_its_output_is_kept_exactly() {
    let scratch = Scratch::new();
    scratch.add(&["--external", "later"]);
    let id = scratch.add(&["--external", "first", "--priority", "1"]);
    let output = r#"{"z":123456789012345678901234567890,"a":1.10}"#;
    let worker = format!(
        "DOGWATCH_RUN_TOKEN=$(dogwatch claim --worker me) && export DOGWATCH_RUN_TOKEN &&
         dogwatch heartbeat && dogwatch complete --output '{output}'"
    );
    scratch.shell(&worker).exits(0);
    let shown = scratch.run(&["show", &id, "--json"]).prints(output).json();
    assert_eq!((shown["status"].as_str(), shown["agent"].as_str()), (Some("done"), Some("me")));
}

#[test]
fn a_failure_blocks_the_task_with_the_workers_reason() {
    let scratch = Scratch::new();
    let id = scratch.add(&["--external", "resize"]);
    let token = scratch.ok(&["claim", &id]);
    scratch.run(&["claim", &id]).exits(1).notes("in_progress");
    scratch.run(&["claim"]).exits(1).notes("no external task is ready");
    scratch.ok(&["fail", "--token", &token, "--reason", "no such image"]);
    assert_eq!(scratch.task(&id)["reason"]["message"], "no such image");
}

#[test]
fn a_late_report_is_refused_and_recorded() {
    let scratch = Scratch::new();
    let id = scratch.add(&["--external", "resize"]);
    let token = scratch.ok(&["claim"]);
    scratch.ok(&["cancel", &id]);
    scratch.run(&["complete", "--token", &token]).exits(1).notes("already ended as cancelled");
    assert_eq!(scratch.task(&id)["status"], "cancelled");
    assert_eq!(scratch.event_kinds(&id).last().unwrap(), "report_refused");
}

#[test]
fn a_report_that_is_sent_again_succeeds_and_another_does_not() {
    let scratch = Scratch::new();
    for (report, other) in [
        (["complete", "--output", "1"], ["complete", "--output", "2"]),
        (["fail", "--reason", "no image"], ["fail", "--reason", "no disk"]),
        (["fail", "--reason", "1"], ["complete", "--output", "1"]),
    ] {
        let id = scratch.add(&["--external", "resize"]);
        let token = scratch.ok(&["claim"]);
        let send = |report: [&str; 3]| scratch.run(&[&report[..], &["--token", &token]].concat());
        send(report).exits(0);
        let reported = scratch.task(&id);

        send(report).exits(0);
        send(other).exits(1).notes("already ended");

        assert_eq!(scratch.task(&id), reported);
    }
}

#[test]
fn a_worker_is_told_why_its_task_was_sent_back() {
    let scratch = Scratch::new();
    let id = scratch.add(&["--external", "resize", "--review"]);
    let first = scratch.ok(&["claim"]);
    scratch.ok(&["complete", "--token", &first, "--output", r#"{"width": 1}"#]);
    scratch.ok(&["complete", "--token", &first, "--output", r#"{"width":1}"#]);
    scratch.ok(&["reject", &id, "--reason", "wider", "--retry"]);

    assert_eq!(scratch.json(&["claim"])["rejection"], "wider");
    scratch.run(&["complete", "--token", &first, "--output", r#"{"width":1}"#]).exits(1);
}

#[test]
fn a_bad_token_or_output_changes_nothing() {
    let scratch = Scratch::new();
    let id = scratch.add(&["--external", "resize"]);
    let token = scratch.ok(&["claim"]);
    scratch.run(&["complete", "--token", &token, "--output", "{oops"]).exits(2).notes("not JSON");
    scratch.run(&["complete"]).exits(2).notes("--token");
    scratch.run(&["complete", "--token", "nonsense"]).exits(1).notes("not a run token");
    let wrong = format!("1-{}", "0".repeat(32));
    scratch.run(&["complete", "--token", &wrong]).exits(1).notes("nor any run's");
    assert_eq!(scratch.task(&id)["status"], "in_progress");
}
