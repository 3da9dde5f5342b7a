//! The files of a step that fails while its workflow goes on. The next step's commit must not take them.

use dispatch_state::TaskId;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::locked::LockedWorktree;
use crate::not_work::Strays;
use crate::notes::CommitRange;

/// The worktree as an optional step's run found it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Found {
    head: String,
    tree: String,
    /// The count of launches with this one, if no other run was at work.
    alone_at: Option<u64>,
}

impl LockedWorktree<'_> {
    /// Notes the files before an optional step's run, and then gives it back those of its last try.
    pub(crate) fn before_an_optional_run(&mut self, step: TaskId, is_alone: bool) -> Result<Found> {
        let (tree, index) = self.snapshot(Strays::LeftOut)?;
        if let Some(CommitRange { from, to }) = self.record.set_aside.get(&step.get()).cloned() {
            // Git refuses if those files have changed since. They then stay under their ref.
            let _ = self.git_on(&index).args(["read-tree", "-m", "-u", &from, &to]).run();
            self.note(|record| _ = record.set_aside.remove(&step.get()))?;
        }
        Ok(Found { head: self.head()?, tree, alone_at: is_alone.then_some(self.record.launches) })
    }

    /// Takes what a failed run has changed out of the worktree, and says where it is.
    pub(crate) fn set_aside(&mut self, step: TaskId, found: &Found) -> Result<Option<String>> {
        let (tree, index) = self.snapshot(Strays::LeftOut)?;
        if tree == found.tree {
            return Ok(None);
        }
        if found.alone_at != Some(self.record.launches) {
            self.note(|record| _ = record.mixed.insert(step))?;
            return Ok(Some("its files cannot be told from those of the runs beside it, and stay in the worktree".into()));
        }
        let kept =
            self.commit_tree(&tree, &self.head()?, &format!("What the failed task {step} left"))?;
        let name = self.tree.private_ref(&format!("failed-{step}"));
        self.update_refs(&format!("update {name} {kept}\n"))?;
        let range = CommitRange { from: found.tree.clone(), to: kept };
        self.note(|record| _ = record.set_aside.insert(step.get(), range))?;
        self.git().args(["reset", "--quiet", &found.head, "--"]).run()?;
        self.git_on(&index).args(["read-tree", "--reset", "-u", &found.tree]).run()?;
        Ok(Some(format!(
            "its files are set aside, and will not be merged; `git show {name}` has them"
        )))
    }
}
