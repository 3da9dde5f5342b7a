//! Fixing the commit that an approval names, and saying how it is to land.

use dispatch_state::Json;
use runtime::Command;
use serde::{Deserialize, Serialize};

use crate::error::{Files, Result, WorktreeError};
use crate::locked::LockedWorktree;
use crate::not_work::Strays;
use crate::worktree::Worktree;

const EDITS_IN_REVIEW: &str = "Add the changes made in review";

/// What a merge is to land, and how. Start from the default, and set fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Landing {
    /// The commit that [`Worktree::approve`] gave. If absent, the work as the merge finds it.
    pub commit: Option<String>,
    /// Land it as one commit, with this message.
    pub squash: Option<String>,
    /// Push it to this remote under its branch's name, and leave the base as it is.
    pub push: Option<String>,
}

/// The payload of a merge's task. To all other code it reads as a command.
#[derive(Serialize, Deserialize)]
struct Payload {
    #[serde(flatten)]
    command: Command,
    #[serde(default)]
    landing: Landing,
}

impl Landing {
    /// Makes the payload of a merge's task, from a [command](crate::Origin::merge_command) that checks the work.
    pub fn into_payload(self, command: Command) -> Json {
        // Strings, lists and string-keyed maps always serialise.
        Json::from_text(
            serde_json::to_string(&Payload { command, landing: self }).unwrap_or_default(),
        )
    }

    pub(crate) fn of(payload: &Json) -> Result<Self> {
        let read = serde_json::from_str::<Payload>(payload.as_str());
        read.map(|it| it.landing)
            .map_err(|it| WorktreeError::BadDescription { said: it.to_string() })
    }
}

impl Worktree {
    /// Commits the edits that were made in review, and returns the commit that holds just what
    /// [`diff`](Self::diff) shows. `seen` is the [tree](crate::Diff::tree) that the reviewer saw.
    ///
    /// # Errors
    /// Fails if the work is no longer `seen`, has files that appeared after its run, or cannot be committed.
    pub fn approve(&self, seen: Option<&str>) -> Result<String> {
        self.lock()?.approve(seen)
    }

    /// Approves the work again as its last run or approval fixed it, and refuses if it has changed.
    #[doc(hidden)]
    pub fn approve_as_before(&self) -> Result<String> {
        let mut locked = self.lock()?;
        let fixed = locked.record.fixed.clone().filter(|_| locked.record.unsaved.is_none());
        let tree =
            fixed.map(|commit| locked.commit_at(&format!("{commit}^{{tree}}"))).transpose()?;
        locked.approve(tree.flatten().as_deref())
    }

    /// True if the base now lacks some of the work, whatever was merged earlier.
    #[doc(hidden)]
    pub fn is_unmerged(&self) -> Result<bool> {
        Ok(self.lock()?.unmerged_work_of(self)?.is_some())
    }

    /// Returns the remote of this name, or else the one that the base is pushed to.
    ///
    /// # Errors
    /// Fails if the repository has no such remote.
    pub fn remote(&self, name: Option<&str>) -> Result<String> {
        let git = || self.origin.git(&self.variables);
        let base = self.origin.base();
        let keys = [
            format!("branch.{base}.pushRemote"),
            "remote.pushDefault".into(),
            format!("branch.{base}.remote"),
        ];
        let usual =
            || keys.iter().find_map(|key| git().args(["config", "--get", key]).answer().ok()?);
        let remote = name.map(Into::into).or_else(usual).unwrap_or_else(|| "origin".into());
        if git().args(["remote"]).line()?.lines().any(|known| known == remote) {
            return Ok(remote);
        }
        Err(WorktreeError::NoRemote { remote, repository: self.origin.repository().into() })
    }
}

impl LockedWorktree<'_> {
    pub(crate) fn approve(&mut self, seen: Option<&str>) -> Result<String> {
        self.make_ready()?;
        let (task, folder, appeared) = (self.tree.owner, self.tree.folder(), self.appeared()?);
        if !appeared.is_empty() {
            return Err(WorktreeError::Appeared { files: Files::of(&appeared), folder });
        }
        if seen.is_some() || !self.record.mixed.is_empty() {
            let (tree, _) = self.snapshot(Strays::Shown)?;
            match (seen, self.record.mixed.first()) {
                (Some(seen), _) if seen.len() >= 7 && tree.starts_with(seen) => {}
                (None, Some(&step)) => return Err(WorktreeError::Mixed { task, step, tree }),
                _ => return Err(WorktreeError::NotAsSeen { task }),
            }
        }
        let subject = self.record.unsaved.clone().unwrap_or_else(|| EDITS_IN_REVIEW.into());
        self.commit_all(&subject, false)?;
        let (commit, size) = (self.head()?, self.measure()?);
        self.must_hold_only_its_own_commits(&commit)?;
        // After a rebase by hand, only the base tells where the work begins, and only until it has merged.
        self.start_from(&self.fork_point(&commit)?)?;
        self.note(|record| (record.size, record.mixed) = (Some(size), Default::default()))?;
        Ok(commit)
    }

    /// Refuses a branch that holds copies of a lower task's commits. A plain `git rebase BASE` makes
    /// those, even of rejected work.
    fn must_hold_only_its_own_commits(&self, tip: &str) -> Result<()> {
        let start = self.commit_at(&self.tree.start_ref())?.filter(|_| !self.tree.below.is_empty());
        let Some(start) = start else { return Ok(()) };
        // A copy keeps its author, time and subject, even if part of its change has gone.
        let list = |last: &str, not: &str| {
            let log = self.repository().args([
                "log",
                "-z",
                "--no-show-signature",
                "--format=%H %at %ae %s",
            ]);
            log.args([last, "--not", not, "--"]).entries()
        };
        let fork = self.fork_point(tip)?;
        let (own, below) = (list(tip, &fork)?, list(&start, &fork)?);
        let below: Vec<_> = below.iter().filter_map(|it| Some(it.split_once(' ')?.1)).collect();
        let mut own = own.iter().filter_map(|entry| entry.split_once(' '));
        match own.find(|(_, marks)| below.contains(marks)).map(|(commit, _)| commit) {
            Some(commit) => Err(WorktreeError::CopiedFromBelow {
                commit: commit.into(),
                folder: self.tree.folder(),
            }),
            None => Ok(()),
        }
    }
}
