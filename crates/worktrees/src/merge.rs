//! Moving the base branch forward. This is the one place that writes to the user's checkout.

use std::path::{Path, PathBuf};

use dispatch_state::TaskId;
use serde::{Deserialize, Serialize};

use crate::commit::Identity;
use crate::error::{Result, WorktreeError};
use crate::locked::LockedWorktree;

const LEFTOVERS: &str = "Add the changes made in review";

/// A commit that is being checked, and the tip of the base branch that it was put on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Candidate {
    pub(crate) commit: String,
    onto: String,
}

impl LockedWorktree<'_> {
    /// Commits and rebases the work, and returns the commit to check. A merge that was lost in a
    /// crash is tried again. One that hung would only hang again, while every other merge waits for
    /// its slot.
    pub(crate) fn prepare_merge(
        &mut self,
        merge: TaskId,
        identity: &Identity,
    ) -> Result<Candidate> {
        if self.record.stuck_merge == Some(merge) {
            self.note(|record| record.stuck_merge = None)?;
            if let Some(check) = self.tree.origin.merge_command().check {
                return Err(WorktreeError::CheckHung { check });
            }
        }
        self.commit_all(LEFTOVERS, identity)?;
        let onto = self.base_tip()?;
        self.rebase(&onto, identity)?;
        Ok(Candidate { commit: self.head()?, onto })
    }

    /// Readies the worktree for a run that is to mend a failed merge.
    pub(crate) fn prepare_repair(&mut self, title: &str, identity: &Identity) -> Result<()> {
        match self.commit_all(title, identity) {
            Ok(()) => self.rebase_with_markers(&self.base_tip()?, identity),
            // The run can mend these too, and fails if it does not.
            Err(error) if error.is_fixable_by_task() => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Makes the candidate the tip of the base branch, or changes nothing.
    pub(crate) fn fast_forward(&self, Candidate { commit, onto }: &Candidate) -> Result<()> {
        let base = self.tree.origin.base();
        let moved = || WorktreeError::BaseMoved { base: base.into() };
        let tip = self.base_tip()?;
        if self.builds_on(&tip, commit)? {
            return Ok(());
        }
        if tip != *onto {
            return Err(moved());
        }
        self.must_not_be_rebased(base)?;
        let merged = match self.checkout_of_base()? {
            Some(checkout) => self.fast_forward_checkout(&checkout, commit),
            None => self.update_refs(&format!("update {} {commit} {onto}\n", self.tree.base_ref())),
        };
        // The user may have committed or switched branch just now, so the base has the last word.
        let tip = self.base_tip()?;
        if self.builds_on(&tip, commit)? {
            return Ok(());
        }
        Err(merged.err().filter(|_| tip == *onto).unwrap_or_else(moved))
    }

    /// The origin is asked first: git cannot name a checkout whose git folder lies elsewhere.
    fn checkout_of_base(&self) -> Result<Option<PathBuf>> {
        let (origin, base) = (self.tree.origin.repository(), self.tree.base_ref());
        let head = self.git_in(origin).args(["symbolic-ref", "--quiet", "HEAD"]).answer();
        if origin.join(".git").exists() && head.is_ok_and(|head| head.as_ref() == Some(&base)) {
            return Ok(Some(origin.into()));
        }
        self.checkout_of(&base)
    }

    fn fast_forward_checkout(&self, checkout: &Path, commit: &str) -> Result<()> {
        // By default git overwrites an ignored file, which may be the only copy of someone's keys.
        // The other flags overrule the branch's `mergeOptions`.
        let merge = self.git_in(checkout).args(["merge", "--quiet", "--no-overwrite-ignore"]);
        let merged = merge.args(["--ff-only", "--no-squash", "--no-autostash", commit]).run();
        let Err(WorktreeError::Git { said, .. }) = merged else { return merged };
        // An editor that looks at the checkout locks its index for a moment.
        if said.contains("index.lock") {
            let lock = self.git_in(checkout).args(["rev-parse", "--git-path", "index.lock"]);
            return Err(WorktreeError::Busy { lock: checkout.join(lock.printed_path()?) });
        }
        let (task, checkout) = (self.tree.owner, checkout.into());
        Err(WorktreeError::CheckoutInTheWay { task, checkout, said })
    }
}
