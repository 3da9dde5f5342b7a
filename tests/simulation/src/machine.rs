//! The simulated runtime, and so the truth about what really ran.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use dispatch_state::{Exit, Failure, FailureKind, Json, Run, RunId};
use runtime::{Launch, LogChunk, Probe, Runtime, Stop, Supervisor};
use tokio::sync::Notify;

const SIGTERM: i32 = 15;

/// A machine whose processes do what they are told. Its clones are the same machine, so it outlives
/// any daemon. By itself it never misbehaves.
#[derive(Clone, Default)]
pub struct Machine(Arc<Mutex<BTreeMap<RunId, Process>>>);

#[derive(Default)]
struct Process {
    starts: usize,
    is_running: bool,
    /// What its keeper has left: an exit, or nothing at all. Survivors may outlive a keeper.
    end: Option<Option<Exit>>,
    is_stopping: bool,
    /// How long it takes to die.
    grace: Duration,
    log: Vec<u8>,
    changed: Arc<Notify>,
}

impl Machine {
    /// How often the run's work has started.
    pub fn starts(&self, run: RunId) -> usize {
        self.with(run, |process| process.starts)
    }

    /// Whether any part of the run's work is running.
    pub fn is_running(&self, run: RunId) -> bool {
        self.with(run, |process| process.is_running)
    }

    /// Has a running process print this, which is progress.
    pub fn print(&self, run: RunId, bytes: &[u8]) {
        self.with(run, |process| process.log.extend(bytes.iter().filter(|_| process.is_running)));
    }

    /// Has a running process exit with this result.
    pub fn exit(&self, run: RunId, result: Result<Option<Json>, Failure>) {
        let code = if result.is_ok() { 0 } else { 1 + (run.get() % 100) as i32 };
        self.with(run, |process| process.die(Exit::new(result).code(code)));
    }

    /// Kills the run's keeper. Its work goes on until it exits or is stopped.
    pub fn kill_keeper(&self, run: RunId) {
        self.with(run, |process| {
            process.end.get_or_insert(None);
            process.changed.notify_waiters();
        });
    }

    /// Makes the run take this long to die once it is told to.
    pub fn slow_to_stop(&self, run: RunId, grace: Duration) {
        self.with(run, |process| process.grace = grace);
    }

    /// Whether a stop now would be its first, and would take time.
    pub(crate) fn would_stop_slowly(&self, run: RunId) -> bool {
        self.with(run, |it| it.is_running && !it.is_stopping && !it.grace.is_zero())
    }

    /// Does to a run what a reboot does. It keeps its exit only if it has one, and that was synced.
    pub(crate) fn cut_power(&self, run: RunId, exit_is_synced: bool) {
        self.with(run, |process| {
            process.end = Some(process.end.take().flatten().filter(|_| exit_is_synced));
            process.is_running = false;
            process.changed.notify_waiters();
        });
    }

    /// Starts the work, unless it has been started or written off. True if it did.
    pub(crate) fn start(&self, launch: &Launch) -> bool {
        let run = launch.run.id;
        if self.look(run) != Probe::NotStarted {
            return false;
        }
        self.with(run, |process| (process.starts, process.is_running) = (process.starts + 1, true));
        if let Some(timeout) = launch.timeout {
            self.end_later(run, timeout, Failure::new(FailureKind::TimedOut, "timed out"));
        }
        true
    }

    pub(crate) fn look(&self, run: RunId) -> Probe {
        self.with(run, |process| match &process.end {
            Some(Some(exit)) => Probe::Exited(exit.clone()),
            Some(None) => Probe::Gone,
            None if process.is_running => Probe::Alive { progress: process.log.len() as u64 },
            None => Probe::NotStarted,
        })
    }

    pub(crate) fn running(&self) -> Vec<RunId> {
        let processes = self.lock();
        processes.iter().filter(|(_, process)| process.is_running).map(|(run, _)| *run).collect()
    }

    /// Returns once nothing of the run's work is running.
    pub(crate) async fn death(&self, run: RunId) {
        self.until(run, |process| !process.is_running).await;
    }

    fn end_later(&self, run: RunId, delay: Duration, failure: Failure) {
        let machine = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            machine.with(run, |process| process.die(Exit::new(Err(failure)).signal(SIGTERM)));
        });
    }

    async fn until(&self, run: RunId, holds: fn(&mut Process) -> bool) {
        let changed = self.with(run, |process| process.changed.clone());
        while !self.with(run, holds) {
            changed.notified().await;
        }
    }

    fn with<T>(&self, run: RunId, act: impl FnOnce(&mut Process) -> T) -> T {
        act(self.lock().entry(run).or_default())
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<RunId, Process>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Process {
    fn die(&mut self, exit: Exit) {
        if std::mem::take(&mut self.is_running) {
            self.end.get_or_insert(Some(exit));
            self.changed.notify_waiters();
        }
    }
}

#[async_trait]
impl Supervisor for Machine {
    async fn probe(&self, run: &Run) -> Probe {
        self.look(run.id)
    }

    async fn stop(&self, run: &Run) -> Stop {
        self.with(run.id, |process| {
            if !process.is_running {
                return Stop::Dead(process.end.get_or_insert(None).clone());
            }
            if !std::mem::replace(&mut process.is_stopping, true) {
                self.end_later(run.id, process.grace, Failure::new(FailureKind::Failed, "stopped"));
            }
            Stop::Dying
        })
    }
}

#[async_trait]
impl Runtime for Machine {
    async fn launch(&self, launch: Launch) -> Result<(), Failure> {
        self.start(&launch);
        Ok(())
    }

    /// Survivors that are being stopped are waited for, or their minder would never rest.
    async fn changed(&self, run: &Run) {
        let is_news = |it: &mut Process| !it.is_running || (it.end.is_some() && !it.is_stopping);
        self.until(run.id, is_news).await;
    }

    async fn log(&self, run: &Run, offset: u64, limit: usize) -> std::io::Result<LogChunk> {
        let bytes: Vec<u8> = self.with(run.id, |process| {
            process.log.iter().copied().skip(offset as usize).take(limit).collect()
        });
        let next = offset + bytes.len() as u64;
        Ok(LogChunk::new(bytes, next))
    }
}
