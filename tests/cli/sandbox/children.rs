//! What confined work adds is confined too.

use super::{confined, is_untouched, repository, scratch};

const CHILD: &str = "dogwatch run --parent $DOGWATCH_TASK";

#[test]
fn a_child_cannot_ask_for_more_than_its_parent_has() {
    let scratch = repository(":");
    scratch.configure("agents.a = { kind = 'command', command = ['cat'] }");
    for (request, refusal) in [
        (format!("{CHILD} --allow-write ~/outside -- true"), "its child cannot be allowed"),
        (format!("{CHILD} --worktree -- true"), "cannot have a worktree of its own"),
        (format!("{CHILD} --prompt Go --agent a"), "`--allow-agent a` would allow"),
        (
            format!("echo 'steps: [{{id: a, prompt: Go, agent: a}}]' > f.yaml; {CHILD} f.yaml"),
            "`--allow-agent a` would allow",
        ),
        ("dogwatch add -- true".into(), "this token reaches only task"),
        ("dogwatch set $DOGWATCH_TASK --unset sandbox".into(), "this token reaches only task"),
        ("DOGWATCH_RUN_TOKEN= dogwatch list".into(), "needs its run's token"),
    ] {
        let id = scratch.add(&["--sandbox", "--shell", &format!("{request} && touch ran")]);
        scratch.run(&["wait", &id]).exits(1);
        scratch.run(&["logs", &id]).prints(refusal);
    }
    assert!(!scratch.path("ran").exists());
    confined(&scratch, &["--allow-agent", "a"], &format!("{CHILD} --prompt Go --agent a")).exits(0);
}

#[test]
fn a_childs_own_folder_and_variables_open_nothing() {
    let scratch = scratch();
    let attempts = "touch file; cat $REAL/.ssh/key; echo \"[$PLANTED_TOKEN] [$MINE]\"";
    scratch.write("attempts.sh", attempts);
    scratch.write("flow.yaml", "steps: [{id: a, cwd: ../outside, run: 'touch file'}]");
    let surroundings =
        "REAL=$HOME HOME=/nowhere PATH=$PATH:$HOME/.ssh VIRTUAL_ENV=$HOME/.ssh MINE=kept";
    let line =
        format!("{surroundings} {CHILD} --env PLANTED_TOKEN= -- sh attempts.sh; {CHILD} flow.yaml");
    let said = scratch
        .shell(&format!("PLANTED_TOKEN=abc dogwatch run --sandbox --shell '{line}'"))
        .exits(1)
        .prints("[] [kept]");
    assert!(!said.stdout.contains("planted") && is_untouched(&scratch), "{said:#?}");
}

#[test]
fn an_operators_child_and_a_workflows_steps_are_confined_too() {
    let scratch = scratch();
    scratch.ok(&["pause"]);
    let parent = scratch.add(&["--sandbox", "--", "true"]);
    let child = scratch.add(&["--parent", &parent, "--shell", "! touch ~/outside/file"]);
    scratch
        .run(&["set", &child, "--unset", "sandbox"])
        .exits(1)
        .notes("less confined than its parent");
    scratch.write("flow.yaml", "steps: [{id: a, sandbox: false, run: '! touch ~/outside/file'}]");
    scratch.add(&["--sandbox", "--workflow", "flow.yaml"]);
    scratch.shell("dogwatch resume && dogwatch wait --all").exits(0);
    assert!(is_untouched(&scratch));
}

#[test]
fn what_a_parent_is_allowed_later_reaches_its_blocked_child() {
    for verb in ["add", "run"] {
        let scratch = scratch();
        confined(
            &scratch,
            &[],
            &format!("dogwatch {verb} --parent $DOGWATCH_TASK -- cat ~/.ssh/key"),
        )
        .exits(1);
        scratch.run(&["set", "2", "--allow-read", "~/.ssh"]).exits(1).notes("its children follow");
        scratch.shell("dogwatch set 1 --allow-read ~/.ssh --retry && dogwatch wait 1").exits(0);
        assert_eq!(scratch.task("1")["children"], serde_json::json!([2]));
    }
}
