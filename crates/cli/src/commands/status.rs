//! `status`.

use std::path::Path;

use clap::Args;
use server::api::{AgentUse, Counts, Overview, OverviewQuery};

use super::pause;
use crate::client::{Call, Client};
use crate::error::{Exit, Result};
use crate::terminal::{Output, fields};

#[derive(Args)]
pub(crate) struct Options {
    /// Count only this group's tasks
    #[arg(long, value_name = "G")]
    group: Option<String>,
}

pub(super) async fn status(options: Options, client: &Client, output: Output) -> Result {
    let mut query = OverviewQuery::default();
    query.group = options.group;
    let overview: Overview = client.ask(Call::query("/status", &query)?).await?;
    Exit::Fine.after(output.show(
        &overview,
        |Overview { daemon, counts, pools, agents, pauses, alerts, .. }| {
            let draining = if daemon.draining { ", draining" } else { "" };
            let mut lines = vec![
                ("daemon", format!("{}, pid {}{draining}", daemon.version, daemon.pid)),
                ("home", client.home().folder().display().to_string()),
            ];
            lines.extend(daemon.config.iter().map(|file| {
                let file = Path::new(file.as_os_str());
                let absent = if file.exists() { "" } else { " (no such file)" };
                ("config", format!("{}{absent}", file.display()))
            }));
            lines.push(("tasks", tally(counts)));
            lines.extend(pools.iter().map(|pool| {
                let name = pool.name.as_deref().unwrap_or("(default)");
                ("pool", format!("{name}: {} of {} slots busy", pool.busy, pool.slots))
            }));
            lines.extend(agents.iter().map(|agent| ("agent", load(agent))));
            lines.extend(pauses.iter().map(|target| ("paused", pause::name(target))));
            lines.extend(
                alerts
                    .iter()
                    .map(|alert| ("alert", format!("task {}: {}", alert.task, alert.message))),
            );
            fields(&lines.into_iter().map(|(name, value)| (name, Some(value))).collect::<Vec<_>>())
        },
    ))
}

fn load(agent: &AgentUse) -> String {
    let cap = agent.max_concurrent.map(|cap| format!(" of {cap}")).unwrap_or_default();
    let teams: String = agent.teams.iter().map(|team| format!(", team {team}")).collect();
    format!("{}: {}{cap} running{teams}", agent.name, agent.busy)
}

/// As in "2 todo, 5 done".
pub(super) fn tally(counts: &Counts) -> String {
    let present = counts.iter().filter(|(_, count)| **count > 0);
    let parts: Vec<_> = present.map(|(status, count)| format!("{count} {status}")).collect();
    if parts.is_empty() { "none".into() } else { parts.join(", ") }
}
