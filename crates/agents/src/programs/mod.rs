//! The programs that are known: a file for each, with its command line and its events.

mod claude;
mod codex;
mod gemini;

use dispatch_state::Usage;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::event::{Event, Fault};
use crate::lines::Line;

/// The name that an agent knows Dogwatch's MCP server by.
const MCP_SERVER: &str = "dogwatch";

/// An agent's program whose command line and events are known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Program {
    /// Claude Code.
    Claude,
    /// Codex.
    Codex,
    /// Gemini CLI.
    Gemini,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Options {
    pub(crate) args: Vec<String>,
    pub(crate) model: Option<String>,
    pub(crate) unrestricted: bool,
    /// Its program and arguments; empty for none.
    pub(crate) mcp_server: Vec<String>,
}

#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    Work { resume: Option<&'a str> },
    Question,
}

impl Program {
    /// The name of its executable.
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
        }
    }

    /// Whether it says what a run has cost.
    pub fn reports_cost(self) -> bool {
        self == Self::Claude
    }

    /// Whether it can be handed an MCP server for one run. Gemini CLI reads servers only from its
    /// user's and its workspace's settings, and from files that belong to root.
    pub fn takes_mcp_server(self) -> bool {
        self != Self::Gemini
    }

    pub(crate) fn arguments(self, options: &Options, purpose: Purpose<'_>) -> Vec<String> {
        let mut words = Words::default();
        match self {
            Self::Claude => claude::arguments(options, purpose, &mut words),
            Self::Codex => codex::arguments(options, purpose, &mut words),
            Self::Gemini => gemini::arguments(options, purpose, &mut words),
        }
        words.0
    }

    /// The events in a line of standard output, or of a log.
    pub(crate) fn events(self, line: &Line<'_>) -> Vec<Event> {
        let bytes = line.bytes.trim_ascii();
        if !bytes.starts_with(b"{") {
            return self.complaint(line);
        } else if line.dropped > 0 {
            return vec![Event::Overlong];
        }
        let json = without_lone_surrogates(&String::from_utf8_lossy(bytes));
        match (self, serde_json::from_str::<Value>(&json)) {
            (Self::Claude, Ok(event)) if event["type"].is_string() => claude::events(&event),
            (Self::Codex, Ok(event)) if event["type"].is_string() => codex::events(&event),
            (Self::Gemini, Ok(event)) if event["type"].is_string() => gemini::events(&event),
            _ => self.complaint(line),
        }
    }

    /// The events in a line of prose, such as one of standard error.
    pub(crate) fn complaint(self, line: &Line<'_>) -> Vec<Event> {
        let text = String::from_utf8_lossy(line.bytes.trim_ascii_end()).into_owned();
        match self {
            _ if text.is_empty() => Vec::new(),
            Self::Gemini => gemini::complaint(text),
            Self::Claude | Self::Codex => vec![Event::Notice(text)],
        }
    }

    /// Gemini CLI takes TERM for a user's cancel, and erases the whole turn from its saved session.
    pub(crate) fn forgets_its_turn_on_term(self) -> bool {
        self == Self::Gemini
    }

    /// What its exit code says of a failure.
    pub(crate) fn fault_of(self, code: i32) -> Fault {
        match self {
            Self::Gemini => gemini::fault_of(code),
            Self::Claude | Self::Codex => Fault::default(),
        }
    }

    /// What to do when its credentials are refused.
    pub(crate) fn how_to_sign_in(self) -> &'static str {
        match self {
            Self::Claude => "sign in by running `claude`, or submit with a valid ANTHROPIC_API_KEY",
            Self::Codex => "run `codex login`, or submit with a valid key for its provider",
            Self::Gemini => "sign in by running `gemini`, or submit with a valid GEMINI_API_KEY",
        }
    }
}

impl Options {
    /// Whether the user's own arguments hold one of these flags.
    fn sets(&self, flags: &[&str]) -> bool {
        self.args
            .iter()
            .any(|word| word.split('=').next().is_some_and(|flag| flags.contains(&flag)))
    }
}

#[derive(Default)]
struct Words(Vec<String>);

impl Words {
    fn add<const COUNT: usize>(&mut self, words: [&str; COUNT]) {
        self.0.extend(words.map(str::to_owned));
    }

    /// All three programs spell the model's flag alike.
    fn add_model_and_args(&mut self, options: &Options) {
        options.model.iter().for_each(|model| self.add(["--model", model]));
        self.0.extend_from_slice(&options.args);
    }
}

/// Node.js cuts a string between the halves of an emoji, and prints the half as an escape for which
/// serde would refuse the whole event.
fn without_lone_surrogates(json: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let (mut mended, mut rest) = (String::with_capacity(json.len()), json);
    while let Some((plain, escape)) = rest.find('\\').map(|at| rest.split_at(at)) {
        let (length, is_lone) = match (unit(escape), escape.get(6..).and_then(unit)) {
            (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => (12, false),
            (Some(0xD800..0xE000), _) => (6, true),
            _ => (escape.ceil_char_boundary(2), false),
        };
        mended.extend([plain, if is_lone { "\u{fffd}" } else { &escape[..length] }]);
        rest = &escape[length..];
    }
    mended + rest
}

/// A field of another type than expected reads as empty, so no change of format is fatal.
fn text(field: &Value) -> String {
    field.as_str().unwrap_or_default().to_owned()
}

fn count(field: &Value) -> u64 {
    field.as_u64().unwrap_or(0)
}

fn list(field: &Value) -> impl Iterator<Item = &Value> {
    field.as_array().into_iter().flatten()
}

fn usage(input: u64, cached: u64, output: u64) -> Usage {
    let mut usage = Usage::default();
    (usage.input_tokens, usage.cached_tokens, usage.output_tokens) = (input, cached, output);
    usage
}

/// A tool's name, and the one argument that says most.
fn call(name: &Value, arguments: &Value) -> String {
    const TELLING: [&str; 7] =
        ["command", "file_path", "pattern", "path", "url", "query", "description"];
    match TELLING.iter().find_map(|key| arguments[key].as_str()) {
        Some(argument) => format!("{} {argument}", text(name)),
        None if arguments.is_null() => text(name),
        None => format!("{} {arguments}", text(name)),
    }
}

/// A tool's result, which is text or a list of blocks.
fn content(result: &Value) -> String {
    let blocks = || list(result).filter_map(|block| block["text"].as_str()).collect::<Vec<_>>();
    result.as_str().map_or_else(|| blocks().join("\n"), str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_an_emoji_does_not_spoil_its_event() {
        let json = r#""\ud83d\ude00 \ude00 \\ud83d \n é\ud83d""#;
        let text: String = serde_json::from_str(&without_lone_surrogates(json)).unwrap();
        assert_eq!(text, "😀 \u{fffd} \\ud83d \n é\u{fffd}");
    }

    #[test]
    fn every_spelling_of_a_sandbox_replaces_the_default() {
        for args in ["-sread-only", "-c sandbox_mode=read-only", "--config=sandbox_mode=read-only"]
        {
            let args = args.split(' ').map(Into::into).collect();
            let options = Options { args, ..Options::default() };
            let words = Program::Codex.arguments(&options, Purpose::Work { resume: None });
            assert!(!words.contains(&"workspace-write".into()), "{words:?}");
        }
    }
}
