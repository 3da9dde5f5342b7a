//! Everyday work on a healthy cluster.

use serde_json::json;

use crate::rig::NODES;
use crate::site::Site;
use crate::support::{Running, column, eventually};

#[test]
#[ignore = "needs Nomad: cargo xtask cluster-test"]
fn a_workflow_passes_outputs_between_local_and_cluster_steps() {
    let site = Site::new("");
    site.write(
        "mixed.yaml",
        r#"
steps:
  - id: here
    run: echo '["${node.unique.name}", "{{ b }}"]' > "$DOGWATCH_OUTPUT"
  - id: there
    pool: cluster
    map: steps.here.output
    env: { WORD: "{{ item }}" }
    run: echo "\"$WORD in $NOMAD_DC\"" > "$DOGWATCH_OUTPUT"
    check: test -n "$NOMAD_ALLOC_ID"
  - id: back
    env: { WORDS: "{{ steps.there.output }}" }
    run: test -e mixed.yaml && test -z "$NOMAD_ALLOC_ID" && echo "$WORDS" > "$DOGWATCH_OUTPUT"
"#,
    );
    let workflow = site.json(&["run", "mixed.yaml"]);
    assert_eq!(workflow["output"], json!(["${node.unique.name} in dc1", "{{ b }} in dc1"]));
    site.await_tidiness();
}

#[test]
#[ignore = "needs Nomad: cargo xtask cluster-test"]
fn a_run_gets_an_empty_folder_and_only_the_variables_that_were_asked_for() {
    let site = Site::new("pass_env = ['WANTED']");
    let line = r#"env; echo "files: [$(ls -A)]""#;
    let mut run =
        site.command(&["run", "--pool", "cluster", "--env", "GIVEN=yes", "--shell", line]);
    run.envs([("WANTED", "too"), ("SECRET", "hunter2")]);

    let seen = Running::start(&mut run).finish().exits(0);
    let seen = seen.prints("GIVEN=yes\n").prints("WANTED=too\n").prints("files: []\n").stdout;
    for hidden in ["hunter2", &site.access.token, site.home().to_str().unwrap()] {
        assert!(!seen.contains(hidden), "{hidden} is in:\n{seen}");
    }
    site.await_tidiness();
}

#[test]
#[ignore = "needs Nomad: cargo xtask cluster-test"]
fn a_log_can_be_followed_while_it_grows_and_is_whole_after_its_job_has_gone() {
    let site = Site::new("");
    let gate = site.witness.gate("work");
    let line = format!("sh {} work; seq 400000; echo oops >&2; exit 7", site.witness.script());
    let task = site.add(&["--pool", "cluster", "--shell", &line]);
    let follower = site.spawn(&["logs", "-f", &task]);
    follower.await_stdout("work has started\n");
    gate.open();

    let numbers: String = (1..=400_000).map(|number| format!("{number}\n")).collect();
    // The witness's script leaves a process behind.
    let note = "[dogwatch: stopped what it left running, idle or detached: `sleep`]";
    let whole = format!("work has started\n{numbers}oops\n{note}\n");
    assert!(follower.finish().stdout == whole, "the followed log differs");
    site.await_tidiness();
    assert!(site.ok(&["logs", &task]) == whole, "the kept log differs");
    assert_eq!(site.of_runs(&task, "exit_code"), [7]);
    assert!(NODES.iter().any(|node| site.of_runs(&task, "node") == [*node]));
}

#[test]
#[ignore = "needs Nomad: cargo xtask cluster-test"]
fn cancel_ends_the_whole_tree_on_its_node() {
    let site = Site::new("");
    let _gate = site.witness.gate("work");
    let task = site.add_work("work");
    site.witness.await_start("work", 1);
    assert!(site.witness.is_alive("work"));

    site.ok(&["cancel", &task]);
    eventually("the run counts as dead", || site.of_runs(&task, "live") == [false]);
    assert!(!site.witness.is_alive("work"));
    assert_eq!(site.of_runs(&task, "status"), ["cancelled"]);
    site.await_tidiness();
}

#[test]
#[ignore = "needs Nomad: cargo xtask cluster-test"]
fn a_run_can_call_its_daemon_from_the_node() {
    let site = Site::new("");
    let line = r#"dogwatch heartbeat &&
        dogwatch complete --output "$(dogwatch run --parent "$DOGWATCH_TASK" -- echo 42)""#;
    assert_eq!(site.json(&["run", "--pool", "cluster", "--shell", line])["output"], 42);
    site.await_tidiness();
}

#[test]
#[ignore = "needs Nomad: cargo xtask cluster-test"]
fn agents_get_their_prompts_and_give_their_answers_on_a_node() {
    let stream = r#"
        echo '{"type":"thread.started","thread_id":"s-1"}'
        printf '{"type":"item.completed","item":{"id":"1","type":"agent_message","text":"%s in %s"}}\n' \
            "$(head -n 1)" "$NOMAD_DC"
        echo '{"type":"turn.completed","usage":{"input_tokens":100,"output_tokens":5}}'
    "#;
    let site = Site::new(&format!(
        "[agents.plain]\nkind = 'command'\ncommand = {}\n[agents.stream]\nkind = 'codex'\ncommand = {}",
        json!(["sh", "-c", r#"printf '%s in %s' "$(cat)" "$NOMAD_DC""#]),
        json!(["sh", "-c", stream, "sh"]),
    ));
    let ask =
        |agent| site.json(&["run", "--pool", "cluster", "--agent", agent, "--prompt", "Paint"]);

    assert_eq!(ask("plain")["output"], "Paint in dc1");
    let task = ask("stream");
    assert_eq!(task["output"], "Paint in dc1");
    assert_eq!(column(&task["runs"], "session"), ["s-1"]);
    assert_eq!(task["usage"]["input_tokens"], 100);
    site.await_tidiness();
}

#[test]
#[ignore = "needs Nomad: cargo xtask cluster-test"]
fn a_node_runs_a_script_with_its_stored_input_and_keeps_its_streams_apart() {
    let site = Site::new("");
    let script = "wc -l; echo warning >&2\n(sleep 1; echo late) &\nfalse | cat\necho never";
    let ran =
        site.shell(&format!("seq 5 | dogwatch run --pool cluster --stdin --shell '{script}'"));
    assert_eq!(ran.exits(1).notes("warning\n").notes("at line 3").stdout, "5\nlate\n");
    site.await_tidiness();
}
