//! The known agent programs. Each has one file, which holds its [`Description`].

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Permissions;
use crate::belongings::Belongings;
use crate::event::{Event, Fault};
use crate::lines::Line;
use crate::surroundings::Surroundings;

/// The name that an agent knows Dogwatch's MCP server by.
const MCP_SERVER: &str = "dogwatch";
/// Programs give a tool about a minute, and waiting for subtasks can take all night.
const MCP_TOOL_SECONDS: u64 = 24 * 60 * 60;
/// A program is stopped after this many refused requests, while another agent could be working.
const MAX_REFUSED_ATTEMPTS: u64 = 3;

/// Declares each program's module, and its variant of [`Program`].
macro_rules! programs {
    ($($variant:ident in $module:ident: $title:literal,)*) => {
        $(mod $module;)*

        /// An agent program whose command line and events Dogwatch knows.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "lowercase")]
        #[non_exhaustive]
        pub enum Program {
            $(#[doc = $title] $variant,)*
        }

        impl Program {
            /// Every known program.
            #[doc(hidden)]
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub(crate) fn description(self) -> &'static Description {
                match self {
                    $(Self::$variant => &$module::DESCRIPTION,)*
                }
            }
        }
    };
}

// Logs store a variant's name, so none may be renamed.
programs! {
    Claude in claude: "Claude Code.",
    Codex in codex: "Codex.",
    Gemini in gemini: "Gemini CLI.",
    Acp in acp: "Any agent that speaks the Agent Client Protocol.",
}

/// All that Dogwatch knows about one agent program.
pub(crate) struct Description {
    /// The name of its executable, which is also its `kind` in the config.
    name: &'static str,
    /// Whether its events say what a run has cost.
    reports_cost: bool,
    /// Why it cannot be given an MCP server, and what to do instead. `None` if it can.
    mcp_refusal: Option<&'static str>,
    /// What a user should do when its credentials are refused.
    pub(crate) how_to_sign_in: &'static str,
    /// Whether TERM makes it erase the turn from its saved session, so that KILL does less harm.
    pub(crate) forgets_its_turn_on_term: bool,
    /// The variables that it gets, unless its task sets them.
    pub(crate) variables: &'static [(&'static str, &'static str)],
    /// What of its own it needs in a sandbox. `None` if that depends on its command.
    pub(crate) belongings: Option<Belongings>,
    /// Writes its arguments. The prompt comes on standard input.
    arguments: fn(&Options, Purpose<'_>, &mut Arguments),
    /// Reads one line of its output that is a JSON object with a `type`.
    events: fn(&Value) -> Vec<Event>,
    /// Reads any other line, such as one of standard error.
    text_events: fn(String) -> Vec<Event>,
    /// Reads what its exit code says about a failure.
    pub(crate) exit_fault: fn(i32) -> Fault,
}

/// The user's settings for one agent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Options {
    pub(crate) args: Vec<String>,
    pub(crate) model: Option<String>,
    pub(crate) unrestricted: bool,
    /// Its program and arguments; empty for none.
    pub(crate) mcp_server: Vec<String>,
    pub(crate) permissions: Permissions,
    pub(crate) mode: Option<String>,
}

/// Whether the program is started to work on a task, or only to answer one question.
#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    Work {
        resume: Option<&'a str>,
        cost_left: Option<u64>,
        tokens_left: Option<u64>,
        around: Option<&'a Surroundings<'a>>,
    },
    Question {
        with_events: bool,
    },
}

impl Purpose<'_> {
    fn wants_events(self) -> bool {
        !matches!(self, Self::Question { with_events: false })
    }
}

impl Program {
    /// Returns the name of the program's executable.
    pub fn name(self) -> &'static str {
        self.description().name
    }

    /// Returns true if the program reports what a run has cost.
    pub fn reports_cost(self) -> bool {
        self.description().reports_cost
    }

    /// Returns true if the program can be given an MCP server for one run.
    pub fn takes_mcp_server(self) -> bool {
        self.mcp_refusal().is_none()
    }

    /// Says why the program cannot be given an MCP server, and what to do instead.
    #[doc(hidden)]
    pub fn mcp_refusal(self) -> Option<&'static str> {
        self.description().mcp_refusal
    }

    pub(crate) fn arguments(self, options: &Options, purpose: Purpose<'_>) -> Vec<String> {
        let mut words = Arguments::default();
        (self.description().arguments)(options, purpose, &mut words);
        words.0
    }

    /// The events in a line of standard output, or of a log.
    pub(crate) fn events(self, line: &Line<'_>) -> Vec<Event> {
        let bytes = line.bytes.trim_ascii();
        if !bytes.starts_with(b"{") {
            return self.text_events(line);
        } else if line.dropped > 0 {
            return vec![Event::Overlong];
        }
        let json = without_lone_surrogates(&String::from_utf8_lossy(bytes));
        match serde_json::from_str::<Value>(&json) {
            Ok(event) if event["type"].is_string() => (self.description().events)(&event),
            _ => self.text_events(line),
        }
    }

    /// The events in a line of prose, such as one of standard error.
    pub(crate) fn text_events(self, line: &Line<'_>) -> Vec<Event> {
        let text = String::from_utf8_lossy(line.bytes.trim_ascii_end()).into_owned();
        if text.is_empty() { Vec::new() } else { (self.description().text_events)(text) }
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
struct Arguments(Vec<String>);

impl Arguments {
    fn add<const COUNT: usize>(&mut self, words: [&str; COUNT]) {
        self.0.extend(words.map(str::to_owned));
    }

    /// Adds `--model`, as most programs spell it, and then the user's own arguments.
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
            let words = Program::Codex.arguments(
                &options,
                Purpose::Work { resume: None, cost_left: None, tokens_left: None, around: None },
            );
            assert!(!words.contains(&"workspace-write".into()), "{words:?}");
        }
    }
}
