//! `shutdown`.

use std::time::{Duration, Instant};

use clap::Args;
use dispatch_state::{Kind, Status};
use serde_json::json;
use server::api::{Daemon, MAX_PAGE, Overview, Page, Shutdown, StatusList, Task, TaskQuery};

use crate::client::{Call, Client};
use crate::error::{Error, Exit, Result};
use crate::home::is_inside_a_run_of;
use crate::terminal::{self, LiveLine, Output, counted};

const POLL: Duration = Duration::from_millis(10);
/// How long a daemon may take to hear the request and, unless it drains, to leave.
const MAX_WAIT: Duration = Duration::from_secs(120);
/// A daemon that is slower to say what it leaves behind is shut down without that.
const MAX_LOOK: Duration = Duration::from_secs(5);
const MAX_NAMED: usize = 10;

#[derive(Args)]
pub(crate) struct Options {
    /// Start nothing more, and end it once the runs have ended
    #[arg(long)]
    drain: bool,
}

/// Returns once the daemon has gone, so that the next command cannot meet it. It never starts one.
pub(super) async fn shutdown(options: Options, client: &Client, output: Output) -> Result {
    let request = Shutdown { drain: options.drain, replace: false };
    let daemon = client.home().daemon_pid();
    let (line, began, mut heard) = (LiveLine::new(), Instant::now(), false);
    let asking =
        tokio::time::timeout(MAX_LOOK, client.ask_if_running::<Overview>(Call::get("/status")));
    let overview = asking.await.ok().flatten();
    while daemon.is_some() && client.home().daemon_pid() == daemon {
        if !heard {
            let asking = client.ask_if_running::<Daemon>(Call::post("/shutdown", &request)?);
            heard = matches!(tokio::time::timeout(MAX_WAIT, asking).await, Ok(Some(_)));
            if heard && options.drain && !output.json {
                name_the_runs(client).await?;
            }
        }
        if heard && options.drain {
            if is_inside_a_run_of(client.home()) {
                // The drain waits for this very run.
                let text = "the daemon leaves once its runs have ended";
                return Exit::Fine
                    .after(output.show(&json!({ "was_running": true }), |_| text.into()));
            }
            line.draw("waiting for the runs to end", None);
        } else if began.elapsed() > MAX_WAIT {
            let pid = daemon.unwrap_or_default();
            return Err(Error::Unreachable(format!("the daemon (pid {pid}) does not leave")));
        }
        tokio::time::sleep(POLL).await;
    }
    line.clear();
    let text = if daemon.is_some() { "the daemon was shut down" } else { "no daemon is running" };
    let (queued, schedules) = overview.map_or((0, 0), |it| {
        (it.counts.get(&Status::Todo).copied().unwrap_or(0), it.schedules as u64)
    });
    let left = [(queued, "queued task"), (schedules, "schedule")].into_iter().filter(|it| it.0 > 0);
    let left: Vec<_> = left.map(|(count, what)| counted(count, what)).collect();
    let answer =
        json!({ "was_running": daemon.is_some(), "queued": queued, "schedules": schedules });
    Exit::Fine.after(output.show(&answer, |_| match left.is_empty() {
        true => text.into(),
        false if client.home().must_not_be_embedded().is_err() => {
            format!("{text}; {} will not run until its program is back", left.join(" and "))
        }
        false => format!(
            "{text}; {} will not run until a command, such as `dogwatch status`, starts another",
            left.join(" and ")
        ),
    }))
}

/// Says which tasks a drain waits for.
async fn name_the_runs(client: &Client) -> Result<()> {
    let status = StatusList(vec![Status::InProgress]);
    let query = TaskQuery { status, limit: Some(MAX_PAGE), ..TaskQuery::default() };
    let page: Option<Page<Task>> = client.ask_if_running(Call::query("/tasks", &query)?).await;
    let tasks = page.into_iter().flat_map(|page| page.items);
    let mut running =
        tasks.filter(|task| task.kind != Kind::External && task.runs.iter().any(|run| run.live));
    for task in running.by_ref().take(MAX_NAMED) {
        terminal::note(format_args!("waiting for task {} to end: {}", task.id, task.title));
    }
    if running.next().is_some() {
        terminal::note("and for more: see `dogwatch list --status in_progress`");
    }
    Ok(())
}
