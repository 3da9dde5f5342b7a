//! Answering a request for permission. Nothing is granted but by a rule here, or by a person.

use std::path::{Component, Path, PathBuf};

use agent_client_protocol::v1::schema::{
    PermissionOption, PermissionOptionKind as Kind, RequestPermissionOutcome,
    RequestPermissionResponse, SelectedPermissionOutcome,
};
use serde_json::Value;

use crate::report::Report;
use crate::session::MCP_SERVER;
use crate::{Host, Options, Permissions};

/// An edit to one of these would let an agent run code, or grant itself more.
const GUARDED: [&str; 9] = [
    ".git",
    ".claude",
    ".codex",
    ".gemini",
    ".opencode",
    ".mcp.json",
    ".dogwatch.toml",
    "opencode.json",
    "opencode.jsonc",
];
/// A request that cannot be shown whole is refused, since a person would allow what they had not seen.
const MAX_SHOWN_BYTES: usize = 48 << 10;

const ALLOW: &str = "allow";
const ALWAYS: &str = "always";
const DENY: &str = "deny";

/// `call` is all that is known of the tool call. Also returns whether it is granted.
pub(crate) async fn decide(
    call: &Value,
    offered: &[PermissionOption],
    options: &Options,
    host: &impl Host,
) -> (RequestPermissionResponse, bool) {
    let find = |kind| offered.iter().find(|option| option.kind == kind);
    let (once, always) = (find(Kind::AllowOnce), find(Kind::AllowAlways));
    let is_its_own_business = || {
        stays_within(call, &std::env::current_dir().unwrap_or_default())
            || (!options.mcp_server.is_empty() && is_a_tool_of_ours(call))
    };
    let question = describe(call);
    let granted = match options.permissions {
        Permissions::None => None,
        Permissions::Allow => once.or(always),
        _ if once.is_some() && is_its_own_business() => once,
        Permissions::Ask if question.len() <= MAX_SHOWN_BYTES => {
            let choices = [once.map(|_| ALLOW), always.map(|_| ALWAYS), Some(DENY)]
                .into_iter()
                .flatten()
                .map(Into::into)
                .collect();
            Report::Asked { text: question.clone() }.write();
            let answer = host.ask(question, choices, true).await;
            Report::Told { text: answer.clone().unwrap_or(DENY.into()) }.write();
            match answer.as_deref() {
                Some(ALLOW) => once,
                Some(ALWAYS) => always,
                _ => None,
            }
        }
        Permissions::Ask | Permissions::Deny => None,
    };
    if granted.is_none() {
        Report::Denied { text: call["title"].as_str().unwrap_or("a tool").into() }.write();
    }
    let response = RequestPermissionResponse::new(
        match granted.or(find(Kind::RejectOnce)).or(find(Kind::RejectAlways)) {
            Some(option) => RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(
                option.option_id.clone(),
            )),
            None => RequestPermissionOutcome::Cancelled,
        },
    );
    (response, granted.is_some())
}

/// The title may be the agent's own wording, so the input is shown too.
fn describe(call: &Value) -> String {
    let title = call["title"].as_str().unwrap_or("a tool");
    let mut lines = vec![format!("Allow this? {title}")];
    let mut input = call["rawInput"].clone();
    if let Some(command) = input["command"].as_str().map(String::from) {
        input.as_object_mut().map(|fields| fields.remove("command"));
        lines.extend(Some(command).filter(|command| command != title));
    }
    match input {
        Value::Null => {}
        Value::Object(fields) if fields.is_empty() => {}
        Value::String(text) => lines.push(text),
        other => lines.push(format!("{other:#}")),
    }
    lines.extend(paths(call).map(|path| format!("on {path}")));
    lines.join("\n")
}

fn paths(call: &Value) -> impl Iterator<Item = &str> {
    let places =
        ["locations", "content"].into_iter().filter_map(|name| call[name].as_array()).flatten();
    std::collections::BTreeSet::from_iter(places.filter_map(|place| place["path"].as_str()))
        .into_iter()
}

/// True for a read or an edit, all of whose files really lie in the folder.
fn stays_within(call: &Value, folder: &Path) -> bool {
    let is_inside = |path: &str| {
        let within = real(&folder.join(path))
            .and_then(|path| Some(path.strip_prefix(folder).ok()?.to_owned()));
        !path.starts_with('~')
            && within.is_some_and(|rest| {
                !rest.iter().any(|part| GUARDED.iter().any(|name| part == *name))
            })
    };
    // Codex names where a file moves to only in its diff, and leaves out a diff that is too large.
    let count = |name: &str| call[name].as_array().map_or(0, Vec::len);
    let is_known = call["kind"] != "edit"
        || !call["rawInput"].is_null()
        || count("content") >= count("locations");
    // A list that was too long to keep has become text.
    matches!(call["kind"].as_str(), Some("read" | "search" | "edit"))
        && is_known
        && !call["locations"].is_string()
        && !call["content"].is_string()
        && paths(call).next().is_some()
        && paths(call).all(is_inside)
}

/// Follows links as far as the path exists. `None` if what is left could lead anywhere.
fn real(path: &Path) -> Option<PathBuf> {
    let existing = path.ancestors().find(|part| part.symlink_metadata().is_ok())?;
    let rest = path
        .strip_prefix(existing)
        .ok()
        .filter(|rest| rest.components().all(|part| matches!(part, Component::Normal(_))))?;
    Some(existing.canonicalize().ok()?.join(rest))
}

/// Each agent names an MCP server's tool in its own way. A command's title is the model's to choose, so none counts.
fn is_a_tool_of_ours(call: &Value) -> bool {
    let (name, title) =
        (call["name"].as_str().unwrap_or_default(), call["title"].as_str().unwrap_or_default());
    let is_a_command = call["kind"] == "execute" || !call["rawInput"]["command"].is_null();
    let is_codexs = call["rawInput"]["server"] == MCP_SERVER
        && call["rawInput"].as_object().is_some_and(|it| {
            it.keys().all(|key| ["server", "tool", "arguments"].contains(&key.as_str()))
        })
        && call["rawInput"]["tool"]
            .as_str()
            .is_some_and(|tool| title == format!("{MCP_SERVER}: {tool}"));
    let id = call["toolCallId"].as_str().unwrap_or_default();
    let is_geminis = call["kind"] == "other"
        && title
            .split_once('(')
            .is_some_and(|(tool, _)| id.starts_with(&format!("mcp_{MCP_SERVER}_{tool}__")));
    is_codexs
        || (!is_a_command && (name.starts_with(&format!("mcp__{MCP_SERVER}__")) || is_geminis))
}
