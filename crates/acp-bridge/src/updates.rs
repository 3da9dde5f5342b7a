//! From a session's updates to events. They are read leniently, since agents add kinds of their own.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Map, Value};

use crate::report::Report;

const MAX_OPEN_CALLS: usize = 256;
/// Of each of a call's fields, and of its output.
const MAX_KEPT_BYTES: usize = 64 << 10;
/// Thoughts come a word at a time, and are written in paragraphs.
const THOUGHT_BYTES: usize = 1000;

#[derive(Default)]
pub(crate) struct Updates {
    /// False while the agent replays the history of a session.
    pub(crate) is_live: bool,
    message_id: Option<Value>,
    last_chunk: String,
    has_failed: bool,
    thought: String,
    calls: BTreeMap<String, Call>,
}

/// A tool call, whose parts come in any number of updates.
#[derive(Default)]
struct Call {
    fields: Map<String, Value>,
    /// Of its title and input, as they were last written.
    written: Option<u64>,
    input: Option<u64>,
    terminal: String,
}

impl Updates {
    pub(crate) fn take(&mut self, update: &Value) {
        let (kind, text) = (
            update["sessionUpdate"].as_str().unwrap_or_default(),
            update["content"]["text"].as_str().unwrap_or_default(),
        );
        if !self.is_live {
            return;
        } else if kind == "agent_thought_chunk" {
            self.thought.push_str(text);
        }
        if (kind != "agent_thought_chunk" && kind != "usage_update")
            || self.thought.len() >= THOUGHT_BYTES
        {
            self.end_thought();
        }
        match kind {
            "agent_message_chunk" => {
                if self.message_id.replace(update["messageId"].clone()).as_ref()
                    != Some(&update["messageId"])
                {
                    Report::MessageBegun.write();
                }
                self.last_chunk = clipped(text).into();
                Report::Message { text: text.into() }.write();
            }
            "tool_call" | "tool_call_update" => _ = self.call(update),
            "usage_update" if update["cost"]["currency"] == "USD" => {
                Report::Cost {
                    micros: (update["cost"]["amount"].as_f64().unwrap_or(0.0) * 1e6).round() as u64,
                }
                .write();
            }
            "session_info_update" => {
                match update["_meta"]["codex"]["threadStatus"]["type"].as_str() {
                    Some("systemError") => self.has_failed = true,
                    Some("active") => self.has_failed = false,
                    _ => {}
                }
            }
            "plan" => Report::Progress.write(),
            _ => {}
        }
    }

    /// Ends a turn. What the agent says next is another message. Gives the error of a turn that has
    /// failed whatever its stop reason: Codex's adapter words most errors as an answer.
    pub(crate) fn end_turn(&mut self) -> Option<String> {
        self.end_thought();
        self.message_id = None;
        let last_words = std::mem::take(&mut self.last_chunk);
        std::mem::take(&mut self.has_failed).then_some(last_words)
    }

    /// Takes in news of a tool call, and gives all that is known of it.
    pub(crate) fn call(&mut self, update: &Value) -> Value {
        let id = clipped(update["toolCallId"].as_str().unwrap_or_default()).to_owned();
        let mut call = self.calls.remove(&id).unwrap_or_default();
        call.absorb(update);
        let known = Value::from(call.fields.clone());
        let (status, title) = (
            known["status"].as_str().unwrap_or_default(),
            known["title"].as_str().unwrap_or("a tool"),
        );
        let has_ended = matches!(status, "completed" | "failed");
        // An edit that shows neither its input nor its change cannot be told from the next.
        let digest = call
            .input
            .or((known["kind"] != "edit").then_some(0))
            .map(|input| hash(&(title, input, known["locations"].to_string())));
        let is_still_being_written = known["rawInput"].as_object().is_some_and(Map::is_empty);
        let is_due = has_ended || (call.written.is_none() && !is_still_being_written);
        if is_due && call.written.replace(digest.unwrap_or(0)) != Some(digest.unwrap_or(0)) {
            Report::Call { id: id.clone(), text: title.into(), digest }.write();
        }
        if has_ended {
            Report::Result { id, text: call.output(&known), failed: status == "failed" }.write();
        } else if self.calls.len() < MAX_OPEN_CALLS {
            self.calls.insert(id, call);
        }
        known
    }

    fn end_thought(&mut self) {
        if !self.thought.is_empty() {
            Report::Thought { text: std::mem::take(&mut self.thought) }.write();
        }
    }
}

impl Call {
    fn absorb(&mut self, update: &Value) {
        let is_a_change = update["content"]
            .as_array()
            .is_some_and(|parts| parts.iter().any(|part| part["type"] == "diff"));
        let mut input = update["rawInput"].clone();
        input.as_object_mut().map(|fields| fields.remove("description"));
        if is_a_change || !input.is_null() {
            self.input =
                Some(hash(&if input.is_null() { &update["content"] } else { &input }.to_string()));
        }
        for name in [
            "toolCallId",
            "name",
            "title",
            "kind",
            "status",
            "locations",
            "content",
            "rawInput",
            "rawOutput",
        ] {
            match &update[name] {
                Value::Null => {}
                Value::String(text) => _ = self.fields.insert(name.into(), both_ends(text).into()),
                large if large.to_string().len() > MAX_KEPT_BYTES => {
                    let kept = only_paths(large)
                        .filter(|it| is_a_change && it.to_string().len() <= MAX_KEPT_BYTES);
                    self.fields.insert(
                        name.into(),
                        kept.unwrap_or_else(|| both_ends(&large.to_string()).into()),
                    );
                }
                value => _ = self.fields.insert(name.into(), value.clone()),
            }
        }
        // Codex's adapter sends a command's output this way alone.
        let printed = ["terminal_output", "terminal_output_delta"]
            .iter()
            .find_map(|name| update["_meta"][name]["data"].as_str());
        self.terminal.push_str(printed.unwrap_or_default());
        self.terminal.drain(
            ..self.terminal.ceil_char_boundary(self.terminal.len().saturating_sub(MAX_KEPT_BYTES)),
        );
    }

    fn output(&self, known: &Value) -> String {
        let parts = known["content"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|part| part["content"]["text"].as_str());
        let raw = &known["rawOutput"];
        let raw = raw.as_str().or(raw["formatted_output"].as_str()).map_or_else(
            || if raw.is_null() { String::new() } else { raw.to_string() },
            Into::into,
        );
        let content =
            known["content"].as_str().map_or_else(|| Vec::from_iter(parts).join("\n"), Into::into);
        [self.terminal.clone(), content, raw]
            .into_iter()
            .find(|text| !text.is_empty())
            .unwrap_or_default()
    }
}

fn clipped(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_KEPT_BYTES)]
}

/// Cuts the middle out of a long text. The end is kept, since that is often what changes.
fn both_ends(text: &str) -> String {
    let (head, tail) = (
        text.floor_char_boundary(MAX_KEPT_BYTES / 2),
        text.len().saturating_sub(MAX_KEPT_BYTES / 2),
    );
    if tail <= head {
        text.into()
    } else {
        format!("{}\n…\n{}", &text[..head], &text[text.ceil_char_boundary(tail)..])
    }
}

/// Reduces a large change to the paths of its files, on which a permission rests.
fn only_paths(parts: &Value) -> Option<Value> {
    let path_of = |part: &Value| serde_json::json!({ "type": part["type"], "path": part["path"] });
    Some(parts.as_array()?.iter().map(path_of).collect())
}

fn hash(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
