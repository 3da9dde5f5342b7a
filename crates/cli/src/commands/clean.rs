//! `clean`.

use bytesize::ByteSize;
use clap::Args;
use server::api::{Clean, Cleaned, KeptWorktree, Span};

use crate::client::{Call, Client};
use crate::error::{Exit, Result};
use crate::terminal::{self, Output, counted, folded, inert};

#[derive(Args)]
pub(crate) struct Options {
    /// Only for tasks that ended at least this long ago, as in 7d [default: each merged worktree, and `[retention]` for the rest]
    #[arg(long, value_name = "D")]
    older_than: Option<Span>,
    /// Say what would happen, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// Let files that git ignores, such as build output, go with their worktree
    #[arg(long)]
    ignored: bool,
}

pub(super) async fn clean(options: Options, client: &Client, output: Output) -> Result {
    let Options { older_than, dry_run, ignored } = options;
    let mut terms = Clean::default();
    (terms.older_than, terms.dry_run, terms.ignored_files) = (older_than, dry_run, ignored);
    let cleaned: Cleaned = client.ask(Call::post("/clean", &terms)?.repeatable()).await?;
    let shown = output.show(&cleaned, describe);

    let only_ignored = |kept: &KeptWorktree| kept.reasons.iter().all(|why| why.kind == "ignored");
    if !output.json && cleaned.worktrees.kept.iter().any(only_ignored) {
        terminal::note("`dogwatch clean --ignored` deletes ignored files with their worktree");
    }
    Exit::Fine.after(shown)
}

fn describe(cleaned: &Cleaned) -> String {
    let (remove, keep) =
        if cleaned.dry_run { ("would remove", "would keep") } else { ("removed", "kept") };
    let worktrees = &cleaned.worktrees;
    let removed = worktrees.removed.iter();
    let removed = removed.map(|task| format!("{remove} the worktree and branch of task {task}"));
    let kept = worktrees.kept.iter().map(|kept| {
        let reasons: Vec<_> = kept.reasons.iter().map(|why| folded(&why.message)).collect();
        inert(&format!("{keep} the worktree of task {}: {}", kept.task, reasons.join("; ")))
    });
    let (logs, tasks) = (cleaned.logs, cleaned.history.removed);
    let logs = (logs.removed > 0)
        .then(|| format!("{remove} {} ({})", counted(logs.removed, "log"), ByteSize(logs.bytes)));
    let history =
        (tasks > 0).then(|| format!("{remove} the history of {}", counted(tasks, "task")));
    let lines: Vec<_> = removed.chain(kept).chain(logs).chain(history).collect();
    if lines.is_empty() { "nothing to clean".into() } else { lines.join("\n") }
}
