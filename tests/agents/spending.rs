//! A task's cap, and an agent that is asked as a router.

use crate::acp::{add, scripted};
use crate::support::{Scratch, column, eventually, until_exists};

fn routed_by(script: &str, keys: &str) -> Scratch {
    let scratch = Scratch::with_config(&format!(
        "watchdog.interval = '100ms'\nagents.a = {{ kind = 'command', command = ['cat'] }}\nagents.b = {{ kind = 'command', command = ['cat'] }}\n\
         teams.dev = {{ members = ['a', 'b'], router = {{ agent = 'judge' }} }}\n[agents.judge]\nkind = 'command'\ncommand = ['sh', '../work/judge']\n{keys}"
    ));
    scratch.write(
        "judge",
        format!("cd ../work; echo >> asked; {script}; echo '{{\"agent\": \"b\"}}'"),
    );
    scratch
}

fn submit(scratch: &Scratch) -> String {
    scratch.add(&["--team", "dev", "--prompt", "Paint."])
}

fn await_cause(scratch: &Scratch, id: &str, cause: &str) {
    eventually(cause, || scratch.json(&["why", id])["cause"]["kind"] == cause);
}

#[test]
fn a_task_that_has_used_its_tokens_is_not_run_again_until_the_cap_is_raised() {
    let scratch = scripted("say Done", "task_tokens = 200");
    scratch
        .run(&["wait", &add(&scratch, &["--check", "test -e mended", "--retries", "9"])])
        .exits(1)
        .prints("`task_tokens`");
    assert_eq!(scratch.read("heard").matches("session/prompt").count(), 2);

    let config = std::fs::read_to_string(scratch.home().join("config.toml")).unwrap();
    scratch.configure(config.replace("= 200", "= 900"));
    scratch.shell("touch mended; dogwatch reload && dogwatch retry 1 && dogwatch wait 1").exits(0);
}

#[test]
fn a_router_keeps_to_its_agents_pause_cap_and_budget() {
    let scratch = routed_by(&until_exists("go"), "max_concurrent = 1\ndaily_runs = 2");
    scratch.ok(&["pause", "--agent", "judge"]);
    let ids = [(); 3].map(|()| submit(&scratch));
    await_cause(&scratch, &ids[0], "paused");
    assert_eq!(scratch.read("asked"), "");

    scratch.ok(&["resume", "--agent", "judge"]);
    await_cause(&scratch, &ids[1], "agent_busy");
    scratch.await_file("asked");
    assert_eq!(scratch.read("asked"), "\n");

    scratch.write("go", "");
    eventually("two are done", || {
        column(&scratch.json(&["list", "--status", "done"]), "id").len() == 2
    });
    scratch.run(&["status"]).prints("runs 2 of 2");
    assert_eq!(scratch.read("asked"), "\n\n");
}

#[test]
fn a_router_that_meets_a_limit_parks_its_account_at_no_cost_to_the_task() {
    let scratch = routed_by("test -e renewed || exit 75", "");
    let id = submit(&scratch);
    await_cause(&scratch, &id, "parked");
    assert_eq!(scratch.event_kinds(&id), ["task_added"]);
    scratch.write("renewed", "");
    scratch.ok(&["resume", "--agent", "judge"]);
    scratch.ok(&["wait", &id]);
}
