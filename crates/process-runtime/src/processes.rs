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
use crate::folder::{FULL_DISK_RETRY, RunFolder, is_disk_full, removed_log};
use crate::keepers::Keepers;
use crate::socket::{FinishReport, Orders, plain_success};
use crate::stop::{Stops, Wait};
use crate::supervise::Job;

/// How long `changed` waits where no event would tell of a change.
const EVENTLESS_WAIT: Duration = Duration::from_millis(100);
/// How long to wait for a keeper that another runtime started. It may go on to another run, so its
/// exit is not waited for long.
const ADOPTED_REMINDER: Duration = Duration::from_secs(30);
/// A stop may have to be repeated, since a keeper can be frozen again after it was woken.
const STOP_REMINDER: Duration = Duration::from_secs(1);
/// How long a launch waits for room on a full disk before it fails as transient.
const MAX_WAIT_FOR_ROOM: Duration = Duration::from_secs(24 * 60 * 60);

/// A runtime that runs [`runtime::Command`] payloads as processes on this machine. Clones share
/// their state.
///
/// Its methods need a tokio runtime with I/O and time enabled. Dropping it leaves runs going.
#[derive(Clone, Debug)]
pub struct ProcessRuntime(Arc<Shared>);

impl ProcessRuntime {
    /// Returns a builder for a runtime that keeps one folder for each run in `runs_folder`.
    pub fn builder(runs_folder: impl Into<PathBuf>, keeper: Keeper) -> Builder {
        Builder::new(runs_folder.into(), keeper)
    }

    /// Sets the time between TERM and KILL for later launches. Running work keeps its own.
    pub fn set_stop_grace(&self, grace: Duration) {
        self.0.limits.lock().unwrap_or_else(PoisonError::into_inner).stop_grace = grace;
    }

    /// Sets how many bytes of log are kept for later launches. Running work keeps its own limit.
    pub fn set_max_log_size(&self, bytes: u64) {
        self.0.limits.lock().unwrap_or_else(PoisonError::into_inner).max_log_size = bytes;
    }

    pub(crate) fn new(runs: PathBuf, keeper: PathBuf, boot: Boot, limits: Limits) -> Self {
        Self(Arc::new(Shared {
            keepers: Keepers::new(keeper, runs.clone()),
            runs,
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
        spawn_blocking(move || work(&shared, &folder).map_err(|error| folder.with_path(&error)))
            .await?
    }

    /// The daemon writes nothing to the run's folder here. Killed before the orders are whole, it
    /// leaves a keeper that exits and a run that never started. Killed later, it is not needed.
    ///
    /// The outer error is the runs folder's, as when the disk is full, and no fault of the run's.
    async fn try_to_launch(&self, run: &Run, orders: &[u8]) -> io::Result<Result<(), Failure>> {
        if !self.0.boot.has_admitted(run) {
            let claimed = run.clone();
            let is_settled = self.in_folder(run, move |shared, folder| {
                Ok(folder.is_marked()? || !shared.boot.admit(&claimed)?)
            });
            if is_settled.await? {
                return Ok(Ok(()));
            }
        }
        let Err(error) = self.0.keepers.order(&run.key(), orders).await else { return Ok(Ok(())) };
        // A keeper that took the marker may have started the run, whether or not it answered.
        if self.in_folder(run, |_, folder| folder.is_marked()).await? {
            return Ok(Ok(()));
        }
        let kind = match error.kind() {
            _ if is_disk_full(&error) => return Err(error),
            io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied => FailureKind::Structural,
            _ => FailureKind::Transient,
        };
        let program = self.0.keepers.program().display();
        Ok(Err(Failure::new(
            kind,
            format!("the keeper `{program}` did not start the run: {error}"),
        )))
    }

    /// A keeper whose daemon has gone exits as soon as it has finished and synced.
    async fn keeper_finished(&self, run: &Run) -> io::Result<()> {
        if let Some(socket) = self.0.keepers.socket(&run.key()) {
            socket.finished().await;
            return Ok(());
        }
        match self.in_folder(run, |_, folder| folder.running_keeper()).await? {
            Some(keeper) => timeout(ADOPTED_REMINDER, keeper.ended()).await.unwrap_or(Ok(())),
            None => Ok(()),
        }
    }
}

#[async_trait]
impl Supervisor for ProcessRuntime {
    async fn probe(&self, run: &Run) -> Probe {
        let heard = self.0.keepers.socket(&run.key()).and_then(|socket| socket.finish());
        if let Some(FinishReport::PlainSuccess(used)) = heard {
            return Probe::Exited(plain_success(used));
        }
        let predates_boot = self.0.boot.may_predate(run);
        let may_have_started = !self.0.boot.is_fresh(run);
        self.in_folder(run, move |_, folder| {
            Ok(match folder.probe()? {
                Probe::NotStarted if predates_boot => Probe::Gone,
                // A keeper marks the folder again before it lets go, so that is asked last.
                Probe::NotStarted if may_have_started => match folder.removed_state()? {
                    Some(_) => Probe::Gone,
                    None => folder.probe()?,
                },
                seen => seen,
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
        let Limits { stop_grace, max_log_size } =
            *self.0.limits.lock().unwrap_or_else(PoisonError::into_inner);
        let command = launch.command()?;
        let Launch { run, environment, timeout, stuck_after, .. } = launch;
        let memory = run.memory;
        let job =
            Job { command, environment, timeout, stuck_after, memory, stop_grace, max_log_size };
        let orders = Orders { key: run.key(), job, tethered_until: None }.encode()?;
        let mut waited = Duration::ZERO;
        loop {
            match self.try_to_launch(&run, &orders).await {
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
                Err(error) => return Err(Failure::transient(error)),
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
        self.0.stops.forget(&self.0.folder(run));
        self.0.keepers.dismiss(&run.key());
    }

    async fn log(&self, run: &Run, offset: u64, limit: usize) -> io::Result<LogChunk> {
        let is_over = run.dead;
        self.in_folder(run, move |_, folder| {
            match is_over && offset == 0 && !folder.is_marked()? {
                true => Ok(removed_log()),
                false => folder.read_log(offset, limit),
            }
        })
        .await
    }
}

#[derive(Debug)]
struct Shared {
    runs: PathBuf,
    keepers: Keepers,
    boot: Boot,
    limits: Mutex<Limits>,
    stops: Stops,
}

impl Shared {
    fn folder(&self, run: &Run) -> RunFolder {
        RunFolder::at(self.runs.join(run.key()))
    }
}
