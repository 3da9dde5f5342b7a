//! Gemini CLI: `gemini --output-format stream-json`.

use serde_json::Value;

use super::{Arguments, Description, MAX_REFUSED_ATTEMPTS, Options, Purpose};
use crate::belongings::Belongings;
use crate::event::{Category, Event, Fault, UsageReport};
use crate::fields::{call, count, digest, text, usage};

pub(super) const DESCRIPTION: Description = Description {
    name: "gemini",
    reports_cost: false,
    // It reads servers only from its user's and its workspace's settings, and from root's files.
    mcp_refusal: Some(
        "Gemini CLI takes servers only from its own settings; remove `mcp`, and add `dogwatch mcp` there with `gemini mcp add`",
    ),
    how_to_sign_in: "sign in by running `gemini`, or submit with a valid GEMINI_API_KEY",
    // It takes TERM for a user's cancel.
    forgets_its_turn_on_term: true,
    variables: &[],
    belongings: Some(Belongings {
        folder: "~/.gemini",
        folder_variable: None,
        reads: &[
            ".env",
            "GEMINI.md",
            "commands",
            "extensions",
            "google_accounts.json",
            "settings.json",
        ],
        writes: &["oauth_creds.json", "tmp/"],
        variables: &["GEMINI_", "GOOGLE_API_KEY"],
    }),
    arguments,
    events,
    text_events,
    exit_fault,
};

const APPROVAL_FLAGS: [&str; 3] = ["--approval-mode", "-y", "--yolo"];
/// A run that has sent fewer has filled no model's context.
const FEWEST_TOKENS_TO_OVERFLOW: u64 = 200_000;

fn arguments(options: &Options, purpose: Purpose<'_>, words: &mut Arguments) {
    // In a folder that it has not been told to trust, it will not work headless.
    words.add(["--skip-trust"]);
    if purpose.wants_events() {
        words.add(["--output-format", "stream-json"]);
    }
    if let Purpose::Work { resume, .. } = purpose {
        if !options.sets(&APPROVAL_FLAGS) {
            words.add(["--approval-mode", if options.unrestricted { "yolo" } else { "auto_edit" }]);
        }
        resume.iter().for_each(|session| words.add(["--resume", session]));
    }
    words.add_model_and_args(options);
}

fn events(event: &Value) -> Vec<Event> {
    let id = text(&event["tool_id"]);
    match event["type"].as_str().unwrap_or_default() {
        "init" => vec![Event::SessionStarted(text(&event["session_id"]))],
        "message" if event["role"] == "assistant" => {
            vec![Event::MessagePart(text(&event["content"]))]
        }
        "tool_use" => {
            let (name, arguments) = (&event["tool_name"], &event["parameters"]);
            vec![Event::ToolCalled {
                id,
                what: call(name, arguments),
                digest: digest(name, arguments),
            }]
        }
        "tool_result" => {
            let output = event["output"].as_str().or(event["error"]["message"].as_str());
            let output = output.unwrap_or_default().to_owned();
            vec![Event::ToolReturned { id, output, failed: event["status"] == "error" }]
        }
        "error" if event["severity"] == "error" => {
            vec![Event::Error(Fault::with_message(text(&event["message"])))]
        }
        // Only a warning, after which it reports success.
        "error" if text(&event["message"]).starts_with("Loop detected, stopping") => {
            vec![Event::Error(Fault::of(Category::Loop, text(&event["message"])))]
        }
        "error" => vec![Event::Notice(text(&event["message"]))],
        "result" => {
            let [total, input, cached, output] =
                ["total_tokens", "input_tokens", "cached", "output_tokens"]
                    .map(|name| count(&event["stats"][name]));
            // Only the total includes reasoning.
            let output = output.max(total.saturating_sub(input));
            let spent = UsageReport::Turn(usage(input.saturating_sub(cached), cached, output));
            let end = match event["status"].as_str() {
                Some("success") => Event::Finished(None),
                _ => Event::Failed(Fault::with_message(text(&event["error"]["message"]))),
            };
            // When its next request would not fit, it stops without a word, and calls that success.
            let was_never_answered = event["stats"]["input_tokens"] == 0;
            let may_be_full = input >= FEWEST_TOKENS_TO_OVERFLOW || was_never_answered;
            let overflow = (may_be_full && event["status"] == "success").then(|| {
                Event::ErrorUnlessAnswered(Fault::of(
                    Category::Overflow,
                    "nothing, in place of an answer",
                ))
            });
            [Event::UsageReport(spent)].into_iter().chain(overflow).chain([end]).collect()
        }
        other => Event::unknown(other).into_iter().collect(),
    }
}

/// It tells of its retries on standard error alone: "Attempt 2 failed with status 429. Retrying…".
fn text_events(line: String) -> Vec<Event> {
    let attempt = || {
        let (number, why) = line.strip_prefix("Attempt ")?.split_once(" failed")?;
        Some((number.parse::<u64>().ok()?, why))
    };
    match attempt() {
        Some((MAX_REFUSED_ATTEMPTS.., why)) if why.contains("429") || why.contains("quota") => {
            vec![Event::Failed(Fault { http_status: Some(429), ..Fault::with_message(line) })]
        }
        Some((MAX_REFUSED_ATTEMPTS.., why)) if why.contains("status 503") => {
            vec![Event::Failed(Fault::of(Category::Overloaded, line))]
        }
        Some(_) => vec![Event::Retrying(line)],
        None => vec![Event::Notice(line)],
    }
}

/// It exits with a code of its own, or with the HTTP status modulo 256.
fn exit_fault(code: i32) -> Fault {
    let (category, http_status) = match code {
        41 => (None, Some(401)),
        // Bad input, sandbox, settings; an untrusted folder.
        42 | 44 | 52 | 55 => (Some(Category::Settings), None),
        // Its limit on turns.
        53 => (Some(Category::OwnLimit), None),
        144 | 145 | 147 | 148 | 173 => (None, Some(u64::from(code.unsigned_abs()) + 256)),
        _ => (None, None),
    };
    Fault { category, http_status, ..Fault::default() }
}
