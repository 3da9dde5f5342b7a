//! Making a worktree, or mending what a crash left of one.

use std::fs;

use crate::error::{Result, WorktreeError};
use crate::locked::LockedWorktree;
use crate::notes::Stage;
use crate::worktree::BRANCH_FOLDER;

impl LockedWorktree<'_> {
    /// Makes the worktree if it is missing, and undoes any half-finished operation of ours in it.
    pub(crate) fn make_ready(&mut self) -> Result<()> {
        if self.exists() {
            return self.undo_interrupted_rewrite();
        }
        let folder = self.tree.folder();
        if folder.exists() {
            if self.record.stage != Stage::Making {
                return Err(WorktreeError::ForeignFolder { path: folder });
            }
            fs::remove_dir_all(&folder).map_err(WorktreeError::at(&folder))?;
        }
        self.note(|record| {
            (record.stage, record.merged, record.residue) = (Stage::Making, None, None);
        })?;
        self.make_branch()?;
        self.must_have_branch_alone()?;

        let registry = self.lock_registry()?;
        // Forced twice, it takes the place of a registration at this same path whose folder is
        // gone. `git worktree prune` would also drop the user's, on a disk that is not mounted.
        let add = self.repository().args(["worktree", "add", "--quiet", "--force", "--force"]);
        add.args(["--no-checkout", "--detach"])
            .path(&folder)
            .args([&*self.tree.branch_ref()])
            .run()?;
        drop(registry);

        self.git().args(["symbolic-ref", "HEAD", &self.tree.branch_ref()]).run()?;
        self.git().args(["reset", "--quiet", "--hard"]).run()?;
        self.note(|record| record.stage = Stage::Ready)?;
        self.undo_interrupted_rewrite()
    }

    fn make_branch(&self) -> Result<()> {
        if self.own_tip()?.is_some() {
            return Ok(());
        }
        let (branch, start) = (self.tree.branch_ref(), self.tree.start_ref());
        // Git keeps branches as files, so one named `dogwatch` is in the way of all of ours.
        for branch in [self.tree.branch(), BRANCH_FOLDER.into()] {
            if self.commit_at(&format!("refs/heads/{branch}"))?.is_some() {
                let repository = self.tree.origin.repository().into();
                return Err(WorktreeError::ForeignBranch { branch, repository });
            }
        }
        let tip = self.base_tip()?;
        self.update_refs(&format!("update {start} {tip}\ncreate {branch} {tip}\n"))
    }
}
