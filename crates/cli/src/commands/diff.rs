//! `diff`.

use std::io::{self, IsTerminal};

use clap::Args;
use dispatch_state::TaskId;
use server::api::{Diff, DiffQuery, FileChange};

use super::selection::task_id;
use crate::client::{Call, Client};
use crate::error::{Exit, Result};
use crate::terminal::{self, Output, Table, counted, inert_lines};

#[derive(Args)]
pub(crate) struct Options {
    /// The task
    #[arg(value_parser = task_id)]
    id: TaskId,
    /// Another task, whose files to compare with the first one's
    #[arg(value_name = "OTHER", value_parser = task_id)]
    to: Option<TaskId>,
    /// Only the files, with their counts of lines
    #[arg(long)]
    stat: bool,
}

pub(super) async fn diff(options: Options, client: &Client, output: Output) -> Result {
    let query = DiffQuery { stat: options.stat, whole: true, file: None, to: options.to };
    let diff: Diff =
        client.ask(Call::query(&format!("/tasks/{}/diff", options.id), &query)?).await?;
    output.show(&diff, |diff| match &diff.patch {
        Some(patch) if io::stdout().is_terminal() => inert_lines(patch),
        // As it is, for `git apply`.
        Some(patch) => patch.strip_suffix('\n').unwrap_or(patch).into(),
        None if diff.files.is_empty() => String::new(),
        None => summary(&diff.files),
    })?;
    if !output.json && (options.to.is_none() || diff.truncated) {
        remark(&diff, options.id);
    }
    // A script must not take part of a patch for the whole.
    Ok(if diff.truncated && diff.patch.is_some() && !output.json {
        Exit::Failed
    } else {
        Exit::Fine
    })
}

fn summary(files: &[FileChange]) -> String {
    let mut table = Table::new(&["ADDED", "REMOVED", "FILE"]);
    for file in files {
        let count = |lines: Option<u64>| lines.map_or("-".into(), |lines| lines.to_string());
        let earlier = file.renamed_from.as_ref().map(|earlier| format!("{earlier} => "));
        table.row([
            count(file.added),
            count(file.removed),
            earlier.unwrap_or_default() + &file.path,
        ]);
    }
    let added = files.iter().filter_map(|file| file.added).sum();
    let removed: u64 = files.iter().filter_map(|file| file.removed).sum();
    let (files, added) = (counted(files.len() as u64, "file"), counted(added, "line"));
    format!("{table}\n{files}: {added} added, {removed} removed")
}

fn remark(diff: &Diff, id: TaskId) {
    match &diff.from {
        None => terminal::note(format_args!("task {id} has not started its work")),
        Some(_) if diff.files.is_empty() => {
            terminal::note(format_args!("task {id} has changed nothing"));
        }
        Some(from) if diff.truncated => terminal::note(format_args!(
            "the diff is cut at its limit; for all of it, run `git diff {from} {}`",
            diff.tree.as_ref().unwrap_or(&diff.worktree.branch)
        )),
        Some(_) => {}
    }
}
