//! The `[teams.NAME]` sections, and the names and programs that they share with agents.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agents::Agent;
use serde::Deserialize;
use team_routing::{ProcessRouter, Router, Team};
use toml::{Spanned, Value};
use topology::definition::closest_name;

use super::Place;
use super::agent::AgentSection;

const MAX_NAME_BYTES: usize = 100;

/// The name of an agent or a team.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Name(pub(super) String);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `members`")]
pub(super) struct TeamSection {
    members: Spanned<Vec<Spanned<String>>>,
    router: Option<Spanned<RouterChoice>>,
}

/// A program and its arguments.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Program {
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

type Agents = BTreeMap<Name, Spanned<AgentSection>>;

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
                let agent = agents
                    .get(name.as_str())
                    .map(|agent| agent.get_ref().agent(folder, Place::Here));
                slow(ProcessRouter::agent(agent.iter().flat_map(Agent::argv_for_a_question)))
            }
            Some(RouterChoice::Command(program)) => {
                slow(ProcessRouter::command(program.argv(folder)))
            }
        };
        Team::new(self.members.get_ref().iter().map(Spanned::get_ref), router)
    }
}

impl Program {
    /// As in a shell, a name without a slash is looked for on `PATH`, and `~/` is the user's home.
    pub(super) fn argv(&self, folder: &Path) -> impl Iterator<Item = OsString> {
        let path: PathBuf = match self.path.strip_prefix("~/").zip(std::env::home_dir()) {
            Some((below, home)) => home.join(below.trim_start_matches('/')),
            None if self.path.contains('/') => folder.join(&self.path).components().collect(),
            None => self.path.clone().into(),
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
