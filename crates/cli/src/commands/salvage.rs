//! `salvage`.

use std::path::Path;
use std::time::Duration;

use dispatch_state::Salvaged;
use serde_json::json;
use server::api::{Daemon, Diagnosis, Shutdown};

use crate::client::{Call, Client};
use crate::daemon;
use crate::error::{Error, Exit, Result};
use crate::terminal::{Output, counted, inert};

/// How long a daemon on a damaged ledger is given to leave.
const MAX_WAIT: Duration = Duration::from_secs(30);

/// Rebuilds the ledger directly, under the home's lock. A running daemon is asked to leave first,
/// unless it finds no damage.
pub(super) async fn salvage(client: &Client, output: Output) -> Result {
    let home = client.home();
    home.require_ledger()?;
    let diagnosis: Option<Diagnosis> = client.ask_if_running(Call::get("/doctor")).await;
    let mut salvaged = None;
    if !diagnosis.is_some_and(|diagnosis| diagnosis.ok) {
        let leave = Shutdown { drain: false, replace: false };
        client.ask_if_running::<Daemon>(Call::post("/shutdown", &leave)?).await;
        let busy = || Error::Failed("a daemon is running on this home, and does not leave".into());
        let _home_lock = daemon::occupy(home, MAX_WAIT)?.ok_or_else(busy)?;
        // redb panics on some damaged pages. Each panic is caught, and is no news here.
        std::panic::set_hook(Box::new(|_| {}));
        let outcome = service::salvage(home.folder()).await;
        drop(std::panic::take_hook());
        salvaged = outcome?;
    }
    let Some(salvaged) = salvaged else {
        let text = "the ledger is sound, and was left as it is";
        return Exit::Fine.after(output.show(&json!({ "salvaged": false }), |_| text.into()));
    };
    let lost: Vec<_> =
        salvaged.lost.iter().map(|(id, loss)| json!({ "id": id, "message": loss })).collect();
    let shown = json!({
        "salvaged": true,
        "tasks": salvaged.tasks,
        "lost": lost,
        "notes": salvaged.notes,
        "kept": salvaged.kept.as_deref().map(Path::to_string_lossy),
    });
    Exit::Fine.after(output.show(&shown, |_| describe(&salvaged)))
}

fn describe(Salvaged { tasks, lost, notes, kept, .. }: &Salvaged) -> String {
    let mut lines = vec![format!("salvaged {}", counted(*tasks, "task"))];
    lines.extend(lost.iter().map(|(id, loss)| format!("task {id}: {loss}")));
    lines.extend(notes.iter().cloned());
    lines.extend(kept.iter().map(|old| format!("the damaged ledger is now {}", old.display())));
    lines.push("dispatch is paused; look at `dogwatch list`, then `dogwatch resume`".into());
    lines.iter().map(|line| inert(line)).collect::<Vec<_>>().join("\n")
}
