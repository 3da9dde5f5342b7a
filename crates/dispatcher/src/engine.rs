//! The dispatcher's loops. Each reads what there is to do from the ledger, so none can miss a write.

use std::sync::Arc;
use std::time::Duration;

use dispatch_state::{DispatchState, Environment, NewTask, StateError, Txn, View};
use recovery::{Recovery, catch_panic};
use team_routing::Calls;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::sleep;
use watchdog::Watchdog;

use crate::handlers::Running;
use crate::notices::NoticeQueues;
use crate::plan::Planner;
use crate::routing::Asking;
use crate::runtimes::Runtimes;
use crate::unchanged::take_shown;
use crate::{DispatchError, Settings};

/// How long to rest after the ledger has failed, as when its disk is full.
pub(crate) const RETRY_AFTER: Duration = Duration::from_secs(1);

const ERASE_EVERY: Duration = Duration::from_secs(10);

pub(crate) struct Engine {
    pub(crate) state: DispatchState,
    /// Notified after each commit, change of settings and move of the clock. Unlike the ledger's own
    /// channel it wakes tasks in a fixed order, which the simulation needs.
    pub(crate) changed: Arc<Notify>,
    pub(crate) recovery: Recovery,
    pub(crate) runtimes: Arc<Runtimes>,
    pub(crate) handlers: Option<Arc<Running>>,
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
            () = self.keep_history() => {}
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
        if outcome.is_ok() {
            let _ = self.state.with_lock(|txn| txn.erase_environments()).await;
        }
        // Refuse writes first, so that no request is accepted after `stopped` has resolved.
        self.state.refuse_sections();
        self.planner.send_modify(|planner| planner.draining = true);
        self.stopped.send_modify(|stopped| _ = stopped.get_or_insert(outcome));
        if let Some(handlers) = &self.handlers {
            handlers.drop_all().await;
        }
        self.state.close().await;
        self.changed.notify_waiters();
    }

    /// Refuses a task that could never start here.
    pub(crate) fn check(&self, task: &NewTask) -> Result<(), DispatchError> {
        let (pool, assignee) = (task.requested_pool(), task.requested_assignee());
        self.planner.borrow().check(task.kind(), (pool, task.requested_policy()), assignee)?;
        self.check_reach(task, pool)
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        self.planner.borrow().settings.clone()
    }

    /// Runs a section, and starts whatever it has made possible in the same commit.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        section: impl FnOnce(&mut Txn<'_>) -> Result<T, StateError> + Send + 'static,
    ) -> Result<T, StateError> {
        let (planner, state) = (self.planner.borrow().clone(), self.state.clone());
        let shown = take_shown();
        let written = self.state.with_lock(move |txn| {
            shown.into_iter().try_for_each(|(task, version)| txn.expect_version(task, version))?;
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
        let (mut timer, mut is_first) = (self.state.timer(), true);
        let mut configured = None;
        loop {
            changes.mark_unchanged();
            self.changed.notify_waiters();
            let planner = planners.borrow_and_update().clone();
            let longest_rest = planner.settings.watchdog_interval;
            let earlier = configured.replace(planner.configured.clone());
            let is_reconfigured = earlier.is_none_or(|it| !Arc::ptr_eq(&it, &planner.configured));
            let planned = self.state.with_lock(move |txn| {
                if is_reconfigured {
                    planner.forget_outdated_sizes(txn)?;
                }
                for kind in planner.runtimes.local.keys().filter(|_| is_first) {
                    txn.offer_a_runtime(*kind)?;
                }
                txn.catch_up()?;
                Ok((planner.start_what_can(txn)?, until_the_next_timer(txn)?))
            });
            let rest = match planned.await {
                Ok((inquiries, until_timer)) => {
                    is_first = false;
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
                () = timer.moved() => {}
                () = sleep(rest) => {}
            }
        }
    }

    /// Erases the stored environments that are no longer needed, on a timer. Each pass rewrites a
    /// row for every environment that is left, so the interval grows with their number.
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
        let (mut planners, mut timer) = (self.planner.subscribe(), self.state.timer());
        loop {
            let interval = planners.borrow_and_update().settings.watchdog_interval;
            let began = self.state.now().watched;
            let by_hand = async {
                timer.moved().await;
                while self.state.now().watched.since(began) < interval {
                    timer.moved().await;
                }
            };
            tokio::select! {
                biased;
                _ = planners.wait_for(|planner| planner.settings.watchdog_interval != interval) => continue,
                () = by_hand => {}
                () = sleep(interval) => {}
            }
            watchdog.tick().await.log();
        }
    }
}

impl Drop for Engine {
    /// Ends the handlers. Their runtime may outlive the engine, since one that waits for a slot holds it.
    fn drop(&mut self) {
        if let Some(handlers) = &self.handlers {
            handlers.abort_all();
        }
    }
}

/// Returns how long it is until a back-off, a timeout or a wait by the calendar ends.
pub(crate) fn until_the_next_timer(view: &impl View) -> Result<Option<Duration>, StateError> {
    let timer = view.next_timer()?.map(|due| due.since(view.now().watched));
    let alarm = view.next_alarm()?.map(|due| due.since(view.now().wall));
    Ok(timer.into_iter().chain(alarm).min())
}

/// True if a write failed because of the disk, so that it may succeed when it is tried again.
pub(crate) fn is_transient(error: &StateError) -> bool {
    matches!(error, StateError::DiskFull | StateError::Storage(_) | StateError::OutcomeUnknown(_))
}
