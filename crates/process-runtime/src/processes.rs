//! The daemon's side: the runtime seams, answered from run folders.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use dispatch_state::{Failure, FailureKind, Run};
use runtime::{Launch, LogChunk, Probe, Runtime, Stop, Supervisor};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::boot::Boot;
use crate::builder::{Builder, Keeper, Limits};
use crate::folder::{FULL_DISK_RETRY, RunFolder, Sighting, is_disk_full};
use crate::keeper::Orders;
use crate::stop::{Stops, Wait};
use crate::{keeper, launch};

/// How long `changed` waits where no event would tell of a change.
const EVENTLESS_WAIT: Duration = Duration::from_millis(100);
/// A stop may have to be repeated, since a keeper can be frozen again after it was woken.
const STOP_REMINDER: Duration = Duration::from_secs(1);
/// How long a launch waits for room on a full disk before it fails as transient.
const MAX_WAIT_FOR_ROOM: Duration = Duration::from_secs(24 * 60 * 60);

/// Runs [`runtime::Command`] payloads on this machine. Clones share everything.
///
/// Its methods need a tokio runtime with I/O and time enabled. Dropping it leaves runs going.
#[derive(Clone, Debug)]
pub struct ProcessRuntime(Arc<Shared>);

impl ProcessRuntime {
    /// Starts to set up a runtime that keeps one folder a run in `runs_folder`.
    pub fn builder(runs_folder: impl Into<PathBuf>, keeper: Keeper) -> Builder {
        Builder::new(runs_folder.into(), keeper)
    }

    /// Changes both limits for later launches. Running work keeps those that it started with.
    pub fn reconfigure(&self, stop_grace: Duration, max_log_size: u64) {
        *self.0.limits.lock().unwrap_or_else(PoisonError::into_inner) =
            Limits { stop_grace, max_log_size };
    }

    pub(crate) fn new(runs: PathBuf, keeper: PathBuf, boot: Boot, limits: Limits) -> Self {
        Self(Arc::new(Shared {
            runs,
            keeper,
            boot,
            limits: Mutex::new(limits),
            stops: Stops::default(),
        }))
    }

    /// Does file work off the async threads. It finishes even if the caller is dropped.
    async fn in_folder<T: Send + 'static>(
        &self,
        run: &Run,
        work: impl FnOnce(&Shared, &RunFolder) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let shared = Arc::clone(&self.0);
        let folder = shared.folder(run);
        spawn_blocking(move || work(&shared, &folder).map_err(|error| folder.blame(&error))).await?
    }

    async fn try_to_launch(
        &self,
        run: &Run,
        orders: Arc<Orders>,
    ) -> io::Result<Result<(), Failure>> {
        let claimed = run.clone();
        self.in_folder(run, move |shared, folder| {
            if folder.is_marked()? || !shared.boot.admit(&claimed)? {
                return Ok(Ok(()));
            }
            launch::start_keeper(&shared.keeper, folder, &orders)
        })
        .await
    }

    async fn keeper_finished(&self, run: &Run) -> io::Result<()> {
        let bell = self.in_folder(run, |_, folder| folder.listen()).await?;
        bell.rung().await
    }
}

#[async_trait]
impl Supervisor for ProcessRuntime {
    async fn probe(&self, run: &Run) -> Probe {
        let predates_boot = self.0.boot.may_predate(run);
        self.in_folder(run, move |_, folder| {
            Ok(match folder.look()? {
                Sighting::Unmarked if predates_boot => Probe::Gone,
                Sighting::Unmarked => Probe::NotStarted,
                Sighting::Kept(state) => Probe::Alive { progress: state.progress()? },
                Sighting::Exited(record) => folder.exit(record)?.map_or(Probe::Gone, Probe::Exited),
                Sighting::WrittenOff | Sighting::Abandoned(_) => Probe::Gone,
            })
        })
        .await
        .unwrap_or_else(|error| Probe::CannotTell(error.to_string()))
    }

    async fn stop(&self, run: &Run) -> Stop {
        self.in_folder(run, |shared, folder| shared.stops.stop(folder, shared.boot.id()))
            .await
            .unwrap_or_else(|error| Stop::CannotTell(error.to_string()))
    }
}

#[async_trait]
impl Runtime for ProcessRuntime {
    async fn launch(&self, launch: Launch) -> Result<(), Failure> {
        let limits = *self.0.limits.lock().unwrap_or_else(PoisonError::into_inner);
        let run = launch.run.clone();
        let orders = Arc::new(launch::orders(launch, limits, self.0.boot.id())?);
        let mut waited = Duration::ZERO;
        loop {
            match self.try_to_launch(&run, Arc::clone(&orders)).await {
                Ok(launched) => return launched,
                // The ledger may still have free pages, and would record failure after failure
                // until every queued task was blocked. A stop ends this wait by taking the marker.
                Err(error) if is_disk_full(&error) && waited < MAX_WAIT_FOR_ROOM => {
                    if waited.is_zero() {
                        logger::warn!(run = %run.id, "no room on the disk to start; waiting for some");
                    }
                    sleep(FULL_DISK_RETRY).await;
                    waited += FULL_DISK_RETRY;
                }
                Err(error) => return Err(Failure::new(FailureKind::Transient, error.to_string())),
            }
        }
    }

    async fn changed(&self, run: &Run) {
        let waited = match self.0.stops.wait(&self.0.folder(run)) {
            None => self.keeper_finished(run).await,
            Some(Wait::Keeper) => {
                timeout(STOP_REMINDER, self.keeper_finished(run)).await.unwrap_or(Ok(()))
            }
            Some(Wait::Survivor(survivor)) => {
                timeout(STOP_REMINDER, survivor.ended()).await.unwrap_or(Ok(()))
            }
            Some(Wait::Unknown) => return sleep(STOP_REMINDER).await,
        };
        if waited.is_err() {
            sleep(EVENTLESS_WAIT).await;
        }
    }

    async fn forget(&self, run: &Run) {
        let dismissed = self.in_folder(run, |shared, folder| {
            shared.stops.forget(folder);
            keeper::dismiss(folder)
        });
        if let Err(error) = dismissed.await {
            logger::debug!(%error, "the keeper was not dismissed, and will leave by itself");
        }
    }

    async fn log(&self, run: &Run, offset: u64, limit: usize) -> io::Result<LogChunk> {
        self.in_folder(run, move |_, folder| folder.read_log(offset, limit)).await
    }
}

#[derive(Debug)]
struct Shared {
    runs: PathBuf,
    keeper: PathBuf,
    boot: Boot,
    limits: Mutex<Limits>,
    stops: Stops,
}

impl Shared {
    fn folder(&self, run: &Run) -> RunFolder {
        RunFolder::at(self.runs.join(run.key()))
    }
}
