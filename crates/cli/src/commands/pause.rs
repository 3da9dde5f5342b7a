//! `pause` and `resume`.

use clap::Args;
use server::api::{Overview, OverviewQuery, PauseState, PauseTarget};
use topology::definition::closest_name;

use crate::client::{Call, Client};
use crate::error::{Exit, Result};
use crate::terminal::{self, Output, inert};

#[derive(Args)]
pub(crate) struct Options {
    /// Only this group's tasks
    #[arg(long, value_name = "G", conflicts_with = "agent")]
    group: Option<String>,
    /// Only this agent's tasks
    #[arg(long, value_name = "A")]
    agent: Option<String>,
}

pub(super) async fn pause(options: Options, client: &Client, output: Output) -> Result {
    let target = options.into_target();
    let state: PauseState = client.ask(Call::post("/pause", &target)?.repeatable()).await?;
    if let Some(agent) = target.agent.as_ref().filter(|_| !output.json) {
        warn_of_a_slip(agent, client).await?;
    }
    if let Some(group) = target.group.as_ref().filter(|_| !output.json) {
        warn_of_an_empty_group(group, client).await?;
    }
    let verb = if state.changed { "paused" } else { "was already paused" };
    Exit::Fine.after(output.show(&state, |_| inert(&format!("{} {verb}", name(&target)))))
}

pub(super) async fn resume(options: Options, client: &Client, output: Output) -> Result {
    let target = options.into_target();
    let state: PauseState = client.ask(Call::post("/resume", &target)?.repeatable()).await?;
    let verb = if state.changed { "resumed" } else { "was not paused" };
    Exit::Fine.after(output.show(&state, |state| {
        let others: Vec<_> = state.pauses.iter().map(name).collect();
        let lead = if others.is_empty() { "" } else { "; still paused: " };
        inert(&format!("{} {verb}{lead}{}", name(&target), others.join(", ")))
    }))
}

pub(super) fn name(target: &PauseTarget) -> String {
    match (&target.group, &target.agent) {
        (Some(group), _) => format!("group `{group}`"),
        (_, Some(agent)) => format!("agent `{agent}`"),
        _ => "dispatch".into(),
    }
}

/// Warns if an agent's name looks like a typo. It is not refused, since it may be an external
/// worker's.
async fn warn_of_a_slip(name: &str, client: &Client) -> Result<()> {
    let Overview { agents, .. } = client.overview().await?;
    let known = || agents.iter().map(|agent| agent.name.as_str());
    if let Some(meant) = closest_name(name, known()).filter(|_| known().all(|known| known != name))
    {
        terminal::note(format_args!("agent `{name}` is not configured; did you mean `{meant}`?"));
    }
    Ok(())
}

/// Warns if a group has no tasks. It is not refused, since a group may be paused before it is filled.
async fn warn_of_an_empty_group(group: &str, client: &Client) -> Result<()> {
    let query = OverviewQuery { group: Some(group.into()), ..OverviewQuery::default() };
    let Overview { counts, .. } = client.ask(Call::query("/status", &query)?).await?;
    if counts.values().all(|count| *count == 0) {
        terminal::note(format_args!("no task is in group `{group}` yet"));
    }
    Ok(())
}

impl Options {
    fn into_target(self) -> PauseTarget {
        PauseTarget { group: self.group, agent: self.agent }
    }
}
