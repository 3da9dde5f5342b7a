//! Running workflows, and looking at them.

use serde_json::json;

use crate::support::{Scratch, column, eventually, until_exists};

const FRAGILE_MAP: &str = r#"steps:
  - id: each
    map: [a, b, c]
    workflow: one.yaml
    with: { name: "{{ item }}" }
  - id: last
    run: echo '"the end"' > "$DOGWATCH_OUTPUT"
"#;

const FAILS_ON_B: &str = r#"inputs: { name: }
steps:
  - id: work
    env: { NAME: "{{ inputs.name }}" }
    run: echo $NAME >> ran; [ $NAME != b -o -e mended ] || { seq 100; echo it broke; exit 7; }
"#;

#[test]
fn a_failed_leaf_is_named_everywhere_and_retry_repeats_it_alone() {
    let scratch = Scratch::with_config("dispatch.max_concurrent = 1");
    scratch.write("flow.yaml", FRAGILE_MAP);
    scratch.write("one.yaml", FAILS_ON_B);
    let run = scratch.run(&["run", "flow.yaml"]).exits(1);
    let run =
        run.notes("step `each[1]/work`").notes("  | 100\n  | it broke").notes("dogwatch retry 1");
    assert!(!run.stderr.contains("  | 1\n") && !run.stderr.contains('\u{1b}'), "{run:?}");

    let leaf = scratch.json(&["why", "1"])["step"]["id"].to_string();
    assert_eq!(scratch.task(&leaf)["runs"][0]["exit_code"], 7);
    scratch.run(&["why", "1"]).prints(&format!("step `each[1]/work` (task {leaf}) is blocked"));
    scratch.run(&["wait", "1"]).exits(1).prints("`each[1]/work`").prints("exited with status 7");
    scratch.run(&["logs", "-f", "1"]).exits(0).prints(&format!("dogwatch logs {leaf}"));
    let shown = scratch
        .run(&["show", "1"])
        .prints("2/3, 1 blocked\n")
        .prints("item `b`")
        .prints("✗ work")
        .prints("· last");
    assert!(!shown.stdout.contains("each[0]"), "{shown:?}");

    // The files were stored, so their loss changes nothing.
    scratch.shell("rm *.yaml; touch mended; dogwatch retry 1 && dogwatch wait 1").exits(0);
    assert_eq!(scratch.read("ran"), "a\nb\nc\nb\n");
    assert_eq!(scratch.task("1")["output"], "the end");
}

#[test]
fn retries_that_were_asked_for_overrule_a_checks_default() {
    let scratch = Scratch::new();
    scratch.write("flow.yaml", "steps: [{ id: work, run: echo >> ran, check: 'false' }]");
    scratch.run(&["run", "flow.yaml", "--retries", "0"]).exits(1);
    assert_eq!(scratch.read("ran"), "\n");
}

#[test]
fn a_rejected_workflow_that_is_retried_does_all_its_work_again_once() {
    let scratch = Scratch::new();
    let flow = r#"steps:
  - { id: first, run: 'echo "first[$DOGWATCH_REJECTION]" >> ran' }
  - { id: second, run: 'echo second >> ran; [ -z "$DOGWATCH_REJECTION" -o -e mended ]' }
"#;
    scratch.write("flow.yaml", flow);
    scratch
        .run(&[
            "run",
            "flow.yaml",
            "--review",
            "--check",
            r#"echo "check[$DOGWATCH_REJECTION]" >> ran"#,
        ])
        .exits(3);

    scratch.ok(&["reject", "1", "--reason", "longer", "--retry"]);
    scratch.run(&["wait", "1"]).exits(1);
    scratch.run(&["show", "1"]).prints("· (check)");
    scratch.shell("touch mended; dogwatch retry 1 && dogwatch wait 1").exits(3);

    assert_eq!(
        scratch.read("ran"),
        "first[]\nsecond\ncheck[]\nfirst[longer]\nsecond\nsecond\ncheck[longer]\n"
    );
}

#[test]
fn a_workflow_that_was_moved_to_review_goes_back_to_work_at_each_rejection() {
    let scratch = Scratch::new();
    scratch
        .write("flow.yaml", r#"steps: [{ id: work, run: 'echo "[$DOGWATCH_REJECTION]" >> ran' }]"#);
    scratch.ok(&["run", "flow.yaml"]);
    for reason in ["longer", "kinder"] {
        scratch.ok(&["move", "1", "review"]);
        scratch.ok(&["reject", "1", "--reason", reason, "--retry"]);
        scratch.ok(&["wait", "1"]);
    }
    assert_eq!(scratch.read("ran"), "[]\n[longer]\n[longer\n\nkinder]\n");
}

#[test]
fn shell_and_template_syntax_in_inputs_items_and_outputs_stays_text() {
    let scratch = Scratch::new();
    let flow = r#"inputs: { text: }
steps:
  - id: first
    env: { TEXT: "{{ inputs.text }}" }
    run: printf '["%s"]' "$TEXT" > "$DOGWATCH_OUTPUT"
  - map: steps.first.output
    env: { TEXT: "{{ item }}" }
    run: printf '"%s"' "$TEXT" > "$DOGWATCH_OUTPUT"
"#;
    scratch.write("flow.yaml", flow);
    let text = "a=$(touch hit) `touch hit` {{ 6 * 7 }}";
    let run = scratch.run(&["run", "flow.yaml", "--input", &format!("text={text}")]);
    assert_eq!(run.exits(0).json(), json!([text]));
    assert!(!scratch.path("hit").exists());
}

#[test]
fn flags_are_the_steps_defaults_and_a_check_is_a_last_step_without_retries() {
    let scratch = Scratch::new();
    scratch.write("flow.yaml", "name: mine\nsteps: [{ run: 'echo $WORD > said' }]");
    let id = scratch.add(&[
        "--workflow",
        "flow.yaml",
        "--env",
        "WORD=hi",
        "--timeout",
        "1h",
        "--check",
        "false",
    ]);
    scratch.run(&["wait", &id]).exits(1);
    let tasks = scratch.json(&["list"]);
    assert_eq!(column(&tasks, "title"), ["mine", "step-1", "false"]);
    assert_eq!(column(&tasks, "status"), ["blocked", "done", "blocked"]);
    assert_eq!(column(&tasks, "retries"), [0; 3]);
    assert_eq!(column(&tasks, "timeout"), ["1h"; 3]);
    assert_eq!(scratch.read("said"), "hi\n");
    scratch.run(&["show", &id]).prints("✗ (check)");
}

#[test]
fn a_map_of_100_000_items_is_a_few_rows() {
    let scratch = Scratch::with_config("dispatch.max_concurrent = 2");
    let flow = r#"steps:
  - { id: list, run: 'echo "[$(seq -s, 100000)]" > "$DOGWATCH_OUTPUT"' }
  - { id: each, map: steps.list.output, run: sleep 600 }
"#;
    scratch.write("flow.yaml", flow);
    let run = scratch.spawn(&["run", "flow.yaml"]);
    run.await_stderr("each (task 3): running, 0/100000\n");
    let (_, tree) = scratch.http("GET /v1/tasks/1/tree", None, "");
    assert_eq!(column(&tree["rows"], "name"), ["flow", "list", "each", "each[0]", "each[1]"]);
    scratch.ok(&["cancel", "1"]);
    assert!(!run.finish().exits(1).stderr.contains("each[0]"));
}

#[test]
fn a_terminal_gets_the_live_tree_with_a_bar_and_the_steps_to_come() {
    let scratch = Scratch::new();
    let steps = format!(
        "[{{ id: each, map: [1, 2], run: '{}' }}, {{ id: later, run: 'true' }}]",
        until_exists("go")
    );
    scratch.write("flow.yaml", format!("steps: {steps}"));
    let drawn = scratch.on_terminal(&["run", "flow.yaml"], |drawn| {
        if ["░ 0/2", "▸ each[1]", "· later"].iter().all(|part| drawn.contains(part)) {
            scratch.write("go", "");
        }
        ""
    });
    assert!(drawn.contains("█ 2/2") && drawn.contains("✓ later"), "{drawn}");
}

#[test]
fn a_workflow_resumes_after_the_daemon_and_all_workers_are_killed() {
    let scratch = Scratch::with_config("dispatch.max_concurrent = 1");
    let flow = r#"steps:
  - run: echo first >> ran
  - { map: [a, b, c], workflow: one.yaml, with: { name: "{{ item }}" }, max_parallel: 1 }
"#;
    let one = r#"inputs: { name: }
steps:
  - env: { NAME: "{{ inputs.name }}" }
    run: echo $NAME >> ran; [ $NAME$DOGWATCH_ATTEMPT != b1 ] || sleep 600; echo \"$NAME\" > "$DOGWATCH_OUTPUT"
"#;
    scratch.write("flow.yaml", flow);
    scratch.write("one.yaml", one);
    let id = scratch.add(&["--workflow", "flow.yaml"]);
    eventually("the second item runs", || scratch.read("ran").ends_with("b\n"));
    scratch.kill_everything();

    scratch.ok(&["wait", &id]);
    assert_eq!(scratch.read("ran"), "first\na\nb\nb\nc\n");
    assert_eq!(scratch.task(&id)["output"], json!(["a", "b", "c"]));
    assert_eq!(column(&scratch.json(&["list"]), "recoveries"), [0, 0, 0, 0, 0, 0, 1, 0, 0]);
    scratch.ok(&["doctor"]);
}
