//! Putting committed work on top of the base branch.

use crate::commit::Identity;
use crate::error::{Files, Result, WorktreeError};
use crate::locked::LockedWorktree;
use crate::notes;

impl LockedWorktree<'_> {
    /// Puts the work on `onto`, or changes nothing. All of it must have been committed.
    pub(crate) fn rebase(&mut self, onto: &str, identity: &Identity) -> Result<()> {
        let tip = self.head()?;
        let fork_point = self.fork_point(&tip)?;
        if fork_point != tip && self.builds_on(onto, &tip)? {
            // It is merged already, and must go on showing as this task's work.
            return Ok(());
        }
        if fork_point != onto {
            self.rewrite(&tip, |locked| locked.replay(&fork_point, onto, identity))?;
        }
        self.start_from(onto)
    }

    /// Puts the work on `onto` whatever it takes: where it conflicts, as uncommitted changes with
    /// markers. Its old commits then stay under a ref of their own.
    pub(crate) fn rebase_with_markers(&mut self, onto: &str, identity: &Identity) -> Result<()> {
        match self.rebase(onto, identity) {
            Err(WorktreeError::Conflict { .. }) => {}
            other => return other,
        }
        let tip = self.head()?;
        self.update_refs(&self.tree.keep_ref_command("before", &tip))?;

        let (fork_point, tree) = (self.fork_point(&tip)?, format!("{tip}^{{tree}}"));
        let squash = self.git_as(identity)?.args(["commit-tree", &tree, "-p", &fork_point]);
        let work = squash.args(["-m", "this task's earlier work"]).line()?;
        self.rewrite(&tip, |locked| {
            locked.git().args(["reset", "--quiet", "--hard", onto]).run()?;
            let picked = locked.git_as(identity)?.args(["cherry-pick", "--no-commit", &work]).run();
            locked.note_conflicts()?;
            if locked.record.unresolved.is_empty() { picked } else { locked.show_unmarked(&work) }
        })?;
        self.start_from(onto)
    }

    /// Undoes a rewrite of ours that a crash broke off. One that a person or an agent began is not
    /// in the record, and so is never touched.
    ///
    /// Someone may have worked here since the crash, so the files as they are get a commit first.
    pub(crate) fn undo_interrupted_rewrite(&mut self) -> Result<()> {
        let Some(tip) = self.record.undo_to.clone() else { return Ok(()) };
        self.stage_leftovers()?;
        let (tree, head) = (self.git().args(["write-tree"]).line()?, self.head()?);
        let save = self.git_as(&Identity::default())?.args(["commit-tree", &tree, "-p", &head]);
        let saved = save.args(["-m", &format!("Unfinished rebase of {tip}")]).line()?;
        self.update_refs(&self.tree.keep_ref_command("interrupted", &saved))?;
        self.go_back_to(&tip)
    }

    /// Where a conflict gets no markers, git leaves the base's file. The task's own takes its place,
    /// or that part of the work would be lost with no sign in the diff.
    fn show_unmarked(&self, work: &str) -> Result<()> {
        let changed = self.git().args(["diff", "-z", "--name-only", "--no-renames", "HEAD", "--"]);
        let changed = changed.entries()?;
        for file in self.record.unresolved.iter().filter(|file| !changed.contains(file)) {
            let git = || self.git().env("GIT_LITERAL_PATHSPECS", "1");
            git().args(["rm", "--quiet", "--force", "--ignore-unmatch", "--", file]).run()?;
            let own = git().args(["ls-tree", "--name-only", work, "--", file]).line()?;
            if !own.is_empty() {
                git().args(["checkout", "--quiet", work, "--", file]).run()?;
            }
        }
        Ok(())
    }

    fn rewrite(&mut self, tip: &str, steps: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.note(|record| record.undo_to = Some(tip.into()))?;
        let Err(error) = steps(self) else { return self.note(|record| record.undo_to = None) };
        self.stage_leftovers()?;
        self.go_back_to(tip)?;
        Err(error)
    }

    /// A git that was killed leaves its lock, and files that a reset would take for untracked.
    fn stage_leftovers(&self) -> Result<()> {
        notes::remove(&self.git_file("index.lock")?)?;
        self.git().args(["add", "--all"]).run()
    }

    fn go_back_to(&mut self, tip: &str) -> Result<()> {
        if self.is_rebasing()? {
            self.git().args(["rebase", "--quit"]).run()?;
        }
        self.git().args(["symbolic-ref", "HEAD", &self.tree.branch_ref()]).run()?;
        self.git().args(["reset", "--quiet", "--hard", tip]).run()?;
        self.note(|record| (record.undo_to, record.unresolved) = (None, Vec::new()))
    }

    fn replay(&self, fork_point: &str, onto: &str, identity: &Identity) -> Result<()> {
        let merges =
            self.git().args(["rev-list", "-1", "--merges", &format!("{fork_point}..HEAD")]);
        let git = self.git_as(identity)?;
        // A rebase drops merge commits, and with them the conflicts that someone resolved there.
        let git = if merges.line()?.is_empty() {
            git.args([
                "rebase",
                "--quiet",
                "--merge",
                "--no-autosquash",
                "--onto",
                onto,
                fork_point,
            ])
        } else {
            let message = format!("Merge {} into {}", self.tree.origin.base(), self.tree.branch());
            git.args(["merge", "--quiet", "--ff", "--message", &message, onto])
        };
        let Err(error) = git.run() else { return Ok(()) };
        let files = self.conflicted_files()?;
        if files.is_empty() {
            return Err(error);
        }
        Err(WorktreeError::Conflict {
            task: self.tree.owner,
            base: self.tree.origin.base().into(),
            files: Files(files),
            folder: self.tree.folder(),
        })
    }

    fn start_from(&self, commit: &str) -> Result<()> {
        self.update_refs(&format!("update {} {commit}\n", self.tree.start_ref()))
    }
}
