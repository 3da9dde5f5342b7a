//! The folders of runs that are over.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use dispatch_state::{RunId, Timestamp};
use runtime::Archive;
use tokio::task::spawn_blocking;

use crate::folder::{FolderState, RunFolder};
use crate::linux::{Process, descriptors};

/// A run that was stopped before it started may still have a launch on its way, which only its
/// marker refuses. No launch waits longer than this.
const MARKER_NEEDED_FOR: Duration = Duration::from_secs(25 * 3600);

/// The folder in which a [`ProcessRuntime`](crate::ProcessRuntime) keeps one subfolder for each
/// run.
#[derive(Clone, Debug)]
pub struct RunFolders(PathBuf);

impl RunFolders {
    /// Creates a handle to the runs in this folder, which need not exist.
    pub fn at(runs_folder: impl Into<PathBuf>) -> Self {
        Self(runs_folder.into())
    }

    /// Returns the first run whose keeper is alive, whichever ledger it belongs to. This blocks its
    /// thread.
    ///
    /// # Errors
    /// Fails if the folders cannot be read.
    pub fn first_alive(&self) -> io::Result<Option<RunId>> {
        for (run, key) in self.list()? {
            if matches!(RunFolder::at(self.0.join(key)).look()?, FolderState::Kept(_)) {
                return Ok(Some(run));
            }
        }
        Ok(None)
    }

    fn list(&self) -> io::Result<Vec<(RunId, String)>> {
        let entries = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut runs = Vec::new();
        for entry in entries {
            let name = entry?.file_name().into_string().unwrap_or_default();
            runs.extend(run_of(&name).map(|run| (run, name)));
        }
        runs.sort();
        Ok(runs)
    }

    /// Returns the folder with this key. Any other name is refused, so that no caller can reach a
    /// path outside the runs.
    fn folder(&self, key: &str) -> io::Result<RunFolder> {
        let not_a_key = || io::Error::new(ErrorKind::InvalidInput, format!("`{key}` names no run"));
        run_of(key).map(|_| RunFolder::at(self.0.join(key))).ok_or_else(not_a_key)
    }
}

#[async_trait]
impl Archive for RunFolders {
    async fn runs(&self) -> io::Result<Vec<(RunId, String)>> {
        let folders = self.clone();
        spawn_blocking(move || folders.list()).await?
    }

    async fn spare(&self, key: &str, before: Timestamp) -> io::Result<Option<u64>> {
        let folder = self.folder(key)?;
        spawn_blocking(move || match spare(&folder, before.into()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => found.map_err(|error| folder.with_path(&error)),
        })
        .await?
    }

    async fn discard(&self, key: &str) -> io::Result<()> {
        let folder = self.folder(key)?;
        spawn_blocking(move || {
            runtime::remove_scratch(folder.path()).map_err(|error| folder.with_path(&error))
        })
        .await?
    }

    /// Walks up the process's parents to a keeper, and finds the run by the state file that it has
    /// open. No process can leave its keeper's tree.
    fn run_of_process(&self, mut pid: i32) -> Option<(RunId, String)> {
        loop {
            let process = Process::read(pid).ok()??;
            if process.is_named_as_a_keeper {
                let runs = self.0.canonicalize().ok()?;
                let run = descriptors(pid).find_map(|(_, file)| {
                    let key = file.strip_prefix(&runs).ok()?.iter().next()?.to_str()?;
                    Some((run_of(key)?, key.to_owned()))
                });
                // Else it keeps a run of another home, which may itself be inside one of ours.
                if run.is_some() {
                    return run;
                }
            }
            pid = process.parent;
        }
    }
}

fn spare(folder: &RunFolder, before: SystemTime) -> io::Result<Option<u64>> {
    let before = match folder.look()? {
        FolderState::Kept(_) => return Ok(None),
        FolderState::WrittenOff => before.min(SystemTime::now() - MARKER_NEEDED_FOR),
        _ => before,
    };
    let (mut written, mut bytes) = (folder.path().metadata()?.modified()?, 0);
    for entry in fs::read_dir(folder.path())? {
        let file = entry?.metadata()?;
        (written, bytes) = (written.max(file.modified()?), bytes + file.len());
    }
    Ok((written <= before).then_some(bytes))
}

fn run_of(key: &str) -> Option<RunId> {
    let (run, nonce) = key.split_once('-')?;
    let is_nonce = nonce.len() == 8 && nonce.bytes().all(|digit| digit.is_ascii_hexdigit());
    run.parse().ok().filter(|_| is_nonce).map(RunId::new)
}
