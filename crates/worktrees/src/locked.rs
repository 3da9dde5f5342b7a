//! A worktree under its lock, and the questions that every operation asks of git.

use std::cell::OnceCell;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::error::{Result, WorktreeError};
use crate::git::Git;
use crate::notes::{self, Record, Stage};
use crate::worktree::Worktree;

/// The note that exists while a git command that writes is running.
const GIT_AT_WORK: &str = "git-at-work";

/// A worktree whose lock is held. No other Dogwatch process or thread acts on it meanwhile.
pub(crate) struct LockedWorktree<'a> {
    pub(crate) tree: &'a Worktree,
    pub(crate) record: Record,
    lock: File,
    /// Settings that turn off the hooks which git 2.54 and later find in the configuration.
    hooks_off: OnceCell<Vec<String>>,
    pub(crate) drivers_off: OnceCell<Vec<String>>,
}

impl Worktree {
    pub(crate) fn lock(&self) -> Result<LockedWorktree<'_>> {
        let lock = notes::lock(&self.notes().join("lock"))?;
        let mark = self.origin.mark();
        let record = match notes::read::<Record>(&self.home.record(self.owner))? {
            Some(record) if record.mark == mark => record,
            _ if self.folder().exists() => {
                return Err(WorktreeError::ForeignFolder { path: self.folder() });
            }
            _ => Record { mark, ..Record::default() },
        };
        let locked = LockedWorktree {
            tree: self,
            record,
            lock,
            hooks_off: OnceCell::new(),
            drivers_off: OnceCell::new(),
        };
        locked.remove_locks_of_a_killed_git()?;
        Ok(locked)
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

    /// Git in the worktree.
    pub(crate) fn git(&self) -> Git<'_> {
        self.git_at(&self.tree.folder())
    }

    /// Git in the checkout at `top`, and never in a repository further up.
    pub(crate) fn git_at(&self, top: &Path) -> Git<'_> {
        self.git_in(top).pinned_to(top)
    }

    /// Git in the repository, for refs and commits.
    pub(crate) fn repository(&self) -> Git<'_> {
        let folder = self.tree.origin.git_folder();
        self.git_in(folder).env("GIT_DIR", folder)
    }

    pub(crate) fn git_in(&self, folder: &Path) -> Git<'_> {
        let mut git = Git::within(folder, &self.tree.variables).holding(&self.lock);
        for setting in
            self.hooks_off.get_or_init(|| self.tree.origin.hooks_off(&self.tree.variables))
        {
            git = git.setting(setting);
        }
        if self.is_confined() {
            git = self.guarded(git);
        }
        git.umask(self.record.umask).marking(self.tree.notes().join(GIT_AT_WORK))
    }

    /// Locks the repository's list of worktrees, which git cannot read while one is half
    /// registered. The lock is on the git folder itself, so it holds for every home.
    pub(crate) fn lock_registry(&self) -> Result<File> {
        let folder = self.tree.origin.git_folder();
        notes::hold(File::open(folder).map_err(WorktreeError::at(folder))?, folder)
    }

    /// Changes several refs, or none.
    pub(crate) fn update_refs(&self, orders: &str) -> Result<()> {
        let reason = format!("dogwatch: task {}", self.tree.owner);
        self.repository().input(orders).args(["update-ref", "-m", &reason, "--stdin"]).run()
    }

    /// Removes the lock files on this task's refs and in its worktree that are no older than a git
    /// of ours which never ended. That git is dead, or it would still hold our lock.
    fn remove_locks_of_a_killed_git(&self) -> Result<()> {
        let marker = self.tree.notes().join(GIT_AT_WORK);
        let Ok(began) = marker.metadata().and_then(|marker| marker.modified()) else {
            return Ok(());
        };
        let shared = self.tree.origin.git_folder();
        let own = self.git_file("").ok().filter(|_| self.unsettled_runs() <= 1);
        let folders = own.into_iter().chain([shared.join(self.tree.private_ref(""))]);
        let files = folders.flat_map(fs::read_dir).flatten().flatten().map(|file| file.path());
        for file in files.chain([shared.join(self.tree.branch_ref() + ".lock")]) {
            let made = file.metadata().and_then(|file| file.modified());
            if file.extension().is_some_and(|it| it == "lock") && made.is_ok_and(|it| it >= began) {
                notes::remove(&file)?;
            }
        }
        notes::remove(&marker)
    }

    pub(crate) fn commit_at(&self, name: &str) -> Result<Option<String>> {
        self.repository().args(["rev-parse", "--quiet", "--verify", name]).answer()
    }

    pub(crate) fn head(&self) -> Result<String> {
        self.git().args(["rev-parse", "--verify", "HEAD"]).line()
    }

    pub(crate) fn last_subject(&self) -> Result<String> {
        self.git().args(["log", "-1", "--no-show-signature", "--format=%s"]).line()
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

    /// The last commit below `tip` that needs no landing: the fork point, or work that has been merged.
    pub(crate) fn landed_below(&self, tip: &str) -> Result<String> {
        match self.record.landed.as_ref().filter(|landed| landed.place.is_merged()) {
            Some(landed)
                if self.builds_on(tip, &landed.work)? && self.is_in_base(&landed.commit)? =>
            {
                Ok(landed.work.clone())
            }
            _ => self.fork_point(tip),
        }
    }

    pub(crate) fn is_in_base(&self, commit: &str) -> Result<bool> {
        let is_known = self.commit_at(&format!("{commit}^{{commit}}"))?.is_some();
        Ok(is_known && self.builds_on(&self.base_tip()?, commit)?)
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
