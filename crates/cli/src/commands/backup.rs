//! `backup` and `restore`.

use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use clap::Args;
use dispatch_state::Restored;
use serde_json::json;
use server::api::{self, BackedUp};
use service::ServiceError;

use crate::client::{Call, Client};
use crate::daemon;
use crate::error::{Error, Exit, Result};
use crate::home::{Home, absolute};
use crate::terminal::{Output, counted, inert};

#[derive(Args)]
pub(crate) struct Backup {
    /// The file to write; it will hold your tasks' environments
    file: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    replace: bool,
}

#[derive(Args)]
pub(crate) struct Restore {
    /// A file that `backup` wrote
    file: PathBuf,
}

pub(super) async fn backup(options: Backup, client: &Client, output: Output) -> Result {
    client.home().require_ledger()?;
    let backup = api::Backup { path: absolute(&options.file)?.into(), replace: options.replace };
    let written: BackedUp = client.ask(Call::post("/backup", &backup)?).await?;
    Exit::Fine.after(output.show(&written, |written| {
        inert(&format!("wrote {} ({})", options.file.display(), ByteSize(written.bytes)))
    }))
}

/// Replaces the ledger directly. It holds the home's lock meanwhile, so no daemon may be running.
pub(super) async fn restore(options: Restore, home: &Home, output: Output) -> Result {
    let backup = absolute(&options.file)?;
    if !backup.is_file() {
        return Err(Error::Usage(format!("there is no file `{}`", options.file.display())));
    }
    home.prepare()?;
    let Some(_home_lock) = daemon::occupy(home, daemon::HANDOVER)? else {
        return Err(Error::Failed(
            "a daemon is running on this home; end it with `dogwatch shutdown --drain` first"
                .into(),
        ));
    };
    let restored = service::restore(home.folder(), &backup).await.map_err(|error| match error {
        ServiceError::StillRunning(_) => Error::Failed(format!("{error}; {UNTIL_NONE_RUNS}")),
        other => other.into(),
    })?;
    let shown = json!({
        "tasks": restored.tasks,
        "interrupted": restored.interrupted,
        "replaced": restored.replaced.as_deref().map(Path::to_string_lossy),
    });
    Exit::Fine.after(output.show(&shown, |_| describe(&restored)))
}

const UNTIL_NONE_RUNS: &str =
    "wait for it or cancel it, then run `dogwatch shutdown --drain` and restore again";

fn describe(Restored { tasks, interrupted, replaced, .. }: &Restored) -> String {
    let mut lines = vec![format!("restored {}", counted(*tasks, "task"))];
    lines.extend(
        replaced
            .iter()
            .map(|old| inert(&format!("the ledger that was here is now {}", old.display()))),
    );
    if !interrupted.is_empty() {
        let ids: Vec<_> = interrupted.iter().map(ToString::to_string).collect();
        lines.push(format!("running at the time of the backup, and now lost: {}", ids.join(" ")));
    }
    lines.push(
        "dispatch is paused, since open tasks may have run after the backup; look at `dogwatch list`, then `dogwatch resume`".into(),
    );
    lines.join("\n")
}
