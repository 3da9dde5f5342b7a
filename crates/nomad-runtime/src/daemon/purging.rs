//! Removing the jobs of dead runs. One that stays behind starts nothing, but Nomad never collects
//! one that it has not placed.

use std::sync::Weak;
use std::time::Duration;

use dispatch_state::{DispatchState, RunId, View};
use tokio::time::sleep;

use super::follower::Notes;
use super::remote::{Remote, Stage};
use crate::nomad::{Miss, Nomad};
use crate::wire::Outcome;

const PURGE_ATTEMPTS: u32 = 8;
const SWEEP_EVERY: Duration = Duration::from_secs(10 * 60);

impl Remote {
    /// For a run that the ledger is done with.
    pub(super) async fn let_go(&self) {
        // An operator may have declared it dead.
        if let Ok(mut standing) = self.standing().await
            && !matches!(standing.stage, Stage::Over(_))
        {
            standing.stage = Stage::Over(Outcome::Lost);
            self.publish(&standing);
        }
        let Ok(run) = self.shared.state.snapshot().and_then(|view| view.run(self.id)) else {
            return;
        };
        let mut notes = Notes::default();
        while let Ok(nomad) = self.nomad(&run) {
            match nomad.purge(&run).await {
                Err(Miss::Away(_)) if notes.looks < PURGE_ATTEMPTS => sleep(notes.back_off()).await,
                Err(miss) => return logger::debug!(run = %run.id, "its job stays behind: {miss}"),
                Ok(()) => return,
            }
        }
    }
}

/// Purges what followers could not, for as long as these settings are in use.
pub(super) async fn sweep(nomad: Weak<Nomad>, state: DispatchState) {
    while let Some(nomad) = nomad.upgrade() {
        if let Err(miss) = sweep_once(&nomad, &state).await {
            logger::debug!("cannot look for jobs that were left behind: {miss}");
        }
        drop(nomad);
        sleep(SWEEP_EVERY).await;
    }
}

/// Other daemons may share the namespace, so only a key that this ledger has counts.
async fn sweep_once(nomad: &Nomad, state: &DispatchState) -> Result<(), Miss> {
    for key in nomad.run_keys().await? {
        let id = key.split_once('-').and_then(|(id, _)| id.parse().ok()).map(RunId::new);
        let run = id.and_then(|id| state.snapshot().ok()?.run(id).ok());
        if let Some(run) = run.filter(|run| run.dead && run.key() == key) {
            nomad.purge(&run).await?;
        }
    }
    Ok(())
}
