//! `run FILE`: following a workflow, and telling how it came out.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io::{IsTerminal, stdout};
use std::time::{Duration, Instant};

use dispatch_state::{FailureKind, Kind, Status, TaskId};
use server::api::{Explanation, Task, Tree, TreeRow};

use super::{gate, log_reading, standing, tree, wait};
use crate::client::Client;
use crate::error::{Exit, Result};
use crate::terminal::{self, LiveLine, Output, inert_lines, took};

const REFRESH: Duration = Duration::from_millis(150);
/// Off a terminal, the time between two lines about one map.
const PROGRESS_EVERY: Duration = Duration::from_secs(10);

pub(super) async fn follow(id: TaskId, client: &Client, output: Output, line: &LiveLine) -> Result {
    if output.json {
        let exit = Exit::from(wait::at_rest(id, client).await?.outcome);
        let task = client.task(id).await?;
        return exit.after(output.show_if_json(&task));
    }
    let mut narrator = Narrator { id, client, line, told: HashMap::new() };
    loop {
        let waited = tokio::select! {
            waited = wait::at_rest(id, client) => waited?,
            Err(error) = narrator.narrate() => return Err(error),
        };
        let tree = narrator.pause().await?;
        let is_in_review = tree.rows.first().and_then(tree::status) == Some(Status::Review);
        let reviews = if is_in_review { vec![id] } else { tree.gates };
        match reviews.first() {
            Some(first) if terminal::can_ask() && gate::decide(*first, client).await? => {}
            _ => {
                let exit = Exit::from(waited.outcome);
                return exit.after(conclude(id, exit, &reviews, client).await);
            }
        }
    }
}

async fn conclude(id: TaskId, exit: Exit, reviews: &[TaskId], client: &Client) -> Result<()> {
    if exit == Exit::Fine {
        return print_output(client.task(id).await?);
    }
    for review in reviews {
        gate::explain(*review, client).await?;
    }
    if !reviews.is_empty() {
        terminal::note(format_args!("then follow the rest with `dogwatch wait {id}`"));
        return Ok(());
    }
    let standing = standing::fetch(id, client).await?;
    standing::note(&standing);
    if let Some(step) = &standing.step {
        let tail = log_reading::tail(step.id, client).await?;
        if !tail.is_empty() {
            terminal::passage(
                &tail.lines().map(|line| format!("  | {line}\n")).collect::<String>(),
            );
            terminal::note(format_args!("`dogwatch logs {}` has its whole log", step.id));
        }
    }
    if matches!(standing.status, Status::Blocked | Status::Cancelled) {
        let leaf = standing.step.as_ref().map_or(id, |step| step.id);
        if is_a_fault_of_the_file(&client.task(leaf).await?) {
            terminal::note(
                "a retry would meet the same fault; fix the file or its inputs, and submit it again",
            );
        } else {
            terminal::note(format_args!(
                "`dogwatch retry {id}` goes on from there; finished steps do not repeat"
            ));
        }
    }
    Ok(())
}

/// A step that could not be made at all is stood in for by a blocked task of kind workflow.
fn is_a_fault_of_the_file(leaf: &Task) -> bool {
    let is_structural = |reason: &Explanation| reason.kind == FailureKind::Structural.name();
    leaf.kind == Kind::Workflow && leaf.reason.as_ref().is_some_and(is_structural)
}

/// Text is printed as text, and anything else as JSON.
fn print_output(task: Task) -> Result<()> {
    let time = task.started_at.map(|started| format!(" in {}", took(started, task.ended_at)));
    terminal::note(format_args!("task {} {}{}", task.id, task.status, time.unwrap_or_default()));
    let Some(json) =
        task.output.as_ref().map(|json| json.get().trim()).filter(|json| *json != "null")
    else {
        return Ok(());
    };
    let text = serde_json::from_str::<String>(json).unwrap_or_else(|_| json.into());
    let text = if stdout().is_terminal() { inert_lines(&text) } else { text };
    terminal::write(format!("{}\n", text.strip_suffix('\n').unwrap_or(&text)).as_bytes())
}

struct Narrator<'a> {
    id: TaskId,
    client: &'a Client,
    line: &'a LiveLine,
    /// The last plain line about each step.
    told: HashMap<TaskId, Told>,
}

struct Told {
    state: (Status, u32),
    remark: String,
    at: Instant,
}

impl Narrator<'_> {
    async fn narrate(&mut self) -> Result<Infallible> {
        loop {
            let rows = tree::fetch(self.id, self.client).await?.rows;
            if self.line.is_visible() {
                let mut lines =
                    tree::lines(&tree::fitted(rows, self.line.height().saturating_sub(1)));
                lines.extend(self.hold_up().await?);
                self.line.draw_lines(&lines);
            } else {
                self.tell(&rows);
            }
            tokio::time::sleep(REFRESH).await;
        }
    }

    /// What the workflow waits for, if that is not simply a step that runs.
    async fn hold_up(&self) -> Result<Option<String>> {
        let standing = standing::fetch(self.id, self.client).await?;
        let deepest = standing.step.as_deref().unwrap_or(&standing);
        let is_held = deepest.status == Status::Todo || deepest.cause.kind == "alert";
        Ok(is_held.then(|| terminal::inert(&standing::sentence(&standing))))
    }

    /// Leaves the tree on the screen as it stands.
    async fn pause(&mut self) -> Result<Tree> {
        let tree = tree::fetch(self.id, self.client).await?;
        self.line.clear();
        if self.line.is_visible() {
            terminal::passage(&tree::lines(&tree.rows).join("\n"));
        } else {
            self.tell(&tree.rows);
        }
        Ok(tree)
    }

    /// A line for each step that has changed. Within a map, only for one that has failed.
    fn tell(&mut self, rows: &[TreeRow]) {
        let mut map_depth = None;
        for (row, path) in rows.iter().zip(tree::paths(rows)).skip(1) {
            let enclosing = map_depth.filter(|depth| row.depth > *depth);
            map_depth = enclosing.or(row.items.map(|_| row.depth));
            let Some(task) =
                row.task.as_ref().filter(|task| enclosing.is_none() || task.reason.is_some())
            else {
                continue;
            };
            let (state, remark) = ((task.status, task.attempts), tree::remark(row));
            let is_old = |told: &Told| {
                told.state == state && (told.remark == remark || told.at.elapsed() < PROGRESS_EVERY)
            };
            if self.told.get(&task.id).is_some_and(is_old) {
                continue;
            }
            let status = match task.status {
                Status::InProgress => "running".into(),
                Status::Done if task.time.is_none() => "done".into(),
                Status::Done => format!("done in {}", tree::time(row)),
                _ => String::new(),
            };
            let parts: Vec<_> =
                [&*status, &remark].into_iter().filter(|part| !part.is_empty()).collect();
            self.line.note(format_args!("{path} (task {}): {}", task.id, parts.join(", ")));
            self.told.insert(task.id, Told { state, remark, at: Instant::now() });
        }
    }
}
