//! Claude Code: `claude --print --output-format stream-json`.

use std::time::Duration;

use dispatch_state::{Timestamp, Usage};
use serde_json::{Value, json};

use super::{
    Arguments, Description, MAX_REFUSED_ATTEMPTS, MCP_SERVER, MCP_TOOL_SECONDS, Options, Purpose,
};
use crate::belongings::Belongings;
use crate::event::{Category, Event, Fault, UsageReport};
use crate::fields::{call, content, count, digest, list, text, usage};

pub(super) const DESCRIPTION: Description = Description {
    name: "claude",
    reports_cost: true,
    mcp_refusal: None,
    how_to_sign_in: "sign in by running `claude`, or submit with a valid ANTHROPIC_API_KEY",
    forgets_its_turn_on_term: false,
    variables: &[
        ("CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS", "1"),
        // Or it kills its subagents ten minutes after its last turn, and reports success.
        ("CLAUDE_CODE_PRINT_BG_WAIT_CEILING_MS", "0"),
    ],
    belongings: Some(Belongings {
        folder: "~/.claude",
        folder_variable: Some("CLAUDE_CONFIG_DIR"),
        reads: &["CLAUDE.md", "agents", "commands", "plugins", "rules", "settings.json", "skills"],
        writes: &[".credentials.json", "projects/"],
        variables: &["ANTHROPIC_", "CLAUDE_"],
    }),
    arguments,
    events,
    text_events,
    exit_fault: |_| Fault::default(),
};

const BYPASS: &str = "--dangerously-skip-permissions";

/// The first two put work off until the program has gone. The last leaves the task's folder.
const BARRED_TOOLS: &str = "--disallowedTools=ScheduleWakeup,CronCreate,EnterWorktree";
/// A retry that is put off for this long is better waited for with the account parked.
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(20);

fn arguments(options: &Options, purpose: Purpose<'_>, words: &mut Arguments) {
    words.add(["--print"]);
    if purpose.wants_events() {
        words.add(["--output-format", "stream-json", "--verbose"]);
    }
    if let Purpose::Work { resume, cost_left, .. } = purpose {
        words.add([BARRED_TOOLS]);
        // It tells its cost only at the end of a turn.
        if let Some(micros) = cost_left.filter(|_| !options.sets(&["--max-budget-usd"])) {
            words.add(["--max-budget-usd", &(micros as f64 / 1e6).to_string()]);
        }
        match options.unrestricted {
            _ if options.sets(&["--permission-mode", BYPASS]) => {}
            true => words.add([BYPASS]),
            false => words.add(["--permission-mode", "acceptEdits"]),
        }
        if let [program, arguments @ ..] = &options.mcp_server[..] {
            let servers = json!({ "mcpServers": { MCP_SERVER: { "command": program, "args": arguments, "timeout": MCP_TOOL_SECONDS * 1000 } } });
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
            vec![Event::FailureHint(Fault {
                category: category(&event["error"]),
                ..Fault::with_message(message)
            })]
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

/// Under a ceiling that its user has set, this line is the only sign that it has killed a subagent.
fn text_events(line: String) -> Vec<Event> {
    let cut = line
        .starts_with("Background tasks still running")
        .then(|| Event::Failed(Fault::of(Category::WorkCutShort, "")));
    [Event::Notice(line)].into_iter().chain(cut).collect()
}

fn system(event: &Value) -> Option<Event> {
    let ended = |status: &Value| {
        let status =
            status.as_str().filter(|status| !["pending", "running", "paused"].contains(status))?;
        Some(Event::BackgroundEnded {
            id: text(&event["task_id"]),
            was_cut: ["stopped", "killed"].contains(&status),
        })
    };
    match event["subtype"].as_str().unwrap_or_default() {
        "init" => Some(Event::SessionStarted(text(&event["session_id"]))),
        "api_retry" => Some(retry(event)),
        "session_state_changed" => Some(Event::Busy(event["state"] != "idle")),
        // Any command that outlasts its timeout is moved there.
        "task_started" => Some(Event::BackgroundStarted(text(&event["task_id"]))),
        "task_notification" => ended(&event["status"]).or_else(|| ended(&"completed".into())),
        "task_updated" => ended(&event["patch"]["status"]).or(Some(Event::OtherProgress)),
        other => Event::unknown(other),
    }
}

/// Reads a retry, and fails the turn if the request was refused too often or is put off too long.
/// Left alone, Claude Code tries ten times, for up to nine minutes.
fn retry(event: &Value) -> Event {
    let (attempt, delay) =
        (count(&event["attempt"]), Duration::from_millis(count(&event["retry_delay_ms"])));
    let message = format!("retry {attempt} after an API error: {}", text(&event["error"]));
    let category = category(&event["error"]);
    let is_far = category.is_some() && delay >= LONGEST_RETRY_DELAY;
    match is_far || (category.is_some() && attempt >= MAX_REFUSED_ATTEMPTS) {
        true => Event::Failed(Fault {
            category,
            retry_after: is_far.then_some(delay),
            ..Fault::with_message(message)
        }),
        false => Event::Retrying(message),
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
            digest: digest(&block["name"], &block["input"]),
        },
        _ => return None,
    })
}

/// With paid overage, work goes on past a limit that reads as rejected.
fn limit(limit: &Value) -> Option<Event> {
    let resets_at = limit["resetsAt"]
        .as_u64()
        .map(|seconds| Timestamp::from_millis(seconds.saturating_mul(1000)));
    let fault = Fault { resets_at, ..Fault::of(Category::Limit, "") };
    (limit["status"] == "rejected" && limit["isUsingOverage"] != true)
        .then_some(Event::FailureHint(fault))
}

/// Reads Claude Code's name for an error. That says more than the HTTP status: a lack of credit
/// comes with 400.
pub(super) fn category(error: &Value) -> Option<Category> {
    Some(match error.as_str()? {
        "rate_limit" => Category::Limit,
        "overloaded" => Category::Overloaded,
        "billing_error" | "account_on_hold" => Category::NoCredit,
        "authentication_failed"
        | "oauth_org_not_allowed"
        | "verification_required"
        | "cloud_credential_error" => Category::Credentials,
        "model_not_found" => Category::UnknownModel,
        _ => return None,
    })
}

/// `usage` leaves subagents out, and `modelUsage` may or may not count from the session's start.
fn spending(event: &Value) -> Vec<UsageReport> {
    let micros = |dollars: f64| (dollars * 1e6).round() as u64;
    let of_model = |model: &Value| {
        let [input, written, read, output] =
            ["inputTokens", "cacheCreationInputTokens", "cacheReadInputTokens", "outputTokens"]
                .map(|name| count(&model[name]));
        let mut used = usage(input.saturating_add(written), read, output);
        used.cost_micros = model["costUSD"].as_f64().map(micros);
        used
    };
    let total = |models: &Value| {
        models.as_object().map(|models| models.values().map(of_model).sum::<Usage>())
    };
    if let Some(own) = total(&event["model_usage_since_last_result"]) {
        return vec![UsageReport::Turn(own)];
    }
    let all = total(&event["modelUsage"]).map(|all| all.tokens());
    let cost = event["total_cost_usd"]
        .as_f64()
        .map(|dollars| UsageReport::Cost { micros: micros(dollars), tokens: all });
    [UsageReport::Turn(tokens(&event["usage"]))].into_iter().chain(cost).collect()
}

fn result(event: &Value) -> Vec<Event> {
    let mut events = Vec::from_iter(spending(event).into_iter().map(Event::UsageReport));
    events.extend(
        list(&event["permission_denials"])
            .map(|denial| Event::Denied(call(&denial["tool_name"], &denial["tool_input"]))),
    );
    // The subtype can say success on a failure.
    let subtype = text(&event["subtype"]);
    if event["local_command"].is_string() && count(&event["num_turns"]) == 0 {
        events.push(Event::Failed(Fault::of(Category::LocalCommand, "")));
        return events;
    } else if event["is_error"] != true && !subtype.starts_with("error") {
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
        fault = fault.or(Fault::of(Category::OwnLimit, subtype));
    } else if event["stop_reason"] == "refusal" {
        fault.category = Some(Category::Refusal);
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
