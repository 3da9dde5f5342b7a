//! Workflow files that are wrong or too large, and `check`.

use serde_json::{Value, json};

use crate::support::Scratch;

const CREW: &str =
    "agents.local = { kind = 'command', command = ['cat'] }\nteams.dev.members = ['local']";

#[test]
fn each_fault_is_named_with_its_place_by_check_run_and_add() {
    let scratch = Scratch::with_config(CREW);
    for (source, place, message) in [
        ("- run: a\n  retrys: 1", "3:3", "did you mean `retries`?"),
        ("- id: build\n  run: a\n- run: b\n  needs: biuld", "5:10", "did you mean `build`?"),
        ("- run: a\n  if: inputs.brnch\ninputs: { branch: }", "3:", "did you mean `branch`?"),
        ("- prompt: a\n  agent: locl", "3:10", "did you mean `local`?"),
        ("- prompt: a\n  agent: team:dve", "3:10", "did you mean `dev`?"),
        ("- { id: a, run: a }\n- { id: a, run: a }", "3:9", "`a`"),
        ("- { id: a, run: a, needs: b }\n- { id: b, run: a }", "", "cycle"),
        ("- workflow: flow.yaml", "2:13", "cycle"),
        ("- id:\u{a0}a\n  run: a", "3:", "line 2 has a no-break space"),
        ("- workflow: gone.yaml", "2:13", "cannot read `gone.yaml`"),
    ] {
        scratch.write("flow.yaml", format!("steps:\n{source}\n"));
        for command in ["check", "run", "add --workflow"] {
            let refused = scratch.shell(&format!("dogwatch {command} flow.yaml")).exits(2);
            refused.notes(&format!("flow.yaml:{place}")).notes(message).notes("^\n");
        }
    }
    assert_eq!(scratch.json(&["list"]), json!([]));
}

#[test]
fn inputs_and_flags_that_do_not_fit_are_bad_usage() {
    let scratch = Scratch::with_config(CREW);
    scratch.write("flow.yaml", "inputs: { branch: }\nsteps: [{ run: 'true' }]");
    for (arguments, message) in [
        ("run flow.yaml", "required input `branch`"),
        ("run flow.yaml --input brnch=x", "did you mean `branch`?"),
        ("run flow.yaml --input branch", "NAME=value"),
        ("run --input a=b -- true", "cannot be used with"),
        ("run --agent local -- true", "cannot be used with"),
        ("run --prompt hi", "--agent"),
        ("run --prompt ' ' --agent local", "the prompt is empty"),
        ("run flow.yaml", "dogwatch: "),
        ("add echo hi", "a command goes after `--`"),
        ("run make", "a command goes after `--`"),
    ] {
        scratch.shell(&format!("dogwatch {arguments}")).exits(2).notes(message);
    }
}

#[test]
fn files_past_a_limit_are_refused() {
    let scratch = Scratch::new();
    scratch.write("large.yaml", "#".repeat((1 << 20) + 1));
    scratch.run(&["run", "large.yaml"]).exits(2).notes("1 MiB");

    let level = |n: u32| format!("x-{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(10));
    scratch.write(
        "bomb.yaml",
        format!("x-0: &a0 x\n{}steps: [{{ run: a }}]", String::from_iter((1..12).map(level))),
    );
    scratch.run(&["run", "bomb.yaml"]).exits(2).notes("bomb.yaml:").notes("alias");

    for n in 1..=32 {
        scratch.write(&format!("{n}.yaml"), format!("steps: [{{ workflow: {}.yaml }}]", n + 1));
    }
    scratch.write("33.yaml", "steps: [{ run: 'echo 33 > $DOGWATCH_OUTPUT' }]");
    scratch.run(&["run", "1.yaml"]).exits(2).notes("32");
    assert_eq!(scratch.ok(&["run", "2.yaml"]), "33\n");

    let list = r#"{ id: list, run: 'echo "[$(seq -s, 100001)]" > $DOGWATCH_OUTPUT' }"#;
    scratch.write("long.yaml", format!("steps: [{list}, {{ map: steps.list.output, run: a }}]"));
    scratch.run(&["run", "long.yaml"]).exits(1).notes("the limit is 100000");
}

#[test]
fn check_needs_no_daemon_and_shows_warnings() {
    let scratch = Scratch::new();
    scratch
        .write("flow.yaml", "\u{FEFF}inputs: { a: }\r\nsteps:\r\n- run: echo {{ inputs.a }}\r\n");
    scratch
        .run(&["check", "flow.yaml"])
        .exits(0)
        .prints("is fine")
        .notes("flow.yaml:3:13: warning");
    assert_eq!(scratch.json(&["check", "flow.yaml"])["problems"][0]["severity"], "warning");

    scratch.write("flow.yaml", "steps:\n- rum: a");
    let report = scratch.run(&["check", "flow.yaml", "--json"]).exits(2).json();
    assert_eq!((&report["ok"], &report["problems"][0]["line"]), (&json!(false), &json!(2)));

    let published: Value =
        serde_json::from_str(include_str!("../../docs/workflow.schema.json")).unwrap();
    assert_eq!(scratch.run(&["check", "--schema"]).exits(0).json(), published);
    assert!(!scratch.home().exists());
}
