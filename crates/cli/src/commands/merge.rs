//! Following the merges of `approve --merge` and `approve --push`.

use dispatch_state::{Status, TaskId};
use serde_json::json;
use server::api::Outcome;

use super::{standing, wait};
use crate::client::Client;
use crate::error::{Error, Exit, Result};
use crate::terminal::{self, LiveLine, Output, inert, unfolded};

/// Waits for each merge, and says how it came out. All are queued already, and go on if we leave.
pub(super) async fn follow(
    tasks: Vec<TaskId>,
    mut exit: Exit,
    client: &Client,
    output: Output,
) -> Result {
    let (line, mut merged, mut standings) = (LiveLine::new(), Vec::new(), Vec::new());
    client.follow().await?;
    for &id in &tasks {
        line.draw(&format!("merging task {id}"), None);
        let waited = wait::at_rest(id, client).await;
        line.clear();
        let waited = waited?;
        let said = if waited.outcome == Outcome::Done {
            merged.push(id);
            match waited.tasks.first().and_then(|task| task.work.as_ref()).map(|work| &work.place) {
                Some(place) if place.kind != "empty" => {
                    format!("task {id} {}", inert(&place.message))
                }
                _ => format!("task {id} is done, with nothing to merge"),
            }
        } else {
            exit = Exit::Failed;
            unfolded(&waited.tasks.iter().map(standing::sentence).collect::<String>())
        };
        standings.extend(waited.tasks);
        if !output.json {
            match terminal::write(format!("{said}\n").as_bytes()) {
                Ok(()) | Err(Error::ReaderLeft) => {}
                Err(error) => return Err(error),
            }
            tell_notes(id, client).await?;
        }
    }
    let answer = json!({ "ids": tasks, "merged": merged, "tasks": standings });
    exit.after(output.show_if_json(&answer))
}

/// Orders tasks so that each comes after those whose work it builds on, and otherwise as given.
pub(super) async fn lowest_first(mut ids: Vec<TaskId>, client: &Client) -> Vec<TaskId> {
    let mut place = 0;
    while let Some(&id) = ids.get(place).filter(|_| place + 1 < ids.len()) {
        let below =
            client.task(id).await.ok().and_then(|task| task.worktree).map(|tree| tree.below);
        match ids[place..].iter().position(|other| below.iter().flatten().any(|it| it == other)) {
            Some(lower) => ids[place..=place + lower].rotate_right(1),
            None => place += 1,
        }
    }
    ids
}

/// Passes on what a task's latest merge has noted, such as edits that were made meanwhile, and what
/// has become of the tasks below one that is back in review.
async fn tell_notes(id: TaskId, client: &Client) -> Result<()> {
    let mut task = client.task(id).await?;
    for lower in
        task.worktree.iter().flat_map(|tree| &tree.below).filter(|_| task.status == Status::Review)
    {
        terminal::note(unfolded(&standing::sentence(&standing::fetch(*lower, client).await?)));
    }
    let Some(merge) = task.children.pop() else { return Ok(()) };
    for note in client.task(merge).await?.runs.pop().into_iter().flat_map(|run| run.notes) {
        terminal::note(format_args!("task {id}: {note}"));
    }
    Ok(())
}
