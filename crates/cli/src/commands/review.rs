//! `approve` and `reject`.

use clap::Args;
use dispatch_state::{Status, TaskId};
use serde_json::json;
use server::api::{Approval, Problem, Rejection, Task};

use super::selection::task_id;
use super::{merge, standing};
use crate::client::{Call, Client};
use crate::error::{Error, Exit, Result};
use crate::terminal::{self, Output};

#[derive(Args)]
pub(crate) struct Approve {
    /// The tasks
    #[arg(value_name = "ID", value_parser = task_id, required = true)]
    ids: Vec<TaskId>,
    /// Rebase each task's branch, check it again, and merge it; one at a time
    #[arg(long)]
    merge: bool,
}

#[derive(Args)]
pub(crate) struct Reject {
    /// The task
    #[arg(value_parser = task_id)]
    id: TaskId,
    /// What is wrong with it
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    reason: String,
    /// Send it straight back to work, with that reason
    #[arg(long)]
    retry: bool,
}

/// One task that is refused does not hold up the others.
pub(super) async fn approve(options: Approve, client: &Client, output: Output) -> Result {
    let (mut approved, mut exit) = (Vec::new(), Exit::Fine);
    let approval = Approval { merge: options.merge };
    for id in options.ids {
        match client.ask::<Task>(Call::post(&format!("/tasks/{id}/approve"), &approval)?).await {
            Ok(task) => {
                approved.push(task.id);
                let own = task.worktree.filter(|tree| tree.task == task.id);
                if let Some(tree) = own.filter(|_| !options.merge && !output.json) {
                    terminal::note(format_args!(
                        "the work of task {id} stays on `{}`; to merge it after all, run \
                         `dogwatch move {id} review` and `dogwatch approve --merge {id}`",
                        tree.branch
                    ));
                }
            }
            Err(error @ Error::Refused { .. }) => {
                exit = output.report(&with_advice(error, id, client).await);
            }
            Err(error) => return Err(error),
        }
    }
    if options.merge {
        return merge::follow(approved, exit, client, output).await;
    }
    exit.after(output.show(&json!({ "ids": approved }), |_| {
        approved.iter().map(|id| format!("task {id} approved")).collect::<Vec<_>>().join("\n")
    }))
}

pub(super) async fn reject(options: Reject, client: &Client, output: Output) -> Result {
    let rejection = Rejection { reason: options.reason, retry: options.retry };
    let call = Call::post(&format!("/tasks/{}/reject", options.id), &rejection)?;
    let task: Task = match client.ask(call).await {
        Ok(task) => task,
        Err(error) => return Err(with_advice(error, options.id, client).await),
    };
    let is_back_at_work = options.retry && matches!(task.status, Status::Todo | Status::InProgress);
    let sequel = if is_back_at_work { ", and sent back to work" } else { "" };
    Exit::Fine.after(output.show(&task, |task| format!("task {} rejected{sequel}", task.id)))
}

async fn with_advice(mut error: Error, id: TaskId, client: &Client) -> Error {
    if let Error::Refused { problem, .. } = &mut error
        && problem.code == Problem::WRONG_STATUS
        && let Some(way) = standing::failed_check_advice(id, client).await
    {
        problem.message = format!("{}; {way}", problem.message);
    }
    error
}
