//! `run`: submit, follow, and exit with the result.

use std::convert::Infallible;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use clap::Args;
use dispatch_state::{Status, TaskId};
use process_runtime::attachment::Offer;
use server::api::Receipt;
use tokio::signal::unix::{SignalKind, signal};

use super::news::News;
use super::run_output::{self, RunOutput};
use super::submission::Options;
use super::task_flags::MANY;
use super::wait::REFRESH;
use super::{log_reading, run_many, selection, standing, wait, workflow};
use crate::client::{Client, LogCursor, Piece};
use crate::error::{Error, Exit, Result};
use crate::home::is_inside_a_run_of;
use crate::terminal::{LiveLine, Output, folded, took};

/// A run that takes longer to reach its node is worth a line.
const USUAL_START: Duration = Duration::from_secs(5);

#[derive(Args)]
#[group(skip)]
pub(crate) struct Run {
    #[command(flatten)]
    task: Options,
    /// Print each task's output, in the order of the input
    #[arg(short, long, help_heading = MANY)]
    keep_order: bool,
}

pub(super) async fn run(
    Run { task: options, keep_order }: Run,
    client: &Client,
    output: Output,
) -> Result {
    let (is_batch, is_workflow) = (options.is_many(), options.is_workflow());
    if keep_order && (!is_batch || output.json) {
        return Err(Error::Usage(
            "--keep-order goes with --batch or --table, and not with --json".into(),
        ));
    }
    let may_starve = !options.has_parent() && is_inside_a_run_of(client.home());
    let (is_command, may_repeat) = (options.is_command(), options.may_repeat());
    let offer = offer(&options, client, output)?;
    let receipt = options.submit(offer.as_ref().map(Offer::attachment), client, output).await?;
    if receipt.differs {
        return Err(Error::Failed(format!(
            "task {} has that key, and its work differs from this; nothing was run. Use another key",
            receipt.id
        )));
    }
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::cannot("catch Ctrl-C"))?;
    client.follow().await?;

    let line = LiveLine::new();
    let following = async {
        if is_batch {
            return run_many::follow(&receipt, keep_order, client, output, &line).await;
        }
        if receipt.created && !output.json {
            line.note(format_args!("task {} added", receipt.id));
        }
        match is_workflow {
            true => workflow::follow(receipt.id, client, output, &line).await,
            false => {
                let streams = is_command.then(|| RunOutput::new(&line, may_repeat)).transpose()?;
                follow_task(&receipt, streams, offer.as_ref(), client, output, &line).await
            }
        }
    };
    let serving = async {
        match &offer {
            Some(offer) => offer.serve().await.map_err(Error::cannot("attach to the command")),
            None => std::future::pending().await,
        }
    };
    let exit = tokio::select! {
        // Ctrl-C ends the writer of our input too, and that must not pass for the input's end.
        biased;
        _ = interrupt.recv() => Exit::Interrupted,
        Err(error) = serving => return Err(error),
        Err(error) = warn_once_queued(receipt.id, client, &line), if may_starve => return Err(error),
        result = following => match result {
            Err(Error::ReaderLeft) => Exit::ReaderLeft,
            result => return result,
        },
    };
    let first = receipt.id;
    line.note(if is_batch {
        let ids = selection::as_ranges(&receipt.ids()).join(" ");
        format!("detached; the tasks go on. Reattach with `dogwatch wait {ids}`, or stop them with `dogwatch cancel {ids}`")
    } else {
        let follower = if is_workflow { "wait" } else { "logs -f" };
        format!("detached; task {first} goes on. Reattach with `dogwatch {follower} {first}`, or stop it with `dogwatch cancel {first}`")
    });
    Ok(exit)
}

/// Offers the command this process's input, and asks it to keep to the pace of a file or pipe.
fn offer(options: &Options, client: &Client, output: Output) -> Result<Option<Offer>> {
    let lends_input = options.lends_input();
    let reads_log = options.is_command() && !output.json && run_output::is_data();
    // A home that is not there yet will be ours.
    let user = client
        .home()
        .folder()
        .metadata()
        .map_or(rustix::process::geteuid().as_raw(), |home| home.uid());
    let offer = (lends_input || reads_log).then(|| Offer::new(lends_input, reads_log, user));
    offer.transpose().map_err(Error::cannot("listen for the command"))
}

/// Warns if a task that was submitted from inside a run queues for a named pool. The run lends its
/// slot only to its descendants, so the two could wait for each other for ever.
async fn warn_once_queued(id: TaskId, client: &Client, line: &LiveLine) -> Result<Infallible> {
    loop {
        tokio::time::sleep(REFRESH).await;
        let standing = standing::fetch(id, client).await?;
        let cause = &standing.step.as_deref().unwrap_or(&standing).cause;
        if cause.kind == "queued" && cause.message.contains(" in pool ") {
            line.note(format_args!(
                "task {id} waits for a slot; if this run holds it, then with `--parent \"$DOGWATCH_TASK\"` it could borrow it"
            ));
            return std::future::pending().await;
        }
    }
}

/// `streams` is for a command. An agent's log is printed as a transcript.
async fn follow_task(
    receipt: &Receipt,
    mut streams: Option<RunOutput<'_>>,
    offer: Option<&Offer>,
    client: &Client,
    output: Output,
    line: &LiveLine,
) -> Result {
    let id = receipt.id;
    let mut news = News::since(receipt, client);
    let waited = if output.json {
        wait::at_rest(id, client).await?
    } else {
        let cursor = LogCursor::new(id, Some(first_attempt(receipt, client).await?))
            .with_sources(streams.is_some());
        let mut transcript = log_reading::Reader::of(id);
        let print = |piece: &Piece| match &mut streams {
            Some(streams) => {
                offer.inspect(|offer| offer.has_read(piece.attempt, piece.chunk.next));
                streams.print(piece)
            }
            None => line.log(&transcript.read(piece).chunk.bytes),
        };
        tokio::select! {
            waited = log_reading::until_at_rest(id, cursor, client, print) => waited?,
            Err(error) = narrate_task(id, &mut news, client, line) => return Err(error),
        }
    };
    let task = client.task(id).await?;
    let exit = Exit::from(waited.outcome);
    if output.json {
        return exit.after(output.show_if_json(&task));
    }
    let is_exact = streams.as_mut().map_or(Ok(Ok(())), |streams| streams.finish(id))?;
    news.tell(line).await?;
    for note in task.runs.last().into_iter().flat_map(|run| &run.notes) {
        if !streams.as_ref().is_some_and(|streams| streams.has_said(note)) {
            line.note(format_args!("task {id}: {note}"));
        }
    }
    // An agent's answer is in its log.
    if let Some(result) = task.output.as_ref().filter(|_| task.options.prompt.is_none()) {
        line.note(format_args!("output: {}", result.get().trim()));
    }
    match (task.status, task.started_at) {
        (Status::Done, Some(started)) => {
            line.note(format_args!("task {id} done in {}", took(started, task.ended_at)));
        }
        _ => {
            line.end();
            waited.tasks.iter().for_each(standing::note);
        }
    }
    is_exact.map(|()| exit).map_err(Error::Failed)
}

/// The first attempt whose log is printed. If the task existed already, earlier ones are left out.
async fn first_attempt(receipt: &Receipt, client: &Client) -> Result<u32> {
    if receipt.created {
        return Ok(1);
    }
    let task = client.task(receipt.id).await?;
    Ok((task.runs.len() as u32 + u32::from(task.status == Status::Todo)).max(1))
}

/// Off a terminal, a line is printed only when the task starts to wait for something else.
async fn narrate_task(
    id: TaskId,
    news: &mut News<'_>,
    client: &Client,
    line: &LiveLine,
) -> Result<Infallible> {
    let (mut told, mut since) = (String::new(), Instant::now());
    loop {
        tokio::time::sleep(REFRESH).await;
        news.tell(line).await?;
        let standing = standing::fetch(id, client).await?;
        let sentence = folded(&standing::sentence(&standing));
        line.draw(&sentence, None);
        let is_a_wait = match standing.cause.kind.as_str() {
            "starting" if since.elapsed() < USUAL_START => continue,
            "starting" | "no_room" | "cannot_tell" => true,
            // An event has told of a back-off already.
            kind => standing.status == Status::Todo && kind != "back_off",
        };
        if is_a_wait && standing.cause.kind != told && !line.is_visible() {
            line.note(sentence);
        }
        (told, since) = (standing.cause.kind, Instant::now());
    }
}
