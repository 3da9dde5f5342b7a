//! `approve`, `reject` and `discard`.

use clap::{ArgGroup, Args};
use dispatch_state::{Status, TaskId};
use serde_json::json;
use server::api::{Approval, Discarded, Problem, Rejection, Task};

use super::selection::{IdRange, expand, id_range, task_id};
use super::{merge, standing};
use crate::client::{Call, Client};
use crate::error::{Error, Exit, Result};
use crate::terminal::{self, Output};

#[derive(Args)]
#[command(group(ArgGroup::new("landing").args(["merge", "push"])))]
pub(crate) struct Approve {
    /// The tasks, or ranges of them, as in 190-195
    #[arg(value_name = "ID", value_parser = id_range, value_delimiter = ',')]
    #[arg(required_unless_present = "push")]
    ids: Vec<IdRange>,
    /// Put each task's work on its base branch, check that commit, and merge it
    #[arg(long)]
    merge: bool,
    /// Check each task's branch, and push it [default: where the base is pushed]
    #[arg(long, value_name = "REMOTE", num_args = 0..=1)]
    push: Option<Option<String>>,
    /// Land each task's work as one commit
    #[arg(long, requires = "landing")]
    squash: bool,
    /// That commit's message [default: the task's title]
    #[arg(short, long, value_name = "TEXT", requires = "squash", allow_hyphen_values = true)]
    message: Option<String>,
    /// Refuse unless the work is still this tree, which `diff --json` gave
    #[arg(long, value_name = "TREE")]
    tree: Option<String>,
    /// Check it in this shell's environment; needed once its own has been erased
    #[arg(long, requires = "landing")]
    refresh_env: bool,
}

#[derive(Args)]
pub(crate) struct Discard {
    /// The task
    #[arg(value_parser = task_id)]
    id: TaskId,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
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
    let (mut ids, mut approval) = (options.ids, Approval::default());
    (approval.merge, approval.push) = (options.merge, options.push.is_some());
    (approval.squash, approval.message) = (options.squash, options.message);
    (approval.remote, approval.tree) = (options.push.flatten(), options.tree);
    // In `--push 3`, clap takes the id for the remote.
    if let Some(id) = approval.remote.as_deref().and_then(|remote| id_range(remote).ok()) {
        ids.insert(0, id);
        approval.remote = None;
    }
    let ids = expand(&ids)?;
    if ids.is_empty() {
        return Err(Error::Usage("name the tasks to approve".into()));
    }
    if options.refresh_env {
        super::steer::refresh_environment(server::api::Selection::of(ids.clone()), client).await?;
    }
    let lands = approval.merge || approval.push;
    for id in if lands { merge::lowest_first(ids, client).await } else { ids } {
        match client.ask::<Task>(Call::post(&format!("/tasks/{id}/approve"), &approval)?).await {
            Ok(task) => {
                approved.push(task.id);
                let own = task.worktree.filter(|tree| tree.task == task.id);
                if let Some(tree) = own.filter(|_| !lands && !output.json) {
                    terminal::note(format_args!(
                        "the work of task {id} stays on `{}`; `dogwatch approve --merge {id}` merges it after all",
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
    if lands {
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

pub(super) async fn discard(options: Discard, client: &Client, output: Output) -> Result {
    let id = options.id;
    if !options.yes {
        let task = client.task(id).await?;
        let work = task.worktree.and_then(|tree| tree.work).as_ref().and_then(standing::size);
        let what = terminal::inert(&format!("task {id} ({})", work.unwrap_or(task.title)));
        if !terminal::can_ask() {
            return Err(Error::Usage(format!(
                "this deletes the worktree and branch of {what} for good; add `--yes`"
            )));
        }
        let answer =
            terminal::ask(&format!("Delete the worktree and branch of {what} for good? [y/N]"))
                .await;
        if !answer.is_some_and(|answer| ["y", "yes"].contains(&&*answer.to_lowercase())) {
            return Err(Error::Failed("nothing was discarded".into()));
        }
    }
    let discarded: Discarded =
        client.ask(Call::post(&format!("/tasks/{id}/discard"), &json!({}))?.repeatable()).await?;
    Exit::Fine.after(output.show(&discarded, |discarded| match &discarded.commit {
        Some(commit) => format!("task {id} discarded; its branch was at {commit:.10}"),
        None => format!("task {id} discarded"),
    }))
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
