//! Claude Code: `claude --print --output-format stream-json`.

use dispatch_state::{FailureKind, Timestamp, Usage};
use serde_json::{Value, json};

use super::{
    Arguments, Description, MCP_SERVER, Options, Purpose, call, content, count, list, text, usage,
};
use crate::event::{Event, Fault, UsageReport};

pub(super) const DESCRIPTION: Description = Description {
    name: "claude",
    reports_cost: true,
    mcp_refusal: None,
    how_to_sign_in: "sign in by running `claude`, or submit with a valid ANTHROPIC_API_KEY",
    forgets_its_turn_on_term: false,
    arguments,
    events,
    text_events: |line| vec![Event::Notice(line)],
    exit_fault: |_| Fault::default(),
};

const BYPASS: &str = "--dangerously-skip-permissions";

fn arguments(options: &Options, purpose: Purpose<'_>, words: &mut Arguments) {
    words.add(["--print"]);
    if let Purpose::Work { resume } = purpose {
        words.add(["--output-format", "stream-json", "--verbose"]);
        match options.unrestricted {
            _ if options.sets(&["--permission-mode", BYPASS]) => {}
            true => words.add([BYPASS]),
            false => words.add(["--permission-mode", "acceptEdits"]),
        }
        if let [program, arguments @ ..] = &options.mcp_server[..] {
            let servers =
                json!({ "mcpServers": { MCP_SERVER: { "command": program, "args": arguments } } });
            words.add(["--mcp-config", &servers.to_string()]);
            words.add(["--allowedTools", &format!("mcp__{MCP_SERVER}")]);
        }
        resume.iter().for_each(|session| words.add(["--resume", session]));
    }
    words.add_model_and_args(options);
}

fn events(event: &Value) -> Vec<Event> {
    let blocks = list(&event["message"]["content"]);
    match event["type"].as_str().unwrap_or_default() {
        "system" => system(event).into_iter().collect(),
        // It words an API error as a message of its own.
        "assistant" if event["error"].is_string() => {
            let message = content(&event["message"]["content"]);
            vec![Event::FailureHint(Fault { message, ..category(&event["error"]) })]
        }
        "assistant" => {
            let is_subagent = event["parent_tool_use_id"].is_string();
            let spent = UsageReport::Response(
                text(&event["message"]["id"]),
                tokens(&event["message"]["usage"]),
            );
            blocks
                .filter_map(|block| block_event(block, is_subagent))
                .chain([Event::UsageReport(spent)])
                .collect()
        }
        "user" => blocks
            .filter(|block| block["type"] == "tool_result")
            .map(|block| Event::ToolReturned {
                id: text(&block["tool_use_id"]),
                output: content(&block["content"]),
                failed: block["is_error"] == true,
            })
            .collect(),
        "rate_limit_event" => limit(&event["rate_limit_info"]).into_iter().collect(),
        // A timer's tick, which a hung tool also gives.
        "tool_progress" => Vec::new(),
        "result" => result(event),
        other => Event::unknown(other).into_iter().collect(),
    }
}

fn system(event: &Value) -> Option<Event> {
    let task = text(&event["task_id"]);
    let is_over = |status: &Value| {
        status.as_str().is_some_and(|status| !["pending", "running", "paused"].contains(&status))
    };
    match event["subtype"].as_str().unwrap_or_default() {
        "init" => Some(Event::SessionStarted(text(&event["session_id"]))),
        "api_retry" => Some(Event::Retrying(format!(
            "retry {} after an API error: {}",
            event["attempt"],
            text(&event["error"])
        ))),
        // A shell in the background, such as a server, may never end, and is not waited for.
        "task_started" if event["task_type"] != "local_bash" => Some(Event::SubagentStarted(task)),
        "task_notification" => Some(Event::SubagentEnded(task)),
        "task_updated" if is_over(&event["patch"]["status"]) => Some(Event::SubagentEnded(task)),
        other => Event::unknown(other),
    }
}

fn block_event(block: &Value, is_subagent: bool) -> Option<Event> {
    Some(match block["type"].as_str()? {
        "text" if is_subagent => Event::Reasoning(text(&block["text"])),
        "text" => Event::Message(text(&block["text"])),
        "thinking" => Event::Reasoning(text(&block["thinking"])),
        "tool_use" => Event::ToolCalled {
            id: text(&block["id"]),
            what: call(&block["name"], &block["input"]),
        },
        _ => return None,
    })
}

/// With paid overage, work goes on past a limit that reads as rejected.
fn limit(limit: &Value) -> Option<Event> {
    let resets_at = limit["resetsAt"]
        .as_u64()
        .map(|seconds| Timestamp::from_millis(seconds.saturating_mul(1000)));
    let fault = Fault { kind: Some(FailureKind::RateLimited), resets_at, ..Fault::default() };
    (limit["status"] == "rejected" && limit["isUsingOverage"] != true)
        .then_some(Event::FailureHint(fault))
}

fn category(error: &Value) -> Fault {
    let (kind, http_status) = match error.as_str().unwrap_or_default() {
        "rate_limit" => (Some(FailureKind::RateLimited), None),
        "authentication_failed" | "oauth_org_not_allowed" => (None, Some(401)),
        "billing_error" => (None, Some(402)),
        "model_not_found" => (None, Some(404)),
        _ => (None, None),
    };
    Fault { kind, http_status, ..Fault::default() }
}

fn result(event: &Value) -> Vec<Event> {
    let mut events = vec![Event::UsageReport(UsageReport::Turn(tokens(&event["usage"])))];
    if let Some(dollars) = event["total_cost_usd"].as_f64() {
        let tokens = event["modelUsage"].as_object().map(|models| {
            let kinds = ["inputTokens", "cacheCreationInputTokens", "outputTokens"];
            let counts = models.values().flat_map(|model| kinds.map(|kind| count(&model[kind])));
            counts.fold(0, u64::saturating_add)
        });
        events.push(Event::UsageReport(UsageReport::Cost {
            micros: (dollars * 1e6).round() as u64,
            tokens,
        }));
    }
    events.extend(list(&event["permission_denials"]).map(|denial| {
        Event::Notice(format!(
            "not permitted: {}",
            call(&denial["tool_name"], &denial["tool_input"])
        ))
    }));
    // The subtype can say success on a failure.
    let subtype = text(&event["subtype"]);
    if event["is_error"] != true && !subtype.starts_with("error") {
        let structured = Some(&event["structured_output"]).filter(|output| !output.is_null());
        let answer = structured
            .map(Value::to_string)
            .or_else(|| event["result"].as_str().map(str::to_owned));
        events.push(Event::Finished(answer));
        return events;
    }
    let parts = list(&event["errors"]).chain([&event["result"]]).filter_map(Value::as_str);
    let mut fault = Fault::with_message(parts.collect::<Vec<_>>().join("; "));
    fault.http_status = event["api_error_status"].as_u64();
    if subtype.starts_with("error_max_") {
        // A limit that its user set, on turns or on cost.
        fault = Fault { kind: Some(FailureKind::Failed), ..fault }.or(Fault::with_message(subtype));
    }
    events.push(Event::Failed(fault));
    events
}

fn tokens(counts: &Value) -> Usage {
    let [input, written, read, output] =
        ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens"]
            .map(|name| count(&counts[name]));
    usage(input.saturating_add(written), read, output)
}
