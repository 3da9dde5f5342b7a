//! Workflows: outputs, tear-down, timeouts, and work that is sent back.

use super::reason;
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

fn trail(scratch: &Scratch) -> String {
    let trail = scratch.read("trail").trim().replace('\n', " ");
    scratch.write("trail", "");
    trail
}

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
        let scratch = Scratch::new();
        let down = "{ id: down, if: always(), run: echo down >> trail; test -e fixed }";
        scratch.write("inner.yaml", format!("steps:\n- run: \"{HELD}\"\n- {down}"));
        scratch.write("flow.yaml", "steps: [{ id: m, map: [1], workflow: inner.yaml }]");
        scratch.write("trail", "");
        scratch.add(&["--workflow", "flow.yaml"]);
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

#[test]
fn a_files_variables_reach_every_step_and_a_description_is_its_title() {
    let scratch = Scratch::new();
    let steps = "- { description: Say it, run: echo $A $B >> trail, env: { B: own } }\n- workflow: inner.yaml";
    scratch.write(
        "flow.yaml",
        format!(
            "inputs: {{ a: {{}} }}\nenv: {{ A: '{{{{ inputs.a }}}}', B: top }}\nsteps:\n{steps}"
        ),
    );
    scratch.write("inner.yaml", "env: { A: inner }\nsteps: [run: echo $A $B >> trail]");
    scratch.ok(&["run", "flow.yaml", "--input", "a=given"]);
    assert_eq!(trail(&scratch), "given own inner top");
    assert_eq!(scratch.task("2")["title"], "Say it");
}

#[test]
fn a_file_that_ends_in_a_gate_has_the_output_of_its_last_step_that_has_one() {
    let scratch = Scratch::new();
    scratch.write(
        "inner.yaml",
        "steps:\n- run: echo 7 > $DOGWATCH_OUTPUT\n- run: 'true'\n- gate: Fine?",
    );
    scratch.write("flow.yaml", "steps: [workflow: inner.yaml]");
    scratch.run(&["run", "flow.yaml"]).exits(3);
    scratch.ok(&["approve", "1"]);
    scratch.ok(&["wait", "1"]);
    assert_eq!(scratch.task("1")["output"], 7);
}

#[test]
fn a_schema_that_would_not_constrain_what_was_meant_is_refused() {
    let scratch = Scratch::new();
    for (schema, advice) in [
        ("{ id: { type: string } }", "properties: { id: … }"),
        ("{ type: array, items: { name: string } }", "properties: { name: … }"),
        ("{ type: object, requried: [id] }", "did you mean `required`?"),
    ] {
        scratch.write("flow.yaml", format!("steps: [{{ run: 'true', output_schema: {schema} }}]"));
        scratch.run(&["check", "flow.yaml"]).exits(2).notes("constrains nothing").notes(advice);
    }
}

#[test]
fn a_long_integer_is_kept_or_refused() {
    const LONG: &str = "12345678901234567890123";
    let scratch = Scratch::new();
    let step = format!(
        "- {{ id: a, run: echo {LONG} > $DOGWATCH_OUTPUT, output_schema: {{ type: number }} }}"
    );
    scratch.write("flow.yaml", format!("steps:\n{step}"));
    assert_eq!(scratch.ok(&["run", "flow.yaml"]).trim(), LONG);
    scratch.write(
        "flow.yaml",
        format!("steps:\n{step}\n- {{ run: echo $N, env: {{ N: '{{{{ steps.a.output }}}}' }} }}"),
    );
    scratch.run(&["run", "flow.yaml"]).exits(1).notes("write it as a string");
    let map = format!("{{ map: [{LONG}], run: echo $N > n, env: {{ N: '{{{{ item }}}}' }} }}");
    scratch.write("flow.yaml", format!("steps: [{map}]"));
    scratch.ok(&["run", "flow.yaml"]);
    assert_eq!(scratch.read("n").trim(), LONG);
}

#[test]
fn a_worker_is_told_every_reason_in_order_and_an_agent_its_draft() {
    let agent = "agents.writer = { kind = 'command', command = ['sh', '-c', 'cat > told; echo draft $DOGWATCH_TASK'] }";
    let scratch = Scratch::with_config(agent);
    scratch.write(
        "inner.yaml",
        "steps:\n- { agent: writer, prompt: Write. }\n- run: echo \"$DOGWATCH_REJECTION\" > step",
    );
    scratch.write(
        "flow.yaml",
        "steps:\n- { id: a, workflow: inner.yaml }\n- { gate: Fine?, on_reject: { goto: a } }",
    );
    let reject_twice = |work: &[&str]| {
        let id = scratch.add(work);
        for reason in ["shorter", "kinder"] {
            scratch.run(&["wait", &id]).exits(3);
            scratch.ok(&["reject", &id, "--retry", "--reason", reason]);
        }
        scratch.run(&["wait", &id]).exits(3);
    };
    let is_in_order =
        |told: &str| told.find("shorter").is_some() && told.find("shorter") < told.find("kinder");

    reject_twice(&["--workflow", "flow.yaml"]);
    assert_eq!(scratch.read("step"), "shorter\n\nkinder\n");
    let told = scratch.read("told");
    assert!(is_in_order(&told) && told.contains("> draft 7"), "{told}");

    reject_twice(&["--review", "--agent", "writer", "--prompt", "Write."]);
    assert!(is_in_order(&scratch.read("told")), "{}", scratch.read("told"));
    reject_twice(&["--review", "--shell", "echo \"$DOGWATCH_REJECTION\" > own"]);
    assert_eq!(scratch.read("own"), "shorter\n\nkinder\n");
}

#[test]
fn a_rewound_agent_resumes_its_session() {
    let turn = r#"{"type":"thread.started","thread_id":"s-1"}
{"type":"item.completed","item":{"id":"1","type":"agent_message","text":"Draft."}}
{"type":"turn.completed","usage":{"input_tokens":1,"output_tokens":1}}"#;
    let agent = r#"agents.a = { kind = 'codex', command = ['sh', '-c', 'echo "$@" > arguments; cat > told; cat turn', '-'] }"#;
    let scratch = Scratch::with_config(agent);
    scratch.write("turn", turn);
    scratch.write(
        "flow.yaml",
        "steps:\n- { id: a, agent: a, prompt: Write. }\n- { gate: Fine?, on_reject: { goto: a } }",
    );
    scratch.run(&["run", "flow.yaml"]).exits(3);
    scratch.ok(&["reject", "1", "--reason", "shorter"]);
    scratch.run(&["wait", "1"]).exits(3);
    assert!(scratch.read("arguments").contains("s-1"), "{}", scratch.read("arguments"));
    assert!(scratch.read("told").contains("shorter"));
}
