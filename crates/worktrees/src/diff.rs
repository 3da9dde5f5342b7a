//! All that a task has changed.

use std::fs;

use crate::error::{Result, WorktreeError};
use crate::git::Git;
use crate::locked::LockedWorktree;
use crate::not_work::Strays;
use crate::notes::CommitRange;
use crate::summary::Size;
use crate::worktree::Worktree;

/// Where a patch is cut, and likewise the list of files.
const MAX_DIFF_BYTES: usize = 4 << 20;
/// The same for a patch that is asked for whole, which is still held in memory.
const MAX_WHOLE_BYTES: usize = 256 << 20;

/// The same form whatever the user's configuration, and no program of theirs is run.
const PLAIN: [&str; 9] = [
    "diff",
    "--no-color",
    "--no-ext-diff",
    "--no-textconv",
    "--find-renames",
    "--submodule=short",
    "--ignore-submodules=none",
    "--src-prefix=a/",
    "--dst-prefix=b/",
];

/// How much detail a [`Diff`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Detail {
    /// Only the changed files, with their counts of lines.
    Files,
    /// The changed files, and the first 4 MiB of the patch.
    Patch,
    /// The changed files, and up to 256 MiB of the patch.
    WholePatch,
}

/// A task's changes, compared with the commit that they build on. Bytes that are not UTF-8 are
/// replaced.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diff {
    /// The commit that the changes build on; `None` before the task has started.
    pub from: Option<String>,
    /// The id of the tree that the changes lead to. [`Worktree::approve`] takes it.
    pub tree: Option<String>,
    /// The files that differ.
    pub files: Vec<FileChange>,
    /// The patch, if it was asked for. It names binary files, and leaves out their contents.
    pub patch: String,
    /// True if the list of files or the patch was cut.
    pub truncated: bool,
}

/// One file of a [`Diff`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileChange {
    /// The file's path from the top of the repository.
    pub path: String,
    /// The file's earlier path, if it was renamed.
    pub renamed_from: Option<String>,
    /// Lines added; none for a binary file.
    pub added: Option<u64>,
    /// Lines removed; none for a binary file.
    pub removed: Option<u64>,
}

impl Worktree {
    /// Returns the task's changes so far, with uncommitted and untracked files. It also works after
    /// the worktree has been merged or removed. The worktree and its index are not changed.
    ///
    /// # Errors
    /// Fails if the disk or git does, the repository is gone, the folder is not this task's, or the
    /// worktree's lock stays taken for 15 minutes.
    pub fn diff(&self, detail: Detail) -> Result<Diff> {
        let locked = self.lock()?;
        let Some(work) = locked.work()? else { return Ok(Diff::default()) };
        compare(|| locked.reader(), &work, detail, &[])
    }

    /// Returns the task's changes to one file, whole, whatever else it has changed.
    ///
    /// # Errors
    /// As for [`diff`](Self::diff).
    pub fn diff_of(&self, path: &str) -> Result<Diff> {
        let locked = self.lock()?;
        let Some(work) = locked.work()? else { return Ok(Diff::default()) };
        let mut all = compare(|| locked.reader(), &work, Detail::Files, &[])?;
        all.files.retain(|file| file.path == path);
        let Some(file) = all.files.first() else { return Ok(all) };
        // Git sees a rename only if it is given both names.
        let paths = file.renamed_from.iter().chain([&file.path]);
        let paths = Vec::from_iter(paths.map(|path| format!(":(top,literal){path}")));
        compare(|| locked.reader(), &work, Detail::WholePatch, &paths)
    }

    /// Returns what would turn this task's files into another's, as for two tries at one change.
    ///
    /// # Errors
    /// As for [`diff`](Self::diff), or when the two are of different repositories or either has not started.
    pub fn diff_to(&self, other: &Self, detail: Detail) -> Result<Diff> {
        let incomparable = || WorktreeError::Incomparable { tasks: [self.owner, other.owner] };
        let is_related = self.origin.git_folder() == other.origin.git_folder();
        let to = other.lock()?.work()?.filter(|_| is_related).ok_or_else(incomparable)?.to;
        let locked = self.lock()?;
        let from = locked.work()?.ok_or_else(incomparable)?.to;
        compare(|| locked.reader(), &CommitRange { from, to }, detail, &[])
    }
}

impl LockedWorktree<'_> {
    /// The size of the committed work.
    pub(crate) fn measure(&self) -> Result<Size> {
        let to = self.head()?;
        let work = CommitRange { from: self.fork_point(&to)?, to };
        let files = compare(|| self.reader(), &work, Detail::Files, &[])?.files;
        let (added, removed) =
            (files.iter().filter_map(|it| it.added), files.iter().filter_map(|it| it.removed));
        Ok(Size { files: files.len() as u64, added: added.sum(), removed: removed.sum() })
    }

    /// The commit that the work builds on, and the tree that it leads to.
    fn work(&self) -> Result<Option<CommitRange>> {
        if self.exists() && self.record.undo_to.is_none() {
            // In mid-rebase the files stand on the commit that they are being moved to.
            let from = match fs::read_to_string(self.git_file("rebase-merge/onto")?) {
                Ok(onto) => self.commit_at(&format!("{}^{{commit}}", onto.trim()))?,
                Err(_) => None,
            };
            let from = from.map_or_else(|| self.fork_point(&self.head()?), Ok)?;
            return Ok(Some(CommitRange { from, to: self.snapshot(Strays::Shown)?.0 }));
        }
        let range = match self.record.undo_to.clone().or(self.own_tip()?) {
            Some(tip) => Some(CommitRange { from: self.fork_point(&tip)?, to: tip }),
            None => self.record.merged.clone(),
        };
        let Some(CommitRange { from, to }) = range else { return Ok(None) };
        Ok(self.commit_at(&format!("{to}^{{tree}}"))?.map(|to| CommitRange { from, to }))
    }

    /// Returns the git that makes diffs. It runs in the user's checkout, since a task's own
    /// `.gitattributes` could hide its changes as binary.
    fn reader(&self) -> Git<'_> {
        let checkout = self.tree.origin.repository();
        if checkout.exists() { self.git_in(checkout) } else { self.repository() }
    }
}

fn compare<'a>(
    git: impl Fn() -> Git<'a>,
    work: &CommitRange,
    detail: Detail,
    paths: &[String],
) -> Result<Diff> {
    let CommitRange { from, to } = work;
    let diff = |form: [&str; 2]| {
        git().args(PLAIN).args(form).args([from, to, "--"]).args(paths.iter().map(String::as_str))
    };
    let (counts, more_files) = diff(["--numstat", "-z"]).head(MAX_DIFF_BYTES, 0)?;
    let (patch, more_patch) = match detail {
        Detail::Files => (String::new(), false),
        Detail::Patch => diff(["--patch", "--unified=3"]).head(MAX_DIFF_BYTES, b'\n')?,
        Detail::WholePatch => diff(["--patch", "--unified=3"]).head(MAX_WHOLE_BYTES, b'\n')?,
    };
    let mut entries = counts.split_terminator('\0');
    let files = std::iter::from_fn(|| next_file(&mut entries)).collect();
    Ok(Diff {
        from: Some(from.into()),
        tree: Some(to.into()),
        files,
        patch,
        truncated: more_files || more_patch,
    })
}

/// An entry is `ADDED\tREMOVED\tPATH`. A rename has no path there, and two entries after it.
fn next_file<'a>(entries: &mut impl Iterator<Item = &'a str>) -> Option<FileChange> {
    let mut fields = entries.next()?.splitn(3, '\t');
    let (added, removed) = (fields.next()?.parse().ok(), fields.next()?.parse().ok());
    let (renamed_from, path) = match fields.next()? {
        "" => (Some(entries.next()?.into()), entries.next()?),
        path => (None, path),
    };
    Some(FileChange { path: path.into(), renamed_from, added, removed })
}
