//! Committing all that is in a worktree, on its own branch and no other.

use std::path::Path;
use std::time::{Duration, Instant};

use dispatch_state::TaskId;
use runtime::Command;

use crate::error::{Files, Result, WorktreeError};
use crate::git::Git;
use crate::locked::LockedWorktree;
use crate::notes;

/// How long a task's own git command may keep the index locked before it counts as dead.
const MAX_INDEX_LOCK_AGE: Duration = Duration::from_secs(30);
/// A key that takes longer waits for a passphrase, and nobody may be there.
const MAX_SIGNING_TIME: Duration = Duration::from_secs(60);
const SHELLS: [&str; 7] = ["ash", "bash", "dash", "fish", "ksh", "sh", "zsh"];
const MARKER_LINE: &str = "-G^(<{7,}|>{7,}) ";
const IDENTITY_OF_LAST_RESORT: [(&str, &str); 2] =
    [("user.name", "Dogwatch"), ("user.email", "dogwatch@localhost")];

/// Makes a commit's subject from a task's title. A command's default title is its command line,
/// whose arguments may be secrets, so then only its program is named.
#[doc(hidden)]
pub fn subject(task: TaskId, title: &str, command: Option<&Command>) -> String {
    /// A title is cut, and quotes its arguments in its own way.
    fn start(text: &str) -> String {
        text.chars().filter(|it| it.is_alphanumeric()).take(40).collect()
    }
    let words = command.map_or(&[][..], |command| match command.argv.as_slice() {
        [.., flag, text] if flag.as_bytes() == b"-c" => std::slice::from_ref(text),
        argv => argv,
    });
    let line: Vec<_> = words.iter().map(|word| word.as_os_str().to_string_lossy()).collect();
    let (line, title) = (line.join(" "), title.replace(char::is_control, " "));
    let argv = command.iter().flat_map(|command| &command.argv);
    let whole: String = argv.map(|word| word.as_os_str().to_string_lossy()).collect();
    let is_the_line = command.is_some() && [start(&line), start(&whole)].contains(&start(&title));
    // To any program but a shell, the word after `-c` is an argument like the others.
    let first = command.and_then(|it| it.argv.first()).map(|it| it.as_os_str().to_string_lossy());
    let is_a_shell = |name: &str| SHELLS.contains(&name.rsplit('/').next().unwrap_or(name));
    let start = first.as_deref().filter(|name| !is_a_shell(name)).unwrap_or(&line);
    let program = start.split_whitespace().next().filter(|word| !word.contains(['=', '#']));
    match program.and_then(|program| Path::new(program).file_name()) {
        Some(program) if is_the_line => format!("Run {} (task {task})", program.display()),
        _ if is_the_line || title.trim().is_empty() => format!("Task {task}"),
        _ => title.trim().into(),
    }
}

impl LockedWorktree<'_> {
    /// Commits all the work in the worktree, if there is any. Returns why it is not signed, if it
    /// should have been.
    ///
    /// Work that `redoes` the last commit replaces it, so that what was sent back is in no history.
    pub(crate) fn commit_all(
        &mut self,
        message: &str,
        redoes: bool,
    ) -> Result<Option<WorktreeError>> {
        let mut unsigned = None;
        if self.stage_work()? {
            let amend = (redoes && self.is_our_last_commit(message)?).then_some("--amend");
            let commit = |flag| {
                let commit =
                    self.as_author(self.git())?.args(["commit", "--quiet", "--allow-empty", flag]);
                Ok::<_, WorktreeError>(commit.args(amend).args([
                    "--cleanup=whitespace",
                    "--message",
                    message,
                ]))
            };
            let signing =
                self.signs()?.then(|| commit("--gpg-sign")?.timeout(MAX_SIGNING_TIME).run());
            if !matches!(signing, Some(Ok(()))) {
                commit("--no-gpg-sign")?.run()?;
                unsigned = signing.and_then(Result::err);
            }
        }
        let head = self.head()?;
        self.note(|record| (record.fixed, record.unsaved) = (Some(head), None)).map(|()| unsigned)
    }

    /// True if the branch ends in a commit of this task's with this subject, which has not landed.
    fn is_our_last_commit(&self, subject: &str) -> Result<bool> {
        let head = self.head()?;
        let last = self.last_subject()?;
        Ok(last == subject
            && self.landed_below(&head)? != head
            && !self.git_file("MERGE_HEAD")?.exists())
    }

    /// Stages all the work, unless some of it could not be committed. True if there is any.
    pub(crate) fn stage_work(&mut self) -> Result<bool> {
        if self.is_rebasing()? {
            return Err(WorktreeError::UnfinishedRebase { folder: self.tree.folder() });
        }
        self.return_to_branch()?;
        self.remove_stale_index_lock()?;
        self.note_conflicts()?;
        self.must_have_no_stray_repository()?;
        self.stage_all()?;
        self.must_have_nothing_in_submodules()?;
        self.must_have_no_markers()?;
        let staged =
            self.git().args(["diff-index", "--cached", "--quiet", "--ignore-submodules=none"]);
        Ok(staged.args(["HEAD", "--"]).answer()?.is_none() || self.git_file("MERGE_HEAD")?.exists())
    }

    /// Gives git a name and address to commit under, where the user's configuration has none.
    pub(crate) fn as_author<'g>(&self, mut git: Git<'g>) -> Result<Git<'g>> {
        for (key, otherwise) in IDENTITY_OF_LAST_RESORT {
            let asked = if self.tree.folder().exists() { self.git() } else { self.repository() };
            if asked.args(["config", "--get", key]).answer()?.is_none_or(|set| set.is_empty()) {
                git = git.setting(format!("{key}={otherwise}"));
            }
        }
        Ok(git)
    }

    /// Makes a commit of a tree, on no branch.
    pub(crate) fn commit_tree(&self, tree: &str, parent: &str, message: &str) -> Result<String> {
        let commit = self.as_author(self.repository())?.input(format!("{}\n", message.trim()));
        commit.args(["commit-tree", &format!("{tree}^{{tree}}"), "-p", parent]).line()
    }

    /// True if the user has `commit.gpgSign`. Ours is the last of its values, so theirs is the one before.
    pub(crate) fn signs(&self) -> Result<bool> {
        let values = self.git().args(["config", "--bool", "--get-all", "commit.gpgSign"]).line()?;
        Ok(values.lines().nth_back(1) == Some("true"))
    }

    pub(crate) fn conflicted_files(git: Git<'_>) -> Result<Vec<String>> {
        let mut files =
            git.args(["diff-files", "-z", "--name-only", "--diff-filter=U"]).entries()?;
        files.dedup();
        Ok(files)
    }

    /// Records which files have conflicts, since staging a file makes git forget that.
    pub(crate) fn note_conflicts(&mut self) -> Result<()> {
        let files = Self::conflicted_files(self.git())?;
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

    /// Puts the worktree back on its own branch, with any commits that a run made on top of that
    /// under another name. The other branch stays as it is.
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

    /// Refuses work with conflict markers. Only files that had conflicts are searched, since a
    /// test's data may well hold such lines.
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
}
