//! What can go wrong. Each message is read by a person, and by the agent that gets another try.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use dispatch_state::{Failure, FailureKind, Run, TaskId};

const MAX_FILES_NAMED: usize = 20;

/// Why an operation on a worktree failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum WorktreeError {
    #[error("a worktree needs the `git` program, which is not on the task's PATH")]
    NoGit,
    #[error("a worktree needs a git checkout, and `{}` is not in one ({said})", folder.display())]
    #[non_exhaustive]
    NoRepository { folder: PathBuf, said: String },
    #[error("a worktree starts from a commit, and `{}` has none yet", repository.display())]
    #[non_exhaustive]
    NoCommit { repository: PathBuf },
    #[error(
        "a worktree needs a branch to start from, and HEAD is detached in `{}`; switch to a branch",
        repository.display()
    )]
    #[non_exhaustive]
    DetachedHead { repository: PathBuf },
    #[error("the base branch `{base}` is gone from `{}`; make it again", repository.display())]
    #[non_exhaustive]
    BaseGone { base: String, repository: PathBuf },
    #[error(
        "`{}` already has a branch `{branch}`, which this home did not make for this task; \
         rename it with `git branch -m {branch} NEW-NAME`, then retry",
        repository.display()
    )]
    #[non_exhaustive]
    ForeignBranch { branch: String, repository: PathBuf },
    #[error("`{}` was not made for this task; move it away, then retry", path.display())]
    #[non_exhaustive]
    ForeignFolder { path: PathBuf },
    #[error("`{branch}` is in use in `{}`; finish there or switch away, then try again", by.display())]
    #[non_exhaustive]
    BranchInUse { branch: String, by: PathBuf },
    #[error(
        "`{}` has left the branch `{branch}` for commits that do not build on it; \
         run `git switch {branch}` there, and bring the work along",
        folder.display()
    )]
    #[non_exhaustive]
    LeftBranch { branch: String, folder: PathBuf },
    #[error(
        "a rebase is unfinished in `{}`; end it with `git rebase --continue` or `--abort`",
        folder.display()
    )]
    #[non_exhaustive]
    UnfinishedRebase { folder: PathBuf },
    #[error(
        "conflict markers remain in {files}; edit those files in `{}` to keep what both sides \
         meant, and remove the markers",
        folder.display()
    )]
    #[non_exhaustive]
    Markers { files: Files, folder: PathBuf },
    #[error("the work conflicts with `{base}` in {files}.")]
    #[non_exhaustive]
    Conflict { task: TaskId, base: String, files: Files, folder: PathBuf, rebase: String },
    #[error(
        "a git repository of its own is at {folders} in `{}`, and its files cannot be committed; \
         remove its `.git` to keep them, add it with `git submodule add` if the task has no sandbox, or delete or ignore it",
        folder.display()
    )]
    #[non_exhaustive]
    StrayRepository { folders: Files, folder: PathBuf },
    #[error("`{base}` moved while the work was being checked")]
    #[non_exhaustive]
    BaseMoved { base: String },
    #[error("the checkout `{}` cannot take the merge, and is unchanged.", checkout.display())]
    #[non_exhaustive]
    CheckoutInTheWay { task: TaskId, checkout: PathBuf, said: String },
    #[error("another git command still holds `{}`", lock.display())]
    #[non_exhaustive]
    Busy { lock: PathBuf },
    #[error("`git {command}` failed: {said}")]
    #[non_exhaustive]
    Git { command: String, said: String },
    #[error("the task's workspace is not a git worktree: {said}")]
    #[non_exhaustive]
    BadDescription { said: String },
    #[error("cannot use `{}`: {cause}", path.display())]
    #[non_exhaustive]
    Io { path: PathBuf, cause: io::Error },
    #[error("`{}` has no branch `{base}` to start from; `git branch {base} START` makes it", repository.display())]
    #[non_exhaustive]
    NoSuchBase { base: String, repository: PathBuf },
    #[error("{place}: {fault} (as committed on `{base}`)")]
    #[non_exhaustive]
    BadProject { place: String, base: String, fault: String },
    #[error(
        "{files} appeared in `{}` after the run; `git add` what belongs to the work, remove the rest, and approve again",
        folder.display()
    )]
    #[non_exhaustive]
    Appeared { files: Files, folder: PathBuf },
    #[error(
        "the work of task {task} has changed since it was shown; look at `dogwatch diff {task}` again"
    )]
    #[non_exhaustive]
    NotAsSeen { task: TaskId },
    #[error(
        "task {step} failed beside other runs, so its files may be among the work; look at `dogwatch diff {task}`, \
         and approve it with `--tree {tree:.12}` if all of that should land"
    )]
    #[non_exhaustive]
    Mixed { task: TaskId, step: TaskId, tree: String },
    #[error(
        "the submodule `{}` in `{}` has {what}, which would not land; undo that, or commit and push it there",
        path.display(),
        folder.display()
    )]
    #[non_exhaustive]
    InSubmodule { path: PathBuf, what: &'static str, folder: PathBuf },
    #[error("`commit.gpgSign` is set, and the commits cannot be signed: {said}")]
    #[non_exhaustive]
    NotSigned { said: String },
    #[error(
        "it builds on task {below}, whose work is not in `{base}`; run `dogwatch approve --merge {below}` first"
    )]
    #[non_exhaustive]
    BelowNotMerged { below: TaskId, base: String },
    #[error(
        "it builds on task {below}, which was discarded; `dogwatch move {below} skipped` goes on without that"
    )]
    #[non_exhaustive]
    BelowIsGone { below: TaskId },
    #[error("the tasks that it builds on conflict in {files}; merge those first, then retry")]
    #[non_exhaustive]
    BelowConflict { files: Files },
    #[error("`{}` has no remote `{remote}`; name one that `git remote` lists", repository.display())]
    #[non_exhaustive]
    NoRemote { remote: String, repository: PathBuf },
    #[error("the push to `{remote}` failed, and the work is still on its branch: {said}")]
    #[non_exhaustive]
    PushFailed { remote: String, said: String },
    #[error("tasks {} and {} cannot be compared: both must have started, in one repository", tasks[0], tasks[1])]
    #[non_exhaustive]
    Incomparable { tasks: [TaskId; 2] },
    #[error(
        "commit {commit:.10} is a copy of one from a task below, and not this task's work; drop it with `git rebase -i` in `{}`",
        folder.display()
    )]
    #[non_exhaustive]
    CopiedFromBelow { commit: String, folder: PathBuf },
    #[error(
        "task {other} works in the same worktree with no sandbox, and could run what this one writes; \
         retry once that has ended, or give task {owner} `--sandbox`"
    )]
    #[non_exhaustive]
    BesideUnconfined { other: TaskId, owner: TaskId },
}

/// A list of paths within a repository. `Display` shows only the first few.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Files(pub(crate) Vec<String>);

pub(crate) type Result<T, E = WorktreeError> = std::result::Result<T, E>;

impl Files {
    pub(crate) fn of(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        Self(paths.into_iter().map(|path| path.as_ref().display().to_string()).collect())
    }

    /// Returns all the paths.
    pub fn paths(&self) -> &[String] {
        &self.0
    }
}

impl fmt::Display for Files {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named: Vec<_> =
            self.0.iter().take(MAX_FILES_NAMED).map(|path| format!("`{path}`")).collect();
        f.write_str(&named.join(", "))?;
        match self.0.len() - named.len() {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}

impl WorktreeError {
    /// As a run's failure, with what only a person can do kept apart from what an agent is told.
    fn as_failure(&self, kind: FailureKind) -> Failure {
        let failure = Failure::new(kind, self.to_string());
        match self {
            Self::Conflict { task, base, folder, rebase, .. } => failure.advising(format!(
                "By hand: run `git rebase {rebase}` in `{}`, then `dogwatch approve --merge {task}`.\n\
                 For a prompt or a command, `dogwatch retry {task}` runs it again on top of `{base}`. \
                 That run finds its earlier work in place, with conflict markers in those files, and \
                 must resolve them.",
                folder.display()
            )),
            Self::CheckoutInTheWay { task, said, .. } => failure.advising(format!(
                "By hand: commit or stash what is in the way, then run \
                 `dogwatch approve --merge {task}`. The cause: {said}"
            )),
            _ => failure,
        }
    }

    pub(crate) fn is_a_killed_git(&self) -> bool {
        matches!(self, Self::Git { said, .. } if said == crate::git::WAS_KILLED)
    }

    /// Whether the task left things so, and could put them right on another try.
    pub(crate) fn is_fixable_by_task(&self) -> bool {
        matches!(
            self,
            Self::Markers { .. }
                | Self::UnfinishedRebase { .. }
                | Self::LeftBranch { .. }
                | Self::StrayRepository { .. }
                | Self::InSubmodule { .. }
        )
    }

    /// Converts to the failure of a run that has not started. An unknown fault is retried, which
    /// costs little.
    pub(crate) fn before_a_run(&self) -> Failure {
        let kind = match self {
            Self::Git { .. } | Self::Io { .. } | Self::Busy { .. } => FailureKind::Transient,
            Self::Conflict { .. } => FailureKind::MergeConflict,
            _ => FailureKind::Structural,
        };
        self.as_failure(kind)
    }

    /// Converts to the failure of a run that has ended. Hours of work are not repeated just because
    /// git could not commit them.
    pub(crate) fn after_a_run(&self, run: &Run) -> Failure {
        match self {
            Self::BaseMoved { .. } => Failure::new(FailureKind::Transient, self.to_string()),
            _ if run.merges => self.before_a_run(),
            _ if self.is_fixable_by_task() => Failure::new(FailureKind::Failed, self.to_string()),
            _ => Failure::new(
                FailureKind::Structural,
                format!("the work succeeded and is in its worktree, but is not committed: {self}"),
            ),
        }
    }

    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }
}
