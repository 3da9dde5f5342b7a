//! `logs`.

use clap::Args;
use dispatch_state::{Kind, TaskId};
use runtime::{LogChunk, Source};
use serde_json::json;
use server::api::{Run, Task, TreeRow};

use super::log_reading::{CUT, Reader, rest_of_attempt, so_far, until_at_rest};
use super::selection::task_id;
use super::tree;
use super::wait::at_rest;
use crate::client::{Client, LogCursor, Piece};
use crate::error::{Error, Exit, Result};
use crate::terminal::{self, Output, Table, counted, folded};

#[derive(Args)]
pub(crate) struct Options {
    /// The task
    #[arg(value_parser = task_id)]
    id: TaskId,
    /// Go on printing, through retries, until the task has ended or needs a person
    #[arg(short, long)]
    follow: bool,
    /// Only this attempt, from 1; not a run's id [default: the latest]
    #[arg(long, visible_alias = "attempt", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    run: Option<u32>,
    /// Print an agent's stream of events as it came, not a transcript
    #[arg(long)]
    raw: bool,
    /// Only standard output, exactly; it is an error if part of the log was cut
    #[arg(long, conflicts_with = "stderr")]
    stdout: bool,
    /// Only standard error, and what the check printed
    #[arg(long)]
    stderr: bool,
}

pub(super) async fn logs(options: Options, client: &Client, output: Output) -> Result {
    let Options { id, follow, run, raw, stdout, stderr } = options;
    let only = stdout.then_some(Source::Stdout).or(stderr.then_some(Source::Stderr));
    let rows = tree::fetch(id, client).await?.rows;
    if rows.first().is_some_and(|top| top.kind == Some(Kind::Workflow)) {
        let exit = if only.is_some() { Exit::Failed } else { Exit::Fine };
        return exit.after(list_steps(id, &rows, output));
    }
    let mut cursor = LogCursor::new(id, run).with_sources(only.is_some());
    let mut printer = Printer {
        task: id,
        output,
        whole: !follow,
        has_begun: false,
        attempt: None,
        held: Vec::new(),
    };
    let mut reader = Reader::of(id);
    let (mut is_empty, mut was_cut) = (true, false);
    let mut print = |piece: &Piece| {
        is_empty &= piece.chunk.bytes.is_empty();
        was_cut |= piece.chunk.parts().any(|(source, _)| source == Source::Cut);
        match only {
            Some(only) => printer.print(&part_of(piece, only)),
            None if raw => printer.print(piece),
            None => printer.print(&reader.read(piece)),
        }
    };
    if follow {
        client.follow().await?;
    }
    match (follow, run) {
        (true, None) => drop(until_at_rest(id, cursor, client, print).await?),
        (true, Some(_)) => {
            let ended = tokio::select! {
                ended = rest_of_attempt(&mut cursor, client, &mut print) => ended.map(|()| true)?,
                waited = at_rest(id, client) => waited.map(|_| false)?,
            };
            if !ended {
                so_far(&mut cursor, client, &mut print).await?;
            }
        }
        (false, _) => drop(so_far(&mut cursor, client, &mut print).await?),
    }
    if is_empty {
        let task = client.task(id).await?;
        match (printer.attempt, run) {
            (None, Some(asked)) => return Err(no_such_attempt(&task, asked)),
            (attempt, _) if !output.json => explain_silence(&task, attempt),
            _ => {}
        }
    }
    printer.finish()?;
    if was_cut {
        return Err(Error::Failed(format!("that may not be all: part of task {id}'s log {CUT}")));
    }
    Ok(Exit::Fine)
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

/// Prints a log's own bytes, or its text in JSON.
struct Printer {
    task: TaskId,
    output: Output,
    /// Whether the JSON is one object, and not one for each piece.
    whole: bool,
    /// Whether the start of that one object has been printed.
    has_begun: bool,
    attempt: Option<u32>,
    held: Vec<u8>,
}

impl Printer {
    fn print(&mut self, piece: &Piece) -> Result<()> {
        self.attempt = Some(piece.attempt);
        if !self.output.json {
            return terminal::write(&piece.chunk.bytes);
        }
        self.held.extend_from_slice(&piece.chunk.bytes);
        // A piece may end in the middle of a character, whose rest is in the next.
        let unfinished = self.held.utf8_chunks().last().map_or(0, |last| last.invalid().len());
        match self.held.len() - if piece.complete { 0 } else { unfinished } {
            0 => Ok(()),
            ready => self.print_json(ready),
        }
    }

    fn finish(mut self) -> Result<()> {
        if self.output.json && (self.whole || !self.held.is_empty()) {
            self.print_json(self.held.len())?;
        }
        if self.has_begun { terminal::write(b"\"}\n") } else { Ok(()) }
    }

    fn print_json(&mut self, length: usize) -> Result<()> {
        let bytes: Vec<u8> = self.held.drain(..length).collect();
        let text = String::from_utf8_lossy(&bytes);
        if self.whole {
            if !std::mem::replace(&mut self.has_begun, true) {
                let (attempt, task) = (json!(self.attempt), self.task);
                terminal::write(
                    format!(r#"{{"attempt":{attempt},"task":{task},"text":""#).as_bytes(),
                )?;
            }
            let quoted = terminal::json(&text)?;
            return terminal::write(&quoted.as_bytes()[1..quoted.len() - 1]);
        }
        let object = json!({ "task": self.task, "attempt": self.attempt, "text": text });
        self.output.show(&object, |_| String::new())
    }
}
