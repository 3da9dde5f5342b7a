//! Keeping one minder for each live run.

use std::collections::BTreeMap;
use std::sync::Arc;

use dispatch_state::{RunId, StateError, View};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::engine::{Engine, RETRY_AFTER};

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
    /// Gives each live run a minder, and wakes the minder of a run that has been fenced.
    pub(crate) async fn follow_runs(self: &Arc<Self>, mut is_recovered: watch::Receiver<bool>) {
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
                    logger::error!(%error, "a run's minder panicked; the watchdog takes over that run")
                }
            }
        }
        let view = self.state.snapshot()?;
        for id in view.live_runs(minded.latest)? {
            // Ids ascend, so after one run of this start no other need be read.
            minded.is_in_this_start = minded.is_in_this_start
                || match view.run(id) {
                    Ok(run) => run.start == self.state.start_id(),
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
            // Boxed, or spawning would copy it several times.
            Box::pin(engine.mind(run, just_claimed, &fenced)).await;
            run
        });
    }
}
