//! Ending a dispatcher, so that its handlers lose as little as can be.

use std::sync::PoisonError;
use std::time::Duration;

use dispatch_state::{Kind, RunId, StateError, View};
use tokio::time::timeout;

use crate::Dispatcher;

/// How long [`Dispatcher::shutdown`] lets handlers go on.
const DEFAULT_DEADLINE: Duration = Duration::from_secs(5);
/// How long a handler that is cut off may take to go: its second to tidy up, and the record of its death.
const TIDYING_UP: Duration = Duration::from_secs(2);

impl Dispatcher {
    /// [Shuts down within](Self::shutdown_within) five seconds, and then also waits for any
    /// [blocking](crate::Job::blocking) work, so that the ledger is closed when this returns.
    pub async fn shutdown(&self) {
        self.wind_down(DEFAULT_DEADLINE).await;
        self.engine.stop(Ok(())).await;
    }

    /// Stops dispatching, and closes the ledger. Commands go on, and the next dispatcher adopts them.
    ///
    /// A handler may go on until the deadline, and a durable one is suspended at its next call. Those
    /// that are left are [cancelled](crate::Job::cancelled), and run again under the next dispatcher
    /// with no retry or recovery spent, unless their `on_lost` is `block`.
    ///
    /// It returns at most a few seconds after the deadline. False if blocking work has yet to return;
    /// the ledger then stays locked until it has, or the process ends.
    pub async fn shutdown_within(&self, deadline: Duration) -> bool {
        self.wind_down(deadline).await;
        let engine = self.engine.clone();
        let stopping = tokio::spawn(async move { engine.stop(Ok(())).await });
        timeout(TIDYING_UP, stopping).await.is_ok()
    }

    async fn wind_down(&self, deadline: Duration) {
        self.engine.planner.send_modify(|planner| planner.draining = true);
        if let Some(handlers) = &self.engine.handlers {
            handlers.begin_stopping();
            if timeout(deadline, self.until_no_handler_runs()).await.is_err() {
                let _ = timeout(TIDYING_UP, self.cut_off_handlers()).await;
            }
        }
        let mut background =
            std::mem::take(&mut *self.background.lock().unwrap_or_else(PoisonError::into_inner));
        background.shutdown().await;
    }

    /// Ends every handler's claim, and waits until their minders have stopped them.
    async fn cut_off_handlers(&self) -> Result<(), StateError> {
        let cutting = self.state().with_lock(|txn| {
            handler_runs(txn)?.into_iter().try_for_each(|run| txn.cut_off(run).map(drop))
        });
        cutting.await?;
        self.until_no_handler_runs().await
    }

    async fn until_no_handler_runs(&self) -> Result<(), StateError> {
        let mut changes = self.state().changes();
        // Through the lock, so that a claim planned just before this call is seen.
        while !self.state().with_lock(|txn| handler_runs(txn)).await?.is_empty() {
            let _ = changes.changed().await;
        }
        Ok(())
    }
}

fn handler_runs(view: &impl View) -> Result<Vec<RunId>, StateError> {
    let mut runs = view.live_runs(None)?;
    runs.retain(|run| view.run(*run).is_ok_and(|run| run.kind == Kind::Handler));
    Ok(runs)
}
