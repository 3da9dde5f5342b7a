//! Committing all that is in a worktree, on its own branch and no other.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use dispatch_state::Environment;
use serde::{Deserialize, Serialize};

use crate::error::{Files, Result, WorktreeError};
use crate::git::Git;
use crate::index::Change;
use crate::locked::LockedWorktree;
use crate::notes;

/// How long a task's own git command may keep the index locked before it counts as dead.
const MAX_INDEX_LOCK_AGE: Duration = Duration::from_secs(30);
const MARKER_LINE: &str = "-G^(<{7,}|>{7,}) ";
const IDENTITY_VARIABLES: [&str; 4] =
    ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"];
const IDENTITY_OF_LAST_RESORT: [(&str, &str); 2] =
    [("user.name", "Dogwatch"), ("user.email", "dogwatch@localhost")];

/// What the submitter's variables say of who commits. Git's configuration gives the rest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Identity(BTreeMap<String, String>);

impl Identity {
    pub(crate) fn of(environment: &Environment) -> Self {
        let set = |name: &str| {
            let value = environment.get(name).filter(|value| !value.is_empty())?;
            Some((name.into(), value.to_string_lossy().into()))
        };
        Self(IDENTITY_VARIABLES.into_iter().filter_map(set).collect())
    }
}

impl LockedWorktree<'_> {
    /// Commits all changes in the worktree, if there are any.
    pub(crate) fn commit_all(&mut self, title: &str, identity: &Identity) -> Result<()> {
        if self.is_rebasing()? {
            return Err(WorktreeError::UnfinishedRebase { folder: self.tree.folder() });
        }
        self.return_to_branch()?;
        self.remove_stale_index_lock()?;
        self.note_conflicts()?;
        self.must_have_no_stray_repository()?;
        self.git().args(["add", "--all"]).run()?;
        self.must_have_no_markers()?;

        let staged = self.git().args(["diff-index", "--cached", "--quiet", "HEAD", "--"]);
        if staged.answer()?.is_some() && !self.git_file("MERGE_HEAD")?.exists() {
            return Ok(());
        }
        let commit = self.git_as(identity)?.args(["commit", "--quiet", "--allow-empty"]);
        commit.args(["--cleanup=whitespace", "--message", &self.subject(title)]).run()
    }

    pub(crate) fn git_as(&self, identity: &Identity) -> Result<Git<'_>> {
        let mut git = identity.0.iter().fold(self.git(), |git, (name, value)| git.env(name, value));
        for (key, otherwise) in IDENTITY_OF_LAST_RESORT {
            if self.git().args(["config", "--get", key]).answer()?.is_none_or(|set| set.is_empty())
            {
                git = git.setting(&format!("{key}={otherwise}"));
            }
        }
        Ok(git)
    }

    pub(crate) fn conflicted_files(&self) -> Result<Vec<String>> {
        let mut files =
            self.git().args(["diff-files", "-z", "--name-only", "--diff-filter=U"]).entries()?;
        files.dedup();
        Ok(files)
    }

    /// Records which files have conflicts, since staging a file makes git forget that.
    pub(crate) fn note_conflicts(&mut self) -> Result<()> {
        let files = self.conflicted_files()?;
        if files.is_empty() {
            return Ok(());
        }
        self.note(|record| {
            record.unresolved.extend(files);
            record.unresolved.sort();
            record.unresolved.dedup();
        })
    }

    /// Removes an old `index.lock`, as a run that was killed inside git leaves. While another run
    /// is at work here, though, the lock may be in use however old it is.
    pub(crate) fn remove_stale_index_lock(&self) -> Result<()> {
        let (lock, began) = (self.git_file("index.lock")?, Instant::now());
        while let Ok(made) = lock.metadata().and_then(|found| found.modified()) {
            if made.elapsed().unwrap_or_default().max(began.elapsed()) < MAX_INDEX_LOCK_AGE {
                std::thread::sleep(notes::POLL);
            } else if self.unsettled_runs() > 1 {
                return Err(WorktreeError::Busy { lock });
            } else {
                return notes::remove(&lock);
            }
        }
        Ok(())
    }

    /// Work that went on from our branch under another name is taken back. That name stays as it is.
    fn return_to_branch(&self) -> Result<()> {
        let branch = self.tree.branch_ref();
        if self.git().args(["symbolic-ref", "--quiet", "HEAD"]).answer()?.as_ref() == Some(&branch)
        {
            return Ok(());
        }
        let head = self.head()?;
        let order = match self.commit_at(&branch)? {
            None => format!("create {branch} {head}\n"),
            Some(tip) if self.builds_on(&head, &tip)? => format!("update {branch} {head} {tip}\n"),
            Some(_) => {
                let (branch, folder) = (self.tree.branch(), self.tree.folder());
                return Err(WorktreeError::LeftBranch { branch, folder });
            }
        };
        self.must_have_branch_alone()?;
        self.update_refs(&order)?;
        self.git().args(["symbolic-ref", "HEAD", &branch]).run()
    }

    /// Of a repository inside another, git commits only a pointer, which leads nowhere unless
    /// `.gitmodules` says where to.
    fn must_have_no_stray_repository(&self) -> Result<()> {
        let fork_point = self.fork_point(&self.head()?)?;
        let mut staged = Change::list(self.git().args(["diff-index"]), ["--cached", &fork_point])?;
        staged.retain(|change| change.is_a_repository() && !change.was_a_repository());
        // Git names a folder here only if it is a repository.
        let new =
            self.git().args(["ls-files", "-z", "--others", "--exclude-standard"]).entries()?;
        let new = new.iter().filter_map(|path| path.strip_suffix('/')).map(String::from);
        let mut folders: Vec<_> = staged.iter().map(Change::name).chain(new).collect();
        if folders.is_empty() {
            return Ok(());
        }
        let modules = self.git().args(["config", "-z", "--file", ".gitmodules", "--get-regexp"]);
        let modules = modules.args([r"^submodule\..*\.path$"]).answer()?.unwrap_or_default();
        let listed = || modules.split('\0').filter_map(|entry| Some(entry.split_once('\n')?.1));
        folders.retain(|folder| listed().all(|path| path != folder.as_str()));
        if folders.is_empty() {
            return Ok(());
        }
        // A pointer that stayed in the index would go on hiding the files once their `.git` is gone.
        staged.retain(|change| folders.contains(&change.name()));
        self.undo_in_index(self.git(), &staged)?;
        Err(WorktreeError::StrayRepository { folders: Files(folders), folder: self.tree.folder() })
    }

    /// Only files that had conflicts are searched, since a test's data may well hold such lines.
    fn must_have_no_markers(&mut self) -> Result<()> {
        if self.record.unresolved.is_empty() {
            return Ok(());
        }
        let fork_point = self.fork_point(&self.head()?)?;
        let search = self.git().args(["diff-index", "--cached", "-z", "--name-only", "--text"]);
        let mut files = search.args([MARKER_LINE, &fork_point, "--"]).entries()?;
        files.retain(|file| self.record.unresolved.contains(file));
        if files.is_empty() {
            return self.note(|record| record.unresolved.clear());
        }
        Err(WorktreeError::Markers { files: Files(files), folder: self.tree.folder() })
    }

    fn subject(&self, title: &str) -> String {
        match title.replace(char::is_control, " ").trim() {
            "" => format!("Task {}", self.tree.owner),
            subject => subject.into(),
        }
    }
}
