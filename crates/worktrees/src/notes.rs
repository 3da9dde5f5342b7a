//! What is remembered beside a worktree, so that a later daemon can take over at any point.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use dispatch_state::TaskId;
use dispatch_state::atomic_file::{Draft, ORDINARY};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Result, WorktreeError};
use crate::git::MAX_GIT_TIME;

pub(crate) const POLL: Duration = Duration::from_millis(10);

/// One worktree's state. An intent is written here before git acts on it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Record {
    /// Its origin's mark.
    pub(crate) mark: u64,
    /// The submitter's, for the files that git writes.
    pub(crate) umask: Option<u32>,
    pub(crate) stage: Stage,
    /// While we rewrite the branch: the commit that holds all the work, to go back to.
    pub(crate) undo_to: Option<String>,
    /// Files that had conflicts, and have not been seen free of markers since.
    pub(crate) unresolved: Vec<String>,
    /// The work's first parent and last commit, once its branch is to be deleted.
    pub(crate) merged: Option<CommitRange>,
    /// The commit that a merge checked, and one of the files as its check left them.
    pub(crate) residue: Option<CommitRange>,
    /// A merge whose run was stopped as stuck, and whose task has yet to hear of it.
    pub(crate) stuck_merge: Option<TaskId>,
}

/// Two commits, of which `to` builds on `from`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CommitRange {
    pub(crate) from: String,
    pub(crate) to: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stage {
    /// Nothing has run in the folder, so whatever is there may be thrown away.
    Making,
    Ready,
    #[default]
    Removed,
}

pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match fs::read(path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(WorktreeError::at(path)),
    }
}

/// Whole and durable, or not at all. The caller holds the worktree's lock.
pub(crate) fn write(path: &Path, note: &impl Serialize) -> Result<()> {
    let write = || {
        Draft::holding(path.with_file_name("draft"), ORDINARY, &serde_json::to_vec(note)?)?
            .commit(path)
    };
    write().map_err(WorktreeError::at(path))
}

pub(crate) fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.map_err(WorktreeError::at(path)),
    }
}

/// Held until the file is closed, here and in every child that was given it.
pub(crate) fn lock(path: &Path) -> Result<File> {
    let open = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        File::options().read(true).write(true).create(true).truncate(false).open(path)
    };
    let (file, began) = (open().map_err(WorktreeError::at(path))?, Instant::now());
    while began.elapsed() < MAX_GIT_TIME {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => std::thread::sleep(POLL),
            Err(TryLockError::Error(error)) => return Err(WorktreeError::at(path)(error)),
        }
    }
    Err(WorktreeError::Busy { lock: path.into() })
}
