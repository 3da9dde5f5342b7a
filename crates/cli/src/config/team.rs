//! The `[teams.NAME]` sections.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use team_routing::{ProcessRouter, Router, Team};
use toml::Spanned;
use topology::definition::closest_name;

use super::agent::{AgentSection, Place};
use super::names::{CommandLine, Name};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `members`")]
pub(super) struct TeamSection {
    members: Spanned<Vec<Spanned<String>>>,
    router: Option<Spanned<RouterChoice>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum RouterChoice {
    LeastBusy,
    Ordered,
    Agent(String),
    Command(CommandLine),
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
        let is_confined =
            |name: &str| agents.get(name).is_some_and(|it| it.get_ref().limits().sandbox.is_some());
        if let Some((span, name)) = router.as_ref().filter(|(_, name)| is_confined(name)) {
            return Some((
                span.start,
                format!(
                    "a router runs in no sandbox, and `{name}` has one; give the router an agent of its own"
                ),
            ));
        }
        let (span, name) =
            members.chain(router).find(|(_, name)| !agents.contains_key(name.as_str()))?;
        let advice = match closest_name(name, agents.keys().map(Borrow::borrow)) {
            Some(known) => format!("did you mean `{known}`?"),
            None => format!("describe it under `[agents.{name}]`"),
        };
        Some((span.start, format!("unknown agent `{name}`; {advice}")))
    }

    pub(super) fn team(&self, agents: &Agents, folder: &Path) -> Team {
        let router = match self.router.as_ref().map(Spanned::get_ref) {
            None | Some(RouterChoice::LeastBusy) => Router::LeastBusy,
            Some(RouterChoice::Ordered) => Router::Ordered,
            Some(RouterChoice::Agent(name)) => {
                agents.get(name.as_str()).map_or(Router::LeastBusy, |section| {
                    let agent = section.get_ref().agent(folder, Place::Here);
                    Router::Slow(Arc::new(service::AgentRouter::new(name, agent, folder)))
                })
            }
            Some(RouterChoice::Command(program)) => {
                Router::Slow(Arc::new(ProcessRouter::command(program.argv(folder)).cwd(folder)))
            }
        };
        Team::new(self.members.get_ref().iter().map(Spanned::get_ref), router)
    }
}
