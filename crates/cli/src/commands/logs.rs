//! `logs`.

use clap::Args;
use dispatch_state::{Kind, Status, TaskId};
use runtime::{LogChunk, Source};
use serde_json::json;
use server::api::{Run, Task, TreeRow};

use super::log_printer::Printer;
use super::log_reading::{CUT, Reader, rest_of_attempt, so_far, until_at_rest};
use super::wait::at_rest;
use super::{run_output, selection, tree};
use crate::client::{Client, LogCursor, Piece};
use crate::error::{Error, Exit, Result};
use crate::terminal::{self, Output, Table, counted, folded, inert};

/// Past this many, the tasks whose output is missing are only counted.
const MAX_NAMED: usize = 10;

#[derive(Args)]
#[group(skip)]
pub(crate) struct Options {
    #[command(flatten)]
    tasks: selection::Options,
    #[command(flatten)]
    part: Part,
}

/// Which part of a task's logs is printed.
#[derive(Args, Clone, Copy)]
struct Part {
    /// Only the last N lines
    #[arg(short = 'n', long, value_name = "N")]
    tail: Option<usize>,
    /// Go on printing, through retries, until the task has ended or needs a person; of many, wait for each in turn
    #[arg(short, long)]
    follow: bool,
    /// Only this attempt, from 1; not a run's id [default: the latest]
    #[arg(long, visible_alias = "attempt", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    run: Option<u32>,
    /// Print an agent's stream of events as it came, not a transcript
    #[arg(long)]
    raw: bool,
    /// Only standard output, exactly; it is an error if part was cut or, of many tasks, one has failed
    #[arg(long, conflicts_with = "stderr")]
    stdout: bool,
    /// Only standard error, and what the check printed
    #[arg(long)]
    stderr: bool,
}

pub(super) async fn logs(
    Options { tasks, part }: Options,
    client: &Client,
    output: Output,
) -> Result {
    if part.follow {
        client.follow().await?;
    }
    let Some(id) = tasks.only_id() else { return many(tasks, part, client, output).await };
    let task = client.task(id).await?;
    if task.kind == Kind::Workflow {
        let exit = if part.stdout || part.stderr { Exit::Failed } else { Exit::Fine };
        return exit.after(list_steps(id, &tree::fetch(id, client).await?.rows, output));
    }
    let printed = print(&task, part, client, output).await?;
    if printed.is_empty {
        let task = client.task(id).await?;
        match (printed.attempt, part.run) {
            (None, Some(asked)) => return Err(no_such_attempt(&task, asked)),
            (attempt, _) if !output.json => explain_silence(&task, attempt),
            _ => {}
        }
    }
    if printed.was_cut {
        return Err(Error::Failed(format!("that may not be all: part of task {id}'s log {CUT}")));
    }
    Ok(Exit::Fine)
}

/// Prints the logs of several tasks in turn. With `--stdout` to a file or pipe the output is data,
/// so it gets no headings, and must be whole.
async fn many(tasks: selection::Options, part: Part, client: &Client, output: Output) -> Result {
    let has_headings = !(output.json || (part.stdout && run_output::is_data()));
    let must_be_done = part.stdout && !tasks.has_a_status();
    let (ids, mut gaps, mut gap) = (tasks.list(client).await?, Vec::new(), "");
    if ids.is_empty() {
        return Err(Error::Failed("no task fits that".into()));
    }
    for id in ids {
        if part.follow {
            at_rest(id, client).await?;
        }
        let task = client.task(id).await?;
        if has_headings {
            terminal::write(
                format!("{gap}==> task {id}, {}: {} <==\n", task.status, inert(&task.title))
                    .as_bytes(),
            )?;
        }
        let printed = print(&task, Part { follow: false, ..part }, client, output).await?;
        gap = if printed.ends_mid_line { "\n\n" } else { "\n" };
        if printed.was_cut {
            gaps.push(format!("part of task {id}'s log {CUT}"));
        } else if must_be_done
            && !task.status.satisfies_dependents()
            && task.status != Status::Review
            && !task
                .reason
                .as_ref()
                .is_some_and(|it| ["outdated", "overtaken"].contains(&it.kind.as_str()))
        {
            gaps.push(format!("task {id} is {}", task.status));
        }
    }
    let more = gaps.len().saturating_sub(MAX_NAMED);
    gaps.truncate(MAX_NAMED);
    gaps.extend((more > 0).then(|| format!("and {more} more")));
    if gaps.is_empty() {
        Ok(Exit::Fine)
    } else {
        Err(Error::Failed(format!("that may not be all: {}", gaps.join("; "))))
    }
}

struct Printed {
    attempt: Option<u32>,
    is_empty: bool,
    ends_mid_line: bool,
    was_cut: bool,
}

async fn print(task: &Task, part: Part, client: &Client, output: Output) -> Result<Printed> {
    let (id, Part { tail, follow, run, raw, stdout, stderr }) = (task.id, part);
    let only = stdout.then_some(Source::Stdout).or(stderr.then_some(Source::Stderr));
    // A suspended handler goes on in another run, so the logs of those runs are printed as one.
    let resumed =
        task.runs.iter().rev().skip(1).take_while(|it| run.is_none() && it.status == "suspended");
    let (first, earlier) = (resumed.clone().last().map(|run| run.attempt), resumed.count());
    let mut cursor = LogCursor::new(id, run.or(first)).with_sources(only.is_some());
    let printer = std::cell::RefCell::new(Printer::new(id, output, !follow, tail));
    let mut reader = Reader::of(id);
    let (mut is_empty, mut was_cut) = (true, false);
    let mut print = |piece: &Piece| {
        is_empty &= piece.chunk.bytes.is_empty();
        was_cut |= piece.chunk.parts().any(|(source, _)| source == Source::Cut);
        let mut printer = printer.borrow_mut();
        match only {
            Some(only) => printer.print(&part_of(piece, only)),
            None if raw => printer.print(piece),
            None => printer.print(&reader.read(piece)),
        }
    };
    for _ in 0..earlier {
        so_far(&mut cursor, client, &mut print).await?;
    }
    let is_over = (!follow || tail.is_some()) && so_far(&mut cursor, client, &mut print).await?;
    printer.borrow_mut().release_tail()?;
    match (follow, run) {
        (true, None) => drop(until_at_rest(id, cursor, client, print).await?),
        (true, Some(_)) if !is_over => {
            let ended = tokio::select! {
                ended = rest_of_attempt(&mut cursor, client, &mut print) => ended.map(|()| true)?,
                waited = at_rest(id, client) => waited.map(|_| false)?,
            };
            if !ended {
                so_far(&mut cursor, client, &mut print).await?;
            }
        }
        _ => {}
    }
    let printer = printer.into_inner();
    let (attempt, ends_mid_line) = (printer.attempt, printer.is_mid_line);
    if attempt.is_some() || run.is_none() {
        printer.finish()?;
    }
    Ok(Printed { attempt, is_empty, ends_mid_line, was_cut })
}

fn part_of(piece: &Piece, only: Source) -> Piece {
    let parts = piece.chunk.parts().filter(|(source, _)| *source == only);
    let bytes = parts.flat_map(|(_, bytes)| bytes).copied().collect();
    Piece { chunk: LogChunk::new(bytes, piece.chunk.next), ..*piece }
}

fn no_such_attempt(task: &Task, asked: u32) -> Error {
    let hint = match task.runs.iter().find(|run| run.id.get() == u64::from(asked)) {
        Some(run) => format!("the run with that id is `--run {}`", run.attempt),
        None => format!("it has had {}", counted(task.runs.len() as u64, "attempt")),
    };
    Error::Failed(format!("task {} has no attempt {asked}; {hint}", task.id))
}

/// Says why a log is empty, unless its run simply printed nothing.
fn explain_silence(task: &Task, attempt: Option<u32>) {
    let run = task.runs.iter().find(|run| Some(run.attempt) == attempt);
    let (fact, cause) = match (run, &task.reason) {
        (Some(Run { failure: Some(failure), .. }), _) => ("printed nothing", failure),
        (Some(_), _) => return,
        (None, Some(reason)) => ("never ran", reason),
        (None, None) => return terminal::note(format_args!("task {} has not run yet", task.id)),
    };
    terminal::note(format_args!("task {} {fact}: {}", task.id, folded(&cause.message)));
}

/// A workflow has no log of its own, so this says where the logs are.
fn list_steps(id: TaskId, rows: &[TreeRow], output: Output) -> Result<()> {
    let (mut steps, mut table) = (Vec::new(), Table::new(&["STEP", "STATUS", "SEE"]));
    for (row, path) in rows.iter().zip(tree::paths(rows)) {
        let Some(task) =
            row.task.as_ref().filter(|task| task.attempts > 0 || !row.counts.is_empty())
        else {
            continue;
        };
        let command = if task.attempts > 0 { "logs" } else { "list --parent" };
        steps.push(json!({ "task": task.id, "step": path, "attempts": task.attempts }));
        table.row([path, task.status.to_string(), format!("dogwatch {command} {}", task.id)]);
    }
    if !output.json {
        let rest = if steps.is_empty() { "no step has run yet" } else { "its steps have the logs" };
        terminal::note(format_args!("task {id} is a workflow; {rest}"));
    }
    output.show(&json!({ "task": id, "steps": steps }), |_| {
        if steps.is_empty() { String::new() } else { table.to_string() }
    })
}
