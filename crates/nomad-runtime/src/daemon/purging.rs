//! Removing the jobs of dead runs. One that stays behind starts nothing, but Nomad never collects
//! one that it has not placed.

use std::sync::Weak;
use std::time::Duration;

use dispatch_state::{DispatchState, RunId, View};
use tokio::time::sleep;

use super::follower::FollowerState;
use super::remote::{RemoteRun, Stage};
use crate::nomad::{CallError, Nomad};
use crate::wire::Outcome;

const PURGE_ATTEMPTS: u32 = 8;
const SWEEP_EVERY: Duration = Duration::from_secs(10 * 60);

impl RemoteRun {
    /// Marks the run as over and purges its job, once the ledger is done with it.
    pub(super) async fn release(&self) {
        // An operator may have declared it dead.
        if let Ok(mut run_state) = self.run_state().await
            && !matches!(run_state.stage, Stage::Over(_))
        {
            run_state.stage = Stage::Over(Outcome::Lost);
            self.publish(&run_state);
        }
        let Ok(run) = self.shared.state.snapshot().and_then(|view| view.run(self.id)) else {
            return;
        };
        let mut notes = FollowerState::default();
        while let Ok(nomad) = self.nomad(&run) {
            match nomad.purge(&run).await {
                Err(CallError::Away(_)) if notes.looks < PURGE_ATTEMPTS => {
                    sleep(notes.back_off()).await
                }
                Err(error) => return logger::debug!(run = %run.id, "its job stays behind: {error}"),
                Ok(()) => return,
            }
        }
    }
}

/// Purges what followers could not, for as long as these settings are in use.
pub(super) async fn sweep(nomad: Weak<Nomad>, state: DispatchState) {
    while let Some(nomad) = nomad.upgrade() {
        if let Err(error) = sweep_once(&nomad, &state).await {
            logger::debug!("cannot look for jobs that were left behind: {error}");
        }
        drop(nomad);
        sleep(SWEEP_EVERY).await;
    }
}

/// Other daemons may share the namespace, so only a key that this ledger has counts.
async fn sweep_once(nomad: &Nomad, state: &DispatchState) -> Result<(), CallError> {
    for key in nomad.run_keys().await? {
        let id = key.split_once('-').and_then(|(id, _)| id.parse().ok()).map(RunId::new);
        let run = id.and_then(|id| state.snapshot().ok()?.run(id).ok());
        if let Some(run) = run.filter(|run| run.dead && run.key() == key) {
            nomad.purge(&run).await?;
        }
    }
    Ok(())
}
