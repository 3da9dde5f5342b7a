//! Removing a worktree and its branch, once they hold nothing that has not landed.

use std::collections::BTreeSet;
use std::path::Path;

use crate::confinement::CACHES;
use crate::error::{Files, Result, WorktreeError};
use crate::git::split_paths;
use crate::index::Entry;
use crate::locked::LockedWorktree;
use crate::not_work::Strays;
use crate::notes::{self, CommitRange, Landed, Stage};
use crate::private_git::{PRIVATE, STAGED};
use crate::summary::Place;
use crate::worktree::Worktree;

/// The options for [`Worktree::remove`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Removal {
    dry_run: bool,
    ignored_files: bool,
}

/// A reason why a worktree was not removed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Keep {
    #[error("a task may still work in it")]
    InUse,
    #[error("it has uncommitted edits to {0}")]
    Edits(Files),
    #[error("it has untracked files: {0}")]
    Untracked(Files),
    #[error("it has files that git ignores: {0}")]
    Ignored(Files),
    #[error("it has files that git was told not to look at: {0}")]
    Unwatched(Files),
    #[error("it has edits or commits in submodules: {0}")]
    Repositories(Files),
    #[error("it has {commits} commit{} that `{base}` lacks", if *commits == 1 { "" } else { "s" })]
    #[non_exhaustive]
    Unmerged { commits: u64, base: String },
}

impl Removal {
    /// Creates the default options: really remove, unless the worktree holds ignored files.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets whether to only report what would happen, and remove nothing.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Sets whether files that git ignores may be deleted with the worktree.
    pub fn ignored_files(self, ignored_files: bool) -> Self {
        Self { ignored_files, ..self }
    }
}

impl Keep {
    /// Returns the name of this kind of reason, as JSON output shows it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::InUse => "in_use",
            Self::Edits(_) => "edits",
            Self::Untracked(_) => "untracked",
            Self::Ignored(_) => "ignored",
            Self::Unwatched(_) => "unwatched",
            Self::Repositories(_) => "repositories",
            Self::Unmerged { .. } => "unmerged",
        }
    }
}

impl Worktree {
    /// Removes the worktree's folder and branch. If they must be kept, it removes nothing and
    /// returns every reason.
    ///
    /// `is_unused` is asked under the worktree's lock. A run that is claimed after its answer waits
    /// for that lock, and then makes the worktree anew.
    ///
    /// # Errors
    /// Fails if git or the disk does, the base branch is gone, another checkout has the branch, the
    /// folder is not this task's, or the lock stays taken for 15 minutes. No work has been deleted
    /// then.
    pub fn remove(&self, terms: Removal, is_unused: impl FnOnce() -> bool) -> Result<Vec<Keep>> {
        let mut locked = self.lock()?;
        if !is_unused() {
            return Ok(vec![Keep::InUse]);
        }
        let tip = locked.own_tip()?;
        let mut reasons = if locked.exists() { locked.unsaved(terms)? } else { Vec::new() };
        let (place, unmerged) = locked.whereabouts(tip.as_deref())?;
        reasons.extend(unmerged);
        if reasons.is_empty() && tip.is_some() {
            locked.must_have_branch_alone()?;
        }
        if reasons.is_empty() && !terms.dry_run {
            locked.delete(tip, place)?;
        }
        Ok(reasons)
    }

    /// Removes the worktree's folder, branch and refs, whatever they hold. Returns the branch's last
    /// commit, which git keeps for a while. `is_unused` is asked as in [`remove`](Self::remove).
    ///
    /// # Errors
    /// As for [`remove`](Self::remove), or when `is_unused` is false.
    pub fn discard(&self, is_unused: impl FnOnce() -> bool) -> Result<Option<String>> {
        let mut locked = self.lock()?;
        if !is_unused() {
            return Err(WorktreeError::BranchInUse { branch: self.branch(), by: self.folder() });
        }
        let tip = locked.own_tip()?;
        tip.iter().try_for_each(|_| locked.must_have_branch_alone())?;
        let has_landed = locked.record.landed.as_ref().is_some_and(|it| it.place.is_merged());
        locked.delete(tip.clone(), (!has_landed).then_some(Place::Discarded))?;
        let list = locked.repository().args([
            "for-each-ref",
            "--format=delete %(refname)",
            &self.private_ref(""),
        ]);
        let orders = list.line()?;
        if !orders.is_empty() {
            locked.update_refs(&(orders + "\n"))?;
        }
        Ok(tip)
    }
}

impl LockedWorktree<'_> {
    fn unsaved(&self, terms: Removal) -> Result<Vec<Keep>> {
        let top = self.tree.folder();
        let status = self.git().args([
            "status",
            "--porcelain",
            "-z",
            "--no-renames",
            "--untracked-files=no",
        ]);
        let edits = status.args(["--ignore-submodules=dirty"]).entries()?;
        let edits = edits.iter().filter_map(|entry| entry.get(3..));
        let ignored = if terms.ignored_files { Vec::new() } else { self.ignored()? };
        let mut unwatched = Entry::list(self.git())?;
        unwatched.retain(|entry| entry.is_unwatched && top.join(&entry.path).exists());
        let mut repositories = Vec::new();
        for Entry { path, .. } in self.filled_submodules()? {
            repositories.extend(self.unsaved_in(&path)?.map(|_| path));
        }
        let reasons = [
            (Keep::Edits as fn(Files) -> Keep, Files::of(edits)),
            (Keep::Untracked, Files::of(self.untracked(Strays::Shown)?)),
            (Keep::Ignored, Files::of(ignored)),
            (Keep::Unwatched, Files::of(unwatched.iter().map(|entry| &entry.path))),
            (Keep::Repositories, Files::of(repositories)),
        ];
        Ok(reasons
            .into_iter()
            .filter(|(_, files)| !files.0.is_empty())
            .map(|(keep, files)| keep(files))
            .collect())
    }

    /// The ignored files that may be results: not the set-up's, not caches, and not links to the checkout.
    fn ignored(&self) -> Result<Vec<std::path::PathBuf>> {
        let made = notes::bytes(&self.tree.notes().join("made-ignored"))?.unwrap_or_default();
        let project = self.tree.origin.project(&self.tree.variables).unwrap_or_default();
        let mut spare = split_paths(&made);
        spare.extend(project.caches.iter().map(|cache| Path::new(&cache.0).into()));
        let list = self.git().args([
            "ls-files",
            "-z",
            "--others",
            "--ignored",
            "--exclude-standard",
            "--directory",
        ]);
        let mut files = list.paths()?;
        files.retain(|file| {
            !spare.iter().any(|it| file.starts_with(it)) && !self.leads_to_the_checkout(file)
        });
        Ok(files)
    }

    /// Where the work has gone by hand, or why it must be kept. The worktree's HEAD counts too, since
    /// it may have left the branch.
    fn whereabouts(&self, tip: Option<&str>) -> Result<(Option<Place>, Option<Keep>)> {
        let head = self.exists().then(|| self.head()).transpose()?;
        let (mut place, base) = (None, self.tree.origin.base());
        for tip in [self.record.undo_to.as_deref(), head.as_deref(), tip].into_iter().flatten() {
            let from = self.landed_below(tip)?;
            let count = self.repository().args([
                "rev-list",
                "--count",
                tip,
                "--not",
                &from,
                &self.base_tip()?,
                "--",
            ]);
            let commits = count.line()?.parse().unwrap_or(u64::MAX);
            let was_pushed =
                |it: &Landed| it.work == tip && matches!(it.place, Place::Pushed { .. });
            if commits == 0 || self.record.landed.as_ref().is_some_and(was_pushed) {
                continue;
            }
            place = self.landed_by_hand(&from, tip)?;
            if place.is_none() {
                return Ok((None, Some(Keep::Unmerged { commits, base: base.into() })));
            }
        }
        Ok((place, None))
    }

    /// Finds work that someone has rebased or squashed into the base, or pushed.
    fn landed_by_hand(&self, from: &str, tip: &str) -> Result<Option<Place>> {
        if self.base_has_a_copy(from, tip)? {
            return Ok(Some(self.tree.merged_by_hand()));
        }
        let list =
            self.repository().args(["for-each-ref", "--count=1", "--format=%(refname:lstrip=2)"]);
        let pushed = list.args(["--contains", tip, "refs/remotes"]).line()?;
        Ok(pushed
            .split_once('/')
            .map(|(remote, branch)| Place::Pushed { remote: remote.into(), branch: branch.into() }))
    }

    /// True if the base has the commits after `from` under other ids, or squashed.
    pub(crate) fn base_has_a_copy(&self, from: &str, tip: &str) -> Result<bool> {
        let (base, squashed) =
            (self.base_tip()?, self.commit_tree(tip, from, "The whole of the work")?);
        for work in [&*squashed].into_iter().chain((!self.has_merges(from, tip)?).then_some(tip)) {
            let commits = self.repository().args(["cherry", &base, work, from]).line()?;
            if commits.lines().any(|commit| !commit.starts_with('-')) {
                continue;
            }
            // Git's match ignores white space, which can be all the difference between two tries.
            let marked = self.repository().args(["rev-list", "--cherry-mark", "--left-only"]);
            let marked = marked.args([&*format!("{base}...{work}"), "--"]).line()?;
            let copies = marked.lines().filter_map(|line| line.strip_prefix('='));
            let theirs = self.changed_lines(["--no-walk"].into_iter().chain(copies))?;
            if self.changed_lines([&*format!("{from}..{work}")])?.is_subset(&theirs) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn changed_lines<'w>(
        &self,
        commits: impl IntoIterator<Item = &'w str>,
    ) -> Result<BTreeSet<Vec<u8>>> {
        let log =
            self.repository().args(["log", "--patch", "--format=", "--no-color", "--no-ext-diff"]);
        let patch = log
            .args(["--no-textconv", "--no-show-signature"])
            .args(commits)
            .args(["--"])
            .bytes()?;
        let lines = patch.split(|byte| *byte == b'\n');
        Ok(lines.filter(|line| matches!(line, [b'+' | b'-', ..])).map(Vec::from).collect())
    }

    fn delete(&mut self, tip: Option<String>, place: Option<Place>) -> Result<()> {
        let folder = self.tree.folder();
        if self.exists() && self.git_file("locked").is_ok_and(|file| file.exists()) {
            let said = "someone has locked the worktree; run `git worktree unlock`".into();
            return Err(WorktreeError::Git { command: "worktree".into(), said });
        }
        if let Some(tip) = &tip {
            let range = CommitRange { from: self.fork_point(tip)?, to: tip.clone() };
            // What was merged by hand is in the base under other ids.
            let commit = if place.as_ref().is_some_and(Place::is_merged) {
                self.base_tip()?
            } else {
                tip.clone()
            };
            let landed = place.map(|place| Landed { work: tip.clone(), commit, place });
            self.note(|record| {
                (record.merged, record.landed) = (Some(range), landed.or(record.landed.take()))
            })?;
        }
        // From here on, what a crash leaves of the folder may be thrown away.
        self.note(|record| record.stage = Stage::Making)?;
        let registry = self.lock_registry()?;
        self.unregister(&folder)?;
        drop(registry);
        [CACHES, PRIVATE]
            .iter()
            .try_for_each(|name| notes::remove_folder(&self.tree.notes().join(name)))?;
        let branch = tip.map(|tip| format!("delete {} {tip}\n", self.tree.branch_ref()));
        let start = self.tree.start_ref();
        self.update_refs(&format!(
            "{}delete {start}\ndelete {}\n",
            branch.unwrap_or_default(),
            self.tree.private_ref(STAGED)
        ))?;
        self.note(|record| {
            (record.stage, record.undo_to, record.unresolved) = (Stage::Removed, None, Vec::new());
        })
    }
}
