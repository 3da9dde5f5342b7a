//! What must hold for every route. The routes come from the OpenAPI document, so that a new one is
//! tested from the day that it is added.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::support::tcp::Remote;
use crate::support::{Running, Scratch, until_exists};

const SECRET: &str = "a-value-that-only-environments-hold";

/// Each route, as in `GET /v1/tasks/{id}`, with its description.
pub(crate) fn routes(document: &Value) -> Vec<(String, Value)> {
    let paths = document["paths"].as_object().unwrap();
    let routes = paths.iter().flat_map(|(path, methods)| {
        let methods = methods.as_object().unwrap().iter();
        methods.map(move |(method, about)| {
            (format!("{} {path}", method.to_uppercase()), about.clone())
        })
    });
    routes.collect()
}

/// The request for the task with this id, or the schedule with it as its name.
fn filled(route: &str, id: u32) -> String {
    route.replace("{id}", &id.to_string()).replace("{name}", &id.to_string())
}

fn document(remote: &Remote) -> Value {
    remote.ask("GET /v1/openapi.json", "").json()
}

#[test]
fn the_document_names_every_route_parameter_and_type() {
    let scratch = Scratch::new();
    let document = document(&scratch.sign_in());
    let mut names = BTreeSet::new();
    for (route, about) in routes(&document) {
        assert!(names.insert(about["operationId"].to_string()), "{route}");
        let answers = about["responses"].as_object().unwrap();
        assert!(answers.keys().any(|status| status.starts_with('2')), "{route}");
        let parameters = about["parameters"].as_array().unwrap();
        for name in route.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')) {
            assert!(parameters.iter().any(|given| given["name"] == name), "{route}");
        }
        assert!(parameters.iter().all(|given| given["description"].is_string()), "{route}");
    }
    for after in document.to_string().split(r##""$ref":"#"##).skip(1) {
        let pointer = after.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer}");
    }
    let schemas = &document["components"]["schemas"];
    assert_eq!(schemas["OnLost"]["enum"], json!(["retry", "block"]));
    assert_eq!(schemas["Submission"]["required"], json!(["work"]));
}

#[test]
fn every_route_refuses_strangers_and_other_sites() {
    let scratch = Scratch::new();
    scratch.add(&["--external", "open"]);
    let remote = scratch.sign_in();
    let bearer = format!("Authorization: Bearer {}\r\n", remote.token);
    for (route, about) in routes(&document(&remote)) {
        let ask = |headers: &str| remote.ask_with(&filled(&route, 1), headers, "");
        ask(&format!("Host: other.example\r\n{bearer}")).is_refused(403, "foreign_host");
        ask(&format!("Host: localhost\r\nOrigin: http://other.example\r\n{bearer}"))
            .is_refused(403, "foreign_origin");
        assert_eq!(about["security"] == json!([]), route == "GET /healthz", "{route}");
        if route != "GET /healthz" {
            ask("Host: localhost\r\n").is_refused(401, "bad_token");
            ask(&remote.headers(&"0".repeat(64))).is_refused(401, "bad_token");
        }
    }
}

#[test]
fn no_route_lets_a_runs_token_reach_another_task() {
    let scratch = Scratch::new();
    scratch.add(&["--external", "own"]);
    scratch.add(&["--external", "other"]);
    let token = scratch.ok(&["claim", "1"]);
    let remote = scratch.sign_in();
    for (route, about) in routes(&document(&remote)) {
        let body = match route.as_str() {
            "GET /healthz" | "GET /v1/openapi.json" => continue,
            _ if about["security"] == json!([{"run": []}]) => continue,
            "POST /v1/tasks" => r#"{"work": {"external": "child"}, "parent": 2}"#,
            "POST /v1/wait" => r#"{"select": {"ids": [2]}}"#,
            "POST /v1/cancel" | "POST /v1/retry" => r#"{"ids": [1, 2]}"#,
            "POST /v1/edit" => r#"{"select": {"ids": [2]}, "change": {"priority": 1}}"#,
            "POST /v1/claim" => r#"{"task": 2}"#,
            _ => "",
        };
        let reply = remote.ask_as(token.trim(), &filled(&route, 2), body);
        assert_eq!(reply.status, 403, "{route}: {reply:?}");
        reply.is_refused(403, "out_of_reach");
    }
    assert_eq!(scratch.event_kinds("2"), ["task_added"]);
}

#[test]
fn no_environment_value_or_token_is_in_any_reply_event_or_log() {
    let scratch = Scratch::with_config("[agents.echo]\nkind = 'command'\ncommand = ['cat']");
    let mut serve = scratch.command(&["serve", "--listen", "0"]);
    let daemon = Running::start(serve.env("DOGWATCH_LOG", "trace").env("OF_THE_DAEMON", SECRET));
    daemon.await_stderr("listening on");
    let remote = scratch.sign_in();

    scratch.write("flow.yaml", "steps:\n  - {id: work, run: 'true'}\n  - {id: ask, gate: 'On?'}");
    let variable = format!("GIVEN={SECRET}");
    let lasting = format!("echo $DOGWATCH_RUN_TOKEN > t; mv t token; {}", until_exists("never"));
    let mut shown = String::new();
    for work in [
        &["--shell", &lasting][..],
        &["--external", "claimed"],
        &["--check", "false", "--retries", "0", "--", "true"],
        &["--", "no-such-program"],
        &["--prompt", "Hello", "--agent", "echo"],
        &["--workflow", "flow.yaml"],
    ] {
        let mut add = scratch.command(&[&["add", "--env", &variable], work].concat());
        shown += &Running::start(add.env("INHERITED", SECRET)).finish().exits(0).stderr;
    }
    let task = json!({"work": {"shell": "true"}, "env": [variable]});
    let schedule = json!({"name": "1", "cron": "0 0 1 1 *", "tz": "UTC", "task": task});
    shown += &remote.ask("POST /v1/schedules", &schedule.to_string()).body;
    scratch.run(&["wait", "3", "4", "5", "6"]).exits(1);
    scratch.await_file("token");
    let (running, claimed) = (scratch.read("token"), scratch.ok(&["claim", "2"]));
    let secrets = [SECRET, &remote.token, &running.trim()[2..], &claimed.trim()[2..]];

    // Refusals too: a late report, a token with a slip in it, and malformed environments.
    scratch.ok(&["cancel", "2"]);
    shown += &remote.ask_as(claimed.trim(), "POST /v1/run/complete", "").body;
    shown += &remote.ask_as(&format!("{}x", remote.token), "GET /v1/status", "").body;
    for env in [json!([SECRET]), json!(variable), json!({"GIVEN": SECRET}), json!([[SECRET]])] {
        let reply = remote
            .ask("POST /v1/tasks", &json!({"work": {"shell": "true"}, "env": env}).to_string());
        reply.is_refused(400, "bad_request");
        shown += &reply.body;
    }

    let last = remote.ask("GET /v1/status", "").json()["last_event"].clone();
    for (route, _) in routes(&document(&remote)) {
        if route == "GET /v1/events/stream" {
            let stream = BufReader::new(remote.send(&route, &remote.headers(&remote.token), ""));
            let lines = stream.lines().map(Result::unwrap);
            shown.extend(lines.take_while(|line| *line != format!("id: {last}")));
        } else if route.starts_with("GET ") {
            for id in 1..=if route.contains('{') { 8 } else { 1 } {
                let reply = remote.ask(&filled(&route, id), "");
                assert!(reply.status < 500, "{route}: {reply:?}");
                shown += &(reply.head + &reply.body);
            }
        }
    }
    scratch.ok(&["shutdown"]);
    shown += &daemon.finish().stderr;

    for sign in [
        "no-such-program",
        "report_refused",
        "dogwatch_live_runs",
        "data: {",
        "\"cron\":\"0",
        "leaving",
    ] {
        assert!(shown.contains(sign), "the walk never met {sign}");
    }
    for secret in secrets {
        assert!(!shown.contains(secret), "{secret} is in:\n{shown}");
    }
    let ledger = fs::read(scratch.home().join("ledger.redb")).unwrap();
    assert!(!ledger.windows(remote.token.len()).any(|bytes| bytes == remote.token.as_bytes()));
}
