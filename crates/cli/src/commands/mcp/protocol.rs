//! Speaks the Model Context Protocol: JSON-RPC on standard input and output, a message a line.
//!
//! Only tools are offered, so little of the protocol is needed. The official SDK would take a tenth
//! of the whole build; the tests use its client.

use std::collections::HashMap;
use std::io::{self, BufRead, Read, Write};
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinError, JoinSet};
use tokio::time::{Instant, timeout_at};

use super::arguments::describe_tools;
use super::tools::{INSTRUCTIONS, Tools};
use crate::error::{Error, Result};

/// The protocol versions that start with `initialize`, oldest first.
const HANDSHAKE_VERSIONS: [&str; 4] = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"];
/// The version that has no handshake: each request names it in `_meta`.
const STATELESS_VERSION: &str = "2026-07-28";

const MAX_LINE_BYTES: u64 = 16 << 20;
/// How long unfinished calls may take once the client has closed standard input.
const DRAIN_TIME: Duration = Duration::from_secs(5);

const INVALID_REQUEST: i32 = -32600;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const UNSUPPORTED_VERSION: i32 = -32022;

/// Answers requests until standard input ends. Tool calls run concurrently, on a `LocalSet`.
pub(super) async fn serve(tools: Tools) -> Result<()> {
    let (sender, mut messages) = mpsc::unbounded_channel();
    let read = move || read_messages(&sender).map_err(|error| sender.send(Err(error)));
    std::thread::Builder::new().spawn(read).map_err(Error::cannot("read standard input"))?;
    let mut session =
        Session { tools: Rc::new(tools), calls: JoinSet::new(), calls_by_id: HashMap::new() };
    loop {
        tokio::select! {
            message = messages.recv() => match message {
                Some(Ok(message)) => session.receive(&message)?,
                Some(Err(error)) => return Err(Error::cannot("read standard input")(error)),
                None => break,
            },
            Some(ended) = session.calls.join_next() => session.finish_call(ended)?,
        }
    }
    let deadline = Instant::now() + DRAIN_TIME;
    while let Ok(Some(ended)) = timeout_at(deadline, session.calls.join_next()).await {
        session.finish_call(ended)?;
    }
    Ok(())
}

struct Session {
    tools: Rc<Tools>,
    /// The tool calls under way. Each gives its request's id and its result.
    calls: JoinSet<(Value, Value)>,
    calls_by_id: HashMap<Value, AbortHandle>,
}

impl Session {
    fn receive(&mut self, message: &Value) -> Result<()> {
        let params = &message["params"];
        match (message["method"].as_str(), message.get("id")) {
            (Some(method), Some(id)) => match self.answer(id, method, params) {
                Ok(Some(result)) => send(json!({ "id": id, "result": result })),
                Ok(None) => Ok(()),
                Err(error) => send(json!({ "id": id, "error": error })),
            },
            // A wait lends the run's slot and keeps it from going stale, so it must end with its call.
            (Some("notifications/cancelled"), None) => {
                if let Some(call) = self.calls_by_id.remove(&params["requestId"]) {
                    call.abort();
                }
                Ok(())
            }
            // Other notifications, and responses, get no answer.
            (Some(_), None) => Ok(()),
            _ if message.get("result").or(message.get("error")).is_some() => Ok(()),
            _ => send(json!({ "error": rpc_error(INVALID_REQUEST, "Invalid request") })),
        }
    }

    /// Returns a request's result or error, or `None` if it has started a tool call.
    fn answer(&mut self, id: &Value, method: &str, params: &Value) -> Result<Option<Value>, Value> {
        let is_stateless = method != "initialize" && is_stateless(params)?;
        let server = json!({ "name": "dogwatch", "version": env!("CARGO_PKG_VERSION") });
        let mut result = match method {
            "initialize" => {
                let [.., newest] = HANDSHAKE_VERSIONS;
                let asked =
                    HANDSHAKE_VERSIONS.into_iter().find(|it| params["protocolVersion"] == *it);
                json!({
                    "protocolVersion": asked.unwrap_or(newest),
                    "capabilities": { "tools": {} },
                    "instructions": INSTRUCTIONS,
                    "serverInfo": server,
                })
            }
            "server/discover" => json!({
                "supportedVersions": supported_versions(),
                "capabilities": { "tools": {} },
                "instructions": INSTRUCTIONS,
                "_meta": { "io.modelcontextprotocol/serverInfo": server },
            }),
            "ping" if !is_stateless => json!({}),
            "tools/list" => json!({ "tools": describe_tools() }),
            "tools/call" => return self.start_call(id, params, is_stateless).map(|()| None),
            _ => return Err(rpc_error(METHOD_NOT_FOUND, method)),
        };
        if is_stateless || method == "server/discover" {
            result["resultType"] = "complete".into();
            result["cacheScope"] = if method == "tools/list" { "public" } else { "private" }.into();
            result["ttlMs"] = 0.into();
        }
        Ok(Some(result))
    }

    /// Starts a tool. Its refusal is a result and not a protocol error, so that the model can read it.
    fn start_call(&mut self, id: &Value, params: &Value, is_stateless: bool) -> Result<(), Value> {
        let name = params["name"].as_str().unwrap_or_default();
        if describe_tools().iter().all(|tool| tool["name"] != name) {
            return Err(rpc_error(INVALID_PARAMS, "tool not found"));
        }
        let arguments = match &params["arguments"] {
            Value::Null => &json!({}),
            given @ Value::Object(_) => given,
            _ => return Err(rpc_error(INVALID_PARAMS, "`arguments` must be an object")),
        };
        let call = serde_json::from_value(json!({ name: arguments }));
        let (tools, own_id) = (Rc::clone(&self.tools), id.clone());
        let started = self.calls.spawn_local(async move {
            let outcome = match call {
                Ok(call) => tools.call(call).await,
                Err(why) => Err(Error::Usage(format!("failed to deserialize parameters: {why}"))),
            };
            let text = outcome.as_ref().map_or_else(Error::to_string, Value::to_string);
            let content = json!([{ "type": "text", "text": text }]);
            let mut result = json!({ "content": content, "isError": outcome.is_err() });
            if is_stateless {
                result["resultType"] = "complete".into();
            }
            (own_id, result)
        });
        self.calls_by_id.insert(id.clone(), started);
        Ok(())
    }

    /// Sends a call's result, unless it was cancelled.
    fn finish_call(&mut self, ended: Result<(Value, Value), JoinError>) -> Result<()> {
        match ended {
            Ok((id, result)) => {
                self.calls_by_id.remove(&id);
                send(json!({ "id": id, "result": result }))
            }
            Err(error) if error.is_cancelled() => Ok(()),
            Err(error) => Err(Error::cannot("serve the MCP client")(error)),
        }
    }
}

/// Returns true if a request names the stateless version, and an error if it names an unknown one.
fn is_stateless(params: &Value) -> Result<bool, Value> {
    match params["_meta"]["io.modelcontextprotocol/protocolVersion"].as_str() {
        Some(STATELESS_VERSION) => Ok(true),
        Some(unknown) if !HANDSHAKE_VERSIONS.contains(&unknown) => {
            let mut error = rpc_error(UNSUPPORTED_VERSION, "Unsupported protocol version");
            error["data"] = json!({ "requested": unknown, "supported": supported_versions() });
            Err(error)
        }
        _ => Ok(false),
    }
}

fn supported_versions() -> Vec<&'static str> {
    [HANDSHAKE_VERSIONS.as_slice(), &[STATELESS_VERSION]].concat()
}

fn rpc_error(code: i32, message: &str) -> Value {
    json!({ "code": code, "message": message })
}

fn send(mut message: Value) -> Result<()> {
    message["jsonrpc"] = "2.0".into();
    io::stdout().write_all(format!("{message}\n").as_bytes()).map_err(Error::from_output)
}

/// Passes on each line of standard input that is JSON. A line that is too long is passed on as
/// `null`, which is answered as an invalid request.
///
/// This never waits for the session, so a client that writes before it reads cannot block both sides.
fn read_messages(sender: &mpsc::UnboundedSender<io::Result<Value>>) -> io::Result<()> {
    let mut input = io::stdin().lock();
    loop {
        let mut line = Vec::new();
        let length = input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
        if length == 0 {
            return Ok(());
        }
        let message = if length as u64 == MAX_LINE_BYTES && !line.ends_with(b"\n") {
            input.skip_until(b'\n')?;
            Ok(Value::Null)
        } else {
            serde_json::from_slice(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line))
        };
        if let Ok(message) = message {
            let _ = sender.send(Ok(message));
        }
    }
}
