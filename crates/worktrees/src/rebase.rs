//! Putting a task's work on top of the base branch, or of the tasks below it.

use crate::error::{Files, Result, WorktreeError};
use crate::git::Git;
use crate::locked::LockedWorktree;
use crate::notes::{self, CommitRange};
use crate::summary::Place;
use crate::worktree::Worktree;

/// The subject of the commit that carries uncommitted work through a rebase.
const UNFINISHED: &str = "Unfinished work, kept during a rebase";

/// What is done with work that conflicts with its new base.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnConflict {
    Stay,
    /// It becomes uncommitted changes with markers. Its old commits stay under a ref of their own.
    Mark,
}

impl LockedWorktree<'_> {
    /// Moves a new, empty worktree from the base to the work of the tasks below it.
    pub(crate) fn start_on_the_tasks_below(&self) -> Result<()> {
        if self.tree.below.is_empty() {
            return Ok(());
        }
        let start = self.join(&self.foundations()?)?;
        self.git().args(["reset", "--quiet", "--hard", &start]).run()?;
        self.start_from(&start)
    }

    /// Puts all the work, committed or not, on the newest base or the newest work below it.
    pub(crate) fn catch_up(&mut self, on_conflict: OnConflict) -> Result<()> {
        let (heads, from) = (self.foundations()?, self.landed_below(&self.head()?)?);
        let mut is_current = heads.len() > 1 || heads[0] == from;
        for head in &heads {
            is_current = is_current && self.builds_on(&from, head)?;
        }
        if is_current {
            return Ok(());
        }
        if self.is_confined() {
            heads.iter().try_for_each(|head| self.must_have_no_repository_planted_for(head))?;
        }
        if self.stage_work()? {
            let commit = self.as_author(self.git())?.args(["commit", "--quiet", "--allow-empty"]);
            commit.args(["--message", UNFINISHED]).run()?;
        }
        let moved = self.move_work(&from, &heads, on_conflict);
        self.uncommit_unfinished_work()?;
        moved?;
        self.fill_submodules(&self.tree.folder())?;
        // The new base may need other things set up. A set-up could not read files with markers.
        if self.record.unresolved.is_empty() {
            notes::remove(&self.tree.notes().join("set-up"))?;
        }
        self.note(|record| {
            record.landed.take_if(|landed| landed.place.is_merged()).map_or((), drop)
        })
    }

    /// Undoes a rewrite of ours that a crash broke off. One that a person or an agent began is not
    /// in the record, and so is never touched.
    ///
    /// Someone may have worked here since the crash, so the files as they are get a commit first.
    pub(crate) fn undo_interrupted_rewrite(&mut self) -> Result<()> {
        if let Some(tip) = self.record.undo_to.clone() {
            self.stage_leftovers()?;
            let (tree, head) = (self.git().args(["write-tree"]).line()?, self.head()?);
            let saved = self.commit_tree(&tree, &head, &format!("Unfinished rebase of {tip}"))?;
            self.update_refs(&self.tree.keep_ref_command("interrupted", &saved))?;
            self.go_back_to(&tip)?;
        }
        self.uncommit_unfinished_work()
    }

    /// Replays the commits after `from` on `onto`, in the checkout that `git` works in. `work` is a
    /// branch, or a commit that is then left detached.
    pub(crate) fn replay<'g>(
        &self,
        git: impl Fn() -> Git<'g>,
        [from, work, onto]: [&str; 3],
        flags: &[&str],
    ) -> Result<()> {
        let author = self.as_author(git())?;
        // A rebase drops merge commits, and with them the conflicts that someone resolved there.
        let replay = if self.has_merges(from, work)? {
            git().args(["checkout", "--quiet", work, "--"]).run()?;
            let message = format!("Merge {} into {}", self.tree.origin.base(), self.tree.branch());
            let signing = flags.iter().copied().filter(|flag| *flag == "--gpg-sign");
            author.args(["merge", "--quiet", "--ff"]).args(signing).args([
                "--message",
                &message,
                onto,
            ])
        } else {
            let rebase = author.args(["rebase", "--quiet", "--merge", "--no-autosquash"]);
            rebase.args(flags.iter().copied()).args(["--onto", onto, from, work])
        };
        let Err(error) = replay.run() else { return Ok(()) };
        let files = Self::conflicted_files(git())?;
        if files.is_empty() {
            return Err(error);
        }
        let (task, base) = (self.tree.owner, self.tree.origin.base().to_owned());
        let rebase =
            if self.is_in_base(from)? { base.clone() } else { format!("--onto {base} {from:.12}") };
        Err(WorktreeError::Conflict {
            task,
            base,
            files: Files(files),
            folder: self.tree.folder(),
            rebase,
        })
    }

    pub(crate) fn has_merges(&self, from: &str, work: &str) -> Result<bool> {
        let merges =
            self.repository().args(["rev-list", "-1", "--merges", &format!("{from}..{work}")]);
        Ok(!merges.args(["--"]).line()?.is_empty())
    }

    /// The last commit of a task below this one, unless the base has all of its work.
    pub(crate) fn unmerged_work_of(&self, lower: &Worktree) -> Result<Option<String>> {
        let record = lower.record().unwrap_or_default();
        let own = self.commit_at(&lower.start_ref())?.zip(self.commit_at(&lower.branch_ref())?);
        let range = own.map(|(from, to)| CommitRange { from, to }).or(record.merged);
        let work = match (range.as_ref().map(|range| range.to.clone()), record.landed) {
            (_, Some(landed)) if landed.place == Place::Discarded => {
                return Err(WorktreeError::BelowIsGone { below: lower.owner });
            }
            (Some(tip), Some(landed)) if tip != landed.work => tip,
            (_, Some(landed)) => landed.commit,
            (Some(tip), None) => tip,
            (None, None) => return Ok(None),
        };
        // The base may have been rewritten since the merge, or have got the work by hand.
        let has_landed = self.is_in_base(&work)?
            || range.map_or(Ok(false), |range| self.base_has_a_copy(&range.from, &range.to))?;
        Ok((!has_landed).then_some(work))
    }

    /// The commits that the work must build on. None of them holds another.
    fn foundations(&self) -> Result<Vec<String>> {
        let mut heads = Vec::new();
        for lower in &self.tree.below {
            lower.lock()?.save_work_of_a_failed_run()?;
            heads.push(self.unmerged_work_of(lower)?.map_or_else(|| self.base_tip(), Ok)?);
        }
        if heads.len() > 1 {
            let apart = self.repository().args(["merge-base", "--independent"]);
            return Ok(apart
                .args(heads.iter().map(String::as_str))
                .line()?
                .lines()
                .map(Into::into)
                .collect());
        }
        Ok(vec![heads.pop().map_or_else(|| self.base_tip(), Ok)?])
    }

    /// Commits what a failed run has left. Its task may have been moved to review or done by hand.
    fn save_work_of_a_failed_run(&mut self) -> Result<()> {
        let subject =
            self.record.unsaved.clone().filter(|_| self.exists() && self.unsettled_runs() == 0);
        subject.map_or(Ok(()), |subject| self.commit_all(&subject, false).map(drop))
    }

    /// Returns a commit that holds all of `heads`. The worktree must have no uncommitted work.
    fn join(&self, heads: &[String]) -> Result<String> {
        let [first, others @ ..] = heads else { return self.base_tip() };
        if others.is_empty() {
            return Ok(first.clone());
        }
        self.git().args(["checkout", "--quiet", "--detach", first]).run()?;
        for other in others {
            let merge = self.as_author(self.git())?.args(["merge", "--quiet", "--message"]);
            if let Err(error) = merge.args(["Join the work of the tasks below", other]).run() {
                let files = Self::conflicted_files(self.git())?;
                return Err(if files.is_empty() {
                    error
                } else {
                    WorktreeError::BelowConflict { files: Files(files) }
                });
            }
        }
        let joined = self.head()?;
        self.git().args(["checkout", "--quiet", &self.tree.branch(), "--"]).run().map(|()| joined)
    }

    fn move_work(&mut self, from: &str, heads: &[String], on_conflict: OnConflict) -> Result<()> {
        let (tip, branch, mut onto) = (self.head()?, self.tree.branch(), String::new());
        let replayed = self.rewrite(&tip, |locked| {
            onto = locked.join(heads)?;
            locked.replay(|| locked.git(), [from, &branch, &onto], &[])
        });
        match replayed {
            Err(WorktreeError::Conflict { .. }) if on_conflict == OnConflict::Mark => {}
            replayed => return replayed.and_then(|()| self.start_from(&onto)),
        }
        self.update_refs(&self.tree.keep_ref_command("before", &tip))?;
        let work = self.commit_tree(&tip, from, "this task's earlier work")?;
        self.rewrite(&tip, |locked| {
            locked.git().args(["reset", "--quiet", "--hard", &onto]).run()?;
            let picked =
                locked.as_author(locked.git())?.args(["cherry-pick", "--no-commit", &work]).run();
            locked.note_conflicts()?;
            if locked.record.unresolved.is_empty() { picked } else { locked.show_unmarked(&work) }
        })?;
        self.start_from(&onto)
    }

    fn uncommit_unfinished_work(&self) -> Result<()> {
        if self.last_subject().is_ok_and(|subject| subject == UNFINISHED) {
            self.git().args(["reset", "--quiet", "HEAD~", "--"]).run()?;
        }
        Ok(())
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

    /// Removes the lock of a git that was killed, and stages its files, which a reset would
    /// otherwise leave behind as untracked.
    fn stage_leftovers(&self) -> Result<()> {
        notes::remove(&self.git_file("index.lock")?)?;
        self.stage_all()
    }

    fn go_back_to(&mut self, tip: &str) -> Result<()> {
        if self.is_rebasing()? {
            self.git().args(["rebase", "--quit"]).run()?;
        }
        self.git().args(["symbolic-ref", "HEAD", &self.tree.branch_ref()]).run()?;
        self.git().args(["reset", "--quiet", "--hard", tip]).run()?;
        self.note(|record| (record.undo_to, record.unresolved) = (None, Vec::new()))
    }

    pub(crate) fn start_from(&self, commit: &str) -> Result<()> {
        self.update_refs(&format!("update {} {commit}\n", self.tree.start_ref()))
    }
}
