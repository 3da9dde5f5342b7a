//! All that a task has changed.

use crate::error::Result;
use crate::git::Git;
use crate::locked::LockedWorktree;
use crate::notes::CommitRange;
use crate::worktree::Worktree;

/// Where a patch is cut, and likewise the list of files.
const MAX_DIFF_BYTES: usize = 4 << 20;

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
    /// The changed files and the patch.
    Patch,
}

/// A task's changes, compared with the commit that they build on. Bytes that are not UTF-8 are
/// replaced.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diff {
    /// The commit that the changes build on; `None` before the task has started.
    pub from: Option<String>,
    /// The files that differ.
    pub files: Vec<FileChange>,
    /// The patch, if it was asked for. It names binary files, and leaves out their contents.
    pub patch: String,
    /// True if the list of files or the patch was cut at 4 MiB.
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
        if locked.exists() && locked.record.undo_to.is_none() {
            return locked.diff_of_files(detail);
        }
        let range = match locked.record.undo_to.clone().or(locked.own_tip()?) {
            Some(tip) => Some(CommitRange { from: locked.fork_point(&tip)?, to: tip }),
            None => locked.record.merged.clone(),
        };
        range.map_or(Ok(Diff::default()), |CommitRange { from, to }| {
            compare(|| locked.repository(), &from, Some(&to), detail)
        })
    }
}

impl LockedWorktree<'_> {
    /// Git compares only files that are in an index, so the new ones are named in a copy of it.
    fn diff_of_files(&self, detail: Detail) -> Result<Diff> {
        let fork_point = self.fork_point(&self.head()?)?;
        if let Some(residue) = self.residue()? {
            return compare(|| self.git(), &fork_point, Some(&residue.without), detail);
        }
        let index = self.scratch_index()?;
        let git = || self.git_on(&index);
        // It answers "no" if it had to leave a file out, as one that a running task just deleted.
        git().args(["add", "--all", "--intent-to-add", "--ignore-errors"]).answer()?;
        compare(git, &fork_point, None, detail)
    }
}

fn compare<'a>(
    git: impl Fn() -> Git<'a>,
    from: &str,
    to: Option<&str>,
    detail: Detail,
) -> Result<Diff> {
    let diff = |form: [&str; 2]| git().args(PLAIN).args(form).args([from]).args(to).args(["--"]);
    let (counts, more_files) = diff(["--numstat", "-z"]).head(MAX_DIFF_BYTES, 0)?;
    let (patch, more_patch) = match detail {
        Detail::Files => (String::new(), false),
        Detail::Patch => diff(["--patch", "--unified=3"]).head(MAX_DIFF_BYTES, b'\n')?,
    };
    let mut entries = counts.split_terminator('\0');
    let files = std::iter::from_fn(|| next_file(&mut entries)).collect();
    Ok(Diff { from: Some(from.into()), files, patch, truncated: more_files || more_patch })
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
