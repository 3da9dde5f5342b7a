//! A workflow's steps as lines of text, for `run`, `show` and `logs`.

use dispatch_state::{Kind, Status, TaskId};
use server::api::{Tree, TreeRow};

use super::status::tally;
use crate::client::{Call, Client};
use crate::error::Result;
use crate::terminal::{duration, folded, inert};

const BAR_CELLS: u64 = 16;
const MAX_QUESTION_CHARS: usize = 36;
/// One long name does not push every other row's columns off the screen.
const MAX_NAME_COLUMN: usize = 36;

pub(super) async fn fetch(id: TaskId, client: &Client) -> Result<Tree> {
    client.ask(Call::get(&format!("/tasks/{id}/tree"))).await
}

/// One inert line a row: mark and name, task id, time, and whatever else matters.
pub(super) fn lines(rows: &[TreeRow]) -> Vec<String> {
    let label = |row: &TreeRow| {
        inert(&format!("{}{} {}", "  ".repeat(row.depth as usize), mark(row), row.name))
    };
    let id =
        |row: &TreeRow| row.task.as_ref().map(|task| format!("#{}", task.id)).unwrap_or_default();
    let widest = |cell: &dyn Fn(&TreeRow) -> String| {
        rows.iter().map(|row| cell(row).chars().count()).max().unwrap_or(0)
    };
    let (labels, ids) = (widest(&label).min(MAX_NAME_COLUMN), widest(&id));
    let line = |row| {
        let bar = progress(row).map(|(finished, items)| bar(finished, items)).unwrap_or_default();
        let line = format!(
            "{:labels$}  {:ids$}  {:>7}  {bar}{}",
            label(row),
            id(row),
            time(row),
            inert(&remark(row))
        );
        line.trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// The rows that matter most, if there is room for only so many.
pub(super) fn fitted(mut rows: Vec<TreeRow>, room: usize) -> Vec<TreeRow> {
    let is_over = |row: &TreeRow| status(row).is_some_and(Status::satisfies_dependents);
    let mut excess = rows.len().saturating_sub(room);
    // Deepest first, so that no row outlasts its parent.
    for depth in (1..=rows.iter().map(|row| row.depth).max().unwrap_or(0)).rev() {
        rows.retain(|row| {
            let goes = excess > 0 && row.depth == depth && is_over(row);
            excess -= usize::from(goes);
            !goes
        });
    }
    rows.truncate(room);
    rows
}

/// Each row's path from the top, as in `fix[2]/build`.
pub(super) fn paths(rows: &[TreeRow]) -> Vec<String> {
    let mut above: Vec<&TreeRow> = Vec::new();
    let path = |row| {
        let row: &TreeRow = row;
        above.truncate(row.depth as usize);
        let named = above.iter().skip(1).filter(|step| step.items.is_none());
        let path: Vec<_> = named.chain([&row]).map(|step| step.name.as_str()).collect();
        let path = path.join("/");
        above.push(row);
        path
    };
    rows.iter().map(path).collect()
}

pub(super) fn status(row: &TreeRow) -> Option<Status> {
    row.task.as_ref().map(|task| task.status)
}

pub(super) fn time(row: &TreeRow) -> String {
    row.task.as_ref().and_then(|task| Some(duration(task.time?.get()))).unwrap_or_default()
}

/// What the mark does not say.
pub(super) fn remark(row: &TreeRow) -> String {
    let Some(task) = &row.task else { return String::new() };
    let mut parts = Vec::new();
    if let Some((finished, items)) = progress(row) {
        parts.push(format!("{finished}/{items}"));
        let mut troubled = row.counts.clone();
        troubled.retain(|status, _| {
            matches!(status, Status::Review | Status::Blocked | Status::Cancelled)
        });
        parts.extend((!troubled.is_empty()).then(|| tally(&troubled)));
    } else if !row.counts.is_empty() {
        parts.push(tally(&row.counts));
    }
    // An item's title is its name and then its value.
    let value = task.title.strip_prefix(&row.name).filter(|_| row.name.ends_with(']'));
    let value = value.map(str::trim).filter(|value| !value.is_empty());
    parts.extend(value.map(|value| format!("item `{value}`")));
    parts.extend(row.agent.as_ref().map(|agent| format!("agent {agent}")));
    parts.extend((task.attempts > 1).then(|| format!("attempt {}", task.attempts)));
    parts.extend(match (task.status, &task.reason) {
        (status, Some(reason)) if reason.kind != "step_failed" => {
            Some(format!("{status}: {}", folded(&reason.message)))
        }
        (Status::Review, _) if row.kind == Some(Kind::Gate) => {
            Some(format!("review: {}", opening(&task.title)))
        }
        (Status::Done | Status::InProgress, _) => None,
        // The tally has said the word already.
        (status @ (Status::Blocked | Status::Cancelled), _) if row.counts.contains_key(&status) => {
            None
        }
        (status, _) => Some(status.to_string()),
    });
    parts.join(", ")
}

/// How many of a map's items have succeeded, and how many it has.
fn progress(row: &TreeRow) -> Option<(u64, u64)> {
    let succeeded = row.counts.iter().filter(|(status, _)| status.satisfies_dependents());
    Some((succeeded.map(|(_, count)| count).sum(), row.items?))
}

fn opening(question: &str) -> String {
    let start: String =
        question.chars().take_while(|letter| *letter != '\n').take(MAX_QUESTION_CHARS).collect();
    if start.len() < question.len() { start + "…" } else { start }
}

fn bar(finished: u64, items: u64) -> String {
    let full = (BAR_CELLS * finished.min(items)).checked_div(items).unwrap_or(BAR_CELLS);
    format!("{}{} ", "█".repeat(full as usize), "░".repeat((BAR_CELLS - full) as usize))
}

fn mark(row: &TreeRow) -> char {
    match status(row) {
        Some(Status::Done) => '✓',
        Some(Status::InProgress) => '▸',
        Some(Status::Review) => '?',
        Some(Status::Blocked | Status::Cancelled) => '✗',
        Some(Status::Skipped) => '–',
        _ => '·',
    }
}
