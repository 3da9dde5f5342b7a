//! `dogwatch mcp`, as the official SDK's client sees it.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use rmcp::RoleClient;
use rmcp::model::{CallToolRequestParams, ProtocolVersion};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RunningService};
use serde_json::{Value, json};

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
echo "$DOGWATCH_RUN_TOKEN" > token; sleep 600''']
"#;

/// The agent of a run that is under way.
struct Agent(RunningService<RoleClient, ()>);

impl Agent {
    async fn of_a_new_task(scratch: &Scratch, flags: &[&str]) -> (String, Self) {
        Self::connect(scratch, flags, ClientLifecycleMode::Initialize).await
    }

    async fn connect(
        scratch: &Scratch,
        flags: &[&str],
        mode: ClientLifecycleMode,
    ) -> (String, Self) {
        let task = scratch.add(&["--prompt", "stay", "--agent", "a"]);
        eventually("the run has begun", || scratch.read("token").ends_with('\n'));
        let mut command = scratch.command(&[&["mcp"], flags].concat());
        command.env("DOGWATCH_RUN_TOKEN", scratch.read("token").trim()).env("DOGWATCH_TASK", &task);
        let mut command = tokio::process::Command::from(command);
        let server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let pipes = (server.stdout.unwrap(), server.stdin.unwrap());
        (task, Self(().serve_with_lifecycle(pipes, mode).await.unwrap()))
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
    tokio.block_on(test(&Scratch::with_config(CONFIG)));
}

#[test]
fn an_agent_adds_subtasks_waits_for_them_on_its_own_slot_and_reports() {
    with_scratch(async |scratch| {
        let (task, agent) = Agent::of_a_new_task(scratch, &[]).await;
        let tools = agent.0.list_all_tools().await.unwrap();
        assert!(tools.iter().all(|tool| tool.description.is_some()));
        assert_eq!(
            tools.iter().map(|tool| &*tool.name).collect::<Vec<_>>().join(" "),
            "add_subtask cancel_subtask complete fail get_task heartbeat wait_for_subtasks"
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
        let done = scratch.task(&task);
        assert_eq!([&done["status"], &done["output"]], ["done", "all done"]);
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
fn a_client_of_the_version_without_a_handshake_is_served() {
    with_scratch(async |scratch| {
        let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
        let mode = ClientLifecycleMode::Discover { preferred_versions };
        let (_, agent) = Agent::connect(scratch, &[], mode).await;
        assert_eq!(agent.0.list_all_tools().await.unwrap().len(), 7);
        assert_eq!(agent.call("heartbeat", json!({})).await, Ok(json!({"task": 1})));
        let refusal = agent.call("fail", json!({"why": "typo"})).await.unwrap_err();
        assert!(refusal.contains("unknown field `why`"), "{refusal}");
    });
}

#[test]
fn a_wait_holds_up_no_other_call_and_ends_when_it_is_cancelled() {
    let scratch = Scratch::new();
    let task = scratch.add(&["--external", "own"]);
    let token = scratch.ok(&["claim"]);
    let subtask = scratch.add(&["--external", "subtask", "--parent", &task]);
    let mut server = scratch.command(&["mcp", "--token", token.trim()]);
    let mut server = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = server.stdin.take().unwrap();
    let mut answers = BufReader::new(server.stdout.take().unwrap()).lines();
    let call = |id, name| json!({"id": id, "method": "tools/call", "params": {"name": name}});

    writeln!(input, "{}\n{}", call(1, "wait_for_subtasks"), call(2, "heartbeat")).unwrap();
    assert!(answers.next().unwrap().unwrap().contains(r#""id":2"#));
    let cancel = json!({"method": "notifications/cancelled", "params": {"requestId": 1}});
    writeln!(input, "{cancel}\n{}", call(3, "heartbeat")).unwrap();
    assert!(answers.next().unwrap().unwrap().contains(r#""id":3"#));

    // A wait that was still under way would now be answered.
    scratch.ok(&["cancel", &subtask]);
    drop(input);
    assert_eq!(answers.next().map(Result::unwrap), None);
    assert!(server.wait().unwrap().success());
}

#[test]
fn bad_messages_are_refused_and_the_next_is_served() {
    let scratch = Scratch::new();
    scratch.add(&["--external", "own"]);
    let future = json!({"_meta": {"io.modelcontextprotocol/protocolVersion": "2999-01-01"}});
    let lines = [
        "not JSON".to_owned(),
        json!({"id": 0, "result": {}}).to_string(),
        json!([1]).to_string(),
        json!({"id": 1, "method": "ping", "params": {"x": "x".repeat(17 << 20)}}).to_string(),
        json!({"id": 2, "method": "prompts/list"}).to_string(),
        json!({"id": 3, "method": "tools/call", "params": {"name": "nope"}}).to_string(),
        json!({"id": 4, "method": "tools/list", "params": future}).to_string(),
        json!({"id": 5, "method": "tools/call", "params": {"name": "heartbeat"}}).to_string(),
    ];
    scratch.write("asked", lines.join("\n"));
    scratch.shell("dogwatch mcp --token $(dogwatch claim) < asked > answered").exits(0);

    let answers: Vec<Value> =
        scratch.read("answered").lines().map(|it| it.parse().unwrap()).collect();
    let codes: Value = answers.iter().map(|answer| answer["error"]["code"].clone()).collect();
    assert_eq!(codes, json!([-32600, -32600, -32601, -32602, -32022, null]));
    assert_eq!(answers[5]["result"]["content"][0]["text"], r#"{"task":1}"#);
}

#[test]
fn outside_a_run_the_missing_variable_is_named() {
    Scratch::new().run(&["mcp"]).exits(2).notes("DOGWATCH_RUN_TOKEN");
}
