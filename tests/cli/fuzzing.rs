//! schemathesis against the OpenAPI document. `.ci/run` installs it, and runs this.
//!
//! The server is in this process, with a runtime that runs nothing and no folder for worktrees. So
//! no fuzzed command is executed, and no fuzzed path is opened.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use dispatch_state::{DispatchState, Exit, Failure, FailureKind, Json, Kind, Run};
use dispatcher::{Dispatcher, Settings};
use runtime::{Launch, LogChunk, Probe, Runtime, Stop, Supervisor};
use serde_json::json;
use server::{OperatorToken, Server, Tcp};

use crate::openapi::routes;
use crate::support::Scratch;
use crate::support::tcp::Remote;

/// The routes that change something, and that are known to change only this server's ledger.
const HARMLESS: &[&str] = &[
    "add_schedule",
    "answer",
    "approve",
    "signal",
    "cancel",
    "change_task",
    "claim",
    "clean",
    "declare_dead",
    "relay",
    "complete",
    "fail",
    "heartbeat",
    "listen",
    "move_task",
    "pause",
    "refresh_env",
    "reject",
    "remove_schedule",
    "resume",
    "retry",
    "shut_down",
    "submit",
    "wait",
    "tell",
    "edit",
    "skip",
    "run_schedule",
    "pause_schedule",
    "resume_schedule",
    "apply_schedules",
    "set_slots",
    "reload",
];

/// The routes that are not fuzzed. A stream never ends. One that writes to a path, or runs a
/// program by itself, belongs here too.
const LEFT_OUT: &[&str] = &["ask", "back_up", "discard", "read_inbox", "stream_events"];

const CHECKS: &str = "not_a_server_error,status_code_conformance,content_type_conformance,\
    response_headers_conformance,response_schema_conformance";

/// Of its runs, a third succeed, a third fail, and a third go on until they are stopped.
struct Pretence;

#[test]
fn each_route_that_writes_is_known_to_be_safe_to_fuzz_or_is_left_out() {
    let scratch = Scratch::new();
    must_be_safe_to_fuzz(&scratch.sign_in());
}

#[test]
#[ignore = "needs schemathesis: see .ci/run"]
fn schemathesis_finds_no_server_error_and_no_answer_off_its_schema() {
    let program = std::env::var("SCHEMATHESIS").expect("SCHEMATHESIS must name the program");
    let seed = std::env::var("SCHEMATHESIS_SEED").unwrap_or_else(|_| "1".into());
    let scratch = Scratch::new();
    let tokio = tokio::runtime::Runtime::new().unwrap();
    let remote = tokio.block_on(async { serve(&scratch.path("")) });
    must_be_safe_to_fuzz(&remote);
    add_tasks_of_every_kind(&remote);

    let mut fuzz = scratch.program(&program);
    fuzz.env("SCHEMATHESIS_HOOKS", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/fuzzing.py"))
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .env("FUZZED_URL", format!("http://{}", remote.address))
        .env("FUZZED_TOKEN", &remote.token)
        .args(["run", &format!("http://{}/v1/openapi.json", remote.address)])
        .args(["--header", &format!("Authorization: Bearer {}", remote.token)])
        .args(["--checks", CHECKS, "--phases", "examples,coverage,fuzzing"])
        .args(["--seed", &seed, "--max-examples", "25", "--generation-database", "none"])
        .args(["--suppress-health-check", "all", "--max-redirects", "0", "--no-color"])
        .args(LEFT_OUT.iter().flat_map(|name| ["--exclude-operation-id", name]));
    let report = fuzz.output().unwrap();
    let text = String::from_utf8_lossy(&[report.stdout, report.stderr].concat()).into_owned();
    println!("{text}");
    assert!(report.status.success());
    assert_eq!(remote.ask("GET /v1/doctor", "").json()["violations"], json!([]));
}

fn must_be_safe_to_fuzz(remote: &Remote) {
    for (route, about) in routes(&remote.ask("GET /v1/openapi.json", "").json()) {
        let name = about["operationId"].as_str().unwrap();
        let is_known =
            route.starts_with("GET ") || HARMLESS.contains(&name) || LEFT_OUT.contains(&name);
        assert!(is_known, "put `{name}` in HARMLESS or in LEFT_OUT");
    }
}

/// Serves until the runtime is dropped, whoever asks for a shutdown.
fn serve(folder: &Path) -> Remote {
    let mut settings = Settings::default();
    settings.max_concurrent = 64;
    settings.agents.insert("a".into(), Default::default());
    let dispatcher = Dispatcher::builder(DispatchState::open(folder.join("ledger.redb")).unwrap())
        .runtime(Kind::Command, Arc::new(Pretence))
        .runtime(Kind::Prompt, Arc::new(Pretence))
        .settings(settings)
        .start();
    let tcp = Tcp::new(folder.join("token"));
    let address = tcp.listen(([127, 0, 0, 1], 0).into()).unwrap();
    let socket = tokio::net::UnixListener::bind(folder.join("socket")).unwrap();
    let server = Server::new(dispatcher).tcp(tcp);
    tokio::spawn(async move { server.serve(socket, std::future::pending()).await });
    Remote { address, token: OperatorToken::read(folder.join("token")).unwrap().reveal().into() }
}

fn add_tasks_of_every_kind(remote: &Remote) {
    let source =
        "steps:\n  - {id: each, map: '[1, 2]', run: 'true'}\n  - {id: ask, gate: 'On?', needs: []}";
    let workflow = json!({"bundle": {"files": [{"name": "flow.yaml", "source": source}]}});
    for work in [
        json!({"command": ["true", [255]]}),
        json!({"external": "by hand"}),
        json!({"prompt": {"text": "Hello", "agent": "a"}}),
        json!({"workflow": workflow}),
    ] {
        for review in [false, true, true] {
            let submission = json!({"work": work, "review": review, "group": "0", "timeout": "1h"});
            let reply = remote.ask("POST /v1/tasks", &submission.to_string());
            assert_eq!(reply.status, 201, "{reply:?}");
        }
    }
}

#[async_trait]
impl Supervisor for Pretence {
    async fn probe(&self, run: &Run) -> Probe {
        match run.id.get() % 3 {
            0 => Probe::Exited(Exit::new(Ok(Some(Json::from_text("[1, null]")))).code(0)),
            1 => Probe::Exited(Exit::new(Err(Failure::new(FailureKind::Failed, "no"))).signal(9)),
            _ => Probe::Alive { progress: 0 },
        }
    }

    async fn stop(&self, _: &Run) -> Stop {
        Stop::Dead(None)
    }
}

#[async_trait]
impl Runtime for Pretence {
    async fn launch(&self, _: Launch) -> Result<(), Failure> {
        Ok(())
    }

    async fn changed(&self, run: &Run) {
        if matches!(self.probe(run).await, Probe::Alive { .. }) {
            std::future::pending::<()>().await;
        }
    }

    async fn log(&self, _: &Run, offset: u64, _: usize) -> std::io::Result<LogChunk> {
        let bytes = if offset == 0 { b"\xff\n".to_vec() } else { Vec::new() };
        Ok(LogChunk::new(bytes, offset.max(2)))
    }
}
