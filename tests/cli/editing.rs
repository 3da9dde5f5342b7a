//! `set`, `edit` and `retry --note`.

use serde_json::json;

use crate::support::{Finished, Scratch, column, until_exists};

fn edit(scratch: &Scratch, id: &str, script: &str) -> Finished {
    scratch.write("script.sed", script);
    scratch.shell(&format!("TMPDIR=$PWD EDITOR='sed -i -f script.sed' dogwatch edit {id} --retry"))
}

#[test]
fn a_corrected_task_keeps_its_id_key_and_dependents() {
    let scratch = Scratch::new();
    let id = scratch.add(&["--key", "k", "--shell", "ehco $WORD > out"]);
    let next = scratch.add(&["--after", &id, "--", "cp", "out", "copy"]);
    scratch.run(&["wait", &next]).exits(1);

    scratch.run(&["set", &id, "--env", "WORD=swordfish"]).exits(0).prints("stays blocked");
    scratch.ok(&["set", &id, "--shell", "echo $WORD > out", "--timeout", "1h", "--retry"]);
    scratch.ok(&["wait", &next]);

    let task = scratch.task(&id);
    assert_eq!([&task["key"], &task["title"], &task["timeout"]], ["k", "echo $WORD > out", "1h"]);
    assert_eq!(scratch.read("copy"), "swordfish\n");
    assert!(!scratch.run(&["events"]).prints("edited: env").stdout.contains("swordfish"));
}

#[test]
fn a_refused_edit_changes_nothing() {
    let scratch = Scratch::new();
    let running = scratch.add(&["--shell", &until_exists("go")]);
    let queued = scratch.add(&["--after", &running, "--", "true"]);
    let last = scratch.add(&["--after", &queued, "--", "true"]);
    scratch.await_status(&running, "in_progress");
    let before = scratch.json(&["list"]);
    for (id, flags, cause) in [
        (&running, &["--shell", "false"][..], "cannot change while it runs"),
        (&running, &["--env", "A=b"], "cannot change while it runs"),
        (&queued, &["--after", &last], "cycle"),
        (&queued, &["--pool", "nowhere"], "nowhere"),
        (&queued, &["--slots", "100000"], "100000 slots"),
        (&queued, &["--prompt", "hello"], "another kind"),
    ] {
        scratch
            .run(&[&["set", id, "--title", "new", "--priority", "3"], flags].concat())
            .exits(1)
            .notes(cause);
    }
    scratch.run(&["set", &queued]).exits(2).notes("name what is to change");
    assert_eq!(scratch.json(&["list"]), before);
}

#[test]
fn a_selection_is_a_range_or_a_group_and_options_can_be_taken_away() {
    let scratch = Scratch::new();
    scratch.ok(&["pause"]);
    scratch.write("lines", "true\n".repeat(4));
    scratch.add(&["--batch", "lines", "--group", "g", "--lock", "db", "--review", "--delay", "1h"]);
    scratch
        .run(&["set", "2-3", "--priority", "5", "--to-group", "h"])
        .exits(0)
        .prints("2 tasks changed");
    scratch.ok(&["set", "--group", "g", "--unset", "lock,review,at"]);
    let tasks = scratch.json(&["list"]);
    assert_eq!(column(&tasks, "priority"), [0, 5, 5, 0]);
    assert_eq!(column(&tasks, "locks"), [json!([]), json!(["db"]), json!(["db"]), json!([])]);
    scratch.ok(&["resume"]);
    scratch.ok(&["wait", "--group", "g"]);
    scratch.run(&["cancel", "3-2"]).exits(2).notes("from the lower id");
    scratch.run(&["cancel", "1-99999999"]).exits(2).notes("too many ids");
    scratch.run(&["cancel", "1-4", "--status", "todo"]).exits(0).prints("2 tasks cancelled");
}

#[test]
fn a_changed_check_voids_a_pass_and_a_mended_one_lets_the_work_land() {
    let scratch = Scratch::new();
    scratch.make_repository();
    let work = "echo once >> made";
    scratch
        .run(&[
            "run",
            "--worktree",
            "--review",
            "--retries",
            "0",
            "--check",
            "true",
            "--shell",
            work,
        ])
        .exits(3);

    scratch.ok(&["set", "1", "--check", "test -e maed"]);
    scratch.run(&["wait", "1"]).exits(1);
    scratch.run(&["approve", "1"]).exits(1);

    scratch.ok(&["set", "1", "--check", "test -e made", "--retry"]);
    scratch.run(&["wait", "1"]).exits(3);
    scratch.ok(&["approve", "--merge", "1"]);
    assert_eq!(scratch.read("made"), "once\n");
}

#[test]
fn a_note_reaches_a_command_an_agent_and_a_worker() {
    let scratch = Scratch::with_config(
        "agents.fussy = { kind = 'command', command = ['grep', 'the mirror'] }",
    );
    scratch.add(&["--shell", r#"echo "$DOGWATCH_NOTE" | grep 'the mirror'"#]);
    scratch.add(&["--prompt", "Fetch it", "--agent", "fussy"]);
    scratch.run(&["wait", "1-2"]).exits(1);
    scratch.ok(&["cancel", &scratch.add(&["--external", "by hand"])]);

    scratch.ok(&["retry", "1-3", "--note", "use the mirror"]);
    scratch.ok(&["wait", "1-2"]);
    assert_eq!(scratch.json(&["claim"])["notes"], json!(["use the mirror"]));
}

#[test]
fn a_blocked_workflow_takes_a_corrected_file_and_keeps_its_finished_steps() {
    let scratch = Scratch::new();
    let flow = |second: &str| {
        format!(
            "steps:\n- {{id: a, run: echo a >> out}}\n- {{id: b, run: {second}}}\n- {{id: c, run: echo c >> out}}"
        )
    };
    scratch.write("flow.yaml", flow("ehco b"));
    scratch.run(&["run", "flow.yaml"]).exits(1);
    scratch.write("flow.yaml", flow("echo b >> out") + "\n- {id: d, rnu: x}");
    scratch.run(&["set", "1", "--workflow", "flow.yaml"]).exits(2);

    scratch.write("flow.yaml", flow("echo b >> out") + "\n- {id: d, run: echo d >> out}");
    scratch.ok(&["set", "1", "--workflow", "flow.yaml"]);
    scratch.ok(&["wait", "1"]);
    assert_eq!(scratch.read("out"), "a\nb\nc\nd\n");
}

#[test]
fn the_editor_changes_what_was_edited_and_a_bad_edit_keeps_the_text() {
    let scratch = Scratch::new();
    scratch
        .run(&["run", "--timeout", "1h", "--group", "g", "--shell", "ehco \"it's\"\necho two"])
        .exits(1);
    scratch.shell("EDITOR=true dogwatch edit 1").exits(0).prints("left as it was");
    let refused =
        edit(&scratch, "1", "s/^retries/retrise/").exits(2).notes("did you mean `retries`?");
    let kept = refused.stderr.rsplit('`').nth(1).unwrap();
    assert!(scratch.read(kept).contains("retrise"), "{}", refused.stderr);
    edit(&scratch, "1", "s/1h/soon/").exits(2).notes("`timeout`: ");

    edit(&scratch, "1", "s/ehco/echo/; /^timeout/d; s/^group.*/group = 'h'/; s/^# lock/lock/")
        .exits(0);
    scratch.ok(&["wait", "1"]);
    let task = scratch.task("1");
    assert_eq!(
        [&task["timeout"], &task["group"], &task["locks"]],
        [&json!(null), &json!("h"), &json!(["name"])]
    );
    assert_eq!(scratch.ok(&["logs", "1"]), "it's\ntwo\n");
}

#[test]
fn a_runs_token_cannot_take_a_childs_check_away() {
    let scratch = Scratch::new();
    let own = scratch.add(&["--external", "own"]);
    let token = scratch.ok(&["claim"]);
    let child = scratch.add(&["--parent", &own, "--delay", "1h", "--check", "false", "--", "true"]);
    let patch =
        |body| scratch.http(&format!("PATCH /v1/tasks/{child}"), Some(token.trim()), body).0;
    assert_eq!([patch(r#"{"priority": 1}"#), patch(r#"{"unset": ["check"]}"#)], [200, 403]);
}

#[test]
fn a_workflow_that_is_corrected_after_its_check_has_passed_must_pass_again() {
    let scratch = Scratch::new();
    scratch.write("flow.yaml", "output: steps.a.output.x.y\nsteps: [{id: a, run: 'true'}]");
    scratch.run(&["run", "--check", "test ! -e spoilt", "flow.yaml"]).exits(1);
    scratch.write("flow.yaml", "steps: [{id: a, run: 'true'}, {id: b, run: touch spoilt}]");
    scratch.ok(&["set", "1", "--workflow", "flow.yaml"]);
    scratch.run(&["wait", "1"]).exits(1).prints("check");
}

#[test]
fn a_steps_own_correction_outlasts_an_edit_of_its_workflow_and_a_dropped_step_fails_no_group() {
    let scratch = Scratch::new();
    scratch.write("flow.yaml", "steps: [{id: a, run: 'false'}, {id: b, run: 'false'}]");
    scratch.run(&["run", "--group", "g", "flow.yaml"]).exits(1);
    scratch.ok(&["set", "2", "--shell", "true"]);
    scratch.ok(&["set", "1", "--timeout", "1h", "--retry"]);
    scratch.run(&["wait", "1"]).exits(1).prints("step `b`");

    scratch.write("flow.yaml", "steps: [{id: a, run: 'false'}]");
    scratch.ok(&["set", "1", "--workflow", "flow.yaml"]);
    scratch.ok(&["wait", "--group", "g"]);
    scratch.ok(&["logs", "--group", "g", "--stdout"]);
}

#[test]
fn a_group_that_is_named_later_counts_whole_and_cannot_close_a_cycle() {
    let scratch = Scratch::new();
    let report = scratch.add(&["--delay", "1h", "--", "test", "-e", "go"]);
    scratch.add(&["--group", "g", "--shell", &until_exists("go")]);
    scratch.ok(&["set", &report, "--after-group", "g", "--unset", "at"]);
    scratch.run(&["why", &report]).prints("waits for task 2");
    scratch.run(&["set", &report, "--to-group", "g"]).exits(1).notes("cycle");
}
