//! Workflows: tear-down steps after a failure, a timeout or a cancel.

use super::{reason, trail};
use crate::support::{Scratch, eventually, until_exists};

/// Each step appends its name to `trail`.
const TEAR_DOWN: &str = r#"
steps:
  - { id: up, run: echo up >> trail }
  - { id: test, on_failure: POLICY, run: "echo test >> trail; test -e fixed" }
  - { id: pack, run: echo pack >> trail }
  - { id: alarm, if: "failure() and steps.pack.status == 'skipped'", run: echo alarm >> trail }
  - { id: down, if: always(), run: echo down >> trail }
  - { id: deploy, run: echo deploy >> trail }
"#;

#[test]
fn a_tear_down_runs_after_a_failure_which_still_stands_and_again_after_a_retry() {
    for (policy, status) in [("block", "blocked"), ("cancel", "cancelled")] {
        let scratch = Scratch::new();
        scratch.write("flow.yaml", TEAR_DOWN.replace("POLICY", policy));
        scratch.run(&["run", "flow.yaml"]).exits(1);
        assert_eq!(trail(&scratch), "up test alarm down");
        assert_eq!(scratch.task("1")["status"], status);
        assert!(reason(&scratch, "1").contains("step `test`"));

        scratch.ok(&["retry", "1"]);
        scratch.run(&["wait", "1"]).exits(1);
        assert_eq!(trail(&scratch), "test alarm down");

        scratch.write("fixed", "");
        scratch.ok(&["retry", "1"]);
        scratch.ok(&["wait", "1"]);
        assert_eq!(trail(&scratch), "test pack down deploy");
        scratch.ok(&["doctor"]);
    }
}

#[test]
fn a_failure_that_the_file_allows_is_none_for_a_tear_down() {
    let scratch = Scratch::new();
    scratch.write("flow.yaml", TEAR_DOWN.replace("POLICY", "continue"));
    scratch.ok(&["run", "flow.yaml"]);
    assert_eq!(trail(&scratch), "up test pack down deploy");
    scratch.write("bad.yaml", "steps: [{ run: 'true', env: { A: '{{ always() }}' } }]");
    scratch.run(&["check", "bad.yaml"]).exits(2).notes("only in a step's `if`");
}

#[test]
fn a_workflows_timeout_stops_its_steps_and_tears_down_once_they_are_dead() {
    let scratch = Scratch::new();
    let slow = "trap 'sleep 0.3; echo stopped >> trail' TERM; test -e fixed || sleep 600";
    let steps = format!("- {{ run: \"{slow}\", on_failure: continue }}\n- run: echo next >> trail");
    scratch.write(
        "flow.yaml",
        format!("timeout: 3s\nsteps:\n{steps}\n- {{ if: always(), run: echo down >> trail }}"),
    );
    scratch.run(&["run", "flow.yaml"]).exits(1).notes("the workflow timed out after 3s");
    assert_eq!(trail(&scratch), "stopped down");
    scratch.write("fixed", "");
    scratch.ok(&["retry", "1"]);
    scratch.ok(&["wait", "1"]);
    assert_eq!(trail(&scratch), "next down");
}

/// A step that notes its start and its stop, and runs until `fixed` exists.
const HELD: &str =
    "trap 'echo stopped >> trail' TERM; echo held >> trail; test -e fixed || sleep 600";

fn await_trail(scratch: &Scratch, wanted: &str) {
    eventually(wanted, || scratch.read("trail").trim().replace('\n', " ") == wanted);
}

#[test]
fn a_cancel_tears_down_from_the_inside_out_even_across_a_restart_and_a_retry_goes_on() {
    let scratch = Scratch::new();
    let down = format!("{}; echo inner >> trail", until_exists("go"));
    scratch.write(
        "inner.yaml",
        format!("steps:\n- run: \"{HELD}\"\n- {{ if: always(), run: '{down}' }}"),
    );
    scratch.write(
        "flow.yaml",
        "steps:
- { map: [1, 2], max_parallel: 1, workflow: inner.yaml }
- { if: failure() or success(), run: echo other >> trail }
- { if: always(), run: echo outer >> trail }
- run: echo deploy >> trail",
    );
    scratch.write("trail", "");
    scratch.add(&["--group", "g", "--workflow", "flow.yaml"]);
    await_trail(&scratch, "held");

    scratch.run(&["cancel", "--group", "g"]).exits(0).notes("task 1 runs its tear-down first");
    eventually("the tear-down", || scratch.ok(&["why", "1"]).contains("/step-2`"));
    scratch.ok(&["cancel", "--all"]);
    scratch.run(&["why", "1"]).prints("tearing down for a cancel");
    scratch.run(&["retry", "1"]).exits(1);
    scratch.ok(&["shutdown"]);
    scratch.ok(&["doctor"]);
    assert_eq!(scratch.task("1")["status"], "in_progress");
    scratch.write("go", "");

    scratch.run(&["wait", "1"]).exits(1);
    assert_eq!(scratch.task("1")["status"], "cancelled");
    assert_eq!(trail(&scratch), "held stopped inner outer");

    scratch.write("fixed", "");
    scratch.ok(&["retry", "1"]);
    scratch.ok(&["wait", "1"]);
    assert_eq!(trail(&scratch), "held inner held inner other outer deploy");
    scratch.ok(&["doctor"]);
}

#[test]
fn a_tear_down_that_fails_after_a_cancel_needs_a_person_and_is_all_that_a_retry_repeats() {
    for next in [["retry", "1"], ["retry", "5"], ["cancel", "1"]] {
        let scratch =
            add_beside_a_failing_tear_down("steps: [{ id: m, map: [1], workflow: inner.yaml }]");
        await_trail(&scratch, "held");

        scratch.ok(&["cancel", "1"]);
        scratch.run(&["wait", "1"]).exits(1);
        scratch.run(&["why", "1"]).prints("step `m[0]/down` (task 5) is blocked");
        assert_eq!(trail(&scratch), "held stopped down");

        scratch.write("fixed", "");
        scratch.ok(&next);
        scratch.await_status("1", "cancelled");
        assert_eq!(trail(&scratch), if next[0] == "retry" { "down" } else { "" });
        scratch.ok(&["doctor"]);
    }
}

#[test]
fn a_cancelled_map_ends_when_its_last_item_is_moved_back_to_the_queue() {
    let scratch = Scratch::new();
    scratch.write("inner.yaml", "steps: [gate: Go?, { if: always(), gate: Gone? }]");
    scratch.write("flow.yaml", "steps: [{ map: [1], workflow: inner.yaml }]");
    scratch.run(&["run", "flow.yaml"]).exits(3);
    scratch.ok(&["cancel", "1"]);
    scratch.ok(&["move", "3", "todo"]);
    scratch.await_status("1", "cancelled");
}

#[test]
fn a_failure_in_a_nested_file_keeps_its_cause_and_is_a_failure_for_the_items_beside_it() {
    let scratch = Scratch::new();
    let test = format!(
        "if [ $N = 2 ]; then {}; exit 7; fi; {HELD}",
        "until grep -q held trail; do sleep 0.05; done"
    );
    scratch.write(
        "inner.yaml",
        format!(
            "inputs: {{ n: {{}} }}\nenv: {{ N: '{{{{ inputs.n }}}}' }}
steps: [{{ id: test, run: \"{test}\" }}, {{ if: failure(), run: echo alarm $N >> trail }}]"
        ),
    );
    scratch.write(
        "flow.yaml",
        "steps: [{ map: [1, 2], on_failure: cancel, workflow: inner.yaml, with: { n: '{{ item }}' } }]",
    );
    scratch.write("trail", "");
    scratch.run(&["run", "flow.yaml"]).exits(1);
    scratch.run(&["why", "1"]).prints("status 7");
    assert_eq!(trail(&scratch), "held alarm 2 stopped alarm 1");
}

#[test]
fn a_nested_file_tears_down_when_a_step_beside_it_cancels_or_rewinds_the_workflow() {
    let beside = [
        ("{ id: end, needs: first, gate: Go?, on_failure: cancel }", "held stopped inner"),
        (
            "{ id: end, needs: first, gate: Go?, on_reject: { goto: first } }",
            "held stopped inner held",
        ),
    ];
    for (gate, wanted) in beside {
        let scratch = Scratch::new();
        scratch.write(
            "inner.yaml",
            format!("steps:\n- run: \"{HELD}\"\n- {{ if: always(), run: echo inner >> trail }}"),
        );
        scratch.write(
            "flow.yaml",
            format!("steps: [{{ id: first, run: 'true' }}, {{ workflow: inner.yaml }}, {gate}]"),
        );
        scratch.write("trail", "");
        scratch.add(&["--workflow", "flow.yaml"]);
        await_trail(&scratch, "held");
        scratch.ok(&["reject", "1", "--reason", "no"]);
        await_trail(&scratch, wanted);
        scratch.ok(&["move", "1", "cancelled"]);
        assert_eq!(scratch.task("1")["status"], "cancelled");
    }
}

/// Adds a workflow beside `inner.yaml`, whose work is held and whose tear-down fails until `fixed`.
fn add_beside_a_failing_tear_down(flow: &str) -> Scratch {
    let scratch = Scratch::with_config("dispatch.max_concurrent = 4");
    let down =
        "{ id: down, if: always(), run: 'echo down >> trail; test -e fixed || ${ELSE:-false}' }";
    scratch.write("inner.yaml", format!("steps:\n- run: \"{HELD}\"\n- {down}"));
    scratch.write("flow.yaml", flow);
    scratch.write("trail", "");
    scratch.add(&["--workflow", "flow.yaml"]);
    scratch
}

#[test]
fn a_retry_after_a_timeout_does_the_work_of_a_nested_file_whose_tear_down_had_failed() {
    for step in ["on_failure: continue", "on_failure: block", "map: [1], on_failure: continue"] {
        let steps = format!("[{{ workflow: inner.yaml, {step} }}, run: echo ship >> trail]");
        let scratch = add_beside_a_failing_tear_down(&format!("timeout: 5s\nsteps: {steps}"));
        scratch.await_status("1", "blocked");
        assert_eq!(trail(&scratch), "held stopped down");

        scratch.write("fixed", "");
        scratch.ok(&["retry", "1"]);
        scratch.ok(&["wait", "1"]);
        assert_eq!(trail(&scratch), "held down ship");
    }
}

#[test]
fn a_step_that_was_only_interrupted_is_no_failure_that_the_file_allows() {
    let scratch = Scratch::new();
    scratch.write("flow.yaml", "steps: [{ gate: Go?, on_failure: continue }, run: 'true']");
    scratch.run(&["run", "flow.yaml"]).exits(3);
    scratch.ok(&["cancel", "1"]);

    scratch.ok(&["move", "1", "todo"]);
    scratch.run(&["wait", "1"]).exits(1);
    scratch.ok(&["retry", "1"]);
    scratch.run(&["wait", "1"]).exits(3);
}

#[test]
fn a_nested_file_that_was_stopped_in_its_tear_down_is_no_failure_that_the_file_allows() {
    for (timeout, cause, undo) in [
        ("timeout: 5s", "tear-down timed out", &["cancel", "1"][..]),
        ("", "step `n/down`", &["move", "1", "todo"]),
    ] {
        let step = "{ id: n, workflow: inner.yaml, on_failure: continue }";
        let otherwise = if timeout.is_empty() { "exit 1" } else { "sleep 600" };
        let flow = format!("{timeout}\nenv: {{ ELSE: {otherwise} }}\nsteps: [{step}]");
        let scratch = add_beside_a_failing_tear_down(&flow);
        await_trail(&scratch, "held");
        scratch.ok(&["cancel", "1"]);
        scratch.await_status("1", "blocked");
        scratch.run(&["why", "1"]).prints(cause);
        scratch.ok(undo);
        scratch.run(&["wait", "1"]).exits(1);
        trail(&scratch);

        scratch.write("fixed", "");
        scratch.ok(&["retry", "1"]);
        scratch.ok(&["wait", "1"]);
        assert_eq!(trail(&scratch), "held down");
    }
}

#[test]
fn a_workflow_is_blocked_if_a_step_that_it_has_sent_back_fails_to_tear_down() {
    for is_cancelled in [false, true] {
        let scratch = add_beside_a_failing_tear_down(
            "steps:
- { id: a, run: 'true' }
- { id: n, needs: a, workflow: inner.yaml }
- { id: g, needs: a, gate: Good?, on_reject: { goto: a } }
- { needs: [n, g], if: always(), run: 'true' }",
        );
        await_trail(&scratch, "held");
        scratch.ok(&["reject", "1", "--reason", "no"]);
        await_trail(&scratch, "held stopped down");
        let next = if is_cancelled { "cancel" } else { "approve" };
        eventually(next, || scratch.run(&[next, "1"]).code == Some(0));

        scratch.await_status("1", "blocked");
        scratch.run(&["why", "1"]).prints("step `n/down`");
        trail(&scratch);

        scratch.write("fixed", "");
        scratch.ok(&["retry", "1"]);
        scratch.await_status("1", if is_cancelled { "cancelled" } else { "done" });
        assert_eq!(trail(&scratch), if is_cancelled { "down" } else { "down held down" });
        scratch.ok(&["doctor"]);
    }
}

#[test]
fn a_cancel_is_not_over_while_its_tear_down_has_timed_out_or_called_itself_off() {
    for (timeout, down, cause) in [
        ("timeout: 4s", "run: test -e fixed || sleep 600; touch gone", "tear-down timed out"),
        ("", "workflow: down.yaml", "status 1"),
    ] {
        let scratch = Scratch::new();
        let step = "{ run: test -e fixed && touch gone, on_failure: cancel }";
        scratch.write("down.yaml", format!("steps: [{step}]"));
        scratch.write(
            "flow.yaml",
            format!("{timeout}\nsteps: [gate: Go?, {{ if: always(), {down} }}]"),
        );
        scratch.add(&["--workflow", "flow.yaml"]);
        scratch.ok(&["cancel", "1"]);

        scratch.await_status("1", "blocked");
        scratch.run(&["why", "1"]).prints(cause);

        scratch.write("fixed", "");
        scratch.ok(&["retry", "1"]);
        scratch.await_status("1", "cancelled");
        assert!(scratch.path("gone").exists());
    }
}

#[test]
fn a_failure_before_a_cancel_is_still_one_when_the_tear_down_is_retried() {
    let scratch = add_beside_a_failing_tear_down(
        "steps:
- { id: bad, run: 'false' }
- { id: g, needs: [], gate: Go? }
- { needs: [bad, g], if: always(), run: test -e fixed }
- { if: failure(), run: echo back >> trail; test -e fixed }",
    );
    scratch.await_status("2", "blocked");
    scratch.ok(&["cancel", "1"]);
    scratch.await_status("1", "blocked");

    scratch.write("fixed", "");
    scratch.ok(&["retry", "1"]);
    scratch.await_status("1", "cancelled");
    assert_eq!(trail(&scratch), "back back");
}
