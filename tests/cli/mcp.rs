//! `dogwatch mcp`, as the official SDK's client sees it.

use std::process::Stdio;

use rmcp::model::CallToolRequestParams;
use rmcp::service::RunningService;
use rmcp::{RoleClient, ServiceExt};
use serde_json::{Value, json};
use tokio::task::LocalSet;

use crate::support::{Scratch, eventually};

/// One slot. Agent `a` shouts its prompt back, unless it is the test's own run, which stays.
const CONFIG: &str = r#"
dispatch.max_concurrent = 1
agents.b = { kind = 'command', command = ['rev'] }
[agents.a]
kind = 'command'
command = ['sh', '-c', '''
read -r prompt
[ "$prompt" = stay ] || { printf %s "$prompt" | tr a-z A-Z; exit; }
echo "$DOGWATCH_RUN_TOKEN" > token; until [ -e leave ]; do sleep 0.05; done''']
"#;

/// The agent of a run that is under way.
struct Agent(RunningService<RoleClient, ()>);

impl Agent {
    async fn of_a_new_task(scratch: &Scratch, flags: &[&str]) -> (String, Self) {
        let task = scratch.add(&["--prompt", "stay", "--agent", "a"]);
        eventually("the run has begun", || scratch.read("token").ends_with('\n'));
        let mut command = scratch.command(&[&["mcp"], flags].concat());
        command.env("DOGWATCH_RUN_TOKEN", scratch.read("token").trim()).env("DOGWATCH_TASK", &task);
        let mut command = tokio::process::Command::from(command);
        let server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        (task, Self(().serve((server.stdout.unwrap(), server.stdin.unwrap())).await.unwrap()))
    }

    async fn call(&self, tool: &'static str, arguments: Value) -> Result<Value, String> {
        let arguments = arguments.as_object().unwrap().clone();
        let request = CallToolRequestParams::new(tool).with_arguments(arguments);
        let result = self.0.call_tool(request).await.unwrap();
        let text = result.content[0].as_text().unwrap().text.clone();
        if result.is_error == Some(true) { Err(text) } else { Ok(text.parse().unwrap()) }
    }
}

fn with_scratch(test: impl AsyncFnOnce(&Scratch)) {
    let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    LocalSet::new().block_on(&tokio, test(&Scratch::with_config(CONFIG)));
}

#[test]
fn an_agent_adds_subtasks_waits_for_them_on_its_own_slot_and_reports() {
    with_scratch(async |scratch| {
        let (task, agent) = Agent::of_a_new_task(scratch, &[]).await;
        let tools = agent.0.list_all_tools().await.unwrap();
        assert!(tools.iter().all(|tool| tool.description.is_some()));
        assert_eq!(
            tools.iter().map(|tool| &*tool.name).collect::<Vec<_>>().join(" "),
            "add_subtask ask_person cancel_subtask complete fail get_task heartbeat wait_for_subtasks"
        );
        assert_eq!(agent.call("heartbeat", json!({})).await, Ok(json!({"task": 1})));

        for prompt in ["one", "two", "unwanted"] {
            agent.call("add_subtask", json!({"prompt": prompt})).await.unwrap();
        }
        agent.call("cancel_subtask", json!({"id": 4})).await.unwrap();
        scratch.kill_daemon();
        scratch.ok(&["status"]);
        let waited = agent.call("wait_for_subtasks", json!({"ids": [2, 3]})).await.unwrap();

        assert_eq!(waited["outcome"], "done");
        assert_eq!(crate::support::column(&waited["subtasks"], "output"), ["ONE", "TWO"]);
        assert_eq!(agent.call("get_task", json!({})).await.unwrap()["subtasks"], json!([2, 3, 4]));
        agent.call("complete", json!({"answer": "all done"})).await.unwrap();
        assert_eq!(scratch.task(&task)["status"], "in_progress");
        scratch.write("leave", "");
        scratch.await_status(&task, "done");
        assert_eq!(scratch.task(&task)["output"], "all done");
    });
}

#[test]
fn an_agent_reaches_no_other_task_no_shell_and_no_other_agent() {
    with_scratch(async |scratch| {
        let other = scratch.add(&["--external", "secret"]).parse::<u64>().unwrap();
        let (task, agent) = Agent::of_a_new_task(scratch, &[]).await;

        for (tool, arguments, refusal) in [
            ("get_task", json!({"id": other}), "reaches only task 2"),
            ("cancel_subtask", json!({"id": other}), "reaches only task 2"),
            ("cancel_subtask", json!({"id": 2}), "call `fail`"),
            ("wait_for_subtasks", json!({"ids": [other]}), "reaches only task 2"),
            ("add_subtask", json!({"shell": "id"}), "not allowed"),
            ("add_subtask", json!({"prompt": "p", "check": "id"}), "not allowed"),
            ("add_subtask", json!({"prompt": "p", "agent": "b"}), "must be one of: a"),
            ("add_subtask", json!({}), "either `prompt` or `shell`"),
        ] {
            let told = agent.call(tool, arguments).await.unwrap_err();
            assert!(told.contains(refusal), "{tool}: {told}");
        }

        agent.call("fail", json!({"reason": "no way"})).await.unwrap();
        assert_eq!(scratch.task(&task)["reason"]["message"], "no way");
        let late = agent.call("add_subtask", json!({"prompt": "p"})).await.unwrap_err();
        assert!(late.contains("already ended"), "{late}");
    });
}

#[test]
fn the_user_can_allow_a_shell_and_another_agent() {
    with_scratch(async |scratch| {
        let (_, agent) =
            Agent::of_a_new_task(scratch, &["--allow-shell", "--allow-agent", "b"]).await;
        agent.call("add_subtask", json!({"prompt": "abc", "agent": "b"})).await.unwrap();
        agent.call("add_subtask", json!({"shell": "exit 3", "after": [2]})).await.unwrap();

        let waited = agent.call("wait_for_subtasks", json!({})).await.unwrap();

        assert_eq!(waited["outcome"], "failed");
        assert_eq!(waited["subtasks"][0]["output"].as_str().map(str::trim), Some("cba"));
        assert_eq!(waited["subtasks"][1]["reason"], "exited with status 3");
    });
}

#[test]
fn an_open_subtask_comes_with_what_it_waits_for() {
    with_scratch(async |scratch| {
        let (_, agent) = Agent::of_a_new_task(scratch, &["--allow-agent", "b"]).await;
        scratch.ok(&["pause", "--agent", "b"]);
        agent.call("add_subtask", json!({"prompt": "p", "agent": "b"})).await.unwrap();
        let waited = agent.call("wait_for_subtasks", json!({"timeout_seconds": 1})).await.unwrap();
        let got = agent.call("get_task", json!({"id": 2})).await.unwrap();
        for outline in [&waited["subtasks"][0], &got] {
            assert!(outline["cause"].as_str().unwrap().contains("paused"), "{outline}");
        }
    });
}

#[test]
fn outside_a_run_the_missing_variable_is_named() {
    Scratch::new().run(&["mcp"]).exits(2).notes("DOGWATCH_RUN_TOKEN");
}

#[test]
fn an_agent_that_asks_again_after_a_timeout_puts_one_question() {
    with_scratch(async |scratch| {
        let (task, agent) = Agent::of_a_new_task(scratch, &[]).await;
        let ask = |seconds| {
            agent.call("ask_person", json!({"question": "Which?", "timeout_seconds": seconds}))
        };
        for _ in 0..2 {
            assert_eq!(ask(0).await, Ok(json!({"id": 2, "outcome": "timed_out", "answer": null})));
        }

        scratch.ok(&["answer", &task, "That one"]);

        assert_eq!(
            ask(60).await,
            Ok(json!({"id": 2, "outcome": "answered", "answer": "That one"}))
        );
        assert_eq!(ask(0).await.unwrap()["id"], 3);
    });
}
