//! What the daemon knows of one remote run.
//!
//! Two facts are durable: who has the permit, in the ledger, and the outcome, in the run's folder.
//! A later daemon starts from those, and hears the rest again.

use std::io;
use std::sync::{Arc, PoisonError};

use dispatch_state::{Failure, Holder, Permit, Refusal, Run, RunId, StateError, View, Watched};
use runtime::{Delay, Probe, Stop};
use tokio::sync::{Mutex, MutexGuard, Notify, watch};
use tokio::task::spawn_blocking;

use super::Shared;
use super::contact::Contact;
use crate::nomad::Nomad;
use crate::wire::{Orders, Outcome};

pub(super) struct RemoteRun {
    pub(super) shared: Arc<Shared>,
    pub(super) id: RunId,
    pub(super) key: String,
    /// Held across the ledger and the disk, so that a report and a verdict never cross. Never held
    /// across a call to Nomad.
    run_state: Mutex<RunState>,
    nomad: std::sync::Mutex<Option<Arc<Nomad>>>,
    /// True while the run is alive or delayed, so that the dispatcher has nothing to do. `changed`
    /// waits for this to be false.
    is_calm: watch::Sender<bool>,
    /// Wakes the follower, so that it looks at once.
    pub(super) wake: Notify,
}

pub(super) struct RunState {
    pub(super) stage: Stage,
    /// From the launch until the relay has shown that it has them.
    pub(super) orders: Option<Box<Orders>>,
    pub(super) must_stop: bool,
    /// Its outcome is in memory alone, so its relay must stay until the ledger has that.
    pub(super) is_unstored: bool,
}

pub(super) enum Stage {
    /// Neither the ledger nor the folder has been read yet.
    Unread,
    /// Its permit is open.
    Placing(Delay),
    Started(Contact),
    Over(Outcome),
}

impl RemoteRun {
    pub(super) fn new(shared: Arc<Shared>, run: &Run) -> Self {
        Self {
            shared,
            id: run.id,
            key: run.key(),
            run_state: Mutex::new(RunState {
                stage: Stage::Unread,
                orders: None,
                must_stop: false,
                is_unstored: false,
            }),
            nomad: std::sync::Mutex::default(),
            is_calm: watch::Sender::new(false),
            wake: Notify::new(),
        }
    }

    pub(super) async fn probe(&self) -> io::Result<Probe> {
        Ok(self.run_state().await?.probe(self.now()))
    }

    /// The follower registers the job, so that a Nomad that is away delays the run and fails nothing.
    pub(super) async fn launch(&self, orders: Orders) -> io::Result<()> {
        let mut run_state = self.run_state().await?;
        if run_state.probe(self.now()) == Probe::NotStarted {
            run_state.orders = Some(Box::new(orders));
            self.publish(&run_state);
            self.wake.notify_one();
        }
        Ok(())
    }

    pub(super) async fn stop(&self) -> io::Result<Stop> {
        let mut run_state = self.run_state().await?;
        run_state.must_stop = true;
        self.end_unstarted(&mut run_state, Outcome::Lost).await?;
        self.publish(&run_state);
        Ok(match run_state.probe(self.now()) {
            Probe::Exited(exit) => Stop::Dead(Some(exit)),
            Probe::Gone => Stop::Dead(None),
            Probe::CannotTell(why) => Stop::CannotTell(why),
            _ => Stop::Dying,
        })
    }

    pub(super) async fn changed(&self) {
        if self.run_state().await.is_ok() {
            let _ = self.is_calm.subscribe().wait_for(|is_calm| !is_calm).await;
        }
    }

    /// The run's row, unless the ledger is done with it.
    pub(super) fn live_row(&self) -> Result<Option<Run>, StateError> {
        match self.shared.state.snapshot()?.run(self.id) {
            Err(StateError::Refused(Refusal::NoSuchRun(_))) => Ok(None),
            row => row.map(|row| (!row.dead).then_some(row)),
        }
    }

    pub(super) async fn run_state(&self) -> io::Result<MutexGuard<'_, RunState>> {
        let mut run_state = self.run_state.lock().await;
        if matches!(run_state.stage, Stage::Unread) {
            run_state.stage = self.read_stage().await?;
            self.publish(&run_state);
        }
        Ok(run_state)
    }

    /// Updates `is_calm`. Call it after each change, with the lock still held.
    pub(super) fn publish(&self, run_state: &RunState) {
        let is_calm = !matches!(run_state.stage, Stage::Over(_))
            && matches!(run_state.probe(self.now()), Probe::Alive { .. } | Probe::Delayed(_));
        self.is_calm.send_if_modified(|was| std::mem::replace(was, is_calm) != is_calm);
    }

    /// Ends the run with this outcome if its permit can still be withheld.
    pub(super) async fn end_unstarted(
        &self,
        run_state: &mut RunState,
        outcome: Outcome,
    ) -> io::Result<()> {
        if !matches!(run_state.stage, Stage::Placing(_)) {
            return Ok(());
        }
        let id = self.id;
        let withholding = self.shared.state.with_lock(move |txn| txn.withhold_permit(id));
        match withholding.await.map_err(io::Error::other)? {
            None => self.end(run_state, outcome).await,
            // It was granted by a commit whose outcome was unknown.
            Some(holder) => run_state.stage = self.started(holder),
        }
        Ok(())
    }

    /// Records the outcome of a run that has no process left. If the disk is full, the outcome
    /// stays in memory and still reaches the ledger.
    pub(super) async fn end(&self, run_state: &mut RunState, outcome: Outcome) {
        let (mirror, record) = (self.shared.mirror(&self.key), serde_json::to_vec(&outcome));
        let storing = async { spawn_blocking(move || mirror.conclude(&record?)).await? };
        if let Err(error) = storing.await {
            logger::warn!(run = %self.id, %error, "cannot store a run's outcome beside its log");
            run_state.is_unstored = true;
        }
        (run_state.stage, run_state.orders) = (Stage::Over(outcome), None);
        self.publish(run_state);
    }

    pub(super) fn started(&self, holder: Holder) -> Stage {
        Stage::Started(Contact::new(holder, self.now()))
    }

    /// Its pool's cluster, unless the pool has since been removed, or moved to where the job is not.
    pub(super) fn nomad(&self, run: &Run) -> Result<Arc<Nomad>, Failure> {
        let mut known = self.nomad.lock().unwrap_or_else(PoisonError::into_inner);
        let nomad = match (self.shared.pool_of(run), known.take()) {
            (Ok(current), Some(earlier)) if !current.has_the_jobs_of(&earlier) => earlier,
            (Err(_), Some(earlier)) => earlier,
            (current, _) => current?,
        };
        Ok(known.insert(nomad).clone())
    }

    pub(super) fn now(&self) -> Watched {
        self.shared.state.now().watched
    }

    async fn read_stage(&self) -> io::Result<Stage> {
        let mirror = self.shared.mirror(&self.key);
        if let Some(record) = spawn_blocking(move || mirror.outcome()).await?? {
            return Ok(Stage::Over(serde_json::from_slice(&record)?));
        }
        Ok(match self.live_row().map_err(io::Error::other)?.and_then(|row| row.permit) {
            Some(Permit::Open) => Stage::Placing(Delay::Starting("Nomad is being told".into())),
            Some(Permit::Taken(holder)) => self.started(*holder),
            _ => Stage::Over(Outcome::Lost),
        })
    }
}

impl RunState {
    fn probe(&self, now: Watched) -> Probe {
        let needs_launch = self.orders.is_none() && !self.must_stop;
        match &self.stage {
            Stage::Over(Outcome::Exited(exit)) => Probe::Exited((**exit).clone()),
            Stage::Over(Outcome::Lost) => Probe::Gone,
            Stage::Started(Contact { silence: Some(why), .. }) => Probe::CannotTell(why.clone()),
            Stage::Started(contact) if contact.lacks_orders && needs_launch => Probe::NotStarted,
            Stage::Started(contact) => Probe::Alive { progress: contact.mark(now) },
            Stage::Placing(delay) if !needs_launch => Probe::Delayed(delay.clone()),
            Stage::Placing(_) | Stage::Unread => Probe::NotStarted,
        }
    }
}
