//! Gates, on a terminal and off one.

use serde_json::json;

use crate::support::Scratch;

const REWINDS: &str = r#"steps:
  - { id: draft, run: 'echo "[$DOGWATCH_REJECTION]" >> drafts' }
  - { gate: "Ship it?\nLook first.", on_reject: { goto: draft } }
"#;

#[test]
fn off_a_terminal_a_gate_exits_3_and_the_workflow_stands_for_it() {
    let scratch = Scratch::new();
    scratch.write("flow.yaml", REWINDS);
    scratch
        .run(&["run", "flow.yaml"])
        .exits(3)
        .notes("Ship it?\nLook first.")
        .notes("dogwatch approve 3");
    scratch.run(&["show", "3"]).prints("\n\nShip it?\nLook first.");
    scratch.run(&["why", "1"]).prints("step `step-2` (task 3) waits for review");

    scratch.ok(&["reject", "1", "--reason", "too long"]);
    let waited = scratch.run(&["wait", "1"]).exits(3);
    waited.prints("step `step-2` (task 5) waits for review").notes("dogwatch approve 5");
    assert_eq!(scratch.json(&["approve", "1"]), json!({ "ids": [5] }));
    scratch.ok(&["wait", "1"]);
    assert_eq!(scratch.read("drafts"), "[]\n[too long]\n");
    scratch.run(&["approve", "1"]).exits(1).notes("no gate waiting");
}

#[test]
fn a_workflow_with_two_gates_waiting_stands_for_neither() {
    let scratch = Scratch::new();
    scratch.write("flow.yaml", "steps: [{ gate: One }, { gate: Two, needs: [] }]");
    scratch.run(&["run", "flow.yaml", "--json"]).exits(3);
    scratch.run(&["approve", "1"]).exits(1).notes("name one of 2, 3");
    assert_eq!(scratch.task("2")["status"], "review");
}

#[test]
fn on_a_terminal_a_gate_asks() {
    let scratch = Scratch::new();
    scratch.write("flow.yaml", REWINDS);
    let (keys, mut typed) = (["what\n", "r\n", "too long\n", "a\n"], 0);
    scratch.on_terminal(&["run", "flow.yaml"], |drawn| {
        let asked = drawn.matches("for later? ").count() + drawn.matches("Reason: ").count();
        if std::mem::replace(&mut typed, asked) < asked { keys[asked - 1] } else { "" }
    });
    assert_eq!(scratch.read("drafts"), "[]\n[too long]\n");
}

#[test]
fn a_question_is_withdrawn_when_it_is_answered_elsewhere() {
    let scratch = Scratch::new();
    scratch.write("flow.yaml", REWINDS);
    let mut answered = false;
    let drawn = scratch.on_terminal(&["run", "flow.yaml"], |drawn| {
        if drawn.contains("for later?") && !std::mem::replace(&mut answered, true) {
            scratch.ok(&["approve", "1"]);
        }
        ""
    });
    assert!(drawn.contains("answered elsewhere"), "{drawn}");
}
