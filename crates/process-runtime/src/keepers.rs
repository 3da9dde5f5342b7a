//! The keepers that this runtime has started: those at work, and those that wait for a run.
//!
//! Starting a keeper costs more than all the rest of a short run, so each is used again.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::net::UnixStream;
use tokio::task::spawn_blocking;

use crate::keeper;
use crate::socket::{Answer, SocketToKeeper};

/// How many keepers may wait for a run. Each leaves when its runtime does.
const MAX_SPARE: usize = 16;
/// How long a new keeper may take to read its orders and answer.
const MAX_KEEPER_DELAY: Duration = Duration::from_secs(30);
/// How long a spare one may take before a new one is sent to race it for the marker.
const MAX_SPARE_DELAY: Duration = Duration::from_secs(2);
/// The one variable that a keeper inherits, since it may need it to load at all.
const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

#[derive(Debug)]
pub(crate) struct Keepers {
    program: PathBuf,
    runs: PathBuf,
    sockets: Mutex<Sockets>,
}

#[derive(Debug, Default)]
struct Sockets {
    /// By the run's key.
    at_work: HashMap<String, Arc<SocketToKeeper>>,
    spare: Vec<SocketToKeeper>,
}

impl Keepers {
    pub(crate) fn new(program: PathBuf, runs: PathBuf) -> Self {
        Self { program, runs, sockets: Mutex::default() }
    }

    pub(crate) fn program(&self) -> &Path {
        &self.program
    }

    /// Returns once the run's marker is taken, by one of these keepers or by anyone else.
    pub(crate) async fn order(&self, key: &str, orders: &[u8]) -> io::Result<()> {
        let spare = self.sockets().spare.pop();
        // A spare may have left, or been killed or frozen, since it was dismissed.
        if let Some(socket) = spare
            && self.hand_over(socket, key, orders, MAX_SPARE_DELAY).await.is_ok()
        {
            return Ok(());
        }
        let (program, runs) = (self.program.clone(), self.runs.clone());
        let socket = spawn_blocking(move || spawn(&program, &runs)).await??;
        self.hand_over(socket, key, orders, MAX_KEEPER_DELAY).await
    }

    /// The socket to a run's keeper, unless another runtime started it.
    pub(crate) fn socket(&self, key: &str) -> Option<Arc<SocketToKeeper>> {
        self.sockets().at_work.get(key).cloned()
    }

    /// Tells a run's keeper that its exit is in the ledger, and needs no sync.
    pub(crate) fn dismiss(&self, key: &str) {
        let socket = self.sockets().at_work.remove(key);
        let spare = socket.and_then(Arc::into_inner).and_then(SocketToKeeper::dismiss);
        let mut sockets = self.sockets();
        if sockets.spare.len() < MAX_SPARE {
            sockets.spare.extend(spare);
        }
    }

    async fn hand_over(
        &self,
        mut socket: SocketToKeeper,
        key: &str,
        orders: &[u8],
        limit: Duration,
    ) -> io::Result<()> {
        if socket.order(orders, limit).await? == Answer::Marked {
            self.sockets().at_work.insert(key.to_owned(), Arc::new(socket));
        }
        Ok(())
    }

    fn sockets(&self) -> MutexGuard<'_, Sockets> {
        self.sockets.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn spawn(program: &Path, runs: &Path) -> io::Result<SocketToKeeper> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    // No `pre_exec`: it would make the standard library copy the daemon's page tables.
    let mut child = tokio::process::Command::new(program)
        .arg0(keeper::NAME)
        .arg(keeper::FLAG)
        .arg(runs)
        .env_clear()
        .envs(std::env::var_os(LIBRARY_PATH).map(|value| (LIBRARY_PATH, value)))
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    tokio::spawn(async move { child.wait().await });
    ours.set_nonblocking(true)?;
    UnixStream::from_std(ours).map(SocketToKeeper::over)
}
