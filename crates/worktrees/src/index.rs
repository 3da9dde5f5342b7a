//! Reading changes path by path, and staging a worktree's files in an index, which may be a scratch copy.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::error::{Result, WorktreeError};
use crate::git::{Git, join_paths};
use crate::locked::LockedWorktree;
use crate::not_work::Strays;

const ABSENT_MODE: &str = "000000";
const GITLINK_MODE: &str = "160000";
const LINK_MODE: &str = "120000";

/// One path that differs between two trees.
pub(crate) struct Change {
    pub(crate) path: PathBuf,
    old_mode: String,
    new_mode: String,
    old_object: String,
}

/// One path of an index.
pub(crate) struct Entry {
    pub(crate) path: PathBuf,
    pub(crate) object: String,
    pub(crate) is_a_repository: bool,
    /// It is outside a sparse checkout, or marked so by hand.
    pub(crate) is_skipped: bool,
    /// Git does not look for edits to it.
    pub(crate) is_unwatched: bool,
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
            let head = String::from_utf8_lossy(entries.next()?);
            let path = OsStr::from_bytes(entries.next()?).into();
            let mut fields = head.trim_start_matches(':').split(' ').map(String::from);
            let (old_mode, new_mode, old_object) = (fields.next()?, fields.next()?, fields.next()?);
            Some(Self { path, old_mode, new_mode, old_object })
        };
        Ok(std::iter::from_fn(next).collect())
    }

    pub(crate) fn was_a_repository(&self) -> bool {
        self.old_mode == GITLINK_MODE
    }

    pub(crate) fn is_a_repository(&self) -> bool {
        self.new_mode == GITLINK_MODE
    }

    pub(crate) fn is_a_new_repository(&self) -> bool {
        self.is_a_repository() && !self.was_a_repository()
    }

    pub(crate) fn was_a_file(&self) -> bool {
        self.old_mode != ABSENT_MODE && !self.was_a_repository()
    }

    pub(crate) fn is_a_file(&self) -> bool {
        self.new_mode != ABSENT_MODE && !self.is_a_repository()
    }

    pub(crate) fn is_a_new_link(&self) -> bool {
        self.old_mode == ABSENT_MODE && self.new_mode == LINK_MODE
    }
}

impl Entry {
    pub(crate) fn list(git: Git<'_>) -> Result<Vec<Self>> {
        let index = git.args(["ls-files", "-zvs"]).bytes()?;
        // Each is `FLAG MODE OBJECT STAGE\tPATH`. A flag in lower case means `assume-unchanged`.
        let read = |entry: &[u8]| {
            let mut halves = entry.splitn(2, |byte| *byte == b'\t');
            let (head, path) = (String::from_utf8_lossy(halves.next()?), halves.next()?);
            let mut fields = head.split(' ');
            let (flag, mode, object) = (fields.next()?, fields.next()?, fields.next()?);
            Some(Self {
                path: OsStr::from_bytes(path).into(),
                object: object.into(),
                is_a_repository: mode == GITLINK_MODE,
                is_skipped: matches!(flag, "s" | "S"),
                is_unwatched: matches!(flag, "h" | "s" | "S"),
            })
        };
        Ok(index.split(|byte| *byte == 0).filter_map(read).collect())
    }
}

impl LockedWorktree<'_> {
    pub(crate) fn scratch_index(&self) -> Result<ScratchIndex> {
        let notes = self.tree.notes();
        let folder = tempfile::tempdir_in(&notes).map_err(WorktreeError::at(&notes))?;
        let (index, file) = (self.git_file("index")?, folder.path().join("index"));
        copy_index(&index, &file).map_err(WorktreeError::at(&index))?;
        Ok(ScratchIndex { file, _folder: folder })
    }

    pub(crate) fn git_on(&self, index: &ScratchIndex) -> Git<'_> {
        self.git().env("GIT_INDEX_FILE", &index.file).setting("core.splitIndex=false")
    }

    /// Returns the tree of all the work, committed or not, and an index that holds it.
    pub(crate) fn snapshot(&self, strays: Strays) -> Result<(String, ScratchIndex)> {
        let index = self.scratch_index()?;
        // It answers "no" if it had to leave a file out, as one that a running task just deleted.
        self.add_all(|| self.git_on(&index), strays)?.args(["--ignore-errors"]).answer()?;
        self.unstage_links_to_the_checkout(|| self.git_on(&index))?;
        Ok((self.git_on(&index).args(["write-tree"]).line()?, index))
    }

    /// Stages all the work in the worktree's own index.
    pub(crate) fn stage_all(&self) -> Result<()> {
        self.add_all(|| self.git(), Strays::LeftOut)?.run()?;
        if self.is_confined() {
            self.must_have_staged_no_repository()?;
        }
        self.unstage_links_to_the_checkout(|| self.git())
    }

    /// Gives each path its old side in the index that `git` works on. No file changes.
    pub(crate) fn undo_in_index(git: Git<'_>, changes: &[Change]) -> Result<()> {
        let mut orders = Vec::new();
        for Change { path, old_mode, old_object, .. } in changes {
            let head = format!("{old_mode} {old_object}\t");
            orders.extend([head.as_bytes(), path.as_os_str().as_bytes(), b"\0"].concat());
        }
        if orders.is_empty() {
            return Ok(());
        }
        git.input(orders).args(["update-index", "-z", "--index-info"]).run()
    }

    /// A `git add` that also sees files outside a sparse checkout, and those marked as unchanged.
    fn add_all<'g>(&self, git: impl Fn() -> Git<'g>, strays: Strays) -> Result<Git<'g>> {
        let (top, git) = (self.tree.folder(), || git().setting("core.sparseCheckout=false"));
        let mut hidden = Entry::list(git())?;
        hidden.retain(|it| it.is_unwatched && top.join(&it.path).symlink_metadata().is_ok());
        for flag in ["--no-skip-worktree", "--no-assume-unchanged"] {
            if !hidden.is_empty() {
                let paths = join_paths(hidden.iter().map(|entry| &entry.path));
                git().input(paths).args(["update-index", flag, "-z", "--stdin"]).run()?;
            }
        }
        Ok(git().setting(self.excludes(strays)?).args(["add", "--all"]))
    }

    fn unstage_links_to_the_checkout<'g>(&self, git: impl Fn() -> Git<'g>) -> Result<()> {
        let mut links =
            Change::list(git().args(["diff-index"]), ["--cached", &self.tree.start_ref()])?;
        links.retain(|change| change.is_a_new_link() && self.leads_to_the_checkout(&change.path));
        Self::undo_in_index(git(), &links)
    }
}

/// Copies an index with its time, by which git knows that a file may have changed just as it was staged.
pub(crate) fn copy_index(index: &Path, copy: &Path) -> io::Result<()> {
    let written = index.metadata()?.modified()?;
    fs::copy(index, copy)?;
    File::options().write(true).open(copy)?.set_modified(written)
}
