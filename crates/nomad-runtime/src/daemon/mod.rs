//! The daemon's side: the runtime seams, answered from what relays have said.

mod contact;
mod follower;
mod hearing;
mod orders;
mod placing;
mod purging;
mod remote;
mod silence;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};
use std::{fmt, io};

use async_trait::async_trait;
use dispatch_state::{DispatchState, Failure, Run, RunId};
use process_runtime::remote::Mirror;
use runtime::{Launch, LogChunk, Probe, Runtime, Stop, Supervisor};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use crate::nomad::Nomad;
use crate::{Cluster, SetupError};
use remote::RemoteRun;

/// A runtime that runs [`runtime::Command`] payloads on Nomad, for runs that are
/// [remote](Run::is_remote). Clones share their state.
///
/// Its methods need a tokio runtime with I/O and time enabled. Dropping it leaves runs going.
#[derive(Clone)]
pub struct NomadRuntime(Arc<Owner>);

/// Dropped with the last handle. That ends the background tasks, and frees the runs, which hold
/// `Shared` in a cycle.
struct Owner {
    shared: Arc<Shared>,
    alive: watch::Sender<()>,
}

struct Shared {
    state: DispatchState,
    runs: PathBuf,
    pools: RwLock<BTreeMap<String, Arc<Nomad>>>,
    remotes: Mutex<BTreeMap<RunId, Arc<RemoteRun>>>,
}

impl NomadRuntime {
    /// Creates a runtime for this ledger's runs, with no pools yet. It keeps their logs in
    /// `runs_folder`, which must exist, and may be that of a
    /// [`ProcessRuntime`](process_runtime::ProcessRuntime).
    pub fn new(state: DispatchState, runs_folder: impl Into<PathBuf>) -> Self {
        let runs = runs_folder.into();
        let shared = Shared { state, runs, pools: RwLock::default(), remotes: Mutex::default() };
        Self(Arc::new(Owner { shared: Arc::new(shared), alive: watch::Sender::new(()) }))
    }

    /// Replaces the pools, by name. Work that has started goes on, even if its pool is gone.
    ///
    /// # Errors
    /// Fails if a URL or a certificate cannot be used. Nothing is changed then.
    ///
    /// # Panics
    /// Panics if called outside a tokio runtime.
    pub fn reconfigure(
        &self,
        pools: impl IntoIterator<Item = (String, Cluster)>,
    ) -> Result<(), SetupError> {
        let connect = |(pool, cluster)| match Nomad::new(cluster) {
            Ok(nomad) => Ok((pool, Arc::new(nomad))),
            Err(fault) => Err(SetupError { pool: Some(pool), fault }),
        };
        let pools = pools.into_iter().map(connect).collect::<Result<BTreeMap<_, _>, _>>()?;
        for nomad in pools.values() {
            self.spawn(purging::sweep(Arc::downgrade(nomad), self.0.shared.state.clone()));
        }
        *self.0.shared.pools.write().unwrap_or_else(PoisonError::into_inner) = pools;
        Ok(())
    }

    /// Whoever first asks about a run gives it a follower, which lets go of it once it is dead.
    fn remote(&self, run: &Run) -> Arc<RemoteRun> {
        let mut remotes = self.0.shared.remotes();
        let remote = remotes.entry(run.id).or_insert_with(|| {
            let remote = Arc::new(RemoteRun::new(self.0.shared.clone(), run));
            let followed = remote.clone();
            self.spawn(async move {
                followed.follow().await;
                followed.shared.remotes().remove(&followed.id);
            });
            remote
        });
        remote.clone()
    }

    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let mut alive = self.0.alive.subscribe();
        tokio::spawn(async move {
            tokio::select! {
                () = work => {}
                _ = alive.changed() => {}
            }
        });
    }
}

#[async_trait]
impl Supervisor for NomadRuntime {
    async fn probe(&self, run: &Run) -> Probe {
        self.remote(run).probe().await.unwrap_or_else(|error| Probe::CannotTell(error.to_string()))
    }

    async fn stop(&self, run: &Run) -> Stop {
        self.remote(run).stop().await.unwrap_or_else(|error| Stop::CannotTell(error.to_string()))
    }
}

#[async_trait]
impl Runtime for NomadRuntime {
    async fn launch(&self, launch: Launch) -> Result<(), Failure> {
        let remote = self.remote(&launch.run);
        let nomad = self.0.shared.pool_of(&launch.run)?;
        let orders = orders::for_launch(launch, &nomad.cluster)?;
        remote.launch(orders).await.map_err(Failure::transient)
    }

    async fn changed(&self, run: &Run) {
        self.remote(run).changed().await;
    }

    async fn forget(&self, run: &Run) {
        self.remote(run).wake.notify_one();
    }

    async fn log(&self, run: &Run, offset: u64, limit: usize) -> io::Result<LogChunk> {
        let (mirror, is_dead) = (self.0.shared.mirror(&run.key()), run.dead);
        spawn_blocking(move || mirror.log(offset, limit, is_dead)).await?
    }

    async fn hear(&self, run: &Run, message: Vec<u8>) -> io::Result<Vec<u8>> {
        // On a task of its own: a relay that hangs up must not leave its message half heard.
        let remote = self.remote(run);
        let answer = tokio::spawn(async move { remote.hear(message).await }).await??;
        Ok(serde_json::to_vec(&answer)?)
    }
}

impl fmt::Debug for NomadRuntime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NomadRuntime").field("runs", &self.0.shared.runs).finish_non_exhaustive()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.shared.remotes().clear();
    }
}

impl Shared {
    fn pool_of(&self, run: &Run) -> Result<Arc<Nomad>, Failure> {
        let name = run.pool.as_deref().unwrap_or_default();
        let pools = self.pools.read().unwrap_or_else(PoisonError::into_inner);
        pools.get(name).cloned().ok_or_else(|| {
            Failure::structural(format!("pool `{name}` is not configured for Nomad"))
        })
    }

    fn mirror(&self, key: &str) -> Mirror {
        Mirror::at(self.runs.join(key))
    }

    fn remotes(&self) -> MutexGuard<'_, BTreeMap<RunId, Arc<RemoteRun>>> {
        self.remotes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
