//! `approve` and `reject`.

use clap::Args;
use dispatch_state::TaskId;
use serde_json::json;
use server::api::{Rejection, Task};

use super::selection::task_id;
use crate::client::{Call, Client};
use crate::error::{Error, Exit, Result};
use crate::terminal::Output;

#[derive(Args)]
pub(crate) struct Approve {
    /// The tasks
    #[arg(value_name = "ID", value_parser = task_id, required = true)]
    ids: Vec<TaskId>,
}

#[derive(Args)]
pub(crate) struct Reject {
    /// The task
    #[arg(value_parser = task_id)]
    id: TaskId,
    /// What is wrong with it
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    reason: String,
}

/// One task that is refused does not hold up the others.
pub(super) async fn approve(options: Approve, client: &Client, output: Output) -> Result {
    let (mut approved, mut exit) = (Vec::new(), Exit::Fine);
    for id in options.ids {
        match client.ask::<Task>(Call::post(&format!("/tasks/{id}/approve"), &json!({}))?).await {
            Ok(task) => approved.push(task.id),
            Err(error @ Error::Refused { .. }) => exit = output.report(&error),
            Err(error) => return Err(error),
        }
    }
    exit.after(output.show(&json!({ "ids": approved }), |_| {
        approved.iter().map(|id| format!("task {id} approved")).collect::<Vec<_>>().join("\n")
    }))
}

pub(super) async fn reject(options: Reject, client: &Client, output: Output) -> Result {
    let call =
        Call::post(&format!("/tasks/{}/reject", options.id), &Rejection::new(options.reason))?;
    let task: Task = client.ask(call).await?;
    Exit::Fine.after(output.show(&task, |task| format!("task {} rejected", task.id)))
}
