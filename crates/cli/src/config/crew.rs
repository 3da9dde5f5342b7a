//! The `[agents.NAME]` and `[teams.NAME]` sections.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dispatcher::AgentLimits;
use serde::Deserialize;
use team_routing::{ProcessRouter, Router, Team};
use toml::{Spanned, Value};
use topology::definition::closest_name;
use topology::definition::limits::MAX_NAME_BYTES;

use super::values::Count;

/// The name of an agent or a team.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Name(pub(super) String);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `kind` and `command`")]
pub(super) struct AgentSection {
    kind: AgentKind,
    command: Program,
    #[serde(default)]
    args: Vec<String>,
    max_concurrent: Option<Count>,
    #[serde(rename = "account")]
    _account: Option<Account>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `members`")]
pub(super) struct TeamSection {
    members: Spanned<Vec<Spanned<String>>>,
    router: Option<Spanned<RouterChoice>>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
enum AgentKind {
    Command,
}

/// No value is one: the key is known, and refused.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
enum Account {}

/// A program and its arguments.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Program {
    path: String,
    arguments: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum RouterChoice {
    LeastBusy,
    Ordered,
    Agent(String),
    Command(Program),
}

type Agents = BTreeMap<Name, AgentSection>;

impl AgentSection {
    pub(super) fn argv(&self, folder: &Path) -> Vec<OsString> {
        match self.kind {
            AgentKind::Command => {
                self.command.argv(folder).chain(self.args.iter().map(Into::into)).collect()
            }
        }
    }

    pub(super) fn limits(&self) -> AgentLimits {
        let mut limits = AgentLimits::default();
        limits.max_concurrent = self.max_concurrent.map(|count| count.0);
        limits
    }
}

impl TeamSection {
    /// What is wrong with the agents that it names, and the byte of the file where that is.
    pub(super) fn fault(&self, agents: &Agents) -> Option<(usize, String)> {
        if self.members.get_ref().is_empty() {
            return Some((self.members.span().start, "a team needs at least one member".into()));
        }
        let members = self.members.get_ref().iter().map(|name| (name.span(), name.get_ref()));
        let router = self.router.as_ref().and_then(|router| match router.get_ref() {
            RouterChoice::Agent(name) => Some((router.span(), name)),
            _ => None,
        });
        let (span, name) =
            members.chain(router).find(|(_, name)| !agents.contains_key(name.as_str()))?;
        let advice = match closest_name(name, agents.keys().map(Borrow::borrow)) {
            Some(known) => format!("did you mean `{known}`?"),
            None => format!("describe it under `[agents.{name}]`"),
        };
        Some((span.start, format!("unknown agent `{name}`; {advice}")))
    }

    pub(super) fn team(&self, agents: &Agents, folder: &Path) -> Team {
        let slow = |router: ProcessRouter| Router::Slow(Arc::new(router.cwd(folder)));
        let router = match self.router.as_ref().map(Spanned::get_ref) {
            None | Some(RouterChoice::LeastBusy) => Router::LeastBusy,
            Some(RouterChoice::Ordered) => Router::Ordered,
            Some(RouterChoice::Agent(name)) => {
                let agent = agents.get(name.as_str());
                slow(ProcessRouter::agent(agent.into_iter().flat_map(|agent| agent.argv(folder))))
            }
            Some(RouterChoice::Command(program)) => {
                slow(ProcessRouter::command(program.argv(folder)))
            }
        };
        Team::new(self.members.get_ref().iter().map(Spanned::get_ref), router)
    }
}

impl Program {
    /// As in a shell, a name without a slash is looked for on `PATH`.
    fn argv(&self, folder: &Path) -> impl Iterator<Item = OsString> {
        let path: PathBuf = match self.path.contains('/') {
            true => folder.join(&self.path).components().collect(),
            false => self.path.clone().into(),
        };
        [path.into()].into_iter().chain(self.arguments.iter().map(Into::into))
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let fits = |letter: char| letter.is_alphanumeric() || "_-.".contains(letter);
        if name.is_empty() || name.len() > MAX_NAME_BYTES || !name.chars().all(fits) {
            return Err(format!(
                "a name is 1 to {MAX_NAME_BYTES} letters, digits, `_`, `-` and `.`"
            ));
        }
        Ok(Self(name))
    }
}

impl TryFrom<String> for AgentKind {
    type Error = String;

    fn try_from(kind: String) -> Result<Self, String> {
        match kind.as_str() {
            "command" => Ok(Self::Command),
            "claude" | "codex" | "gemini" => Err(format!(
                "agents of kind `{kind}` are not supported yet; use `kind = \"command\"`, with a `command` that reads the prompt on standard input"
            )),
            _ => Err(format!("unknown kind `{kind}`; did you mean `command`?")),
        }
    }
}

impl TryFrom<Value> for Account {
    type Error = &'static str;

    fn try_from(_: Value) -> Result<Self, Self::Error> {
        Err("`account` is not supported yet; remove it")
    }
}

impl TryFrom<Value> for Program {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value.try_into::<Vec<String>>().unwrap_or_default().split_first() {
            Some((path, arguments)) if !path.is_empty() => {
                Ok(Self { path: path.clone(), arguments: arguments.to_vec() })
            }
            _ => Err(
                "expected a list of a program and its arguments, as in [\"./my-agent\", \"--fast\"]",
            ),
        }
    }
}
