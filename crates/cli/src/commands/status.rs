//! `status`.

use std::path::Path;

use clap::Args;
use server::api::{AgentUse, Counts, DiskUse, HeldUp, NoticeBacklog, Overview, OverviewQuery};

use super::pause;
use crate::client::{Call, Client};
use crate::error::{Exit, Result};
use crate::terminal::{Output, counted, fields, folded};

pub(super) const OVER_BUDGET: &str = "over_budget";
/// The daemon does not watch its config, so an edit seems to do nothing.
pub(super) const HOW_TO_RELOAD: &str = "a changed config needs `dogwatch reload`";
const MAX_HELD_UP: usize = 10;

#[derive(Args)]
pub(crate) struct Options {
    /// Count only this group's tasks
    #[arg(long, value_name = "G")]
    group: Option<String>,
}

pub(super) async fn status(options: Options, client: &Client, output: Output) -> Result {
    let query = OverviewQuery { group: options.group, measure: Some(1), echoes: false };
    let overview: Overview = client.ask(Call::query("/status", &query)?).await?;
    Exit::Fine.after(output.show(&overview, |overview| describe(overview, client.home().folder())))
}

fn describe(overview: &Overview, home: &Path) -> String {
    let Overview { daemon, counts, pools, agents, pauses, alerts, .. } = overview;
    let Overview { held_up, schedules, notices, worktrees, .. } = overview;
    let draining = if daemon.draining { ", draining" } else { "" };
    let mut lines = vec![
        ("daemon", format!("{}, pid {}{draining}", daemon.version, daemon.pid)),
        ("home", home.display().to_string()),
    ];
    lines.extend(daemon.config.iter().map(|file| {
        let file = Path::new(file.as_os_str());
        let absent = if file.exists() { "" } else { " (no such file)" };
        ("config", format!("{}{absent}", file.display()))
    }));
    lines.extend(
        daemon
            .config_error
            .iter()
            .map(|error| ("config", format!("refused, so the old one holds: {}", folded(error)))),
    );
    if daemon.disk_full || is_nearly_full(home) {
        lines.push(("disk", "full; tasks cannot start or end until there is room".into()));
    }
    lines.push(("tasks", tally(counts)));
    lines.extend(pools.iter().map(|pool| ("pool", super::slots::describe(pool))));
    lines.extend(agents.iter().map(|agent| ("agent", load(agent))));
    lines.extend((*schedules > 0).then(|| ("schedules", schedules.to_string())));
    lines.extend(worktrees.map(|used| ("worktrees", disk_use(used))));
    lines.extend(notices.iter().map(|notices| ("notices", backlog(notices))));
    lines.extend(pauses.iter().map(|target| ("paused", pause::name(target))));
    lines.extend(
        alerts.iter().map(|alert| ("alert", format!("task {}: {}", alert.task, alert.message))),
    );
    lines.extend(held_up.iter().take(MAX_HELD_UP).map(|HeldUp { task, by }| {
        ("needs you", format!("task {task} waits for task {by}, which is cancelled"))
    }));
    fields(&lines.into_iter().map(|(name, value)| (name, Some(value))).collect::<Vec<_>>())
}

fn is_nearly_full(home: &Path) -> bool {
    rustix::fs::statvfs(home)
        .is_ok_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) < 1 << 20)
}

/// As in "3, taking 1.2 GiB; …".
pub(super) fn disk_use(DiskUse { count, bytes, whole }: DiskUse) -> String {
    let (over, size) = (if whole { "" } else { "over " }, bytesize::ByteSize(bytes));
    format!("{count}, taking {over}{size}; `dogwatch clean --dry-run` says which can go")
}

/// As in "2 waiting; 3 failed attempts; last failure: the webhook answered 502 Bad Gateway".
fn backlog(
    NoticeBacklog { waiting, failed_attempts, given_up, error, .. }: &NoticeBacklog,
) -> String {
    let parts = [
        Some(format!("{waiting} waiting")),
        (*failed_attempts > 0).then(|| counted(u64::from(*failed_attempts), "failed attempt")),
        (*given_up > 0).then(|| format!("{given_up} given up")),
        error.as_ref().map(|error| format!("last failure: {}", folded(error))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

fn load(agent: &AgentUse) -> String {
    let cap = agent.max_concurrent.map(|cap| format!(" of {cap}")).unwrap_or_default();
    let teams: String = agent.teams.iter().map(|team| format!(", team {team}")).collect();
    let held_back = agent.held_back.as_ref().filter(|cause| cause.kind != "paused");
    let held_back = held_back.map(|cause| match cause.kind.as_str() {
        OVER_BUDGET => format!("; {} ({HOW_TO_RELOAD})", folded(&cause.message)),
        _ => format!("; {}", folded(&cause.message)),
    });
    let more = spending(agent).into_iter().chain(held_back).collect::<String>();
    format!("{}: {}{cap} running{teams}{more}", agent.name, agent.busy)
}

/// As in "; in 24 hours: runs 3 of 50, tokens 81200".
fn spending(AgentUse { spent, budget, .. }: &AgentUse) -> Option<String> {
    let count = |number: Option<u64>| number.filter(|n| *n > 0).map(|n| n.to_string());
    let dollars = |cost: Option<f64>| cost.map(|cost| format!("${cost:.2}"));
    let parts = [
        ("runs", count(spent.runs), count(budget.runs)),
        ("tokens", count(spent.tokens), count(budget.tokens)),
        ("cost", dollars(spent.cost), dollars(budget.cost)),
    ];
    let parts = parts.into_iter().filter_map(|(name, spent, limit)| match (spent, limit) {
        (spent, Some(limit)) => Some(format!("{name} {} of {limit}", spent.unwrap_or("0".into()))),
        (spent, None) => spent.map(|spent| format!("{name} {spent}")),
    });
    let parts: Vec<_> = parts.collect();
    (!parts.is_empty()).then(|| format!("; in 24 hours: {}", parts.join(", ")))
}

/// As in "2 todo, 5 done".
pub(super) fn tally(counts: &Counts) -> String {
    let present = counts.iter().filter(|(_, count)| **count > 0);
    let parts: Vec<_> = present.map(|(status, count)| format!("{count} {status}")).collect();
    if parts.is_empty() { "none".into() } else { parts.join(", ") }
}
