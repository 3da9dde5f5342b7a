//! Where a task stands and why, in words that several commands print.

use dispatch_state::{FailureKind, Status, TaskId};
use server::api::{Standing, WorkSummary};

use crate::client::{Call, Client};
use crate::error::Result;
use crate::terminal::{self, counted, unfolded};

/// Where a task stands and why, without saying the same thing twice.
pub(super) fn sentence(standing: &Standing) -> String {
    match &standing.step {
        Some(step) => {
            let aim = if standing.cancelling { ", tearing down for a cancel" } else { "" };
            format!("task {} is {}{aim}: {}", standing.id, standing.status, step_sentence(step))
        }
        None => {
            // A blocked task's work is left out: it would be lost after a reason of many lines.
            let work = standing.work.as_ref().filter(|_| standing.status != Status::Blocked);
            let work = work.map(|work| format!(" ({})", glance(work))).unwrap_or_default();
            format!("task {} {}{work}", standing.id, predicate(standing))
        }
    }
}

/// As in ``2 files +10 -3; merged into `main` as 1a2b3c4d5e; "Renamed the flag."``
pub(super) fn glance(work: &WorkSummary) -> String {
    let failed =
        work.set_aside.iter().map(|step| format!("the files of failed task {step} are set aside"));
    let answer = work.answer.iter().map(|answer| format!("\"{answer}\""));
    let parts =
        size(work).into_iter().chain([work.place.message.clone()]).chain(failed).chain(answer);
    parts.collect::<Vec<_>>().join("; ")
}

pub(super) fn size(work: &WorkSummary) -> Option<String> {
    let files = counted(work.files.filter(|files| *files > 0)?, "file");
    Some(format!("{files} +{} -{}", work.added?, work.removed?))
}

/// Tells on standard error where a task that `run` has followed came to rest.
pub(super) fn note(standing: &Standing) {
    terminal::passage(&format!("dogwatch: {}", unfolded(&sentence(standing))));
    if standing.status == Status::Todo {
        let id = standing.id;
        terminal::note(format_args!(
            "task {id} stays queued, and starts once that is settled; `dogwatch cancel {id}` calls it off"
        ));
    }
}

pub(super) fn step_sentence(step: &Standing) -> String {
    format!("step `{}` (task {}) {}", step.title, step.id, predicate(step))
}

fn predicate(Standing { status, cause, .. }: &Standing) -> String {
    match cause.kind.as_str() {
        "ended" | "blocked" | "running" | "stranded" => format!("is {}", cause.message),
        "review" => cause.message.clone(),
        _ => format!("is {status}: {}", cause.message),
    }
}

/// Asks the daemon where a task stands.
pub(super) async fn fetch(id: TaskId, client: &Client) -> Result<Standing> {
    client.ask(Call::get(&format!("/tasks/{id}/why"))).await
}

/// What can be done about a task, if its check is what blocks it.
pub(super) async fn failed_check_advice(id: TaskId, client: &Client) -> Option<String> {
    let task = client.task(id).await.ok()?;
    let has_failed_it = task.reason?.kind == FailureKind::CheckFailed.name();
    (task.status == Status::Blocked && has_failed_it).then(|| {
        format!(
            "task {id} failed its check: `dogwatch retry {id}` runs it again, \
             `dogwatch set {id} --check LINE --retry` corrects the check, and \
             `dogwatch move {id} review` puts its work up for review as it is"
        )
    })
}
