//! A merge's two halves: making the commit that is to be checked, and landing exactly that one.

use std::path::{Path, PathBuf};
use std::time::Duration;

use runtime::OsText;
use serde::{Deserialize, Serialize};

use crate::approval::Landing;
use crate::error::{Result, WorktreeError};
use crate::git::{Git, MAX_GIT_TIME};
use crate::locked::LockedWorktree;
use crate::merge_checkout::{MergeCheckout, folder_in};
use crate::not_work::Strays;
use crate::notes::Landed;
use crate::project::Project;
use crate::summary::Place;

/// A commit that is being checked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Candidate {
    pub(crate) commit: String,
    /// The commit that it was put on.
    pub(crate) onto: String,
    /// The approved commit that it was made from, and how it is to land.
    #[serde(default)]
    pub(crate) landing: Landing,
    /// The place of its merge checkout.
    #[serde(default)]
    pub(crate) place: OsText,
    /// How long a push may take.
    pub(crate) push_limit: Option<Duration>,
}

impl Candidate {
    pub(crate) fn folder(&self) -> PathBuf {
        folder_in(self.place.as_os_str().as_ref())
    }
}

impl LockedWorktree<'_> {
    /// Puts the approved commit on its base in the merge checkout. The task's own worktree is left alone.
    pub(crate) fn prepare_merge(
        &mut self,
        mut landing: Landing,
        run_note: &Path,
        project: &Project,
    ) -> Result<Candidate> {
        let work = landing.commit.take().map_or_else(|| self.approve(None), Ok)?;
        let name = self.merge_checkout_name();
        self.note(|record| record.merge_checkout = Some(name))?;
        let from = self.landed_below(&work)?;
        let onto = self.destination(&from, landing.push.is_some())?;
        let checkout = MergeCheckout::take(self, run_note, &onto, project)?;
        let made = self.make_candidate(&checkout, [&from, &work, &onto], landing.squash.as_deref());
        if matches!(made, Ok(_) | Err(WorktreeError::Conflict { .. })) {
            checkout.note(run_note, true)?;
        }
        landing.commit = Some(work);
        Ok(Candidate {
            commit: made?,
            onto,
            landing,
            place: checkout.place.into(),
            push_limit: None,
        })
    }

    /// Lands the candidate or changes nothing. Returns what the user should know besides.
    pub(crate) fn land(&mut self, candidate: &Candidate) -> Result<Option<String>> {
        let Candidate { commit, onto, landing, .. } = candidate;
        let work = landing.commit.clone().unwrap_or_else(|| commit.clone());
        let place = match &landing.push {
            Some(remote) => self.push(candidate, remote)?,
            None => {
                self.fast_forward(onto, commit)?;
                let (into, squashed) = (self.tree.origin.base().into(), landing.squash.is_some());
                Place::Merged { into, commit: Some(commit.clone()), squashed }
            }
        };
        let was_merged =
            self.record.landed.as_ref().is_some_and(|it| it.work == work && it.place.is_merged());
        if !(was_merged && commit == onto) {
            let place = if commit == onto && place.is_merged() { Place::Empty } else { place };
            let landed = Landed { work: work.clone(), commit: commit.clone(), place };
            self.note(|record| record.landed = Some(landed))?;
        }
        // It has landed, so nothing may fail now.
        let approved = self.commit_at(&format!("{work}^{{tree}}")).ok().flatten();
        let is_edited = self.snapshot(Strays::Shown).is_ok_and(|(tree, _)| Some(tree) != approved);
        let folder = self.tree.folder();
        Ok(is_edited.then(|| {
            format!(
                "edits made since the approval did not land; they are still in `{}`",
                folder.display()
            )
        }))
    }

    /// True if a landing that ended in this error must be repeated, since it may have taken effect.
    pub(crate) fn may_have_landed(&self, candidate: &Candidate, error: &WorktreeError) -> bool {
        let is_a_merge = candidate.landing.push.is_none();
        error.is_a_killed_git()
            || (is_a_merge
                && self.is_in_base(&candidate.commit).unwrap_or_else(|it| it.is_a_killed_git()))
    }

    /// What the work goes on. A pushed branch stays where it started, unless it is part of a stack.
    fn destination(&self, from: &str, is_a_push: bool) -> Result<String> {
        let mut unmerged = Vec::new();
        for lower in &self.tree.below {
            unmerged.extend(self.unmerged_work_of(lower)?.map(|work| (lower.owner, work)));
        }
        match unmerged.as_slice() {
            [] if is_a_push && self.is_in_base(from)? => Ok(from.into()),
            [] => self.base_tip(),
            [(_, work)] if is_a_push => Ok(work.clone()),
            [(below, _), ..] => Err(WorktreeError::BelowNotMerged {
                below: *below,
                base: self.tree.origin.base().into(),
            }),
        }
    }

    fn make_candidate(
        &self,
        checkout: &MergeCheckout<'_>,
        [from, work, onto]: [&str; 3],
        squash: Option<&str>,
    ) -> Result<String> {
        if from != work && !self.builds_on(onto, work)? {
            // A merge commit would bring along what lies below `from`, which may not have landed so.
            let must_squash = self.has_merges(from, work)? && !self.builds_on(onto, from)?;
            let last = || {
                self.repository()
                    .args([
                        "log",
                        "-1",
                        "--no-show-signature",
                        "--no-merges",
                        "--format=%B",
                        work,
                        "--",
                    ])
                    .line()
            };
            let work = match squash {
                Some(message) => self.commit_tree(work, from, message)?,
                None if must_squash => self.commit_tree(work, from, &last()?)?,
                None => work.into(),
            };
            let flags: &[_] = if self.signs()? { &["--gpg-sign", "--force-rebase"] } else { &[] };
            let flags = [flags, if squash.is_some() { &["--no-keep-empty"] } else { &[] }].concat();
            match self.replay(|| checkout.git(), [from, &work, onto], &flags) {
                Err(WorktreeError::Git { said, .. }) if self.signs()? && !self.can_sign(onto) => {
                    return Err(WorktreeError::NotSigned { said });
                }
                replayed => replayed?,
            }
        }
        let commit = checkout.git().args(["rev-parse", "--verify", "HEAD"]).line()?;
        self.must_be_signed(onto, &commit)?;
        self.fill_submodules(&checkout.folder())?;
        Ok(commit)
    }

    fn can_sign(&self, commit: &str) -> bool {
        let tree = format!("{commit}^{{tree}}");
        let trial = self.as_author(self.repository());
        trial
            .and_then(|git| git.args(["commit-tree", "--gpg-sign", "-m", "trial", &tree]).line())
            .is_ok()
    }

    /// Refuses unsigned commits if the user signs. A branch with merge commits is not rebased, so
    /// its older commits get no signature.
    fn must_be_signed(&self, onto: &str, commit: &str) -> Result<()> {
        if !self.signs()? {
            return Ok(());
        }
        let commits =
            self.repository().args(["rev-list", "--header", &format!("{onto}..{commit}"), "--"]);
        if commits.entries()?.iter().all(|commit| commit.contains("\ngpgsig")) {
            return Ok(());
        }
        Err(WorktreeError::NotSigned {
            said:
                "the branch has merge commits, so its commits cannot be rewritten; use `--squash`"
                    .into(),
        })
    }

    /// Pushes from the user's checkout, where a relative remote and the `pre-push` hook expect it.
    /// It replaces only what this task has pushed before. It holds no lock, which an ssh that stays
    /// behind would inherit.
    fn push(&self, candidate: &Candidate, remote: &str) -> Result<Place> {
        let (branch, name) = (self.tree.branch(), self.tree.branch_ref());
        let pushed = self
            .record
            .landed
            .as_ref()
            .filter(|it| matches!(&it.place, Place::Pushed { remote: to, .. } if to == remote));
        let lease = pushed.map(|landed| format!("--force-with-lease={name}:{}", landed.commit));
        let git = Git::with_hooks(self.tree.origin.repository(), &self.tree.variables);
        let git = git.timeout(candidate.push_limit.unwrap_or(MAX_GIT_TIME).min(MAX_GIT_TIME));
        let push = git.args(["push", "--quiet", "--no-follow-tags"]).args(lease.as_deref());
        match push.args(["--", remote, &format!("{}:{name}", candidate.commit)]).run() {
            Err(WorktreeError::Git { said, .. }) => {
                Err(WorktreeError::PushFailed { remote: remote.into(), said })
            }
            pushed => pushed.map(|()| Place::Pushed { remote: remote.into(), branch }),
        }
    }
}
