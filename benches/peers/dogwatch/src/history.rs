//! A ledger with a long past, and the watchdog's tick on it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use dispatch_state::{Claim, DispatchState, Exit, Kind, NewTask, Run, StateError, Txn};
use recovery::{Policy, Recovery};
use runtime::{Command, Probe, Stop, Supervisor};
use watchdog::Watchdog;

use crate::protocol::Result;

const TASKS_PER_SECTION: u64 = 1000;
const TICKS: usize = 501;

struct AllAlive;

/// Each task gets the rows and events of a command that was submitted, claimed and settled.
pub async fn fill(state: &DispatchState, tasks: u64) -> Result<Duration> {
    let started = Instant::now();
    for first in (0..tasks).step_by(TASKS_PER_SECTION as usize) {
        let mut numbers = first..tasks.min(first + TASKS_PER_SECTION);
        let section = state.with_lock(move |txn| {
            numbers.try_for_each(|number| begin(txn, number).and_then(|run| succeed(txn, &run)))
        });
        section.await?;
    }
    Ok(started.elapsed())
}

/// The median tick. The runs are settled afterwards, so that the ledger has no open task.
pub async fn tick(state: &DispatchState, live_runs: u64) -> Result<Duration> {
    let runs: Vec<Run> =
        state.with_lock(move |txn| (0..live_runs).map(|run| begin(txn, run)).collect()).await?;
    let watchdog =
        Watchdog::new(Recovery::new(state.clone(), Arc::new(AllAlive), Policy::default()));
    let mut ticks = Vec::new();
    for _ in 0..TICKS {
        let started = Instant::now();
        let report = watchdog.tick().await;
        ticks.push(started.elapsed());
        if report.runs.len() != runs.len() || !report.errors.is_empty() {
            return Err(format!("a tick did not see its {live_runs} runs: {report:?}").into());
        }
    }
    state.with_lock(move |txn| runs.iter().try_for_each(|run| succeed(txn, run))).await?;
    ticks.sort();
    Ok(ticks[TICKS / 2])
}

fn begin(txn: &mut Txn<'_>, number: u64) -> std::result::Result<Run, StateError> {
    let line = format!("gzip -9 report-{number}.txt");
    let payload = Command::shell(line.as_str()).cwd("/srv/reports").to_payload();
    let task = txn.submit(NewTask::new(Kind::Command, line).payload(payload))?.id;
    txn.claim(task, Claim::new())
}

fn succeed(txn: &mut Txn<'_>, run: &Run) -> std::result::Result<(), StateError> {
    txn.settle(run.id, Exit::new(Ok(None)).code(0))
}

#[async_trait]
impl Supervisor for AllAlive {
    async fn probe(&self, _run: &Run) -> Probe {
        Probe::Alive { progress: 0 }
    }

    async fn stop(&self, _run: &Run) -> Stop {
        Stop::Dead(None)
    }
}
