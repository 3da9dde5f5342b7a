//! `show` and `why`.

use clap::Args;
use dispatch_state::{OnLost, Status, TaskId};
use server::api::{Run, Standing, Task};

use super::selection::task_id;
use crate::client::{Call, Client};
use crate::error::{Exit, Result};
use crate::terminal::{Output, Table, fields, inert, local_time, took};

/// Past this many, children are only counted.
const MAX_IDS_SHOWN: usize = 20;

#[derive(Args)]
pub(crate) struct Options {
    /// The task
    #[arg(value_parser = task_id)]
    id: TaskId,
}

pub(super) async fn show(options: Options, client: &Client, output: Output) -> Result {
    let task: Task = client.ask(Call::get(&format!("/tasks/{}", options.id))).await?;
    let mut cause = None;
    if !output.json && matches!(task.status, Status::Todo | Status::InProgress) {
        cause = Some(standing(task.id, client).await?.cause.message);
    }
    Exit::Fine.after(output.show(&task, |task| match task.runs.as_slice() {
        [] => details(task, cause),
        runs => format!("{}\n\n{}", details(task, cause), attempts(runs)),
    }))
}

pub(super) async fn why(options: Options, client: &Client, output: Output) -> Result {
    let standing = standing(options.id, client).await?;
    Exit::Fine.after(output.show(&standing, |standing| inert(&sentence(standing))))
}

/// Where a task stands and why, without saying the same thing twice.
pub(super) fn sentence(standing: &Standing) -> String {
    let Standing { id, status, cause, .. } = standing;
    match cause.kind.as_str() {
        "ended" | "blocked" => format!("task {id} is {}", cause.message),
        "review" => format!("task {id} {}", cause.message),
        _ => format!("task {id} is {status}: {}", cause.message),
    }
}

async fn standing(id: TaskId, client: &Client) -> Result<Standing> {
    client.ask(Call::get(&format!("/tasks/{id}/why"))).await
}

fn details(task: &Task, cause: Option<String>) -> String {
    let unless_zero = |number: i64| (number != 0).then(|| number.to_string());
    fields(&[
        ("task", Some(task.id.to_string())),
        ("title", Some(task.title.clone())),
        ("status", Some(task.status.to_string())),
        ("why", cause.or_else(|| task.reason.as_ref().map(|reason| reason.message.clone()))),
        ("kind", Some(task.kind.to_string())),
        ("command", task.command.as_deref().map(server::api::command_line)),
        ("folder", task.cwd.as_ref().map(|folder| folder.as_os_str().display().to_string())),
        ("check", task.check.clone()),
        ("group", task.group.clone()),
        ("key", task.key.clone()),
        ("pool", task.pool.clone()),
        ("agent", task.agent.clone()),
        ("parent", task.parent.map(|parent| parent.to_string())),
        ("step", task.step.clone()),
        ("children", ids(&task.children)),
        ("after", ids(&task.after)),
        ("priority", unless_zero(task.priority.into())),
        ("retries", unless_zero(task.retries.into())),
        ("timeout", task.timeout.map(|timeout| timeout.to_string())),
        ("stuck after", task.stuck_after.map(|patience| patience.to_string())),
        ("on lost", (task.on_lost == OnLost::Block).then(|| "block".into())),
        ("review", task.review.then(|| "required".into())),
        ("recoveries", unless_zero(task.recoveries.into())),
        ("added", Some(local_time(task.created_at))),
        ("ended", task.ended_at.map(local_time)),
        ("output", task.output.as_ref().map(|output| output.get().into())),
    ])
}

fn attempts(runs: &[Run]) -> Table {
    let mut table = Table::new(&["ATTEMPT", "RUN", "STATUS", "EXIT", "STARTED", "TIME", "NOTE"]);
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
            run.failure.clone().map(|failure| failure.message).or(stopping).unwrap_or_default(),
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
