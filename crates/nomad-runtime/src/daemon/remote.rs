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

pub(super) struct Remote {
    pub(super) shared: Arc<Shared>,
    pub(super) id: RunId,
    pub(super) key: String,
    /// Held across the ledger and the disk, so that a report and a verdict never cross. Never held
    /// across a call to Nomad.
    standing: Mutex<Standing>,
    nomad: std::sync::Mutex<Option<Arc<Nomad>>>,
    /// Whether nothing is asked of the dispatcher just now.
    is_calm: watch::Sender<bool>,
    /// Has the follower look at once.
    pub(super) wake: Notify,
}

pub(super) struct Standing {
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

impl Remote {
    pub(super) fn new(shared: Arc<Shared>, run: &Run) -> Self {
        Self {
            shared,
            id: run.id,
            key: run.key(),
            standing: Mutex::new(Standing {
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
        Ok(self.standing().await?.probe(self.now()))
    }

    /// The follower registers the job, so that a Nomad that is away delays the run and fails nothing.
    pub(super) async fn launch(&self, orders: Orders) -> io::Result<()> {
        let mut standing = self.standing().await?;
        if standing.probe(self.now()) == Probe::NotStarted {
            standing.orders = Some(Box::new(orders));
            self.publish(&standing);
            self.wake.notify_one();
        }
        Ok(())
    }

    pub(super) async fn stop(&self) -> io::Result<Stop> {
        let mut standing = self.standing().await?;
        standing.must_stop = true;
        self.end_unstarted(&mut standing, Outcome::Lost).await?;
        self.publish(&standing);
        Ok(match standing.probe(self.now()) {
            Probe::Exited(exit) => Stop::Dead(Some(exit)),
            Probe::Gone => Stop::Dead(None),
            Probe::CannotTell(why) => Stop::CannotTell(why),
            _ => Stop::Dying,
        })
    }

    pub(super) async fn changed(&self) {
        if self.standing().await.is_ok() {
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

    pub(super) async fn standing(&self) -> io::Result<MutexGuard<'_, Standing>> {
        let mut standing = self.standing.lock().await;
        if matches!(standing.stage, Stage::Unread) {
            standing.stage = self.read_stage().await?;
            self.publish(&standing);
        }
        Ok(standing)
    }

    /// To be called after each change, with the lock still held.
    pub(super) fn publish(&self, standing: &Standing) {
        let is_calm = !matches!(standing.stage, Stage::Over(_))
            && matches!(standing.probe(self.now()), Probe::Alive { .. } | Probe::Delayed(_));
        self.is_calm.send_if_modified(|was| std::mem::replace(was, is_calm) != is_calm);
    }

    /// Ends the run with this outcome if its permit can still be withheld.
    pub(super) async fn end_unstarted(
        &self,
        standing: &mut Standing,
        outcome: Outcome,
    ) -> io::Result<()> {
        if !matches!(standing.stage, Stage::Placing(_)) {
            return Ok(());
        }
        let id = self.id;
        let withholding = self.shared.state.with_lock(move |txn| txn.withhold_permit(id));
        match withholding.await.map_err(io::Error::other)? {
            None => self.end(standing, outcome).await,
            // It was granted by a commit whose outcome was unknown.
            Some(holder) => standing.stage = self.started(holder),
        }
        Ok(())
    }

    /// Nothing of the run may be left. A full disk does not hold the outcome back from the ledger.
    pub(super) async fn end(&self, standing: &mut Standing, outcome: Outcome) {
        let (mirror, record) = (self.shared.mirror(&self.key), serde_json::to_vec(&outcome));
        let storing = async { spawn_blocking(move || mirror.conclude(&record?)).await? };
        if let Err(error) = storing.await {
            logger::warn!(run = %self.id, %error, "cannot store a run's outcome beside its log");
            standing.is_unstored = true;
        }
        (standing.stage, standing.orders) = (Stage::Over(outcome), None);
        self.publish(standing);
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

impl Standing {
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
