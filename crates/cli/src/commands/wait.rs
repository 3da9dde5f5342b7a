//! `wait`.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use clap::Args;
use dispatch_state::{Status, TaskId};
use server::api::{
    Counts, Outcome, Overview, OverviewQuery, Selection, Span, Standing, Wait, Waited,
};

use super::{gate, selection, standing, status};
use crate::client::{Call, Client};
use crate::error::{Error, Exit, Result};
use crate::home::enclosing_run_token;
use crate::terminal::{self, LiveLine, Output, Pace, counted, folded, unfolded};

/// How often a command that follows work asks for its progress.
pub(super) const REFRESH: Duration = Duration::from_millis(200);
const ALERTS_EVERY: Duration = Duration::from_millis(500);
/// How long past its timeout a wait gives the daemon to say what is still open.
const ANSWER_GRACE: Duration = Duration::from_secs(2);
/// Past this many, tasks that are fine are only counted.
const MAX_FINE_LINES: usize = 20;
/// How many blocked tasks are looked at for a way on.
const MAX_ADVISED: usize = 5;

#[derive(Args)]
#[group(skip)]
pub(crate) struct Options {
    #[command(flatten)]
    tasks: selection::Options,
    /// Give up after this long, with exit code 124
    #[arg(long, value_name = "D")]
    timeout: Option<Span>,
}

pub(super) async fn wait(options: Options, client: &Client, output: Output) -> Result {
    let selection = options.tasks.resolve(client).await?;
    let (line, began) = (LiveLine::new(), Instant::now());
    let waiting = async {
        client.follow().await?;
        let left = options.timeout.map(|timeout| timeout.get().saturating_sub(began.elapsed()));
        request(selection.clone(), left.map(Span::from), client).await
    };
    let limit = options.timeout.map(|timeout| timeout.get() + ANSWER_GRACE);
    let waited = tokio::select! {
        waited = waiting => Some(waited?),
        () = tokio::time::sleep(limit.unwrap_or_default()), if limit.is_some() => None,
        never = tell_of_alerts(&selection, client, &line) => match never {},
        Err(error) = narrate(&selection, client, &line), if line.is_visible() => return Err(error),
    };
    line.clear();
    match waited {
        Some(waited) => report(&waited, client, output).await,
        None => {
            output.report(&Error::Unreachable("timed out with no answer from the daemon".into()));
            Ok(Exit::TimedOut)
        }
    }
}

pub(super) async fn at_rest(id: TaskId, client: &Client) -> Result<Waited> {
    request(Selection::of([id]), None, client).await
}

pub(super) async fn request(
    selection: Selection,
    timeout: Option<Span>,
    client: &Client,
) -> Result<Waited> {
    let wait = Wait { select: selection, timeout, run_token: enclosing_run_token() };
    client.ask(Call::post("/wait", &wait)?.repeatable()).await
}

/// Says how each task came out, and gives the exit for the worst.
pub(super) async fn report(waited: &Waited, client: &Client, output: Output) -> Result {
    let shown = output.show(waited, outcomes);
    if !output.json {
        advise(waited, client).await;
    }
    Exit::from(waited.outcome).after(shown)
}

pub(super) fn outcomes(waited: &Waited) -> String {
    let many = waited.tasks.len() > MAX_FINE_LINES;
    let is_fine = |task: &Standing| task.status.satisfies_dependents() && task.work.is_none();
    // Queued tasks of a sweep all wait for the same thing.
    let mut queued = 0;
    let named = waited.tasks.iter().filter(|task| {
        queued += usize::from(task.status == Status::Todo);
        !(many && is_fine(task)) && (task.status != Status::Todo || queued <= MAX_FINE_LINES)
    });
    let mut lines: Vec<_> = named.map(|task| unfolded(&standing::sentence(task))).collect();
    if many && waited.outcome != Outcome::TimedOut {
        let mut counts = Counts::new();
        waited.tasks.iter().for_each(|task| *counts.entry(task.status).or_default() += 1);
        let total = counted(waited.tasks.len() as u64, "task");
        lines.push(format!("{total}: {}", status::tally(&counts)));
    }
    lines.join("\n")
}

/// Says on standard error what a person can do about the tasks that need one.
pub(super) async fn advise(waited: &Waited, client: &Client) {
    for id in &waited.reviews {
        gate::say_how_to_answer(*id, client).await;
    }
    let blocked = waited.tasks.iter().filter(|task| task.status == Status::Blocked);
    for task in blocked.take(MAX_ADVISED) {
        standing::failed_check_advice(task.id, client).await.into_iter().for_each(terminal::note);
    }
    if waited.outcome == Outcome::TimedOut {
        terminal::note("timed out");
    }
}

async fn narrate(selection: &Selection, client: &Client, line: &LiveLine) -> Result<Infallible> {
    let query = OverviewQuery { group: selection.group.clone(), ..OverviewQuery::default() };
    let (mut open, mut pace) = (selection.ids.as_slice(), Pace::new(0));
    loop {
        tokio::time::sleep(REFRESH).await;
        if selection.ids.is_empty() {
            let overview: Overview = client.ask(Call::query("/status", &query)?).await?;
            let open = [Status::Todo, Status::InProgress]
                .iter()
                .filter_map(|it| overview.counts.get(it))
                .sum();
            let left = pace.time_left(open).map(|left| format!("; {left}")).unwrap_or_default();
            line.draw(&(status::tally(&overview.counts) + &left), None);
        }
        while let [first, rest @ ..] = open {
            let standing = standing::fetch(*first, client).await?;
            if matches!(standing.status, Status::Todo | Status::InProgress) {
                line.draw(&folded(&standing::sentence(&standing)), None);
                break;
            }
            open = rest;
        }
    }
}

/// Says once of each task that is waited for, or is below one, that it looks stuck.
async fn tell_of_alerts(selection: &Selection, client: &Client, line: &LiveLine) -> Infallible {
    let mut told = BTreeSet::new();
    loop {
        tokio::time::sleep(ALERTS_EVERY).await;
        let overview: Option<Overview> = client.ask_if_running(Call::get("/status")).await;
        for alert in
            overview.into_iter().flat_map(|it| it.alerts).filter(|it| told.insert((it.task, it.at)))
        {
            let mut next = Some(alert.task);
            while let Some(id) = next
                && let Ok(task) = client.task(id).await
            {
                let fits = selection.ids.is_empty()
                    && (selection.group.is_none() || selection.group == task.group);
                if fits || selection.ids.contains(&task.id) {
                    line.note(format_args!("task {} looks stuck: {}", alert.task, alert.message));
                    break;
                }
                next = task.parent;
            }
        }
    }
}
