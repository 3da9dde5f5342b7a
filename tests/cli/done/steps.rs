//! Workflows: variables, outputs, and work that is sent back.

use super::trail;
use crate::support::Scratch;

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
