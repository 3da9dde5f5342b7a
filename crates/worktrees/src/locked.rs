//! A worktree under its lock, and the questions that every operation asks of git.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::PathBuf;

use crate::error::{Result, WorktreeError};
use crate::git::Git;
use crate::notes::{self, Record, Stage};
use crate::worktree::Worktree;

/// A worktree whose lock is held. No other Dogwatch process or thread acts on it meanwhile.
pub(crate) struct LockedWorktree<'a> {
    pub(crate) tree: &'a Worktree,
    pub(crate) record: Record,
    lock: File,
}

impl Worktree {
    pub(crate) fn lock(&self) -> Result<LockedWorktree<'_>> {
        let lock = notes::lock(&self.home.notes(self.owner).join("lock"))?;
        let mark = self.origin.mark();
        let record = match notes::read::<Record>(&self.home.record(self.owner))? {
            Some(record) if record.mark == mark => record,
            _ if self.folder().exists() => {
                return Err(WorktreeError::ForeignFolder { path: self.folder() });
            }
            _ => Record { mark, ..Record::default() },
        };
        Ok(LockedWorktree { tree: self, record, lock })
    }
}

impl LockedWorktree<'_> {
    pub(crate) fn note(&mut self, change: impl FnOnce(&mut Record)) -> Result<()> {
        change(&mut self.record);
        notes::write(&self.tree.home.record(self.tree.owner), &self.record)
    }

    pub(crate) fn exists(&self) -> bool {
        self.record.stage == Stage::Ready && self.tree.folder().exists()
    }

    /// Git in the worktree. Were `.git` missing, a search would find some repository further up.
    pub(crate) fn git(&self) -> Git<'_> {
        let folder = self.tree.folder();
        self.git_in(&folder).env("GIT_DIR", folder.join(".git")).env("GIT_WORK_TREE", folder)
    }

    /// Git in the repository, for refs and commits.
    pub(crate) fn repository(&self) -> Git<'_> {
        let folder = self.tree.origin.git_folder();
        self.git_in(folder).env("GIT_DIR", folder)
    }

    pub(crate) fn git_in(&self, folder: &std::path::Path) -> Git<'_> {
        Git::within(folder).holding(&self.lock).umask(self.record.umask)
    }

    /// Locks the repository's list of worktrees, which git cannot read while one is half
    /// registered.
    pub(crate) fn lock_registry(&self) -> Result<File> {
        notes::lock(&self.tree.home.registry_lock())
    }

    /// Sets the next git command's standard input, by writing it to the lock file.
    pub(crate) fn set_input(&self, bytes: &[u8]) -> Result<()> {
        let mut input = &self.lock;
        let written = (input.set_len(0).and_then(|()| input.rewind()))
            .and_then(|()| input.write_all(bytes))
            .and_then(|()| input.rewind());
        written.map_err(WorktreeError::at(&self.tree.home.notes(self.tree.owner)))
    }

    /// Changes several refs, or none.
    pub(crate) fn update_refs(&self, orders: &str) -> Result<()> {
        self.set_input(orders.as_bytes())?;
        let reason = format!("dogwatch: task {}", self.tree.owner);
        self.repository().args(["update-ref", "-m", &reason, "--stdin"]).run()
    }

    pub(crate) fn commit_at(&self, name: &str) -> Result<Option<String>> {
        self.repository().args(["rev-parse", "--quiet", "--verify", name]).answer()
    }

    pub(crate) fn head(&self) -> Result<String> {
        self.git().args(["rev-parse", "--verify", "HEAD"]).line()
    }

    pub(crate) fn base_tip(&self) -> Result<String> {
        let origin = &self.tree.origin;
        self.commit_at(&self.tree.base_ref())?.ok_or_else(|| WorktreeError::BaseGone {
            base: origin.base().into(),
            repository: origin.repository().into(),
        })
    }

    /// The branch's tip, if there is such a branch and it is ours.
    pub(crate) fn own_tip(&self) -> Result<Option<String>> {
        let start = self.commit_at(&self.tree.start_ref())?;
        start.map_or(Ok(None), |_| self.commit_at(&self.tree.branch_ref()))
    }

    pub(crate) fn builds_on(&self, later: &str, earlier: &str) -> Result<bool> {
        let question = self.repository().args(["merge-base", "--is-ancestor", earlier, later]);
        Ok(question.answer()?.is_some())
    }

    /// The last commit below `tip` that is not the task's own work.
    ///
    /// The base branch alone cannot tell once it holds the work, or has been rewritten. The start
    /// alone cannot tell once someone has rebased by hand.
    pub(crate) fn fork_point(&self, tip: &str) -> Result<String> {
        let (start, base) = (self.tree.start_ref(), self.commit_at(&self.tree.base_ref())?);
        let base = match base {
            Some(base) if !self.builds_on(&base, tip)? => Some(base),
            _ => None,
        };
        self.repository().args(["merge-base", tip, &start]).args(base.as_deref()).line()
    }

    /// A file in the worktree's own part of the git folder.
    pub(crate) fn git_file(&self, name: &str) -> Result<PathBuf> {
        Ok(self.git().args(["rev-parse", "--absolute-git-dir"]).printed_path()?.join(name))
    }

    pub(crate) fn is_rebasing(&self) -> Result<bool> {
        let merging = self.git_file("rebase-merge")?;
        Ok(merging.exists() || merging.with_file_name("rebase-apply").exists())
    }

    /// The checkout that has this branch.
    pub(crate) fn checkout_of(&self, branch_ref: &str) -> Result<Option<PathBuf>> {
        let _registry = self.lock_registry()?;
        let list = self.repository().args(["for-each-ref", "--format=%(worktreepath)", branch_ref]);
        Ok(Some(list.printed_path()?).filter(|path| !path.as_os_str().is_empty()))
    }

    /// Refuses a branch that some checkout is rebasing. Git counts that as not checked out, but the
    /// rebase could not end if the branch had moved.
    pub(crate) fn must_not_be_rebased(&self, branch: &str) -> Result<()> {
        let shared = self.tree.origin.git_folder();
        let linked = fs::read_dir(shared.join("worktrees")).into_iter().flatten().flatten();
        let mut checkouts = linked.map(|entry| entry.path()).chain([shared.to_owned()]);
        let rebases = |checkout: &PathBuf| {
            ["rebase-merge/head-name", "rebase-apply/head-name"].iter().any(|file| {
                let name = fs::read_to_string(checkout.join(file)).unwrap_or_default();
                name.trim_end().strip_prefix("refs/heads/") == Some(branch)
            })
        };
        let in_use = |by| Err(WorktreeError::BranchInUse { branch: branch.into(), by });
        checkouts.find(rebases).map_or(Ok(()), in_use)
    }

    /// Fails if another checkout has our branch, since moving or deleting it would break that
    /// checkout.
    pub(crate) fn must_have_branch_alone(&self) -> Result<()> {
        match self.checkout_of(&self.tree.branch_ref())? {
            Some(by) if by != self.tree.folder() => {
                Err(WorktreeError::BranchInUse { branch: self.tree.branch(), by })
            }
            _ => self.must_not_be_rebased(&self.tree.branch()),
        }
    }
}
