//! What a user is told after a slip, or when something is not as they may think.

use crate::support::Scratch;

#[test]
fn a_group_with_no_tasks_cannot_be_waited_for_and_its_pause_is_noted() {
    let scratch = Scratch::new();
    scratch.run(&["wait", "--group", "typo"]).exits(1).notes("no task is in group `typo`");
    scratch.run(&["pause", "--group", "typo"]).exits(0).notes("no task is in group `typo`");
    scratch.add(&["--group", "real", "--external", "work"]);
    assert_eq!(scratch.run(&["pause", "--group", "real"]).exits(0).stderr, "");
}

#[test]
fn a_change_to_the_mode_of_a_home_is_told() {
    let scratch = Scratch::new();
    let line = r#"mkdir -m 755 "$DOGWATCH_HOME" && dogwatch status"#;
    scratch.shell(line).exits(0).notes("from 0755 to 0700");
}

#[test]
fn a_reused_key_is_noted() {
    let scratch = Scratch::new();
    let add = || scratch.run(&["add", "--key", "k", "--", "true"]).exits(0).prints("1\n");
    assert_eq!(add().stderr, "");
    add().notes("task 1 already exists with that key; nothing was added");
}

#[test]
fn a_run_that_queues_a_task_behind_itself_is_told_of_parent() {
    let scratch = Scratch::with_config("pools.gpu.slots = 1");
    let run =
        scratch.spawn(&["run", "--pool", "gpu", "--shell", "dogwatch run --pool gpu -- true"]);
    run.await_stderr(r#"--parent "$DOGWATCH_TASK""#);
}

#[test]
fn what_a_failed_check_printed_keeps_its_lines_or_is_folded() {
    let scratch = Scratch::new();
    let run = scratch.run(&["run", "--retries", "0", "--check", "seq 2; false", "--", "true"]);
    run.exits(1).notes("status 1:\n  | 1\n  | 2\n");
    for command in ["why", "wait"] {
        scratch.run(&[command, "1"]).prints("status 1:\n  | 1\n  | 2\n");
    }
    for command in [&["list"][..], &["show", "1"], &["events", "1"]] {
        scratch.run(command).prints("status 1: 1 2");
    }
}

#[test]
fn a_task_that_cannot_start_says_why_and_its_dependent_stays_queued() {
    let scratch = Scratch::new();
    scratch.run(&["run", "--", "echo hi"]).exits(1).notes("`--shell`");
    scratch.run(&["logs", "1"]).exits(0).notes("program `echo hi` is not on the task's PATH");
    scratch.run(&["run", "--after", "1", "--", "true"]).exits(1).notes("task 2 stays queued");
}

#[test]
fn a_runs_id_given_for_an_attempt_is_recognised() {
    let scratch = Scratch::new();
    scratch.ok(&["run", "--", "true"]);
    scratch.ok(&["run", "--", "echo", "hi"]);
    scratch.run(&["logs", "2", "--run", "2"]).exits(1).notes("the run with that id is `--run 1`");
    assert_eq!(scratch.ok(&["logs", "2", "--attempt", "1"]), "hi\n");
}

#[test]
fn a_retry_is_not_suggested_for_a_fault_of_the_file() {
    let scratch = Scratch::new();
    for rest in [
        ", { run: 'true', env: { A: '{{ steps.a.output.b.c }}' } }]",
        ", { run: 'true', map: steps.a.output }]",
        ", { run: 'true', if: steps.a.output.b.c }]",
        "]\noutput: steps.a.output.b.c",
    ] {
        scratch.write("flow.yaml", format!("steps: [{{ id: a, run: 'true' }}{rest}"));
        let run = scratch.run(&["run", "flow.yaml"]).exits(1).notes("submit it again");
        assert!(!run.stderr.contains("dogwatch retry"), "{run:?}");
    }
}
