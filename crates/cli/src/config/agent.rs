//! The `[agents.NAME]` sections.

use std::path::Path;

use agents::{Agent, Permissions, Program};
use dispatcher::AgentLimits;
use serde::Deserialize;
use toml::{Spanned, Value};

use super::key::offset;
use super::mcp_flags;
use super::names::{CommandLine, Name};
use super::values::{Amount, Count, Dollars, Interval};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `kind`")]
pub(super) struct AgentSection {
    kind: Kind,
    command: Option<CommandLine>,
    #[serde(default)]
    args: Vec<String>,
    model: Option<Spanned<Model>>,
    unrestricted: Option<Spanned<bool>>,
    mcp: Option<Spanned<Mcp>>,
    max_concurrent: Option<Count>,
    account: Option<Name>,
    daily_runs: Option<Amount>,
    daily_tokens: Option<Spanned<Amount>>,
    daily_cost: Option<Spanned<Dollars>>,
    task_tokens: Option<Spanned<Amount>>,
    task_cost: Option<Spanned<Dollars>>,
    permissions: Option<Spanned<Permissions>>,
    mode: Option<Spanned<String>>,
    start_timeout: Option<Spanned<Interval>>,
    #[serde(default)]
    sandbox: runtime::SandboxSetting,
}

/// Where an agent runs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    Here,
    #[cfg_attr(not(feature = "nomad"), expect(dead_code))]
    Node,
}

/// A known program, or `None` for `command`.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Kind(Option<Program>);

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Model(String);

/// The flags of `dogwatch mcp`, if the agent is to have it.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Mcp(Option<Vec<String>>);

impl AgentSection {
    /// A key that its kind could not honour, and the byte of the file where that is.
    pub(super) fn fault(section: &Spanned<Self>) -> Option<(usize, String)> {
        let (start, agent) = (section.span().start, section.get_ref());
        let faults = match agent.kind.0 {
            None => vec![
                (
                    agent.command.is_none().then_some(start),
                    "an agent of this kind needs a `command`",
                ),
                (offset(&agent.model), "an agent of kind `command` takes no `model`; use `args`"),
                (
                    offset_if_on(&agent.unrestricted),
                    "an agent of kind `command` has no limits of its own to turn off; use `args`",
                ),
                (
                    offset(&agent.mcp).filter(|_| agent.mcp_flags().is_some()),
                    "an agent of kind `command` is handed no server; it can start `dogwatch mcp` itself",
                ),
                (
                    offset(&agent.daily_tokens).or(offset(&agent.task_tokens)),
                    "an agent of kind `command` reports no tokens; use `daily_runs`",
                ),
                (
                    offset(&agent.daily_cost).or(offset(&agent.task_cost)),
                    "an agent of kind `command` reports no cost; use `daily_runs`",
                ),
            ],
            Some(program) => vec![
                (
                    offset(&agent.daily_cost)
                        .or(offset(&agent.task_cost))
                        .filter(|_| !program.reports_cost()),
                    "an agent of this kind reports no cost; limit its tokens, or use `daily_runs`",
                ),
                (
                    offset(&agent.mcp)
                        .filter(|_| agent.mcp_flags().is_some())
                        .filter(|_| !program.takes_mcp_server()),
                    program.mcp_refusal().unwrap_or_default(),
                ),
            ],
        };
        let own_keys =
            offset(&agent.permissions).or(offset(&agent.mode)).or(offset(&agent.start_timeout));
        let of_acp = match agent.kind.0 == Some(Program::Acp) {
            true => vec![
                (
                    agent.command.is_none().then_some(start),
                    "an agent of this kind needs a `command`",
                ),
                (
                    offset_if_on(&agent.unrestricted),
                    "for an agent of kind `acp`, use `permissions = \"allow\"`",
                ),
            ],
            false => vec![(own_keys, "only an agent of kind `acp` takes this key")],
        };
        faults
            .into_iter()
            .chain(of_acp)
            .find_map(|(offset, fault)| Some((offset?, fault.to_owned())))
    }

    pub(super) fn agent(&self, folder: &Path, place: Place) -> Agent {
        let launcher = self.command.as_ref().map(|command| command.argv(folder));
        let Some(program) = self.kind.0 else {
            return Agent::command(launcher.into_iter().flatten()).args(&self.args);
        };
        let mut agent = Agent::of(program);
        if let Some(launcher) = launcher {
            agent = agent.launcher(launcher);
        }
        if let Some(model) = &self.model {
            agent = agent.model(&model.get_ref().0);
        }
        if let Some(flags) = self.mcp_flags() {
            agent = agent.mcp(own_command("mcp", flags, place));
        }
        if let Some(permissions) = &self.permissions {
            agent = agent.permissions(*permissions.get_ref());
        }
        if let Some(mode) = &self.mode {
            agent = agent.mode(mode.get_ref());
        }
        if let Some(tokens) = &self.task_tokens {
            agent = agent.task_tokens(tokens.get_ref().0);
        }
        if let Some(cost) = &self.task_cost {
            agent = agent.task_cost_micros(cost.get_ref().0);
        }
        let patience = self
            .start_timeout
            .iter()
            .map(|it| format!("--start-timeout={}ms", it.get_ref().0.as_millis()));
        agent = agent.bridge(own_command("acp", &Vec::from_iter(patience), place));
        agent.args(&self.args).unrestricted(offset_if_on(&self.unrestricted).is_some())
    }

    pub(super) fn limits(&self) -> AgentLimits {
        let mut limits = AgentLimits::default();
        limits.max_concurrent = self.max_concurrent.map(|count| count.0);
        limits.account = self.account.as_ref().map(|account| account.0.clone());
        limits.budget.runs = self.daily_runs.map(|runs| runs.0);
        limits.budget.tokens = self.daily_tokens.as_ref().map(|tokens| tokens.get_ref().0);
        limits.budget.cost_micros = self.daily_cost.as_ref().map(|cost| cost.get_ref().0);
        limits.sandbox.clone_from(&self.sandbox.0);
        limits
    }

    fn mcp_flags(&self) -> Option<&[String]> {
        self.mcp.as_ref()?.get_ref().0.as_deref()
    }
}

impl TryFrom<String> for Kind {
    type Error = String;

    /// The error is in serde's words, in which `problem` finds the name to suggest.
    fn try_from(name: String) -> Result<Self, String> {
        let program = Program::ALL.iter().copied().find(|program| program.name() == name);
        if program.is_some() || name == "command" {
            return Ok(Self(program));
        }
        let known: String = Program::ALL.iter().map(|it| format!("`{}`, ", it.name())).collect();
        Err(format!("unknown variant `{name}`, expected one of {known}`command`"))
    }
}

impl TryFrom<String> for Model {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        if name.is_empty() || name.starts_with('-') || name.contains(char::is_control) {
            return Err("expected a model's name; put flags in `args`");
        }
        Ok(Self(name))
    }
}

impl TryFrom<Value> for Mcp {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        if let Value::Boolean(is_wanted) = value {
            return Ok(Self(is_wanted.then(Vec::new)));
        }
        let flags: Vec<String> = value.try_into().map_err(
            |_| "expected true, false, or flags for `dogwatch mcp`, as in [\"--allow-shell\"]",
        )?;
        mcp_flags::check(&flags).map(|()| Self(Some(flags)))
    }
}

/// The command line of one of our own subcommands.
/// On a node, the relay has put its own folder on the `PATH`.
fn own_command(name: &str, flags: &[String], place: Place) -> Vec<String> {
    let program = if place == Place::Here {
        crate::executable::this_program().to_string_lossy().into()
    } else {
        "dogwatch".into()
    };
    [&[program, name.into()], flags].concat()
}

fn offset_if_on(key: &Option<Spanned<bool>>) -> Option<usize> {
    key.as_ref().filter(|value| *value.get_ref()).map(|value| value.span().start)
}
