//! Removing a worktree and its branch, once they hold nothing that is not in the base branch.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::error::{Files, Result, WorktreeError};
use crate::locked::LockedWorktree;
use crate::notes::{CommitRange, Stage};
use crate::worktree::Worktree;

/// The options for [`Worktree::remove`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Removal {
    dry_run: bool,
    ignored_files: bool,
}

/// A reason why a worktree was not removed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Keep {
    #[error("a task may still work in it")]
    InUse,
    #[error("it has uncommitted edits to {0}")]
    Edits(Files),
    #[error("it has untracked files: {0}")]
    Untracked(Files),
    #[error("it has files that git ignores: {0}")]
    Ignored(Files),
    #[error("it has files that git was told not to look at: {0}")]
    Unwatched(Files),
    #[error("it holds other repositories, whose commits may be nowhere else: {0}")]
    Repositories(Files),
    #[error("it has {commits} commit{} that `{base}` lacks", if *commits == 1 { "" } else { "s" })]
    #[non_exhaustive]
    Unmerged { commits: u64, base: String },
}

impl Removal {
    /// Creates the default options: really remove, unless the worktree holds ignored files.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets whether to only report what would happen, and remove nothing.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Sets whether files that git ignores may be deleted with the worktree.
    pub fn ignored_files(self, ignored_files: bool) -> Self {
        Self { ignored_files, ..self }
    }
}

impl Keep {
    /// Returns the name of this kind of reason, as JSON output shows it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::InUse => "in_use",
            Self::Edits(_) => "edits",
            Self::Untracked(_) => "untracked",
            Self::Ignored(_) => "ignored",
            Self::Unwatched(_) => "unwatched",
            Self::Repositories(_) => "repositories",
            Self::Unmerged { .. } => "unmerged",
        }
    }
}

impl Worktree {
    /// Removes the worktree's folder and branch. If they must be kept, it removes nothing and
    /// returns every reason.
    ///
    /// `is_unused` is asked under the worktree's lock. A run that is claimed after its answer waits
    /// for that lock, and then makes the worktree anew.
    ///
    /// # Errors
    /// Fails if git or the disk does, the base branch is gone, another checkout has the branch, the
    /// folder is not this task's, or the lock stays taken for 15 minutes. No work has been deleted
    /// then.
    pub fn remove(&self, terms: Removal, is_unused: impl FnOnce() -> bool) -> Result<Vec<Keep>> {
        let mut locked = self.lock()?;
        if !is_unused() {
            return Ok(vec![Keep::InUse]);
        }
        let tip = locked.own_tip()?;
        let mut reasons = if locked.exists() { locked.unsaved(terms)? } else { Vec::new() };
        reasons.extend(locked.unmerged(tip.as_deref())?);
        if reasons.is_empty() && tip.is_some() {
            locked.must_have_branch_alone()?;
        }
        if reasons.is_empty() && !terms.dry_run {
            locked.delete(tip)?;
        }
        Ok(reasons)
    }
}

impl LockedWorktree<'_> {
    fn unsaved(&self, terms: Removal) -> Result<Vec<Keep>> {
        let [mut edits, mut untracked, mut ignored, mut unwatched, mut repositories] =
            [const { Vec::new() }; 5];
        let status = self.git().args(["status", "--porcelain", "-z", "--no-renames"]);
        let residue = self.residue()?.map(|residue| residue.paths).unwrap_or_default();
        // A folder is named as a whole, unless a check's files are to be told from the rest.
        let depth = match residue.is_empty() {
            true => ["--ignored", "--untracked-files=normal"],
            false => ["--ignored=matching", "--untracked-files=all"],
        };
        for entry in status.args(depth).args(["--ignore-submodules=none"]).entries()? {
            match entry.split_at_checked(3) {
                Some((_, path)) if residue.contains(path) => {}
                Some(("!! ", _)) if terms.ignored_files => {}
                Some(("!! ", path)) => ignored.push(path.into()),
                Some(("?? ", path)) => untracked.push(path.into()),
                Some((_, path)) => edits.push(path.into()),
                None => {}
            }
        }
        // Each entry is `FLAG MODE OBJECT STAGE\tPATH`, and `H` is the flag of an ordinary file.
        let (index, top) = (self.git().args(["ls-files", "-zvs"]).bytes()?, self.tree.folder());
        for entry in index.split(|byte| *byte == 0) {
            let Some(path) = entry.splitn(2, |byte| *byte == b'\t').nth(1) else { continue };
            let (file, shown) = (top.join(OsStr::from_bytes(path)), String::from_utf8_lossy(path));
            if entry[1..].starts_with(b" 160000") {
                let is_filled = file.read_dir().is_ok_and(|mut inside| inside.next().is_some());
                repositories.extend(is_filled.then(|| shown.into()));
            } else if matches!(entry[0], b'h' | b's' | b'S') && file.exists() {
                unwatched.push(shown.into());
            }
        }
        let found = |reason: fn(Files) -> Keep, paths: Vec<String>| {
            (!paths.is_empty()).then(|| reason(Files(paths)))
        };
        let reasons = [
            found(Keep::Edits, edits),
            found(Keep::Untracked, untracked),
            found(Keep::Ignored, ignored),
            found(Keep::Unwatched, unwatched),
            found(Keep::Repositories, repositories),
        ];
        Ok(reasons.into_iter().flatten().collect())
    }

    /// The worktree's HEAD counts too, since it may have left the branch.
    fn unmerged(&self, tip: Option<&str>) -> Result<Option<Keep>> {
        let head = self.exists().then(|| self.head()).transpose()?;
        let tips: Vec<_> =
            [tip, head.as_deref(), self.record.undo_to.as_deref()].into_iter().flatten().collect();
        if tips.is_empty() {
            return Ok(None);
        }
        let count = self.repository().args(["rev-list", "--count"]).args(tips);
        let count = count.args(["--not", &self.base_tip()?, "--"]).line()?;
        let (commits, base) = (count.parse().unwrap_or(u64::MAX), self.tree.origin.base().into());
        Ok((commits > 0).then_some(Keep::Unmerged { commits, base }))
    }

    fn delete(&mut self, tip: Option<String>) -> Result<()> {
        let folder = self.tree.folder();
        if let Some(tip) = &tip {
            let range = CommitRange { from: self.fork_point(tip)?, to: tip.clone() };
            self.note(|record| record.merged = Some(range))?;
        }
        if self.record.stage == Stage::Making && folder.exists() {
            std::fs::remove_dir_all(&folder).map_err(WorktreeError::at(&folder))?;
        }
        if self.exists() {
            self.sweep_residue()?;
        }
        // Never forced, so git looks once more for edits, and honours `git worktree lock`.
        let (registry, existed) = (self.lock_registry()?, folder.exists());
        let removed = self.repository().args(["worktree", "remove"]).path(&folder).run();
        drop(registry);
        if existed {
            removed?;
        }
        let branch = tip.map(|tip| format!("delete {} {tip}\n", self.tree.branch_ref()));
        let start = self.tree.start_ref();
        self.update_refs(&format!("{}delete {start}\n", branch.unwrap_or_default()))?;
        self.note(|record| {
            (record.stage, record.undo_to, record.unresolved) = (Stage::Removed, None, Vec::new());
        })
    }
}
