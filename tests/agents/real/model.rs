//! A model's server on loopback, which gives the replies that a test has lined up.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

/// A conversation that begins with this stalls, whatever is lined up.
pub(super) const NEVER_ANSWERED: &str = "Take all night.";
/// The ACP adapters make such a request beside the work. It is not counted.
const ASKS_FOR_A_TITLE: [&str; 2] = ["Write the title in", "generate a very short title"];

#[derive(Clone)]
pub(super) enum Reply {
    Say(&'static str),
    /// A tool's name, and its arguments. `namespace.name` is a tool of an MCP server.
    Call(&'static str, Value),
    /// An HTTP status, and the error in its body.
    Refuse(u16, Value),
    /// Status 429, with `retry-after` in seconds.
    PutOff(u32),
    /// An answer that the model stops as a refusal.
    Decline,
    /// Nothing, for as long as the client waits.
    Stall,
}

/// Speaks Anthropic's Messages API, OpenAI's Responses API and Google's `streamGenerateContent`. Each reply that is not an
/// error counts 100 tokens in, 20 of them cached, and 10 out.
pub(super) struct Model {
    pub(super) address: String,
    exchanges: Arc<Mutex<Exchanges>>,
}

struct Exchanges {
    /// The last is given for ever.
    replies: VecDeque<Reply>,
    requests: Vec<String>,
}

impl Model {
    pub(super) fn replying(replies: impl Into<VecDeque<Reply>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let exchanges = Exchanges { replies: replies.into(), requests: Vec::new() };
        let address = format!("http://{}", listener.local_addr().unwrap());
        let model = Self { address, exchanges: Arc::new(Mutex::new(exchanges)) };
        let exchanges = model.exchanges.clone();
        std::thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let exchanges = exchanges.clone();
                std::thread::spawn(move || answer(&connection, &exchanges));
            }
        });
        model
    }

    /// The body of each request so far.
    pub(super) fn requests(&self) -> Vec<String> {
        self.exchanges.lock().unwrap().requests.clone()
    }
}

fn answer(mut connection: &TcpStream, exchanges: &Mutex<Exchanges>) -> io::Result<()> {
    let mut reader = BufReader::new(connection);
    let head: Vec<_> =
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head
        .iter()
        .find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let mut body = String::new();
    (&mut reader).take(length.unwrap_or(0)).read_to_string(&mut body)?;

    let mut respond = |status: u16, kind: &str, body: String| {
        let fields =
            format!("content-type: {kind}\r\ncontent-length: {}\r\nconnection: close", body.len());
        write!(connection, "HTTP/1.1 {status} Mock\r\n{fields}\r\n\r\n{body}")
    };
    let events: fn(&Reply, usize) -> Vec<Value> = match head.first() {
        Some(line) if line.starts_with("POST /v1/responses") => openai,
        Some(line) if line.starts_with("POST /v1/messages") && !line.contains("count_tokens") => {
            anthropic
        }
        Some(line) if line.contains(":streamGenerateContent") => google,
        _ => return respond(404, "text/plain", String::new()),
    };
    let first_message =
        serde_json::from_str::<Value>(&body).unwrap_or_default()["messages"][0].to_string();
    let (reply, number) = if ASKS_FOR_A_TITLE.iter().any(|words| body.contains(words)) {
        (Reply::Say(r#"{"title": "A fence"}"#), 0)
    } else if first_message.contains(NEVER_ANSWERED) {
        (Reply::Stall, 0)
    } else {
        let Exchanges { replies, requests } = &mut *exchanges.lock().unwrap();
        requests.push(body);
        (
            if replies.len() > 1 { replies.pop_front().unwrap() } else { replies[0].clone() },
            requests.len(),
        )
    };
    match reply {
        Reply::Stall => io::copy(&mut reader, &mut io::sink()).map(drop),
        Reply::PutOff(seconds) => {
            let error = json!({"type": "error", "error": {"type": "rate_limit_error", "message": "Slow down"}});
            respond(429, &format!("application/json\r\nretry-after: {seconds}"), error.to_string())
        }
        Reply::Refuse(status, error) => respond(
            status,
            "application/json",
            json!({ "type": "error", "error": error }).to_string(),
        ),
        reply => {
            let named = |event: &Value| {
                event["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default()
            };
            let stream = events(&reply, number)
                .iter()
                .map(|event| format!("{}data: {event}\n\n", named(event)))
                .collect();
            respond(200, "text/event-stream", stream)
        }
    }
}

fn anthropic(reply: &Reply, number: usize) -> Vec<Value> {
    let words = |text: &str| {
        (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": text}))
    };
    let ((block, delta), stop) = match reply {
        Reply::Call(name, arguments) => {
            let block = json!({"type": "tool_use", "id": format!("toolu_{number}"), "name": name, "input": {}});
            (
                (block, json!({"type": "input_json_delta", "partial_json": arguments.to_string()})),
                "tool_use",
            )
        }
        Reply::Say(text) => (words(text), "end_turn"),
        _ => (words("No."), "refusal"),
    };
    let usage = json!({"input_tokens": 80, "cache_read_input_tokens": 20, "output_tokens": 1});
    let message = json!({"id": format!("msg_{number}"), "type": "message", "role": "assistant", "model": "claude-sonnet-4-5", "content": [], "usage": usage});
    vec![
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 10}}),
        json!({"type": "message_stop"}),
    ]
}

fn openai(reply: &Reply, number: usize) -> Vec<Value> {
    let item = match reply {
        Reply::Call(name, arguments) => {
            let (namespace, name) =
                name.split_once('.').map_or((None, *name), |(space, name)| (Some(space), name));
            json!({
                "type": "function_call", "call_id": format!("call_{number}"),
                "namespace": namespace, "name": name, "arguments": arguments.to_string(),
            })
        }
        Reply::Say(text) => {
            json!({"type": "message", "id": format!("message_{number}"), "role": "assistant", "content": [{"type": "output_text", "text": text}]})
        }
        _ => unreachable!("only an answer has events"),
    };
    let usage = json!({"input_tokens": 100, "input_tokens_details": {"cached_tokens": 20}, "output_tokens": 10, "total_tokens": 110});
    let id = format!("response_{number}");
    vec![
        json!({"type": "response.created", "response": {"id": id}}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": id, "usage": usage}}),
    ]
}

fn google(reply: &Reply, _: usize) -> Vec<Value> {
    let part = match reply {
        Reply::Call(name, arguments) => json!({"functionCall": {"name": name, "args": arguments}}),
        Reply::Say(text) => json!({"text": text}),
        _ => unreachable!("only an answer has events"),
    };
    vec![json!({
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 100, "cachedContentTokenCount": 20, "candidatesTokenCount": 10, "totalTokenCount": 110},
    })]
}
