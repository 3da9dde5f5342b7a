//! What is remembered beside a worktree, so that a later daemon can take over at any point.

use std::collections::{BTreeMap, BTreeSet};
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
use crate::summary::{Place, Size};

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
    /// The branch's name. If absent, it has the usual one.
    pub(crate) branch: Option<String>,
    /// The commit that the latest run or approval has fixed.
    pub(crate) fixed: Option<String>,
    /// The subject for the work of the latest run, if that failed and so made no commit.
    pub(crate) unsaved: Option<String>,
    /// The size of the committed work.
    pub(crate) size: Option<Size>,
    /// Where the work has gone.
    pub(crate) landed: Option<Landed>,
    /// How many runs have been launched here.
    #[serde(default)]
    pub(crate) launches: u64,
    /// The trees before and after the failed run of each optional step.
    #[serde(default)]
    pub(crate) set_aside: BTreeMap<u64, CommitRange>,
    /// Optional steps that failed beside other runs, so that their files cannot be told apart.
    #[serde(default)]
    pub(crate) mixed: BTreeSet<TaskId>,
    /// The name of its repository's merge checkout, once it has used that.
    pub(crate) merge_checkout: Option<String>,
    /// Set once a confined run has worked here, or the work builds on such work.
    pub(crate) sandbox: Option<runtime::Sandbox>,
}

/// Work that was merged, pushed or discarded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Landed {
    /// The branch's commit that this is about.
    pub(crate) work: String,
    /// What that became. It differs after a rebase or a squash.
    pub(crate) commit: String,
    pub(crate) place: Place,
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
    let note = bytes(path)?.map(|bytes| serde_json::from_slice(&bytes)).transpose();
    note.map_err(|error| WorktreeError::at(path)(error.into()))
}

pub(crate) fn bytes(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(WorktreeError::at(path)),
    }
}

/// Writes a note whole and durably, or not at all. The caller holds the lock of the note's folder.
pub(crate) fn write(path: &Path, note: &impl Serialize) -> Result<()> {
    let json = serde_json::to_vec(note).map_err(|error| WorktreeError::at(path)(error.into()))?;
    write_bytes(path, &json)
}

pub(crate) fn write_bytes(path: &Path, bytes: &[u8]) -> Result<()> {
    let draft = Draft::holding(path.with_file_name("draft"), ORDINARY, bytes);
    draft.and_then(|draft| draft.commit(path)).map_err(WorktreeError::at(path))
}

pub(crate) fn remove_folder(path: &Path) -> Result<()> {
    runtime::remove_scratch(path).map_err(WorktreeError::at(path))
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
    hold(open().map_err(WorktreeError::at(path))?, path)
}

/// Waits for the lock on a file or folder that is open.
pub(crate) fn hold(file: File, path: &Path) -> Result<File> {
    let began = Instant::now();
    while began.elapsed() < MAX_GIT_TIME {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => std::thread::sleep(POLL),
            Err(TryLockError::Error(error)) => return Err(WorktreeError::at(path)(error)),
        }
    }
    Err(WorktreeError::Busy { lock: path.into() })
}
