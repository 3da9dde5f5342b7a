//! What a merge's check leaves in the worktree. Nobody has reviewed it, so it is no part of the work.
//!
//! Git cannot tell it from what a person wrote while the check ran. So it is committed under a ref of
//! its own before any of it is removed.

use std::collections::BTreeSet;

use crate::commit::Identity;
use crate::error::Result;
use crate::index::{Change, ScratchIndex};
use crate::locked::LockedWorktree;
use crate::notes::CommitRange;

/// The paths that are still just as a check left them.
pub(crate) struct Residue {
    pub(crate) paths: BTreeSet<String>,
    /// The tree of all the files, with those paths as they were before the check.
    pub(crate) without: String,
    /// The tree of all the files, and an index that holds it.
    with: (String, ScratchIndex),
}

impl LockedWorktree<'_> {
    /// Records what the check of this commit has left. Call it as soon as that check is dead.
    pub(crate) fn note_residue(&mut self, checked: &str) -> Result<()> {
        if !self.exists() || self.head()? != checked {
            return Ok(());
        }
        let (tree, _) = self.snapshot()?;
        if self.changes_between(checked, &tree)?.is_empty() {
            return Ok(());
        }
        let save = self.git_as(&Identity::default())?.args(["commit-tree", &tree, "-p", checked]);
        let left = save.args(["-m", "What a merge's check left"]).line()?;
        self.update_refs(&self.tree.keep_ref_command("left", &left))?;
        self.note(|record| record.residue = Some(CommitRange { from: checked.into(), to: left }))?;
        // From here on, whatever is staged is a person's choice.
        self.git().args(["reset", "--quiet"]).run()
    }

    /// Returns what is still as the check left it. A path that has since been edited, staged or
    /// committed is someone's work again.
    pub(crate) fn residue(&self) -> Result<Option<Residue>> {
        let Some(CommitRange { from: checked, to: left }) = &self.record.residue else {
            return Ok(None);
        };
        let with = self.snapshot()?;
        let staged = Change::list(self.git().args(["diff-index"]), ["--cached", checked])?;
        let edited = self.changes_between(left, &with.0)?;
        let taken: BTreeSet<_> = staged.into_iter().chain(edited).map(|it| it.path).collect();
        let mut changes = self.changes_between(checked, left)?;
        // The ref holds none of a repository's files.
        changes.retain(|change| !taken.contains(&change.path) && !change.is_a_repository());

        let index = self.scratch_index()?;
        self.git_on(&index).args(["read-tree", &with.0]).run()?;
        self.undo_in_index(self.git_on(&index), &changes)?;
        let without = self.git_on(&index).args(["write-tree"]).line()?;
        Ok(Some(Residue { paths: changes.iter().map(Change::name).collect(), without, with }))
    }

    /// Removes the residue from the folder. Git refuses if one of its files changes just now.
    pub(crate) fn sweep_residue(&mut self) -> Result<()> {
        let Some(Residue { without, with: (with, index), .. }) = self.residue()? else {
            return Ok(());
        };
        self.git_on(&index).args(["read-tree", "-m", "-u", &with, &without]).run()?;
        self.note(|record| record.residue = None)
    }

    fn snapshot(&self) -> Result<(String, ScratchIndex)> {
        let index = self.scratch_index()?;
        // It answers "no" if it had to leave a file out.
        self.git_on(&index).args(["add", "--all", "--ignore-errors"]).answer()?;
        Ok((self.git_on(&index).args(["write-tree"]).line()?, index))
    }

    fn changes_between(&self, old: &str, new: &str) -> Result<Vec<Change>> {
        Change::list(self.git().args(["diff-tree"]), [old, new])
    }
}
