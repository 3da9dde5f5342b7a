//! `show` and `why`.

use clap::Args;
use dispatch_state::{Kind, OnLost, Status, TaskId};
use runtime::Size;
use serde::Serialize;
use server::api::{RecordedStep, Run, Task, TaskOptions};

use super::questions::how_to_answer;
use super::selection::task_id;
use super::{standing, status, steps, tree};
use crate::client::Client;
use crate::error::{Exit, Result};
use crate::terminal::{
    self, Output, Table, counted, duration, fields, folded, inert, inert_lines, local_time, took,
    unfolded,
};

/// Past this many, children are only counted.
const MAX_IDS_SHOWN: usize = 20;
/// How many of the latest attempts, and of the latest steps, are shown.
const MAX_ROWS: usize = 50;
const MAX_OUTPUT_SHOWN: usize = 4096;

#[derive(Args)]
pub(crate) struct Options {
    /// The task
    #[arg(value_parser = task_id)]
    id: TaskId,
}

/// A task as `--json` gives it.
#[derive(Serialize)]
struct Shown {
    #[serde(flatten)]
    task: Task,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    recorded: Vec<RecordedStep>,
}

pub(super) async fn show(options: Options, client: &Client, output: Output) -> Result {
    let task = client.task(options.id).await?;
    if output.json {
        let recorded =
            if task.steps > 0 { steps::fetch(task.id, 0, client).await? } else { Vec::new() };
        return Exit::Fine.after(output.show_if_json(&Shown { task, recorded }));
    }
    let standing = standing::fetch(task.id, client).await?;
    let cause = match &standing.step {
        Some(step) => Some(standing::step_sentence(step)),
        None => matches!(task.status, Status::Todo | Status::InProgress)
            .then_some(standing.cause.message),
    };
    let mut parts = vec![details(&task, cause)];
    parts.extend(task.question.iter().chain(&task.options.prompt).map(|text| inert_lines(text)));
    if let Some(choices) = task.choices.as_ref().filter(|_| task.status == Status::Review) {
        parts.push(inert(&how_to_answer(task.id, choices)));
    }
    if let earlier @ 1.. = task.runs.len().saturating_sub(MAX_ROWS) {
        parts.push(format!(
            "{} not shown (--json has them)",
            counted(earlier as u64, "earlier attempt")
        ));
    }
    if !task.runs.is_empty() {
        parts.push(attempts(&task.runs[task.runs.len().saturating_sub(MAX_ROWS)..]).to_string());
    }
    if task.steps > 0 {
        let from = task.steps.saturating_sub(MAX_ROWS as u32);
        parts.extend((from > 0).then(|| {
            format!("{} not shown (--json has them)", counted(from.into(), "earlier step"))
        }));
        parts.push(steps::table(&steps::fetch(task.id, from, client).await?).to_string());
    }
    let notes = task.runs.iter().flat_map(|run| {
        run.notes.iter().map(|note| format!("attempt {}: {}", run.attempt, inert(&folded(note))))
    });
    parts.extend(notes.reduce(|above, note| format!("{above}\n{note}")));
    if task.kind == Kind::Workflow {
        parts.push(tree::lines(&tree::fetch(task.id, client).await?.rows).join("\n"));
    }
    Exit::Fine.after(output.show(&task, |_| parts.join("\n\n")))
}

pub(super) async fn why(options: Options, client: &Client, output: Output) -> Result {
    let standing = standing::fetch(options.id, client).await?;
    let shown = output.show(&standing, |standing| unfolded(&standing::sentence(standing)));
    let deepest = standing.step.as_deref().unwrap_or(&standing);
    if !output.json && deepest.cause.kind == status::OVER_BUDGET {
        terminal::note(status::HOW_TO_RELOAD);
    } else if !output.json && standing.status == Status::Blocked {
        standing::failed_check_advice(standing.id, client)
            .await
            .into_iter()
            .for_each(terminal::note);
    }
    Exit::Fine.after(shown)
}

fn details(task: &Task, cause: Option<String>) -> String {
    let cause = cause.or_else(|| task.reason.as_ref().map(|reason| reason.message.clone()));
    let worktree = task.worktree.as_ref();
    let is_on_a_node = task.runs.iter().any(|run| run.node.is_some());
    let folder =
        task.options.cwd.as_ref().filter(|_| !(is_on_a_node && task.options.cwd_is_implied));
    let what = [
        ("task", Some(task.id.to_string())),
        ("title", Some(task.title.clone())),
        ("status", Some(task.status.to_string())),
        ("why", cause.as_deref().map(folded)),
        ("kind", Some(task.kind.to_string())),
        ("command", task.options.command.as_deref().map(server::api::command_line)),
        ("handler", task.handler.clone()),
        ("input", task.input.as_ref().map(|input| beginning(input.get()))),
        ("progress", task.progress.map(|it| format!("{} of {}", it.done, it.total))),
        ("folder", folder.map(|folder| folder.as_os_str().display().to_string())),
        ("branch", worktree.map(|tree| format!("{}, from {}", tree.branch, tree.base))),
        ("on top of", worktree.and_then(|tree| ids(&tree.below))),
        ("work", worktree.and_then(|tree| tree.work.as_ref()).map(standing::glance)),
        ("worktree", worktree.map(|tree| tree.folder.as_os_str().display().to_string())),
        ("group", task.group.clone()),
        ("key", task.key.clone()),
        ("schedule", task.schedule.clone()),
        ("team", task.team.clone()),
        ("agent", task.agent.clone()),
        ("picked", task.pick_reason.clone()),
        ("parent", task.parent.map(|parent| parent.to_string())),
        ("step", task.step.clone()),
        ("children", ids(&task.children).filter(|_| task.kind != Kind::Workflow)),
        ("after", ids(&task.after)),
    ];
    let history = [
        ("note", task.notes.last().map(|note| folded(note))),
        ("tokens", task.usage.map(|usage| usage.to_string())),
        ("session", task.runs.iter().rev().find_map(|run| run.session.clone())),
        ("recoveries", unless_zero(task.recoveries.into())),
        ("added", Some(local_time(task.created_at))),
        ("not before", task.not_before.map(local_time)),
        ("ended", task.ended_at.map(local_time)),
        ("output", task.output.as_ref().map(|output| beginning(output.get().trim()))),
    ];
    fields(&[&what[..], &options(&task.options), &history].concat())
}

/// The options of a task or a schedule that are not at their defaults.
pub(super) fn options(options: &TaskOptions) -> Vec<(&'static str, Option<String>)> {
    vec![
        ("check", options.check.clone()),
        ("pool", options.pool.clone()),
        ("slots", options.slots.map(|slots| slots.to_string())),
        ("memory", options.memory.map(|bytes| Size::from(bytes).to_string())),
        ("sandbox", options.sandbox.as_ref().map(ToString::to_string)),
        ("locks", Some(options.locks.join(", ")).filter(|locks| !locks.is_empty())),
        ("after group", options.after_group.clone()),
        ("max failures", options.max_failures.map(|most| most.to_string())),
        ("priority", unless_zero(options.priority.into())),
        ("retries", unless_zero(options.retries.into())),
        ("timeout", options.timeout.map(|timeout| timeout.to_string())),
        ("stuck after", options.stuck_after.map(|patience| patience.to_string())),
        ("on lost", (options.on_lost == OnLost::Block).then(|| "block".into())),
        ("review", options.review.then(|| "required".into())),
        ("split", options.split.then(|| "allowed".into())),
    ]
}

fn unless_zero(number: i64) -> Option<String> {
    (number != 0).then(|| number.to_string())
}

fn beginning(output: &str) -> String {
    match output.split_at(output.floor_char_boundary(MAX_OUTPUT_SHOWN)) {
        (whole, "") => whole.into(),
        (start, _) => format!("{start}… (--json has it all)"),
    }
}

fn attempts(runs: &[Run]) -> Table {
    let mut table = Table::new(&[
        "ATTEMPT", "RUN", "STATUS", "EXIT", "STARTED", "TIME", "CPU", "MEMORY", "NODE", "AGENT",
        "TOKENS", "NOTE",
    ]);
    for run in runs {
        let signal = run.signal.map(|signal| format!("signal {signal}"));
        let stopping = (run.live && run.ended_at.is_some()).then(|| "still stopping".into());
        table.row([
            run.attempt.to_string(),
            run.id.to_string(),
            run.status.clone(),
            run.exit_code.map(|code| code.to_string()).or(signal).unwrap_or_default(),
            local_time(run.started_at),
            took(run.started_at, run.ended_at),
            run.cpu_time.map(|time| duration(time.get())).unwrap_or_default(),
            run.peak_memory.map(|bytes| Size::from(bytes).to_string()).unwrap_or_default(),
            run.node.clone().unwrap_or_default(),
            run.agent.clone().unwrap_or_default(),
            run.usage.map(|usage| usage.to_string()).unwrap_or_default(),
            run.failure
                .as_ref()
                .map(|failure| folded(&failure.message))
                .or(stopping)
                .unwrap_or_default(),
        ]);
    }
    table
}

fn ids(ids: &[TaskId]) -> Option<String> {
    let mut shown: Vec<_> = ids.iter().take(MAX_IDS_SHOWN).map(ToString::to_string).collect();
    if ids.len() > MAX_IDS_SHOWN {
        shown.push(format!("and {} more", ids.len() - MAX_IDS_SHOWN));
    }
    (!ids.is_empty()).then(|| shown.join(" "))
}
