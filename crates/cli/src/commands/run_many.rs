//! `run` for a batch or a table: its progress, and its tasks' output in order.

use std::collections::HashSet;
use std::convert::Infallible;

use dispatch_state::{Status, TaskId};
use runtime::Source;
use server::api::{Receipt, Selection};

use super::log_reading::{self, CUT, Reader};
use super::news::News;
use super::wait::REFRESH;
use super::{run_output, task_pages, wait};
use crate::client::{Client, LogCursor, Piece};
use crate::error::{Error, Exit, Result};
use crate::terminal::{self, LiveLine, Output, Pace, counted};

/// Off a terminal, how many refreshes pass between lines of progress.
const REFRESHES_A_LINE: u32 = 50;

/// The events after which a task counts as finished.
const FINAL: &[&str] =
    &["task_done", "task_skipped", "task_blocked", "task_cancelled", "review_requested"];

pub(super) async fn follow(
    receipt: &Receipt,
    keeps_order: bool,
    client: &Client,
    output: Output,
    line: &LiveLine,
) -> Result {
    let (ids, mut cut) = (receipt.ids(), None);
    let waiting = async {
        for id in ids.iter().filter(|_| keeps_order) {
            cut = print_at_rest(*id, client, line).await?.then_some(*id).or(cut);
        }
        wait::request(Selection::of(ids.clone()), None, client).await
    };
    if !output.json {
        line.note(format_args!("{} from id {}", counted(receipt.count, "task"), receipt.id));
    }
    let waited = tokio::select! {
        waited = waiting => waited?,
        Err(error) = narrate(receipt, client, line), if !output.json => return Err(error),
    };
    line.end();
    let exit = if keeps_order {
        terminal::passage(&wait::outcomes(&waited));
        wait::advise(&waited, client).await;
        Ok(Exit::from(waited.outcome))
    } else {
        wait::report(&waited, client, output).await
    };
    let queued = waited.tasks.iter().filter(|task| task.status == Status::Todo).count() as u64;
    if queued > 0 && !output.json {
        line.note(format_args!(
            "{} will stay queued until that is settled",
            counted(queued, "task")
        ));
    }
    match cut.filter(|_| run_output::is_data()) {
        Some(id) => {
            Err(Error::Failed(format!("this output is not whole: part of task {id}'s log {CUT}")))
        }
        None => exit,
    }
}

/// Prints the last attempt's two streams, once there will be no other. True if its log was cut.
async fn print_at_rest(id: TaskId, client: &Client, line: &LiveLine) -> Result<bool> {
    wait::at_rest(id, client).await?;
    let (task, mut was_cut) = (client.task(id).await?, false);
    if task.options.prompt.is_some() {
        let answer =
            task.output.and_then(|output| serde_json::from_str::<String>(output.get()).ok());
        if let Some(answer) = answer {
            return line.log(format!("{}\n", answer.trim_end()).as_bytes()).map(|()| false);
        }
    }
    let mut transcript = task.options.prompt.map(|_| Reader::of(id));
    let mut cursor = LogCursor::new(id, None).with_sources(transcript.is_none());
    let mut print = |piece: &Piece| {
        if let Some(transcript) = &mut transcript {
            return line.log(&transcript.read(piece).chunk.bytes);
        }
        for (source, bytes) in piece.chunk.parts() {
            was_cut |= source == Source::Cut;
            if source == Source::Stdout { line.log(bytes)? } else { line.log_error(bytes) }
        }
        Ok(())
    };
    log_reading::so_far(&mut cursor, client, &mut print).await?;
    Ok(was_cut)
}

async fn narrate(receipt: &Receipt, client: &Client, line: &LiveLine) -> Result<Infallible> {
    let (mut news, ids) = (News::since(receipt, client), receipt.ids());
    // With keys, some of the tasks may have ended long ago.
    let mut open = match receipt.created && receipt.rows.is_empty() {
        true => HashSet::from_iter(ids),
        false => task_pages::among(&ids, vec![Status::Todo, Status::InProgress], client).await?,
    };
    let (total, mut pace) = (receipt.count, Pace::new(open.len() as u64));
    let (mut blocked, mut told, mut refreshes) = (0, 0, 0);
    loop {
        tokio::time::sleep(REFRESH).await;
        news.read(|event| {
            if FINAL.contains(&event.kind.as_str())
                && event.task.is_some_and(|task| open.remove(&task))
            {
                blocked += u64::from(event.kind == "task_blocked");
            }
        })
        .await?;
        let left = open.len() as u64;
        let remarks = (blocked > 0)
            .then(|| format!("{blocked} blocked"))
            .into_iter()
            .chain(pace.time_left(left));
        let (count, remarks) = (total - left, Vec::from_iter(remarks));
        line.draw(&remarks.join(", "), Some((count, total)));
        refreshes = (refreshes + 1) % REFRESHES_A_LINE;
        if refreshes == 0 && !line.is_visible() && std::mem::replace(&mut told, count) != count {
            line.note([vec![format!("{count} of {total} finished")], remarks].concat().join(", "));
        }
    }
}
