//! Following the merges of `approve --merge`.

use dispatch_state::TaskId;
use serde_json::json;
use server::api::Outcome;

use super::{standing, wait};
use crate::client::Client;
use crate::error::{Error, Exit, Result};
use crate::terminal::{self, LiveLine, Output, unfolded};

/// Says how each merge came out, as it does. They are all queued already, and need no client.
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
            format!("task {id} merged")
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
        }
    }
    let answer = json!({ "ids": tasks, "merged": merged, "tasks": standings });
    exit.after(output.show(&answer, |_| String::new()))
}
