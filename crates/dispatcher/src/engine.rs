//! The dispatcher's loops. Each reads what there is to do from the ledger, so none can miss a write.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dispatch_state::{DispatchState, Environment, RunId, StateError, Txn, View};
use recovery::Recovery;
use team_routing::Calls;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;
use watchdog::Watchdog;

use crate::Settings;
use crate::handlers::Handlers;
use crate::notices::Post;
use crate::plan::Planner;
use crate::routing::Asking;
use crate::runtimes::Runtimes;

/// How long to rest after the ledger has failed, as when its disk is full.
pub(crate) const RETRY_AFTER: Duration = Duration::from_secs(1);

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
    pub(crate) post: Post,
}

/// The runs that have a minder.
#[derive(Default)]
struct Minded {
    minders: JoinSet<RunId>,
    /// How to wake each minder whose run was not yet seen fenced.
    fences: BTreeMap<RunId, Arc<Notify>>,
    latest: Option<RunId>,
    /// Whether that run was claimed by this start.
    is_in_this_start: bool,
    /// Runs of earlier starts, which get their minders once restart recovery has seen them.
    inherited: Vec<RunId>,
}

impl Engine {
    pub(crate) async fn run(self: Arc<Self>, to_ask: mpsc::Receiver<Asking>) {
        let (recovered, is_recovered) = watch::channel(false);
        let recover_then_watch = async {
            self.recovery.after_restart().await.log();
            recovered.send_replace(true);
            self.watch().await;
        };
        tokio::join!(biased; self.follow_runs(is_recovered), self.plan(), self.consult_routers(to_ask), recover_then_watch);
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
        let written = self.state.with_lock(move |txn| {
            let value = section(txn)?;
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

    /// Gives each live run a minder, and wakes the minder of a run that has been fenced.
    async fn follow_runs(self: &Arc<Self>, mut is_recovered: watch::Receiver<bool>) {
        let mut changes = self.state.changes();
        let mut minded = Minded::default();
        loop {
            changes.mark_unchanged();
            let recovered = *is_recovered.borrow_and_update();
            match self.follow_once(&mut minded, recovered) {
                Ok(()) => {}
                Err(StateError::Closed) => return,
                Err(_) => {
                    sleep(RETRY_AFTER).await;
                    continue;
                }
            }
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                _ = is_recovered.changed(), if !recovered => {}
            }
        }
    }

    fn follow_once(
        self: &Arc<Self>,
        minded: &mut Minded,
        recovered: bool,
    ) -> Result<(), StateError> {
        while let Some(finished) = minded.minders.try_join_next() {
            match finished {
                Ok(run) => _ = minded.fences.remove(&run),
                Err(error) => {
                    logger::error!(%error, "a runtime panicked; the watchdog takes over its run")
                }
            }
        }
        let view = self.state.snapshot()?;
        for id in view.live_runs(minded.latest)? {
            // Ids ascend, so after one run of this start no other need be read.
            minded.is_in_this_start = minded.is_in_this_start
                || match view.run(id) {
                    Ok(run) => run.start == self.state.start(),
                    Err(StateError::Damaged(_)) => false,
                    Err(error) => return Err(error),
                };
            if minded.is_in_this_start {
                self.spawn_minder(minded, id, true);
            } else {
                minded.inherited.push(id);
            }
            minded.latest = Some(id);
        }
        if recovered {
            std::mem::take(&mut minded.inherited)
                .into_iter()
                .for_each(|run| self.spawn_minder(minded, run, false));
        }
        for run in view.fenced_runs()? {
            minded.fences.remove(&run).inspect(|fenced| fenced.notify_one());
        }
        Ok(())
    }

    fn spawn_minder(self: &Arc<Self>, minded: &mut Minded, run: RunId, just_claimed: bool) {
        let (engine, fenced) = (self.clone(), Arc::new(Notify::new()));
        minded.fences.insert(run, fenced.clone());
        minded.minders.spawn(async move {
            // Boxed, or spawning would copy its kilobytes several times.
            Box::pin(engine.mind(run, just_claimed, &fenced)).await;
            run
        });
    }
}
