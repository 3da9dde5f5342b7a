//! Children of a parent that runs again, cancelled children, and keys.

use serde_json::json;

use super::reason;
use crate::support::{Scratch, until_exists};

const CHILD: &str = "dogwatch run --parent $DOGWATCH_TASK";
const SECOND_TRY: &str = "[ $DOGWATCH_ATTEMPT = 2 ]";

#[test]
fn a_rerun_parent_gets_its_finished_children_again_each_once() {
    let scratch = Scratch::new();
    let child = format!("{CHILD} --shell 'echo $N >> ran; echo $DOGWATCH_TASK'");
    let line = format!("for N in a a b; do N=$N {child}; done; {SECOND_TRY}");
    let ran = scratch.run(&["run", "--retries", "1", "--shell", &line]).exits(0);
    assert_eq!(ran.notes("task 3 is reused").stdout, "2\n3\n4\n");
    assert_eq!(scratch.read("ran"), "a\na\nb\n");
}

#[test]
fn a_rerun_parent_rejoins_a_live_child_and_retries_a_failed_one() {
    let scratch = Scratch::new();
    let live = format!(
        "dogwatch add --parent $DOGWATCH_TASK --shell 'echo >> starts; {}'",
        until_exists("go")
    );
    let flaky = format!("--shell 'echo try $DOGWATCH_ATTEMPT; {SECOND_TRY}'");
    let script = format!(
        "{live}\n{CHILD} {flaky} || bad=1\n{CHILD} --key k {flaky}\n[ -z \"$bad\" ]\ntouch go"
    );
    let ran = scratch.run(&["run", "--retries", "1", "--shell", &script]).exits(0);
    assert_eq!(ran.stdout, "2\ntry 2\ntry 2\n");
    assert_eq!(
        (scratch.read("starts"), &scratch.task("1")["children"]),
        ("\n".into(), &json!([2, 3, 4]))
    );
}

#[test]
fn a_child_is_not_reused_for_other_input_or_after_a_verdict_on_its_parent() {
    let scratch = Scratch::new();
    let piped = format!("echo $DOGWATCH_ATTEMPT | {CHILD} -- cat; {SECOND_TRY}");
    assert_eq!(scratch.ok(&["run", "--retries", "1", "--shell", &piped]), "2\n");

    let line = format!("{CHILD} --shell 'echo >> ran'");
    let id = scratch.add(&["--review", "--check", "[ $DOGWATCH_ATTEMPT != 1 ]", "--shell", &line]);
    scratch.await_status(&id, "review");
    scratch.ok(&["reject", &id, "--retry", "--reason", "again"]);
    scratch.run(&["wait", &id]).exits(3);
    assert_eq!(scratch.read("ran"), "\n\n\n");
}

#[test]
fn a_cancelled_child_blocks_its_parent_until_it_is_retried_or_skipped() {
    let scratch = Scratch::new();
    for (mend, name) in [(&["retry", "1"][..], "a"), (&["move", "5", "skipped"], "b")] {
        let line = format!("dogwatch add --parent $DOGWATCH_TASK -- test -e {name}");
        let parent = scratch.add(&["--shell", &line]);
        scratch.run(&["wait", &parent]).exits(1);
        let dependent = scratch.add(&["--after", &parent, "--", "true"]);
        scratch.ok(&["cancel", "--status", "blocked"]);
        assert!(reason(&scratch, &parent).contains("was cancelled"));
        assert_eq!(scratch.task(&dependent)["status"], "todo");

        scratch.write(name, "");
        scratch.ok(mend);
        scratch.ok(&["wait", &dependent]);
    }
}

#[test]
fn a_parent_is_done_without_a_child_that_its_own_run_has_cancelled() {
    let scratch = Scratch::new();
    let line = "dogwatch cancel $(dogwatch add --parent $DOGWATCH_TASK -- sleep 600)";
    scratch.ok(&["run", "--shell", line]);
    assert_eq!(scratch.task("2")["reason"]["kind"], "withdrawn");
}

#[test]
fn a_key_never_stands_for_other_work() {
    let scratch = Scratch::new();
    let keyed = |verb, work: &[&str]| scratch.run(&[&[verb, "--key", "k"], work].concat());
    keyed("run", &["--", "echo", "v1"]).exits(0);
    assert_eq!(keyed("run", &["--retries", "1", "--", "echo", "v1"]).exits(0).stdout, "v1\n");
    for other in [
        &["--", "echo", "v2"][..],
        &["--env", "V=2", "--", "echo", "v1"],
        &["--cwd", "/", "--", "echo", "v1"],
        &["--check", "false", "--", "echo", "v1"],
    ] {
        assert_eq!(keyed("run", other).exits(1).notes("differs").stdout, "");
        assert_eq!(keyed("add", other).exits(0).notes("differs").stdout, "1\n");
    }

    scratch.write("flow.yaml", "inputs: { v: {} }\nsteps: [run: 'true']");
    for (input, code) in [("v=1", 0), ("v=1", 0), ("v=2", 1)] {
        scratch.run(&["run", "--key", "flow", "flow.yaml", "--input", input]).exits(code);
    }
}
