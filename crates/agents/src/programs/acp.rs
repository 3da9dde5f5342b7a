//! Agents that speak the Agent Client Protocol: the events of the bridge that they run under.

use serde_json::Value;

use super::{Arguments, Description, Options, Purpose, claude};
use crate::Permissions;
use crate::event::{Category, Event, Fault, UsageReport};
use crate::fields::{count, text, usage};

pub(super) const DESCRIPTION: Description = Description {
    name: "acp",
    reports_cost: true,
    mcp_refusal: None,
    how_to_sign_in: "sign in with the agent's own program, or submit with a valid key",
    forgets_its_turn_on_term: false,
    // Claude Code's adapter ends a turn with commands still in the background, and hides its retries.
    variables: &[
        ("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1"),
        ("BASH_DEFAULT_TIMEOUT_MS", "86400000"),
        ("BASH_MAX_TIMEOUT_MS", "86400000"),
        ("MCP_TOOL_TIMEOUT", "86400000"),
        ("CLAUDE_CODE_MAX_RETRIES", "3"),
    ],
    belongings: None,
    arguments,
    events,
    text_events: |line| vec![Event::Notice(line)],
    exit_fault: |_| Fault::default(),
};

/// The protocol's code for a missing sign-in.
const AUTH_REQUIRED: i64 = -32000;

/// Writes the bridge's arguments. The agent's own command follows them.
fn arguments(options: &Options, purpose: Purpose<'_>, words: &mut Arguments) {
    let mut add = |flag: &str, value: &str| words.add([&format!("--{flag}={value}")]);
    options.model.iter().for_each(|model| add("model", model));
    let Purpose::Work { resume, tokens_left, .. } = purpose else {
        return add("permissions", "none");
    };
    add(
        "permissions",
        match options.permissions {
            Permissions::Ask => "ask",
            Permissions::Allow => "allow",
            Permissions::Deny => "deny",
        },
    );
    options.mode.iter().for_each(|mode| add("mode", mode));
    options.mcp_server.iter().for_each(|word| add("mcp", word));
    tokens_left.iter().for_each(|tokens| add("tokens-left", &tokens.to_string()));
    resume.iter().for_each(|session| add("resume", session));
}

fn events(event: &Value) -> Vec<Event> {
    let (id, words) = (text(&event["id"]), text(&event["text"]));
    vec![match event["type"].as_str().unwrap_or_default() {
        "session" => Event::SessionStarted(id),
        "message_begun" => Event::MessageBegun,
        "message" => Event::MessagePart(words),
        "thought" => Event::Reasoning(words),
        "call" => Event::ToolCalled { id, what: words, digest: event["digest"].as_u64() },
        "result" => Event::ToolReturned { id, output: words, failed: event["failed"] == true },
        "told" => Event::Told(words),
        "asked" => Event::Asked(words),
        "notice" => Event::Notice(words),
        "denied" => Event::Denied(words),
        "usage" => {
            let [input, cached, output] =
                ["input", "cached", "output"].map(|name| count(&event[name]));
            Event::UsageReport(UsageReport::Turn(usage(input, cached, output)))
        }
        "cost" => {
            Event::UsageReport(UsageReport::Cost { micros: count(&event["micros"]), tokens: None })
        }
        "end" if event["reason"] == "end_turn" => Event::Finished(None),
        "end" | "broken" => Event::Failed(Fault::of(
            category(&event["reason"]),
            if words.is_empty() { text(&event["reason"]) } else { words },
        )),
        "error" => Event::Failed(fault(event, words)),
        _ => Event::OtherProgress,
    }]
}

/// The reason is a turn's stop reason, or the bridge's own.
fn category(reason: &Value) -> Category {
    match reason.as_str().unwrap_or_default() {
        "refusal" => Category::Refusal,
        "max_tokens" | "max_turn_requests" => Category::OwnLimit,
        "settings" => Category::Settings,
        "protocol" => Category::Protocol,
        _ => Category::Died,
    }
}

/// The protocol has one code for nearly all failures, so each adapter adds a category of its own.
fn fault(error: &Value, message: String) -> Fault {
    let (data, codex) = (&error["data"], &error["data"]["codexErrorInfo"]);
    let category = match codex.as_str().unwrap_or_default() {
        _ if error["code"] == AUTH_REQUIRED => Some(Category::Credentials),
        "usageLimitExceeded" | "rateLimitExceeded" => Some(Category::Limit),
        "serverOverloaded" => Some(Category::Overloaded),
        "contextWindowExceeded" => Some(Category::Overflow),
        "unauthorized" => Some(Category::Credentials),
        _ => claude::category(&data["errorKind"]),
    };
    let nested = codex
        .as_object()
        .and_then(|kinds| kinds.values().find_map(|kind| kind["httpStatusCode"].as_u64()));
    // Gemini CLI gives the HTTP status as the code.
    let http_status = nested.or(error["code"].as_u64().filter(|code| (400..600).contains(code)));
    let details = [&data["message"], &data["details"], data]
        .into_iter()
        .find_map(Value::as_str)
        .filter(|it| !message.contains(it));
    let message =
        details.map_or_else(|| message.clone(), |details| format!("{message}: {details}"));
    Fault { category, http_status, ..Fault::with_message(message) }
}
