//! Putting a gate's question to the person who runs the workflow.

use std::time::Duration;

use dispatch_state::{Status, TaskId};
use serde_json::json;
use server::api::{Problem, Rejection, Task};

use super::standing;
use crate::client::{Call, Client};
use crate::error::{Error, Result};
use crate::terminal;

/// How soon an answer that was given elsewhere is noticed.
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// Asks about a task in review, and passes the answer on. False if it was left for later.
pub(super) async fn decide(id: TaskId, client: &Client) -> Result<bool> {
    terminal::passage(&format!("\n{}", question(id, client).await?));
    let call = tokio::select! {
        answer = answer(id) => answer?,
        left = leaves_review(id, client) => {
            terminal::passage("answered elsewhere");
            return left.map(|()| true);
        }
    };
    let Some(call) = call else { return Ok(false) };
    match client.ask::<Task>(call).await {
        Err(Error::Refused { problem, .. }) if problem.code == Problem::WRONG_STATUS => {
            terminal::note(problem.message)
        }
        sent => drop(sent?),
    }
    Ok(true)
}

/// Prints a gate's question and how to answer it, for when there is nobody to ask.
pub(super) async fn explain(id: TaskId, client: &Client) -> Result<()> {
    terminal::note(format_args!("task {id} waits for review:"));
    terminal::passage(&question(id, client).await?);
    say_how_to_answer(id, client).await;
    Ok(())
}

/// Prints the commands that answer a task in review. For a task with a worktree it suggests
/// `--merge`, since a plain approval would leave the work unmerged.
pub(super) async fn say_how_to_answer(id: TaskId, client: &Client) {
    let task = client.task(id).await.ok();
    if let Some(choices) = task.as_ref().and_then(|task| task.choices.as_ref()) {
        return terminal::note(super::questions::how_to_answer(id, choices));
    }
    let approve = match task.and_then(|task| task.worktree).filter(|tree| tree.task == id) {
        Some(_) => {
            format!("see `dogwatch diff {id}`, then answer with `dogwatch approve --merge {id}`")
        }
        None => format!("answer with `dogwatch approve {id}`"),
    };
    terminal::note(format_args!("{approve}, or `dogwatch reject {id} --reason TEXT`"));
}

async fn question(id: TaskId, client: &Client) -> Result<String> {
    let task = client.task(id).await?;
    let merging = task.worktree.filter(|tree| tree.task == id).map(|tree| {
        let see = format!("`dogwatch diff {id}` shows its work");
        format!("\n{see}; only `dogwatch approve --merge {id}` merges it into `{}`.", tree.base)
    });
    let question = task.question.unwrap_or_else(|| format!("Accept `{}`?", task.title));
    Ok(question + &merging.unwrap_or_default())
}

async fn answer(id: TaskId) -> Result<Option<Call>> {
    while let Some(choice) = terminal::ask("[a]pprove, [r]eject or [l]eave for later?").await {
        match choice.to_lowercase().as_str() {
            "a" | "approve" | "y" | "yes" => {
                return Call::post(&format!("/tasks/{id}/approve"), &json!({})).map(Some);
            }
            "r" | "reject" | "n" | "no" => {
                if let Some(reason) =
                    terminal::ask("Reason:").await.filter(|reason| !reason.is_empty())
                {
                    return Call::post(
                        &format!("/tasks/{id}/reject"),
                        &Rejection { reason, retry: false },
                    )
                    .map(Some);
                }
            }
            "l" | "leave" => break,
            _ => {}
        }
    }
    Ok(None)
}

async fn leaves_review(id: TaskId, client: &Client) -> Result<()> {
    while standing::fetch(id, client).await?.status == Status::Review {
        tokio::time::sleep(LOOK_EVERY).await;
    }
    Ok(())
}
