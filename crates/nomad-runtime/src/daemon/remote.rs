//! What the daemon knows of one remote run.
//!
//! Two facts are durable: who has the permit, in the ledger, and the outcome, in the run's folder.
//! A later daemon starts from those, and hears the rest again.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use dispatch_state::{Holder, Permit, Refusal, Run, RunId, StateError, View, Watched};
use runtime::{Delay, Probe, Stop};
use tokio::sync::{Mutex, MutexGuard, Notify, watch};
use tokio::task::spawn_blocking;

use super::Shared;
use crate::wire::{Orders, Outcome};

/// A relay is silent once it has missed this many reports, and has had at least this long.
const MISSED_REPORTS: u32 = 5;
const SHORTEST_SILENCE: Duration = Duration::from_secs(5);
/// Until a relay has said how often it reports.
const ASSUMED_GAP: Duration = Duration::from_secs(2);

pub(super) struct Remote {
    pub(super) shared: Arc<Shared>,
    pub(super) id: RunId,
    pub(super) key: String,
    /// Held across the ledger and the disk, so that a report and a verdict never cross. Never held
    /// across a call to Nomad.
    standing: Mutex<Standing>,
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
}

pub(super) enum Stage {
    /// Neither the ledger nor the folder has been read yet.
    Unread,
    /// Its permit is open.
    Placing(Delay),
    Started(Contact),
    Over(Outcome),
}

/// How it stands with the relay that took the permit.
pub(super) struct Contact {
    pub(super) holder: Holder,
    /// Its last answered message, or else this daemon's first look. In time that the daemon was
    /// awake, so never longer ago than the relay's own clock makes it.
    pub(super) heard: Watched,
    pub(super) every: Duration,
    pub(super) progress: u64,
    /// How often it has come back from a silence, which is no time to hold against its work.
    pub(super) returns: u64,
    /// What is known, while it is silent.
    pub(super) silence: Option<String>,
    /// It has the permit, but an earlier daemon died before it could send the orders.
    pub(super) lacks_orders: bool,
}

impl Remote {
    pub(super) fn new(shared: Arc<Shared>, run: &Run) -> Self {
        Self {
            shared,
            id: run.id,
            key: run.key(),
            standing: Mutex::new(Standing { stage: Stage::Unread, orders: None, must_stop: false }),
            is_calm: watch::Sender::new(false),
            wake: Notify::new(),
        }
    }

    pub(super) async fn probe(&self) -> io::Result<Probe> {
        Ok(self.standing().await?.probe())
    }

    /// The follower registers the job, so that a Nomad that is away delays the run and fails nothing.
    pub(super) async fn launch(&self, orders: Orders) -> io::Result<()> {
        let mut standing = self.standing().await?;
        if standing.probe() == Probe::NotStarted {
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
        Ok(match standing.probe() {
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
            && matches!(standing.probe(), Probe::Alive { .. } | Probe::Delayed(_));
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
            Some(holder) => {
                standing.stage = self.started(holder);
                Ok(())
            }
        }
    }

    /// Nothing of the run may be left. The relay is let go only once this is durable.
    pub(super) async fn end(&self, standing: &mut Standing, outcome: Outcome) -> io::Result<()> {
        let (mirror, record) = (self.shared.mirror(&self.key), serde_json::to_vec(&outcome)?);
        spawn_blocking(move || mirror.conclude(&record)).await??;
        (standing.stage, standing.orders) = (Stage::Over(outcome), None);
        self.publish(standing);
        Ok(())
    }

    pub(super) fn started(&self, holder: Holder) -> Stage {
        Stage::Started(Contact {
            holder,
            heard: self.shared.state.now().watched,
            every: ASSUMED_GAP,
            progress: 0,
            returns: 0,
            silence: None,
            lacks_orders: false,
        })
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
    pub(super) fn probe(&self) -> Probe {
        let needs_launch = self.orders.is_none() && !self.must_stop;
        match &self.stage {
            Stage::Over(Outcome::Exited(exit)) => Probe::Exited((**exit).clone()),
            Stage::Over(Outcome::Lost) => Probe::Gone,
            Stage::Started(Contact { silence: Some(why), .. }) => Probe::CannotTell(why.clone()),
            Stage::Started(contact) if contact.lacks_orders && needs_launch => Probe::NotStarted,
            Stage::Started(contact) => {
                Probe::Alive { progress: contact.progress.wrapping_add(contact.returns) }
            }
            Stage::Placing(delay) if !needs_launch => Probe::Delayed(delay.clone()),
            Stage::Placing(_) | Stage::Unread => Probe::NotStarted,
        }
    }
}

impl Contact {
    /// How long it may go unheard before there is no telling.
    pub(super) fn patience(&self) -> Duration {
        self.every.saturating_mul(MISSED_REPORTS).max(SHORTEST_SILENCE)
    }

    pub(super) fn hear(&mut self, now: Watched) {
        self.heard = now;
        self.returns += u64::from(self.silence.take().is_some());
    }
}
