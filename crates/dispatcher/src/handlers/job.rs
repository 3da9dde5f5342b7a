//! What a handler knows of its own run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use dispatch_state::Run;
use tokio::sync::SetOnce;

/// One run of a handler. Clones share it.
#[derive(Clone, Debug)]
pub struct Job(pub(super) Arc<Shared>);

#[derive(Debug)]
pub(super) struct Shared {
    run: Run,
    pub(super) heartbeats: AtomicU64,
    pub(super) cancelled: SetOnce<()>,
}

impl Job {
    /// Its run: the task, the attempt, the slot, and the token for
    /// [`Dispatcher::wait`](crate::Dispatcher::wait).
    pub fn run(&self) -> &Run {
        &self.0.run
    }

    /// Says that the work is making progress. A handler that goes for `stuck_after` without saying
    /// so is stopped, and its task runs again.
    pub fn heartbeat(&self) {
        self.0.heartbeats.fetch_add(1, Relaxed);
    }

    /// Resolves once the run has lost its claim. The handler then has a second to tidy up before
    /// its future is dropped, and its result no longer counts.
    pub async fn cancelled(&self) {
        self.0.cancelled.wait().await;
    }

    /// Whether the run has lost its claim, for work that cannot await.
    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled.initialized()
    }

    pub(super) fn of(run: Run) -> Self {
        Self(Arc::new(Shared { run, heartbeats: AtomicU64::new(0), cancelled: SetOnce::new() }))
    }

    pub(super) fn cancel(&self) {
        // An error means that it was cancelled already.
        let _ = self.0.cancelled.set(());
    }
}
