//! Reading changes path by path, and writing them to an index, which may be a scratch copy.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::error::{Result, WorktreeError};
use crate::git::Git;
use crate::locked::LockedWorktree;

const GITLINK_MODE: &str = "160000";

/// One path that differs between two trees.
pub(crate) struct Change {
    pub(crate) path: Vec<u8>,
    old_mode: String,
    new_mode: String,
    old_object: String,
}

/// A copy of an index, which git may change as it likes.
pub(crate) struct ScratchIndex {
    file: PathBuf,
    _folder: TempDir,
}

impl Change {
    /// What a `diff-tree` or `diff-index` finds between these two sides.
    pub(crate) fn list(diff: Git<'_>, sides: [&str; 2]) -> Result<Vec<Self>> {
        let form = ["--raw", "-r", "-z", "--no-renames", "--ignore-submodules=none"];
        let raw = diff.args(form).args(sides).args(["--"]).bytes()?;
        let mut entries = raw.split(|byte| *byte == 0);
        // Each is `:OLD-MODE NEW-MODE OLD-OBJECT NEW-OBJECT STATUS`, and then its path.
        let next = || {
            let (head, path) = (String::from_utf8_lossy(entries.next()?), entries.next()?.into());
            let mut fields = head.trim_start_matches(':').split(' ').map(String::from);
            let (old_mode, new_mode, old_object) = (fields.next()?, fields.next()?, fields.next()?);
            Some(Self { path, old_mode, new_mode, old_object })
        };
        Ok(std::iter::from_fn(next).collect())
    }

    pub(crate) fn name(&self) -> String {
        String::from_utf8_lossy(&self.path).into()
    }

    pub(crate) fn was_a_repository(&self) -> bool {
        self.old_mode == GITLINK_MODE
    }

    pub(crate) fn is_a_repository(&self) -> bool {
        self.new_mode == GITLINK_MODE
    }
}

impl LockedWorktree<'_> {
    pub(crate) fn scratch_index(&self) -> Result<ScratchIndex> {
        let notes = self.tree.home.notes(self.tree.owner);
        let folder = tempfile::tempdir_in(&notes).map_err(WorktreeError::at(&notes))?;
        let (index, file) = (self.git_file("index")?, folder.path().join("index"));
        copy_index(&index, &file).map_err(WorktreeError::at(&index))?;
        Ok(ScratchIndex { file, _folder: folder })
    }

    pub(crate) fn git_on(&self, index: &ScratchIndex) -> Git<'_> {
        self.git().env("GIT_INDEX_FILE", &index.file).setting("core.splitIndex=false")
    }

    /// Gives each path its old side in the index that `git` works on. No file changes.
    pub(crate) fn undo_in_index(&self, git: Git<'_>, changes: &[Change]) -> Result<()> {
        let mut orders = Vec::new();
        for Change { path, old_mode, old_object, .. } in changes {
            orders.extend([format!("{old_mode} {old_object}\t").as_bytes(), path, b"\0"].concat());
        }
        self.set_input(&orders)?;
        git.args(["update-index", "-z", "--index-info"]).run()
    }
}

/// With its time, by which git knows that a file may have changed just as it was staged.
fn copy_index(index: &Path, copy: &Path) -> io::Result<()> {
    let written = index.metadata()?.modified()?;
    fs::copy(index, copy)?;
    File::options().write(true).open(copy)?.set_modified(written)
}
