//! Codex: `codex exec --json`.

use std::path::PathBuf;

use serde_json::Value;

use super::{Arguments, Description, MCP_SERVER, MCP_TOOL_SECONDS, Options, Purpose};
use crate::belongings::Belongings;
use crate::event::{Event, Fault, UsageReport};
use crate::fields::{call, content, count, digest, list, text, usage};
use crate::surroundings::Surroundings;

pub(super) const DESCRIPTION: Description = Description {
    name: "codex",
    reports_cost: false,
    mcp_refusal: None,
    how_to_sign_in: "run `codex login`, or submit with a valid key for its provider",
    forgets_its_turn_on_term: false,
    variables: &[],
    belongings: Some(Belongings {
        folder: "~/.codex",
        folder_variable: Some("CODEX_HOME"),
        reads: &["AGENTS.md", "config.toml", "prompts", "rules"],
        writes: &["auth.json", "sessions/"],
        variables: &["CODEX_", "OPENAI_"],
    }),
    arguments,
    events,
    text_events: |line| vec![Event::Notice(line)],
    exit_fault: |_| Fault::default(),
};

const BYPASS: &str = "--dangerously-bypass-approvals-and-sandbox";
const SANDBOX_FLAGS: [&str; 5] = ["--sandbox", "--approve-for-me", "--full-auto", "--yolo", BYPASS];

fn arguments(options: &Options, purpose: Purpose<'_>, words: &mut Arguments) {
    words.add(["exec"]);
    if purpose.wants_events() {
        words.add(["--json"]);
    }
    if !options.sets(&["--skip-git-repo-check"]) {
        words.add(["--skip-git-repo-check"]);
    }
    let spells_a_sandbox = |word: &String| word.starts_with("-s") || word.contains("sandbox_mode=");
    match purpose {
        _ if options.sets(&SANDBOX_FLAGS) || options.args.iter().any(spells_a_sandbox) => {}
        Purpose::Question { .. } => words.add(["--sandbox", "read-only"]),
        Purpose::Work { .. } if options.unrestricted => words.add([BYPASS]),
        Purpose::Work { around: Some(around), .. } if is_set_to_read_only(options, around) => {
            words.add(["--sandbox", "read-only"])
        }
        Purpose::Work { .. } => words.add(["--sandbox", "workspace-write"]),
    }
    if let (Purpose::Work { .. }, [program, arguments @ ..]) = (purpose, &options.mcp_server[..]) {
        // A server gets only the variables that are listed. A JSON string is a TOML one too.
        for setting in [
            format!("command={}", Value::from(program.as_str())),
            format!("args={}", Value::from(arguments)),
            r#"env_vars=["DOGWATCH_CACERT","DOGWATCH_HOME","DOGWATCH_RUN_TOKEN","DOGWATCH_TASK","DOGWATCH_URL"]"#.to_owned(),
            r#"default_tools_approval_mode="approve""#.to_owned(),
            format!("tool_timeout_sec={MCP_TOOL_SECONDS}"),
        ] {
            words.add(["--config", &format!("mcp_servers.{MCP_SERVER}.{setting}")]);
        }
    }
    // Before `resume`, which takes few of the flags of `exec`.
    words.add_model_and_args(options);
    if let Purpose::Work { resume: Some(session), .. } = purpose {
        words.add(["resume", session]);
    }
    words.add(["-"]);
}

/// True if Codex's config files choose the read-only sandbox, which our default flag would
/// otherwise widen. False for a remote run, since a node's files cannot be seen from here.
fn is_set_to_read_only(options: &Options, around: &Surroundings<'_>) -> bool {
    let home = around
        .variable("CODEX_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(PathBuf::from(around.variable("HOME")?).join(".codex")));
    let read = |file: PathBuf| toml::from_str::<Value>(&std::fs::read_to_string(file).ok()?).ok();
    let in_home = |name: &str| read(around.folder().join(home.as_ref()?).join(name));
    let own = in_home("config.toml").unwrap_or_default();
    let mut args = options
        .args
        .iter()
        .flat_map(|word| word.splitn(2, '='))
        .skip_while(|word| !["-p", "--profile"].contains(word));
    let profile = args.nth(1).or(own["profile"].as_str());
    let of_profile = profile.map(|name| {
        in_home(&format!("{name}.config.toml")).unwrap_or_else(|| own["profiles"][name].clone())
    });
    let chosen = of_profile
        .as_ref()
        .and_then(|it| it["sandbox_mode"].as_str())
        .or(own["sandbox_mode"].as_str());
    let project = read(around.folder().join(".codex/config.toml")).unwrap_or_default();
    !around.launch.run.is_remote()
        && (chosen == Some("read-only") || project["sandbox_mode"] == "read-only")
}

fn events(event: &Value) -> Vec<Event> {
    match event["type"].as_str().unwrap_or_default() {
        "thread.started" => vec![Event::SessionStarted(text(&event["thread_id"]))],
        "item.started" => vec![started(&event["item"]).unwrap_or(Event::OtherProgress)],
        "item.completed" => completed(&event["item"]),
        "turn.completed" => {
            let [input, cached, output] = ["input_tokens", "cached_input_tokens", "output_tokens"]
                .map(|name| count(&event["usage"][name]));
            let total = usage(input.saturating_sub(cached), cached, output);
            vec![Event::UsageReport(UsageReport::Session(total)), Event::Finished(None)]
        }
        "turn.failed" => vec![Event::Failed(fault(&event["error"]["message"]))],
        // Never the end, whatever it says: `turn.failed` is.
        "error" => {
            vec![
                Event::Retrying(text(&event["message"])),
                Event::FailureHint(fault(&event["message"])),
            ]
        }
        other => Event::unknown(other).into_iter().collect(),
    }
}

fn started(item: &Value) -> Option<Event> {
    let what = match item["type"].as_str()? {
        "command_execution" => text(&item["command"]),
        "mcp_tool_call" | "collab_tool_call" => call(&item["tool"], &item["arguments"]),
        "web_search" => format!("search {}", text(&item["query"])),
        "file_change" => {
            let change =
                |change: &Value| format!("{} {}", text(&change["kind"]), text(&change["path"]));
            list(&item["changes"]).map(change).collect::<Vec<_>>().join(", ")
        }
        _ => return None,
    };
    // Of a change it names only the files.
    let digest =
        digest(&what.as_str().into(), &item["arguments"]).filter(|_| item["type"] != "file_change");
    Some(Event::ToolCalled { id: text(&item["id"]), what, digest })
}

fn completed(item: &Value) -> Vec<Event> {
    // Some kinds of call are told only once they are over.
    if let Some(called) = started(item) {
        let output = text(&item["aggregated_output"])
            + &content(&item["result"]["content"])
            + &text(&item["error"]["message"]);
        let failed = item["status"] == "failed" || item["status"] == "declined";
        return vec![called, Event::ToolReturned { id: text(&item["id"]), output, failed }];
    }
    vec![match item["type"].as_str().unwrap_or_default() {
        "agent_message" => Event::Message(text(&item["text"])),
        "reasoning" => Event::Reasoning(text(&item["text"])),
        "error" => Event::Notice(text(&item["message"])),
        _ => Event::OtherProgress,
    }]
}

/// The status is in the prose, as "unexpected status 401" or "last status: 429".
fn fault(message: &Value) -> Fault {
    let message = text(message);
    let after = message.split_once("status").map(|(_, rest)| rest.trim_start_matches([':', ' ']));
    let http_status = after.and_then(|rest| rest.get(..3)?.parse().ok());
    Fault { http_status, ..Fault::with_message(message) }
}
