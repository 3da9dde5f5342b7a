//! The board's files and the reads that it makes. `tests/board` drives the page itself.

use std::fs;
use std::io::Read;

use serde_json::{Value, json};

use crate::support::{Scratch, column, eventually};

fn get(scratch: &Scratch, path: &str) -> Value {
    let (status, body) = scratch.http(&format!("GET {path}"), None, "");
    assert_eq!(status, 200, "{path}: {body}");
    body
}

/// The ids on a page of cards, and its `next`.
fn page(scratch: &Scratch, query: &str) -> Value {
    let page = get(scratch, &format!("/v1/cards?{query}"));
    let ids: Vec<_> = page["items"].as_array().unwrap().iter().map(|c| &c["task"]["id"]).collect();
    json!([ids, page["next"]])
}

#[test]
fn every_file_of_the_board_is_served_under_its_policy() {
    let scratch = Scratch::new();
    scratch.ok(&["status"]);
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/crates/server/board")).unwrap() {
        let file = file.unwrap();
        let path = match file.file_name().to_str().unwrap() {
            "shapes.d.ts" => continue,
            "index.html" => "/".into(),
            name => format!("/board/{name}"),
        };
        let mut answer = String::new();
        scratch.send(&format!("GET {path}"), "", "").read_to_string(&mut answer).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        assert!(body == fs::read_to_string(file.path()).unwrap(), "{path} is not embedded");
        assert!(head.contains("content-security-policy: default-src 'none';"), "{head}");
    }
    assert_eq!(scratch.http("GET /board/../Cargo.toml", None, "").0, 404);
}

#[test]
fn a_card_holds_its_cause_its_place_and_the_progress_below_it() {
    let scratch = Scratch::new();
    let flow = "name: ship\nsteps: [{ id: a, run: 'true' }, { id: b, gate: Go?, on_reject: { goto: a } }, { run: 'true' }]";
    scratch.write("flow.yaml", flow);
    scratch.run(&["run", "flow.yaml"]).exits(3);
    scratch.ok(&["reject", "1", "--reason", "again"]);
    scratch.run(&["wait", "1"]).exits(3);

    let workflow = get(&scratch, "/v1/tasks/1/card");
    assert_eq!(workflow["step"]["cause"]["kind"], "review");
    // The two tasks that the rewind replaced do not count.
    assert_eq!(workflow["progress"], json!({ "counts": { "done": 1, "review": 1 }, "total": 3 }));
    let gate = &get(&scratch, "/v1/cards?status=review")["items"][0];
    assert_eq!(gate["ancestors"], json!([{ "id": 1, "title": "ship" }]));
    assert_eq!((&gate["question"], &gate["cause"]["kind"]), (&json!("Go?"), &json!("review")));
}

#[test]
fn cards_are_selected_by_every_condition_given() {
    let scratch = Scratch::with_config("[watchdog]\ninterval = '50ms'\nstuck_after = '100ms'");
    scratch.add(&["--external", "Étude one", "--group", "a"]);
    scratch.add(&["--external", "étude two", "--parent", "1"]);
    scratch.add(&["--external", "after 2", "--group", "b"]);
    scratch.add(&["--title", "quiet", "--", "sleep", "600"]);
    eventually("an alert", || page(&scratch, "alert=true") == json!([[4], null]));

    for (query, expected) in [
        ("", json!([[1, 2, 3, 4], null])),
        ("limit=2", json!([[1, 2], 2])),
        ("limit=2&beyond=2", json!([[3, 4], null])),
        ("limit=1&beyond=4&newest_first=true", json!([[3], 3])),
        ("group=a", json!([[1, 2], null])),
        ("group=b&parent=1", json!([[], null])),
        ("parent=1", json!([[2], null])),
        ("top_level=true&status=todo", json!([[1, 3], null])),
        ("alert=false", json!([[1, 2, 3], null])),
        ("alert=true&group=a", json!([[], null])),
        ("alert=true&beyond=4", json!([[], null])),
        ("search=%C3%89TUDE", json!([[1, 2], null])),
        ("search=2", json!([[2, 3], null])),
        ("search=%232", json!([[2], null])),
        ("search=%232&status=done", json!([[], null])),
        ("search=%2399", json!([[], null])),
    ] {
        assert_eq!(page(&scratch, query), expected, "{query}");
    }
}

#[test]
fn a_long_search_hands_back_its_place_and_misses_nothing() {
    let scratch = Scratch::new();
    scratch.ok(&["pause"]);
    scratch.write("lines", "true\n".repeat(9_999) + "echo needle\necho needle\n");
    scratch.ok(&["add", "--batch", "lines"]);
    assert_eq!(page(&scratch, "search=needle"), json!([[10_000], 10_000]));
    assert_eq!(page(&scratch, "search=needle&beyond=10000"), json!([[10_001], null]));
}

#[test]
fn a_run_reads_no_card_since_one_names_its_ancestors() {
    let scratch = Scratch::new();
    scratch.add(&["--external", "open"]);
    let token = scratch.ok(&["claim"]);
    for request in ["GET /v1/cards", "GET /v1/tasks/1/card"] {
        assert_eq!(scratch.http(request, Some(token.trim()), "").0, 403, "{request}");
    }
}

#[test]
fn no_action_is_carried_out_on_a_task_that_has_changed_since_it_was_shown() {
    let scratch = Scratch::with_config("agents.a = { kind = 'command', command = ['true'] }");
    scratch.make_repository();
    scratch.run(&["run", "--worktree", "--review", "--", "touch", "new"]).exits(3);
    scratch.run(&["run", "--", "false"]).exits(1);
    scratch.add(&["--shell", "dogwatch ask Why"]);
    eventually("it asks", || page(&scratch, "status=review")[0] == json!([1, 4]));
    scratch.add(&["--prompt", "Wait", "--agent", "a", "--delay", "1h"]);
    let remote = scratch.sign_in();
    let ask = |shown: &str, request, body| {
        let headers = remote.headers(&remote.token);
        remote.ask_with(request, &format!("{headers}Dogwatch-If-Unchanged: {shown}\r\n"), body)
    };
    let version = |id: u64| scratch.task(&id.to_string())["version"].as_u64().unwrap();
    for (id, request, body) in [
        (1, "POST /v1/tasks/1/approve", "{}"),
        (1, "POST /v1/tasks/1/approve", r#"{"merge": true}"#),
        (1, "POST /v1/tasks/1/reject", r#"{"reason": "no"}"#),
        (1, "POST /v1/tasks/1/reject", r#"{"reason": "no", "retry": true}"#),
        (1, "POST /v1/tasks/1/discard", ""),
        (2, "POST /v1/retry", r#"{"ids": [2], "note": "again"}"#),
        (2, "POST /v1/cancel", r#"{"ids": [1, 2]}"#),
        (2, "PATCH /v1/tasks/2", r#"{"work": {"shell": "true"}, "retry": true}"#),
        (4, "POST /v1/tasks/4/answer", r#"{"text": "because"}"#),
        (5, "POST /v1/tasks/5/tell", r#"{"text": "hurry"}"#),
    ] {
        let before = version(id);
        ask(&format!("{id}={}", before + 1), request, body).is_refused(409, "changed");
        assert_eq!(version(id), before, "{request}");
    }
    ask("2", "POST /v1/retry", r#"{"ids": [2]}"#).is_refused(400, "bad_request");
    let shown = format!("1={}, 2={}", version(1), version(2));
    assert_eq!(ask(&shown, "POST /v1/cancel", r#"{"ids": [1, 2]}"#).json()["ids"], json!([1, 2]));
}

#[test]
fn only_an_operator_borrows_variables_and_no_run_puts_a_folder_on_offer() {
    let scratch = Scratch::new();
    let line = r#"echo $DOGWATCH_RUN_TOKEN > t; mv t token; cd /; dogwatch add --external x; dogwatch add --delay 1h -- true; touch "$OLDPWD/added"; sleep 600"#;
    scratch.add(&["--shell", line]);
    scratch.await_file("added");
    let folders = get(&scratch, "/v1/folders");
    assert_eq!(column(&folders["items"], "task"), [json!(1)]);
    let child = r#"{"work": {"shell": "true"}, "parent": 1}"#;
    let token = scratch.read("token");
    assert_eq!(scratch.http("POST /v1/tasks?env_of=1", Some(token.trim()), child).0, 403);
}
