//! The binary as a relay on a node, with the test in its daemon's place.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use crate::support::tcp::next_post;
use crate::support::{Running, Scratch, until_exists};

struct Node {
    daemon: TcpListener,
    _relay: Running,
    scratch: Scratch,
}

impl Node {
    /// Its work waits for the file `go`.
    fn working(lease: Value) -> Self {
        let (scratch, daemon) = (Scratch::new(), TcpListener::bind("127.0.0.1:0").unwrap());
        let mut relay = scratch.command(&["--relay-dogwatch-run"]);
        relay.env("DOGWATCH_URL", format!("http://{}", daemon.local_addr().unwrap()));
        relay.env("NOMAD_TASK_DIR", scratch.path("task"));
        relay.envs(
            ["NOMAD_ALLOC_ID", "DOGWATCH_NODE", "DOGWATCH_RUN_TOKEN"].map(|name| (name, "x")),
        );
        let node = Self { daemon, _relay: Running::start(&mut relay), scratch };

        let orders = json!({"start": {
            "command": {"argv": ["sh", "-c", until_exists("go")], "cwd": node.scratch.path(".")},
            "environment": [], "max_log_size": 1024, "lease": lease,
            "stop_grace": {"secs": 1, "nanos": 0}, "report_every": {"secs": 0, "nanos": 50_000_000},
        }});
        answer(node.next_message().0, 200, &orders);
        node
    }

    fn next_message(&self) -> (TcpStream, Value) {
        let (stream, _, message) = next_post(&self.daemon);
        (stream, message)
    }

    /// Lets the work end, and gives its outcome.
    fn finish(&self) -> Value {
        self.scratch.write("go", "");
        loop {
            let (stream, message) = self.next_message();
            answer(stream, 200, &json!({"heard": {"log_end": 0, "must_stop": false}}));
            if !message["report"]["outcome"].is_null() {
                return message["report"]["outcome"].clone();
            }
        }
    }
}

fn answer(mut stream: TcpStream, status: u16, body: &Value) {
    let (body, head) = (body.to_string(), format!("HTTP/1.1 {status} -\r\nconnection: close"));
    write!(stream, "{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
}

#[test]
fn another_homes_daemon_at_the_same_address_does_not_end_the_work() {
    let node = Node::working(Value::Null);
    for _ in 0..3 {
        answer(node.next_message().0, 401, &json!({"error": {"code": "bad_token", "message": ""}}));
    }
    assert_eq!(node.finish()["exited"]["code"], 0);
}

#[test]
fn reports_that_are_never_answered_do_not_use_up_the_lease() {
    // Shorter than the time after which a connection counts as stalled.
    let node = Node::working(json!({"secs": 14, "nanos": 0}));
    let _unanswered = [node.next_message(), node.next_message()];
    assert_eq!(node.finish()["exited"]["code"], 0);
}
