//! The API on TCP: who is let in, and what a careless client can hold up.

use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::time::Duration;

use serde_json::json;

use crate::support::tcp::Reply;
use crate::support::{Scratch, column, eventually};

const SUBMISSION: &str = r#"{"work": {"external": "stranger"}}"#;

#[test]
fn a_request_without_a_good_token_is_refused() {
    let scratch = Scratch::new();
    scratch.add(&["--external", "own"]);
    let run = scratch.ok(&["claim"]).trim().to_owned();
    let remote = scratch.sign_in();
    let token = &remote.token;
    for authorization in [
        String::new(),
        "Authorization: Bearer\r\n".into(),
        format!("Authorization: Bearer {}\r\n", &token[1..]),
        format!("Authorization: Bearer {token}0\r\n"),
        format!("Authorization: Bearer {}\r\n", "0".repeat(token.len())),
        format!("Authorization: Bearer 1-{}\r\n", "0".repeat(32)),
        format!("Authorization: Bearer 9{run}\r\n"),
        format!("Authorization: Basic {token}\r\n"),
        format!("Cookie: token={token}\r\n"),
    ] {
        let headers = format!("Host: localhost\r\n{authorization}");
        for request in ["POST /v1/tasks", "PUT /v1/tasks", &format!("GET /v1/none?token={token}")] {
            let reply = remote.ask_with(request, &headers, SUBMISSION);
            reply.is_refused(401, "bad_token");
            assert!(reply.head.contains("www-authenticate: bearer"), "{reply:?}");
        }
    }
    assert_eq!(column(&scratch.json(&["list"]), "title"), ["own"]);
    assert_eq!(remote.ask("POST /v1/tasks", SUBMISSION).status, 201);
    assert_eq!(
        remote.ask_with("GET /healthz", "Host: localhost\r\n", "").json(),
        json!({"ok": true})
    );
}

#[test]
fn a_foreign_host_or_origin_is_refused_even_with_the_token() {
    let scratch = Scratch::with_config("[http]\nhosts = ['tasks.example']");
    let remote = scratch.sign_in();
    let submit = |names: &str| {
        let headers = format!("{names}Authorization: Bearer {}\r\n", remote.token);
        remote.ask_with("POST /v1/tasks", &headers, SUBMISSION)
    };
    for host in [
        "other.example",
        "localhost.other.example",
        "127.0.0.1.other.example:80",
        "sub.tasks.example",
        "other.example@localhost",
        "localhost\r\nHost: other.example",
        "",
    ] {
        submit(&format!("Host: {host}\r\n")).is_refused(403, "foreign_host");
    }
    submit("").is_refused(403, "foreign_host");
    for origin in ["https://other.example", "http://localhost:3000", "http://localhost", "null", ""]
    {
        let reply = submit(&format!("Host: localhost:80\r\nOrigin: {origin}\r\n"));
        reply.is_refused(403, "foreign_origin");
        assert!(!reply.head.contains("access-control"), "{reply:?}");
    }
    assert_eq!(scratch.json(&["list"]), json!([]));

    for (host, origin) in [
        ("LOCALHOST:9", "http://localhost:9"),
        ("[::1]:9", "http://[::1]:9"),
        ("Tasks.Example", "https://tasks.example"),
        ("127.0.0.1:9", "https://tasks.example:8443"),
    ] {
        assert_eq!(submit(&format!("Host: {host}\r\nOrigin: {origin}\r\n")).status, 201, "{host}");
    }
}

#[test]
fn a_runs_token_has_its_usual_reach() {
    let scratch = Scratch::new();
    scratch.add(&["--external", "own"]);
    scratch.add(&["--external", "other"]);
    let remote = scratch.sign_in();
    let claimed = remote.ask("POST /v1/claim", r#"{"task": 1}"#).json();
    let as_run = |request, body| remote.ask_as(claimed["token"].as_str().unwrap(), request, body);

    assert_eq!(as_run("GET /v1/tasks/1", "").json()["title"], "own");
    as_run("GET /v1/tasks/2", "").is_refused(403, "out_of_reach");
    as_run("POST /v1/cancel", r#"{"ids": [2]}"#).is_refused(403, "out_of_reach");
    as_run("POST /v1/listen", "").is_refused(403, "out_of_reach");
    remote.ask("POST /v1/run/complete", "").is_refused(401, "bad_token");
    assert_eq!(as_run("POST /v1/run/complete", "").status, 200);
    as_run("GET /v1/tasks/1", "").is_refused(409, "run_ended");
}

#[test]
fn a_body_is_not_read_before_its_sender_is_known_or_past_its_limit() {
    let scratch = Scratch::new();
    let remote = scratch.sign_in();
    // No byte of the body is ever sent, so an answer proves that none was waited for.
    let announce = |token: &str| {
        let headers = remote.headers(token);
        let head =
            format!("POST /v1/tasks HTTP/1.1\r\n{headers}Content-Length: 9999999999\r\n\r\n");
        Reply::read(remote.write(&head))
    };
    announce("wrong").is_refused(401, "bad_token");
    announce(&remote.token).is_refused(413, "over_limit");

    let large = " ".repeat((4 << 20) + 1);
    remote.ask("POST /v1/pause", &large).is_refused(413, "over_limit");
    let headers = remote.headers(&remote.token) + "Transfer-Encoding: chunked\r\nConnection: close";
    let chunks = format!("{:x}\r\n{large}\r\n0\r\n\r\n", large.len());
    Reply::read(remote.write(&format!("POST /v1/pause HTTP/1.1\r\n{headers}\r\n\r\n{chunks}")))
        .is_refused(413, "over_limit");
}

#[test]
fn every_answer_has_the_safety_headers_and_every_error_the_one_shape() {
    let scratch = Scratch::new();
    let remote = scratch.sign_in();
    let padded = remote.headers(&remote.token) + &format!("Padding: {}\r\n", "x".repeat(40_000));
    let long_query = format!("GET /v1/tasks?group={}", "x".repeat(9000));
    let refusals = [
        (remote.ask("GET /v1/nothing", ""), 404, "no_such_route"),
        (remote.ask("OPTIONS /v1/tasks", ""), 405, "wrong_method"),
        (remote.ask("POST /healthz", ""), 405, "wrong_method"),
        (remote.ask("GET /v1/tasks/%ff", ""), 400, "bad_request"),
        (remote.ask("GET /v1/tasks/99999999999999999999", ""), 400, "bad_request"),
        (remote.ask("GET /v1/tasks?limit=-1", ""), 400, "bad_request"),
        (remote.ask(&long_query, ""), 414, "over_limit"),
        (remote.ask_with("GET /v1/tasks", &padded, ""), 431, "over_limit"),
        (remote.ask_as("wrong", "GET /v1/tasks", ""), 401, "bad_token"),
    ];
    refusals.iter().for_each(|(reply, status, code)| reply.is_refused(*status, code));
    for reply in refusals.iter().map(|(reply, ..)| reply).chain([&remote.ask("GET /v1/tasks", "")])
    {
        for header in ["nosniff", "no-store", "default-src 'none'", "frame-ancestors 'none'"] {
            assert!(reply.head.contains(header), "no {header} in {reply:?}");
        }
    }
}

#[test]
fn a_client_that_idles_or_stalls_is_let_go_but_a_wait_is_not() {
    let scratch = Scratch::with_config("[http]\nclient_timeout = '1s'");
    scratch.add(&["--external", "awaited"]);
    let remote = scratch.sign_in();
    let headers = remote.headers(&remote.token);
    let waiting = remote.send("POST /v1/wait", &headers, r#"{"select": {"ids": [1]}}"#);
    let silent = remote.write("");
    let in_the_head = remote.write("GET /v1/status HTTP/1.1\r\nHost: local");
    let kept_alive = remote.write(&format!("GET /v1/status HTTP/1.1\r\n{headers}\r\n"));
    let in_the_body =
        remote.write(&format!("POST /v1/pause HTTP/1.1\r\n{headers}Content-Length: 2\r\n\r\n{{"));

    for mut stream in [silent, in_the_head] {
        stream.read_to_end(&mut Vec::new()).unwrap();
    }
    assert_eq!(Reply::read(kept_alive).status, 200);
    Reply::read(in_the_body).is_refused(408, "too_slow");
    scratch.ok(&["cancel", "1"]);
    assert_eq!(Reply::read(waiting).json()["outcome"], "failed");
}

#[test]
fn connections_past_the_limit_wait_their_turn_and_the_socket_is_free() {
    let scratch = Scratch::with_config("[http]\nmax_connections = 2\nclient_timeout = '1h'");
    let remote = scratch.sign_in();
    let [first, _second] = [remote.write(""), remote.write("")];
    let third = remote.send("GET /healthz", "Host: localhost\r\n", "");
    scratch.ok(&["status"]);

    let patience = third.read_timeout().unwrap();
    third.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
    assert_eq!(third.peek(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    third.set_read_timeout(patience).unwrap();
    drop(first);
    assert_eq!(Reply::read(third).status, 200);
}

#[test]
fn a_stalled_reader_of_events_holds_up_nobody_and_resumes_without_a_gap() {
    // One connection at a time, so that a second is served only once the first is let go.
    let scratch = Scratch::with_config("[http]\nmax_connections = 1\nclient_timeout = '1s'");
    let remote = scratch.sign_in();
    let headers = remote.headers(&remote.token);
    let stalled = remote.send("GET /v1/events/stream", &headers, "");

    // Far more than the kernel's buffers hold: each reason is in two events, at 48 KB in JSON.
    let failure = json!({"reason": "\u{1}".repeat(8000)}).to_string();
    for _ in 0..160 {
        scratch.http("POST /v1/tasks", None, SUBMISSION);
        let claimed = scratch.http("POST /v1/claim", None, "").1;
        scratch.http("POST /v1/run/fail", claimed["token"].as_str(), &failure);
    }
    let last = remote.ask("GET /v1/status", "").json()["last_event"].as_u64().unwrap();

    let received = Reply::read(stalled).body;
    let whole = &received[..received.rfind("\n\n").unwrap()];
    let mut seen: Vec<u64> = whole.lines().filter_map(id_in).collect();
    let reached = *seen.last().unwrap();
    assert!(reached < last);

    let headers = format!("{headers}Last-Event-ID: {reached}\r\n");
    let resumed = BufReader::new(remote.send("GET /v1/events/stream?after=0", &headers, ""));
    let rest = resumed.lines().filter_map(|line| id_in(&line.unwrap()));
    seen.extend(rest.take((last - reached) as usize));
    assert!(seen.into_iter().eq(1..=last));
}

#[test]
fn a_runs_event_stream_ends_with_its_run() {
    let scratch = Scratch::new();
    scratch.add(&["--external", "own"]);
    let token = scratch.ok(&["claim"]);
    let remote = scratch.sign_in();
    let stream = remote.send("GET /v1/events/stream?task=1", &remote.headers(token.trim()), "");
    stream.peek(&mut [0]).unwrap();
    scratch.ok(&["cancel", "1"]);
    let mut lines = BufReader::new(stream).lines();
    eventually("the stream ends", || lines.next().is_none());
}

#[test]
fn pages_lead_through_every_task_once() {
    let scratch = Scratch::new();
    let remote = scratch.sign_in();
    for _ in 0..5 {
        remote.ask("POST /v1/tasks", SUBMISSION);
    }
    let page = |query: &str| {
        let page = remote.ask(&format!("GET /v1/summaries?limit=2&{query}"), "").json();
        (json!(column(&page["items"], "id")), page["more"] == true)
    };
    assert_eq!(page("status=todo,done,todo"), (json!([1, 2]), true));
    assert_eq!(page("beyond=2"), (json!([3, 4]), true));
    assert_eq!(page("beyond=4"), (json!([5]), false));
    assert_eq!(page("beyond=3&newest_first=true"), (json!([2, 1]), false));
}

fn id_in(line: &str) -> Option<u64> {
    line.strip_prefix("id: ")?.parse().ok()
}
