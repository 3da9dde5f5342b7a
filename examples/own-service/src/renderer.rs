//! The service's own way to start, probe and stop its work, which is a tokio task for each run.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use dispatch_state::{Claim, DispatchState, Exit, Lane, Run, RunId, StateError, View};
use recovery::{Probe, Stop, Supervisor, async_trait};
use tokio::task::JoinHandle;

/// A report of this many pages hangs on its first attempt, to give the watchdog something to do.
const UNLUCKY: u64 = 13;

pub(crate) struct Renderer {
    state: DispatchState,
    /// `None` for a run that was stopped before it could start.
    runs: Mutex<HashMap<RunId, Option<Rendering>>>,
}

struct Rendering {
    pages_done: Arc<AtomicU64>,
    task: JoinHandle<()>,
}

impl Renderer {
    pub(crate) fn new(state: DispatchState) -> Self {
        Self { state, runs: Mutex::default() }
    }

    /// Starts each task that is ready, whether it is new or recovery has put it back.
    pub(crate) async fn take_tasks(&self) -> Result<(), StateError> {
        let mut changes = self.state.changes();
        loop {
            let claimed = self.state.with_lock(|txn| {
                let run = txn.claim_next(&Lane::DEFAULT_POOL, Claim::new())?;
                run.map(|run| Ok((txn.payload(run.task)?, run))).transpose()
            });
            match claimed.await? {
                Some((pages, run)) => self.start(run, pages.as_str().parse().unwrap_or(0)),
                // A back-off ends with no commit to tell of it.
                None => _ = tokio::time::timeout(Duration::from_secs(1), changes.changed()).await,
            }
            let live = self.state.snapshot()?.live_runs(None)?;
            self.runs().retain(|run, _| live.contains(run));
        }
    }

    fn start(&self, run: Run, pages: u64) {
        self.runs().entry(run.id).or_insert_with(|| {
            let pages_done = Arc::new(AtomicU64::new(0));
            let task = tokio::spawn(render(self.state.clone(), run, pages, pages_done.clone()));
            Some(Rendering { pages_done, task })
        });
    }

    fn runs(&self) -> MutexGuard<'_, HashMap<RunId, Option<Rendering>>> {
        self.runs.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Supervisor for Renderer {
    async fn probe(&self, run: &Run) -> Probe {
        match self.runs().get(&run.id) {
            Some(Some(rendering)) if !rendering.task.is_finished() => {
                Probe::Alive { progress: rendering.pages_done.load(Relaxed) }
            }
            // It was claimed a moment ago. A run of an earlier start died with its process.
            None if run.start == self.state.start_id() => Probe::NotStarted,
            _ => Probe::Gone,
        }
    }

    async fn stop(&self, run: &Run) -> Stop {
        // The entry forbids a later start. Only `Dead` lets the next attempt begin.
        match self.runs().entry(run.id).or_default() {
            Some(rendering) if !rendering.task.is_finished() => {
                rendering.task.abort();
                Stop::Dying
            }
            _ => Stop::Dead(None),
        }
    }
}

async fn render(state: DispatchState, run: Run, pages: u64, pages_done: Arc<AtomicU64>) {
    for _ in 0..pages {
        tokio::time::sleep(Duration::from_millis(10)).await;
        pages_done.fetch_add(1, Relaxed);
    }
    if pages == UNLUCKY && run.attempt == 1 {
        std::future::pending::<()>().await;
    }
    // If this write fails, the next probe finds the run gone, and the task is recovered.
    let _ = state.with_lock(move |txn| txn.settle(run.id, Exit::new(Ok(None)))).await;
}
