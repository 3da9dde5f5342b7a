//! The handlers that are running. A run is dead only once its future has been dropped, and its
//! blocking work has returned.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use dispatch_state::{
    DispatchState, Exit, Failure, FailureKind, Json, Run, RunId, View, panic_message,
};
use futures_util::FutureExt;
use runtime::{Launch, LogChunk, Probe, Runtime, Stop, Supervisor};
use tokio::sync::SetOnce;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::call::Outcome;
use super::{Job, Registry};

/// How long a handler may go on after it is told that its run is over.
const GRACE: Duration = Duration::from_secs(1);

pub(crate) struct Handlers {
    registry: Arc<Registry>,
    state: DispatchState,
    /// `None` for a run that was stopped before it could start.
    runs: Mutex<HashMap<RunId, Option<Started>>>,
}

struct Started {
    job: Job,
    ended: Arc<Ending>,
    task: AbortHandle,
}

/// Set once the future is dropped: to its exit, or to `None` if it was cut off.
type Ending = SetOnce<Option<Exit>>;

/// Goes with a handler's future and its blocking work, and is dropped after the last of them.
pub(super) struct Witness {
    ended: Arc<Ending>,
    exit: OnceLock<Exit>,
    /// The next start takes this run for dead, so the ledger stays open for as long as it is not.
    _ledger: DispatchState,
}

impl Handlers {
    pub(crate) fn new(registry: Registry, state: DispatchState) -> Self {
        Self { registry: Arc::new(registry), state, runs: Mutex::default() }
    }

    /// Drops every handler's future, and returns once they are gone.
    pub(crate) async fn drop_all(&self) {
        for ended in self.abort_all() {
            ended.wait().await;
        }
    }

    fn abort_all(&self) -> Vec<Arc<Ending>> {
        let abort = |started: &Started| {
            started.job.cancel();
            started.task.abort();
            started.ended.clone()
        };
        self.runs().values().flatten().map(abort).collect()
    }

    fn runs(&self) -> MutexGuard<'_, HashMap<RunId, Option<Started>>> {
        self.runs.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Supervisor for Handlers {
    async fn probe(&self, run: &Run) -> Probe {
        match self.runs().get(&run.id) {
            None if run.start == self.state.start_id() => Probe::NotStarted,
            None | Some(None) => Probe::Gone,
            Some(Some(started)) => match started.ended.get() {
                None => Probe::Alive { progress: started.job.0.heartbeats.load(Relaxed) },
                Some(exit) => exit.clone().map_or(Probe::Gone, Probe::Exited),
            },
        }
    }

    async fn stop(&self, run: &Run) -> Stop {
        let mut runs = self.runs();
        let Some(started) = runs.entry(run.id).or_default() else { return Stop::Dead(None) };
        started.job.cancel();
        started.ended.get().cloned().map_or(Stop::Dying, Stop::Dead)
    }
}

#[async_trait]
impl Runtime for Handlers {
    async fn launch(
        &self,
        Launch { run, briefing, payload, timeout, .. }: Launch,
    ) -> Result<(), Failure> {
        let mut runs = self.runs();
        // Only the ledger knows of a run that has been forgotten. None is while `runs` is held.
        let stored = self.state.snapshot().and_then(|view| view.run(run.id));
        let stored = stored.map_err(Failure::transient)?;
        if stored.dead || stored.start != self.state.start_id() {
            return Ok(());
        }
        runs.entry(run.id).or_insert_with(|| {
            let (ended, _ledger) = (Arc::new(Ending::new()), self.state.clone());
            let witness =
                Arc::new(Witness { ended: ended.clone(), exit: OnceLock::new(), _ledger });
            let job = Job::of(run, briefing.feedback, Arc::downgrade(&witness));
            let work = bounded(self.registry.clone(), job.clone(), payload, timeout);
            let task = tokio::spawn(async move {
                let witness = witness;
                if let Some(outcome) = work.await {
                    witness.exit.get_or_init(|| Exit::new(outcome));
                }
            });
            Some(Started { job, ended, task: task.abort_handle() })
        });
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

    async fn log(&self, _run: &Run, offset: u64, _limit: usize) -> std::io::Result<LogChunk> {
        Ok(LogChunk::new(Vec::new(), offset))
    }
}

impl Drop for Handlers {
    fn drop(&mut self) {
        self.abort_all();
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        // Nothing else sets it.
        let _ = self.ended.set(self.exit.take());
    }
}

/// Runs a handler to its end, or to the end of its grace, for which it gives `None`. Past its timeout
/// it has failed, whatever it gives.
async fn bounded(
    registry: Arc<Registry>,
    job: Job,
    payload: Json,
    timeout: Option<Duration>,
) -> Option<Outcome> {
    let mut is_late = false;
    let graced = async {
        is_late = tokio::select! {
            biased;
            () = job.cancelled() => false,
            () = async { sleep(timeout.unwrap_or_default()).await }, if timeout.is_some() => true,
        };
        job.cancel();
        sleep(GRACE).await;
    };
    let outcome = tokio::select! {
        biased;
        outcome = AssertUnwindSafe(registry.call(job.clone(), payload)).catch_unwind() => {
            let panicked = |said: &str| Failure::failed(format!("the handler panicked: {said}"));
            Some(outcome.unwrap_or_else(|panic| Err(panicked(panic_message(&*panic)))))
        }
        () = graced => None,
    };
    let late = || Err(Failure::new(FailureKind::TimedOut, "the handler ran past its timeout"));
    is_late.then(late).or(outcome)
}

#[cfg(test)]
mod conformance;
