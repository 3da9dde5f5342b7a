//! What a handler knows of its own run.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use dispatch_state::{Failure, Reason, Run};
use tokio::sync::SetOnce;

use super::running::Witness;

/// One run of a handler. Clones share it.
#[derive(Clone, Debug)]
pub struct Job(pub(super) Arc<Shared>);

#[derive(Debug)]
pub(super) struct Shared {
    run: Run,
    feedback: Option<Reason>,
    witness: Weak<Witness>,
    pub(super) heartbeats: AtomicU64,
    pub(super) cancelled: SetOnce<()>,
}

impl Job {
    /// Its run: the task, the attempt, the slot, and the token for
    /// [`Dispatcher::wait_as`](crate::Dispatcher::wait_as).
    pub fn run(&self) -> &Run {
        &self.0.run
    }

    /// Why the task's earlier work was [sent back](crate::Dispatcher::send_back), if it was.
    pub fn feedback(&self) -> Option<&Reason> {
        self.0.feedback.as_ref()
    }

    /// Says that the work is making progress. A handler that goes for `stuck_after` without saying
    /// so is stopped, and its task runs again.
    pub fn heartbeat(&self) {
        self.0.heartbeats.fetch_add(1, Relaxed);
    }

    /// Resolves once the run has lost its claim or timed out. The handler then has a second to tidy up before
    /// its future is dropped, and its result no longer counts.
    pub async fn cancelled(&self) {
        self.0.cancelled.wait().await;
    }

    /// Whether [`cancelled`](Self::cancelled) would resolve, for [`blocking`](Self::blocking) work.
    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled.initialized()
    }

    /// Runs work that cannot await on a thread of its own. No retry starts until it has returned,
    /// which is not so for a thread or task that the handler spawns by itself.
    ///
    /// # Errors
    /// When the work panics, or the run is already over.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let witness = self.0.witness.upgrade().ok_or_else(|| Failure::failed("the run is over"))?;
        let job = self.clone();
        let working = tokio::task::spawn_blocking(move || {
            let _witness = witness;
            work(&job)
        });
        working.await.map_err(Failure::failed)
    }

    pub(super) fn of(run: Run, feedback: Option<Reason>, witness: Weak<Witness>) -> Self {
        Self(Arc::new(Shared {
            run,
            feedback,
            witness,
            heartbeats: AtomicU64::new(0),
            cancelled: SetOnce::new(),
        }))
    }

    pub(super) fn cancel(&self) {
        // An error means that it was cancelled already.
        let _ = self.0.cancelled.set(());
    }
}
