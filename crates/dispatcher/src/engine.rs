//! The dispatcher's loops. Each reads what there is to do from the ledger, so none can miss a write.

use std::sync::Arc;
use std::time::Duration;

use dispatch_state::{DispatchState, Environment, StateError, Txn, View};
use recovery::{Recovery, catch_panic};
use team_routing::Calls;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::sleep;
use watchdog::Watchdog;

use crate::handlers::Handlers;
use crate::notices::NoticeQueues;
use crate::plan::Planner;
use crate::routing::Asking;
use crate::runtimes::Runtimes;
use crate::{DispatchError, Settings};

/// How long to rest after the ledger has failed, as when its disk is full.
pub(crate) const RETRY_AFTER: Duration = Duration::from_secs(1);

const ERASE_EVERY: Duration = Duration::from_secs(10);

pub(crate) struct Engine {
    pub(crate) state: DispatchState,
    pub(crate) recovery: Recovery,
    pub(crate) runtimes: Arc<Runtimes>,
    pub(crate) handlers: Option<Arc<Handlers>>,
    pub(crate) variables: Environment,
    pub(crate) planner: watch::Sender<Planner>,
    pub(crate) calls: Calls,
    pub(crate) askings: mpsc::Sender<Asking>,
    pub(crate) schedule_added: Notify,
    pub(crate) notices: NoticeQueues,
    /// How the engine has ended, once it has.
    pub(crate) stopped: watch::Sender<Option<Result<(), DispatchError>>>,
}

impl Engine {
    pub(crate) async fn run(self: Arc<Self>, to_ask: mpsc::Receiver<Asking>) {
        let (recovered, is_recovered) = watch::channel(false);
        let recover_then_watch = async {
            self.recovery.after_restart().await.log();
            recovered.send_replace(true);
            self.watch().await;
        };
        tokio::select! {
            biased;
            () = self.follow_runs(is_recovered) => {}
            () = self.plan() => {}
            () = self.consult_routers(to_ask) => {}
            () = recover_then_watch => {}
            () = self.erase_environments() => {}
        }
    }

    /// Runs a loop that the engine cannot do without. If the loop ends or panics, the whole engine
    /// stops, so that it never takes work which nothing would run.
    pub(crate) async fn vital(self: Arc<Self>, work: impl Future<Output = ()>) {
        let error = match catch_panic(work).await {
            Ok(()) => StateError::Closed.into(),
            Err(message) => {
                logger::error!("the dispatcher stops, since it panicked: {message}");
                DispatchError::Panicked(message)
            }
        };
        self.stop(Err(error)).await;
    }

    /// Starts nothing more, drops the handlers and closes the ledger. The first outcome stands.
    pub(crate) async fn stop(&self, outcome: Result<(), DispatchError>) {
        let is_orderly = outcome.is_ok();
        self.planner.send_modify(|planner| planner.draining = true);
        self.stopped.send_modify(|stopped| _ = stopped.get_or_insert(outcome));
        if let Some(handlers) = &self.handlers {
            handlers.drop_all().await;
        }
        if is_orderly {
            let _ = self.state.with_lock(|txn| txn.erase_environments()).await;
        }
        self.state.close().await;
    }

    /// Refuses a request once the engine has failed. The ledger closes only a moment after that is told.
    pub(crate) fn require_sound(&self) -> Result<(), StateError> {
        match *self.stopped.borrow() {
            Some(Err(_)) => Err(StateError::Closed),
            _ => Ok(()),
        }
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        self.planner.borrow().settings.clone()
    }

    /// Runs a section, and starts whatever it has made possible in the same commit.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        section: impl FnOnce(&mut Txn<'_>) -> Result<T, StateError> + Send + 'static,
    ) -> Result<T, StateError> {
        self.require_sound()?;
        let (planner, state) = (self.planner.borrow().clone(), self.state.clone());
        let written = self.state.with_lock(move |txn| {
            let value = section(txn)?;
            txn.drop_actor();
            // Planning once serves all the sections of a commit, so it is left to the last of them.
            if state.queued() > 0 {
                return Ok((value, Vec::new()));
            }
            // This is only a short cut. The planning loop meets the same error, and reports it.
            Ok((value, txn.attempt(|txn| planner.start_what_can(txn)).unwrap_or_default()))
        });
        let (value, inquiries) = written.await?;
        self.ask_routers(inquiries);
        Ok(value)
    }

    async fn plan(&self) {
        let (mut changes, mut planners) = (self.state.changes(), self.planner.subscribe());
        loop {
            changes.mark_unchanged();
            let planner = planners.borrow_and_update().clone();
            let longest_rest = planner.settings.watchdog_interval;
            let planned = self.state.with_lock(move |txn| {
                txn.catch_up()?;
                let inquiries = planner.start_what_can(txn)?;
                Ok((inquiries, txn.next_timer()?.map(|due| due.since(txn.now().watched))))
            });
            let rest = match planned.await {
                Ok((inquiries, until_timer)) => {
                    self.ask_routers(inquiries);
                    // A timer that is due and did not fire belongs to a damaged row.
                    until_timer
                        .filter(|span| !span.is_zero())
                        .map_or(longest_rest, |span| span.min(longest_rest))
                }
                Err(StateError::Closed) => return,
                Err(error) => {
                    logger::error!(%error, "cannot dispatch; trying again shortly");
                    sleep(RETRY_AFTER).await;
                    continue;
                }
            };
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                _ = planners.changed() => {}
                () = sleep(rest) => {}
            }
        }
    }

    /// Each erasure rewrites a row for every environment that is left, so with many it comes less often.
    async fn erase_environments(&self) {
        let mut rest = ERASE_EVERY;
        loop {
            if let Err(error) = self.state.seal_old_environments().await {
                logger::warn!(%error, "the environments of an earlier release are not encrypted yet");
                rest = rest.max(60 * ERASE_EVERY);
            }
            sleep(rest).await;
            match self.state.with_lock(|txn| txn.erase_environments()).await {
                Ok(left) => rest = ERASE_EVERY.max(Duration::from_millis(10 * left as u64)),
                Err(error) => {
                    logger::warn!(%error, "cannot erase environments; trying again later")
                }
            }
        }
    }

    async fn watch(&self) {
        let watchdog = Watchdog::new(self.recovery.clone());
        let mut planners = self.planner.subscribe();
        loop {
            let interval = planners.borrow_and_update().settings.watchdog_interval;
            tokio::select! {
                biased;
                _ = planners.wait_for(|planner| planner.settings.watchdog_interval != interval) => {}
                () = watchdog.run(interval) => {}
            }
        }
    }
}
