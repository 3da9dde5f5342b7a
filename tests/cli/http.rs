//! The API as other programs meet it.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::support::{Scratch, column};

fn refusal((status, body): (u16, Value)) -> (u16, String) {
    assert!(body["error"]["message"].is_string(), "{body}");
    (status, body["error"]["code"].as_str().unwrap().to_owned())
}

#[test]
fn every_error_has_one_shape_and_a_fitting_status() {
    let scratch = Scratch::new();
    scratch.add(&["--external", "open"]);
    for (request, body, status, code) in [
        ("GET /v1/nothing", "", 404, "no_such_route"),
        ("DELETE /v1/status", "", 405, "wrong_method"),
        ("GET /v1/tasks/9", "", 404, "no_such_task"),
        ("GET /v1/tasks/nine", "", 400, "bad_request"),
        ("GET /v1/tasks?status=finished", "", 400, "bad_request"),
        ("GET /v1/tasks/1/log?attempt=0", "", 404, "no_such_attempt"),
        ("POST /v1/tasks", "{", 400, "bad_request"),
        ("POST /v1/tasks", r#"{"work": {"shell": "true"}, "retires": 1}"#, 400, "bad_request"),
        ("POST /v1/tasks", r#"{"work": {"shell": "true"}, "cwd": "relative"}"#, 400, "bad_request"),
        ("POST /v1/tasks", r#"{"work": {"shell": "true"}, "env": ["NAME"]}"#, 400, "bad_request"),
        ("POST /v1/tasks", r#"{"work": {"command": []}}"#, 400, "bad_request"),
        ("POST /v1/tasks", r#"{"work": {"batch": []}}"#, 400, "bad_request"),
        ("POST /v1/tasks", r#"{"work": {"shell": "true"}, "pool": "gpu"}"#, 422, "not_configured"),
        (
            "POST /v1/tasks",
            r#"{"work": {"prompt": {"text": "a", "agent": "b", "c": 1}}}"#,
            400,
            "bad_request",
        ),
        ("POST /v1/cancel", "{}", 400, "bad_request"),
        ("POST /v1/tasks/1/approve", "", 409, "wrong_status"),
        ("POST /v1/run/complete", "", 401, "bad_token"),
    ] {
        assert_eq!(
            refusal(scratch.http(request, None, body)),
            (status, code.into()),
            "{request} {body}"
        );
    }
    assert_eq!(column(&scratch.json(&["list"]), "status"), ["todo"]);
}

#[test]
fn only_json_within_the_limit_becomes_an_output() {
    let scratch = Scratch::new();
    scratch.add(&["--external", "open"]);
    let token = scratch.ok(&["claim"]);
    let complete =
        |body: &str| refusal(scratch.http("POST /v1/run/complete", Some(token.trim()), body));
    assert_eq!(complete(r#"{"output": {oops}}"#), (400, "bad_request".into()));
    assert_eq!(
        complete(&json!({"output": "x".repeat(1 << 20)}).to_string()),
        (400, "over_limit".into())
    );
    assert_eq!(scratch.task("1")["status"], "in_progress");
}

#[test]
fn a_runs_token_reaches_only_its_task_and_that_tasks_descendants() {
    let scratch = Scratch::new();
    scratch.add(&["--external", "own"]);
    scratch.add(&["--external", "other"]);
    let token = scratch.ok(&["claim", "1"]);
    let as_run = |request, body| scratch.http(request, Some(token.trim()), body);

    assert_eq!(as_run("POST /v1/tasks", r#"{"work": {"external": "child"}, "parent": 1}"#).0, 201);
    assert_eq!(as_run("GET /v1/tasks/3", "").1["title"], "child");
    assert_eq!(as_run("POST /v1/cancel", r#"{"ids": [3]}"#).1["ids"], json!([3]));
    for (request, body) in [
        ("GET /v1/tasks/2", ""),
        ("GET /v1/tasks/2/log", ""),
        ("GET /v1/tasks", ""),
        ("GET /v1/events", ""),
        ("POST /v1/tasks", r#"{"work": {"external": "stranger"}}"#),
        ("POST /v1/tasks", r#"{"work": {"external": "onlooker"}, "parent": 1, "after": [2]}"#),
        ("POST /v1/claim", r#"{"task": 2}"#),
        ("POST /v1/cancel", r#"{"ids": [2]}"#),
        ("POST /v1/cancel", r#"{"all": true}"#),
        ("POST /v1/tasks/1/move", r#"{"status": "done"}"#),
        ("POST /v1/pause", ""),
        ("POST /v1/shutdown", ""),
    ] {
        assert_eq!(refusal(as_run(request, body)), (403, "out_of_reach".into()), "{request}");
    }
    assert_eq!(as_run("POST /v1/run/complete", "").0, 200);
    assert_eq!(refusal(as_run("GET /v1/tasks/1", "")), (409, "run_ended".into()));
}

#[test]
fn a_submitted_environment_loses_the_variables_of_a_run() {
    let scratch = Scratch::new();
    let line = "DOGWATCH_BRANCH=stale dogwatch run --shell 'echo ${DOGWATCH_BRANCH-unset}'";
    assert_eq!(scratch.shell(line).exits(0).stdout, "unset\n");
}

#[test]
fn the_event_stream_resumes_after_the_last_event_id() {
    let scratch = Scratch::new();
    scratch.add(&["--external", "seen"]);
    scratch.add(&["--external", "missed"]);
    let stream = scratch.send("GET /v1/events/stream", "Last-Event-ID: 1\r\n", "");
    let mut ids =
        BufReader::new(stream).lines().map(Result::unwrap).filter(|line| line.starts_with("id:"));
    assert_eq!(ids.next().unwrap(), "id: 2");
    scratch.add(&["--external", "live"]);
    assert_eq!(ids.next().unwrap(), "id: 3");
}

#[test]
fn a_task_that_brings_no_environment_does_not_get_the_daemons() {
    let scratch = Scratch::new();
    scratch.shell("SECRET=hunter2 dogwatch status").exits(0);
    let added = scratch.sign_in().ask("POST /v1/tasks", r#"{"work": {"shell": "env"}}"#).json();
    let id = added["id"].to_string();
    scratch.ok(&["wait", &id]);

    let variables = scratch.ok(&["logs", &id]);
    assert!(variables.contains("DOGWATCH_TASK=") && !variables.contains("hunter2"), "{variables}");
}
