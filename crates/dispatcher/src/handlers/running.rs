//! The handlers that are running. A run is dead only once its future has been dropped, and its
//! blocking work has returned.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::Duration;

use async_trait::async_trait;
use dispatch_state::{
    DispatchState, Exit, Failure, FailureKind, Json, Record, Run, RunId, StateError, StepId,
    Timestamp, View,
};
use logger::Instrument;
use runtime::{Launch, LogChunk, Probe, Runtime, Stop, Supervisor};
use tokio::sync::{Notify, SetOnce};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, sleep_until};

use super::driver::{conclude, drive};
use super::shared::{CURRENT, Halt};
use super::{Registry, Shared};
use crate::engine::Engine;

/// How long a handler may go on after it is told that its run is over.
const GRACE: Duration = Duration::from_secs(1);

/// The runtime of handlers.
pub(crate) struct Running {
    pub(crate) registry: Arc<Registry>,
    state: DispatchState,
    engine: Weak<Engine>,
    changed: Arc<Notify>,
    /// Set by a test bed.
    crash_point: Option<CrashPoint>,
    /// `None` for a run that was stopped before it could start.
    runs: Mutex<BTreeMap<RunId, Option<Started>>>,
    is_stopping: SetOnce<()>,
}

/// The name and count of the call at which a test wants a handler to vanish.
#[derive(Clone, Default)]
pub(crate) struct CrashPoint(Arc<Mutex<Option<(String, u32)>>>);

struct Started {
    job: Arc<Shared>,
    ended: Arc<Ending>,
    task: AbortHandle,
}

/// Set once the future is dropped: to its exit, or to `None` if it was cut off.
type Ending = SetOnce<Option<Exit>>;

/// Publishes a run's end when it is dropped. The handler's future, its calls and its blocking work
/// each hold it, so that happens only after the last of them is gone.
pub(super) struct Witness {
    ended: Arc<Ending>,
    exit: OnceLock<Exit>,
    /// The next start takes this run for dead, so the ledger stays open for as long as it is not.
    pub(super) ledger: DispatchState,
    pub(super) engine: Weak<Engine>,
    /// See [`Engine::changed`].
    pub(super) changed: Arc<Notify>,
    /// In a test bed this is set, and no job lingers in memory, so that every wait tests the replay.
    pub(super) crash_point: Option<CrashPoint>,
}

/// Tells the calls of a job's clones that its handler is gone, however it went.
struct Closer(Arc<Shared>);

impl Running {
    pub(crate) fn new(
        registry: Registry,
        state: DispatchState,
        (engine, changed): (Weak<Engine>, Arc<Notify>),
        crash_point: Option<CrashPoint>,
    ) -> Self {
        let (registry, runs, is_stopping) = (Arc::new(registry), Mutex::default(), SetOnce::new());
        Self { registry, state, engine, changed, crash_point, runs, is_stopping }
    }

    /// Has every job suspend at its next call.
    pub(crate) fn begin_stopping(&self) {
        let runs = self.runs();
        let _ = self.is_stopping.set(());
        runs.values().flatten().for_each(|started| started.job.begin_stopping());
    }

    /// Returns the earliest time that a job in memory sleeps until.
    pub(crate) fn next_alarm(&self) -> Option<Timestamp> {
        self.runs().values().flatten().filter_map(|it| it.job.lock().waits.next_time()).min()
    }

    /// True if some job in memory has a wait that is over, and has yet to go on from it.
    pub(crate) fn is_any_due(&self, view: &impl View) -> Result<bool, StateError> {
        let jobs = Vec::from_iter(self.runs().values().flatten().map(|it| it.job.clone()));
        jobs.iter().try_fold(false, |is_any, job| {
            Ok(is_any || job.lock().waits.is_any_over(view, job.run.task)?)
        })
    }

    /// Drops every handler's future, and returns once they are gone.
    pub(crate) async fn drop_all(&self) {
        for ended in self.abort_all() {
            ended.wait().await;
        }
    }

    /// Has every handler's future dropped, and does not wait for that.
    pub(crate) fn abort_all(&self) -> Vec<Arc<Ending>> {
        let abort = |started: &Started| {
            started.job.cancel();
            started.task.abort();
            started.ended.clone()
        };
        self.runs().values().flatten().map(abort).collect()
    }

    fn runs(&self) -> MutexGuard<'_, BTreeMap<RunId, Option<Started>>> {
        self.runs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn start(&self, launch: Launch, records: (Vec<Record>, Vec<u32>)) -> Started {
        let Launch { run, briefing, payload, timeout, title, .. } = launch;
        let span = logger::info_span!("run", task = %run.task, run = %run.id, attempt = run.attempt, title);
        let ended = Arc::new(Ending::new());
        let witness = Arc::new(Witness {
            ended: ended.clone(),
            exit: OnceLock::new(),
            ledger: self.state.clone(),
            engine: self.engine.clone(),
            changed: self.changed.clone(),
            crash_point: self.crash_point.clone(),
        });
        let job = Arc::new(Shared::new(run, briefing.feedback, records, Arc::downgrade(&witness)));
        if self.is_stopping.initialized() {
            job.begin_stopping();
        }
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        if let Some(deadline) = deadline {
            // A task of its own, since a handler that blocks its thread polls no timer.
            tokio::spawn(enforce(deadline, job.clone(), self.state.clone(), ended.clone()));
        }
        // Boxed, or spawning would copy its kilobytes several times.
        let work = Box::pin(bounded(
            self.registry.clone(),
            Closer(job.clone()),
            witness,
            payload,
            deadline,
        ));
        let task = tokio::spawn(CURRENT.scope(job.clone(), work).instrument(span));
        Started { job, ended, task: task.abort_handle() }
    }
}

impl CrashPoint {
    pub(crate) fn set(&self, name: String, count: u32) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some((name, count));
    }

    pub(crate) fn is_set(&self) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).is_some()
    }

    /// True once, for the call that it names.
    pub(super) fn is_reached_by(&self, step: &StepId) -> bool {
        let mut point = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        point.take_if(|(name, count)| (&*name, *count) == (&step.name, step.count)).is_some()
    }
}

#[async_trait]
impl Supervisor for Running {
    async fn probe(&self, run: &Run) -> Probe {
        match self.runs().get(&run.id) {
            None if run.start == self.state.start_id() => Probe::NotStarted,
            None | Some(None) => Probe::Gone,
            Some(Some(started)) => match started.ended.get() {
                None => Probe::Alive { progress: started.job.heartbeats.load(Relaxed) },
                Some(exit) => exit.clone().map_or(Probe::Gone, Probe::Exited),
            },
        }
    }

    async fn stop(&self, run: &Run) -> Stop {
        let mut runs = self.runs();
        // A run that has been forgotten must get no entry, since nothing would remove that.
        let is_dead = || self.state.snapshot().and_then(|view| view.is_live(run.id)) == Ok(false);
        if !runs.contains_key(&run.id) && is_dead() {
            return Stop::Dead(None);
        }
        let Some(started) = runs.entry(run.id).or_default() else { return Stop::Dead(None) };
        started.job.cancel();
        started.ended.get().cloned().map_or(Stop::Dying, Stop::Dead)
    }
}

#[async_trait]
impl Runtime for Running {
    async fn launch(&self, launch: Launch) -> Result<(), Failure> {
        let Run { id, task, previous, .. } = launch.run;
        let read = |view: dispatch_state::Snapshot| {
            Ok((view.records(task, 0, usize::MAX)?, view.recorded(task)?.seen_since))
        };
        let records = previous.map(|_| self.state.snapshot().and_then(read)).transpose();
        let records = records.map_err(Failure::transient)?.unwrap_or_default();
        let mut runs = self.runs();
        // A forgotten run has no entry in `runs`, so ask the ledger whether this one is live. No
        // run can be forgotten meanwhile, since `runs` is locked.
        let is_live = self.state.snapshot().and_then(|view| view.is_live(id));
        if is_live.map_err(Failure::transient)? && launch.run.start == self.state.start_id() {
            runs.entry(id).or_insert_with(|| Some(self.start(launch, records)));
        }
        Ok(())
    }

    async fn changed(&self, run: &Run) {
        let ended =
            self.runs().get(&run.id).and_then(|started| Some(started.as_ref()?.ended.clone()));
        if let Some(ended) = ended {
            ended.wait().await;
        }
    }

    async fn forget(&self, run: &Run) {
        self.runs().remove(&run.id);
    }

    async fn log(&self, run: &Run, offset: u64, limit: usize) -> std::io::Result<LogChunk> {
        let bytes = self.state.snapshot().and_then(|view| view.handler_log(run.id, offset, limit));
        let bytes = bytes.map_err(std::io::Error::other)?;
        let next = offset + bytes.len() as u64;
        Ok(LogChunk::new(bytes, next))
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        // Nothing else sets it.
        let _ = self.ended.set(self.exit.take());
    }
}

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.halt(Halt::Over);
    }
}

/// Runs a handler to its end, or to the end of its grace, which leaves no exit. Past its deadline it
/// has failed, whatever it gives.
async fn bounded(
    registry: Arc<Registry>,
    closer: Closer,
    witness: Arc<Witness>,
    payload: Json,
    deadline: Option<Instant>,
) {
    let job = closer.0.clone();
    let graced = async {
        job.cancelled.wait().await;
        sleep(GRACE).await;
    };
    let mut exit = {
        let handler = pin!(registry.call(job.clone(), payload));
        tokio::select! {
            biased;
            exit = drive(&job, &witness, handler) => exit,
            () = graced => None,
        }
    };
    drop(closer);
    let ended_at = Instant::now();
    // Discard a cancelled handler's result, since it may only be a reaction to the cancelling.
    exit.take_if(|_| job.cancelled.initialized());
    conclude(&job, &witness, exit.as_ref()).await;
    if job.is_late.initialized() || deadline.is_some_and(|deadline| ended_at >= deadline) {
        exit = Some(Exit::new(Err(timed_out())));
    }
    if let Some(exit) = exit {
        witness.exit.get_or_init(|| exit);
    }
}

/// Fails a run at its deadline, or once a clock that is moved by hand has passed its timeout.
async fn enforce(deadline: Instant, job: Arc<Shared>, ledger: DispatchState, ended: Arc<Ending>) {
    let (mut timer, left) = (ledger.timer(), deadline - Instant::now());
    let by_hand = async {
        while ledger.now().watched < job.run.claimed.watched + left {
            timer.moved().await;
        }
    };
    tokio::select! {
        biased;
        _ = ended.wait() => return,
        () = sleep_until(deadline) => {}
        () = by_hand => {}
    }
    let _ = job.is_late.set(());
    job.cancel();
    let token = job.run.token;
    // If this fails, or the run has ended, the exit says the same.
    let failing =
        ledger.with_lock(move |txn| txn.claimant(token).and_then(|_| txn.fail(token, timed_out())));
    let _ = failing.await;
}

fn timed_out() -> Failure {
    Failure::new(FailureKind::TimedOut, "the handler ran past its timeout")
}

#[cfg(test)]
mod conformance;
