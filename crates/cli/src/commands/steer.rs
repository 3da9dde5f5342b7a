//! `cancel`, `retry`, `skip`, `move` and `declare-dead`.

use clap::Args;
use dispatch_state::{Status, TaskId};
use server::api::{self, Affected, Declaration, Refresh, Selection, Task};

use super::selection::{self, task_id};
use crate::client::{Call, Client};
use crate::error::{Error, Exit, Result};
use crate::terminal::{self, Output, counted};

/// Past this many, refusals are only counted.
const MAX_REFUSALS_SHOWN: usize = 20;

#[derive(Args)]
#[group(skip)]
pub(crate) struct Retry {
    #[command(flatten)]
    tasks: selection::Options,
    /// Give them this shell's environment; needed once their own has been erased
    #[arg(long)]
    refresh_env: bool,
    /// Reuse nothing: a handler's recorded steps and a script's children all run again
    #[arg(long)]
    afresh: bool,
    /// Tell their next runs this: an agent in its prompt, a command in $DOGWATCH_NOTE
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    note: Option<String>,
}

#[derive(Args)]
pub(crate) struct Move {
    /// The task
    #[arg(value_parser = task_id)]
    id: TaskId,
    /// todo, in_progress (which starts nothing), review, blocked, done, cancelled or skipped
    status: Status,
    /// Give it this shell's environment; needed to run it again once its own has been erased
    #[arg(long)]
    refresh_env: bool,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
#[command(
    after_help = "If such a run is in fact alive, its retry runs beside it. Make sure first."
)]
pub(crate) struct DeclareDead {
    /// The tasks whose runs are out of reach
    #[arg(value_name = "ID", value_parser = task_id)]
    ids: Vec<TaskId>,
    /// Every run on this node
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
}

pub(super) async fn cancel(tasks: selection::Options, client: &Client, output: Output) -> Result {
    let call = Call::post("/cancel", &tasks.resolve(client).await?)?.repeatable();
    let affected: Affected = client.ask(call).await?;
    for id in affected.tearing_down.iter().filter(|_| !output.json).take(MAX_REFUSALS_SHOWN) {
        terminal::note(format_args!(
            "task {id} runs its tear-down first; `dogwatch move {id} cancelled` ends it at once"
        ));
    }
    let verb = if affected.tearing_down.is_empty() { "cancelled" } else { "being cancelled" };
    report(&affected, verb, output)
}

pub(super) async fn skip(tasks: selection::Options, client: &Client, output: Output) -> Result {
    let call = Call::post("/skip", &tasks.resolve(client).await?)?;
    report(&client.ask(call).await?, "skipped", output)
}

pub(super) async fn retry(options: Retry, client: &Client, output: Output) -> Result {
    let tasks = options.tasks.resolve(client).await?;
    if options.refresh_env {
        // A retry that is sure to be refused must store no environment.
        for id in &tasks.ids {
            let status = client.task(*id).await?.status;
            if status.satisfies_dependents() {
                return Err(Error::Failed(format!(
                    "task {id} is {status}; `dogwatch move {id} todo --refresh-env` runs it again"
                )));
            }
        }
        refresh_environment(tasks.clone(), client).await?;
    }
    let Selection { ids, group, statuses, all } = tasks;
    let retry =
        api::Retry { ids, group, statuses, all, afresh: options.afresh, note: options.note };
    report(&client.ask(Call::post("/retry", &retry)?).await?, "retried", output)
}

/// Gives tasks this process's environment, and fails if that is refused for any of them.
pub(super) async fn refresh_environment(select: Selection, client: &Client) -> Result<()> {
    let env = super::surroundings::own_environment(None)?.into_iter().map(Into::into).collect();
    let affected: Affected =
        client.ask(Call::post("/refresh-env", &Refresh { select, env })?.repeatable()).await?;
    affected
        .refused
        .into_iter()
        .next()
        .map_or(Ok(()), |refused| Err(Error::Failed(refused.error.message)))
}

pub(super) async fn move_to(options: Move, client: &Client, output: Output) -> Result {
    if options.refresh_env {
        refresh_environment(Selection::of([options.id]), client).await?;
    }
    let call =
        Call::post(&format!("/tasks/{}/move", options.id), &api::Move { status: options.status })?;
    let task: Task = client.ask(call).await?;
    Exit::Fine
        .after(output.show(&task, |task| format!("task {} moved to {}", task.id, options.status)))
}

pub(super) async fn declare_dead(options: DeclareDead, client: &Client, output: Output) -> Result {
    let declaration = Declaration { ids: options.ids, node: options.node };
    let affected = client.ask(Call::post("/declare-dead", &declaration)?).await?;
    report(&affected, "freed from a dead run", output)
}

pub(super) fn report(affected: &Affected, verb: &str, output: Output) -> Result {
    let exit = if affected.refused.is_empty() { Exit::Fine } else { Exit::Failed };
    if !output.json {
        affected
            .refused
            .iter()
            .take(MAX_REFUSALS_SHOWN)
            .for_each(|refused| terminal::note(&refused.error.message));
        if let more @ 1.. = affected.refused.len().saturating_sub(MAX_REFUSALS_SHOWN) {
            terminal::note(format_args!("and {more} more were refused; `--json` lists them"));
        }
    }
    exit.after(output.show(affected, |affected| match affected.ids.as_slice() {
        [] if exit == Exit::Failed => String::new(),
        [id] => format!("task {id} {verb}"),
        ids => format!("{} {verb}", counted(ids.len() as u64, "task")),
    }))
}
