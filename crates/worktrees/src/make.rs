//! Making a worktree, or mending what a crash left of one.

use std::fs;
use std::path::Path;

use crate::error::{Result, WorktreeError};
use crate::locked::LockedWorktree;
use crate::notes::{self, CommitRange, Stage};
use crate::summary::Place;
use crate::worktree::BRANCH_FOLDER;

/// The notes that are about a folder's files, and so go with it.
const NOTES_ON_FILES: [&str; 5] = ["made", "made-ignored", "set-up", "strays", "untracked-before"];

impl LockedWorktree<'_> {
    /// Makes the worktree if it is missing, and undoes any half-finished operation of ours in it.
    pub(crate) fn make_ready(&mut self) -> Result<()> {
        if self.exists() {
            return self.undo_interrupted_rewrite();
        }
        let folder = self.tree.folder();
        if folder.exists() && self.record.stage != Stage::Making {
            return Err(WorktreeError::ForeignFolder { path: folder });
        }
        self.note(|record| record.stage = Stage::Making)?;
        self.unregister(&folder)?;
        let is_new = self.make_branch()?;
        self.must_have_branch_alone()?;
        self.register(&folder, &self.tree.branch_ref())?;
        self.git().args(["symbolic-ref", "HEAD", &self.tree.branch_ref()]).run()?;
        self.git().args(["reset", "--quiet", "--hard"]).run()?;
        if is_new || self.record.launches == 0 {
            self.start_on_the_tasks_below()?;
        }
        self.fill_submodules(&folder)?;

        let notes = self.tree.notes();
        NOTES_ON_FILES.iter().try_for_each(|name| notes::remove(&notes.join(name)))?;
        notes::write_bytes(&notes.join("left"), &[])?;
        self.note(|record| (record.stage, record.merged) = (Stage::Ready, None))?;
        self.undo_interrupted_rewrite()
    }

    /// Adds an empty checkout at `folder` to the repository's worktrees.
    pub(crate) fn register(&self, folder: &Path, commit: &str) -> Result<()> {
        let _registry = self.lock_registry()?;
        let add = self.repository().args(["worktree", "add", "--quiet", "--force", "--force"]);
        add.args(["--no-checkout", "--detach"]).path(folder).args([commit]).run()
    }

    pub(crate) fn unregister(&self, folder: &Path) -> Result<()> {
        unregister(self.tree.origin.git_folder(), folder)
    }

    /// Makes the branch if it is missing, and returns true if it starts empty. Work that was cleaned
    /// away, and that the base lacks, gets its commits back.
    fn make_branch(&mut self) -> Result<bool> {
        if self.own_tip()?.is_some() {
            return Ok(false);
        }
        self.choose_a_branch_name()?;
        let was_merged = matches!(&self.record.landed, Some(it) if it.place != Place::Discarded);
        let is_missing = was_merged && self.unmerged_work_of(self.tree)?.is_some();
        let earlier = self.record.merged.clone().filter(|_| is_missing);
        let is_new = earlier.is_none();
        let tip = self.base_tip()?;
        let CommitRange { from, to } =
            earlier.unwrap_or(CommitRange { from: tip.clone(), to: tip });
        if is_new {
            self.note(|record| {
                (record.landed, record.size, record.fixed, record.launches) = (None, None, None, 0)
            })?;
        }
        let (branch, start) = (self.tree.branch_ref(), self.tree.start_ref());
        self.update_refs(&format!("update {start} {from}\ncreate {branch} {to}\n"))?;
        Ok(is_new)
    }

    /// Picks a free name for the branch, since another home may have taken the usual one. Git keeps
    /// branches as files, so a branch named `dogwatch` is in the way of all that begin with `dogwatch/`.
    fn choose_a_branch_name(&mut self) -> Result<()> {
        let (owner, mark) = (self.tree.owner, self.tree.origin.mark());
        let is_taken =
            |branch: &str| self.commit_at(&format!("refs/heads/{branch}")).map(|it| it.is_some());
        let separator = if is_taken(BRANCH_FOLDER)? { '-' } else { '/' };
        let mut branch = format!("{BRANCH_FOLDER}{separator}{owner}");
        if is_taken(&branch)? {
            branch = format!("{branch}-{mark:08x}");
        }
        if is_taken(&branch)? {
            let repository = self.tree.origin.repository().into();
            return Err(WorktreeError::ForeignBranch { branch, repository });
        }
        self.note(|record| record.branch = Some(branch))
    }
}

/// Deletes a checkout of ours and its registration, which may be half made. `git worktree prune`
/// would also drop the user's, on a disk that is not mounted.
pub(crate) fn unregister(git_folder: &Path, folder: &Path) -> Result<()> {
    notes::remove_folder(folder)?;
    let link = [folder.join(".git").as_os_str().as_encoded_bytes(), b"\n"].concat();
    for entry in fs::read_dir(git_folder.join("worktrees")).into_iter().flatten().flatten() {
        if fs::read(entry.path().join("gitdir")).is_ok_and(|found| found == link) {
            notes::remove_folder(&entry.path())?;
        }
    }
    Ok(())
}
