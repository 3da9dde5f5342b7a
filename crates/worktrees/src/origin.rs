//! Where a task's work starts from, and goes back to.

use std::hash::{BuildHasher, RandomState};
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use dispatch_state::Json;
use runtime::{Command, OsText};
use serde::{Deserialize, Serialize};

use crate::error::{Result, WorktreeError};
use crate::git::Git;

/// A repository and its base branch, as they were found when a task was submitted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    repository: OsText,
    git_folder: OsText,
    base: String,
    folder: OsText,
    check: Option<String>,
    /// Task ids repeat between ledgers. This tells one submission's worktree from any other's.
    mark: u64,
}

impl Origin {
    /// The checkout that holds this folder, and the branch that it is on.
    ///
    /// # Errors
    /// When there is no git, no checkout, no commit or no current branch.
    pub fn discover(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let ask = |question| Git::within(folder).args(["rev-parse", question]).printed_path();
        let repository = ask("--show-toplevel").map_err(|error| match error {
            WorktreeError::Git { said, .. } => {
                WorktreeError::NoRepository { folder: folder.into(), said }
            }
            other => other,
        })?;
        let head = Git::within(folder).args(["symbolic-ref", "--quiet", "HEAD"]).answer()?;
        let Some(base) = head.as_deref().and_then(|head| head.strip_prefix("refs/heads/")) else {
            return Err(WorktreeError::DetachedHead { repository });
        };
        if Git::within(folder).args(["rev-parse", "-q", "--verify", "HEAD"]).answer()?.is_none() {
            return Err(WorktreeError::NoCommit { repository });
        }
        Ok(Self {
            repository: repository.into(),
            git_folder: resolved(&folder.join(ask("--git-common-dir")?)).into(),
            base: base.into(),
            folder: folder.into(),
            check: None,
            mark: RandomState::new().hash_one(SystemTime::now()) >> 32,
        })
    }

    /// A shell line that must exit 0 on the rebased work before it is merged.
    #[must_use]
    pub fn checked_by(mut self, line: impl Into<String>) -> Self {
        self.check = Some(line.into());
        self
    }

    /// The top of the user's checkout.
    pub fn repository(&self) -> &Path {
        Path::new(self.repository.as_os_str())
    }

    /// The branch that the work starts from, and is merged into.
    pub fn base(&self) -> &str {
        &self.base
    }

    /// This origin, for [`NewTask::workspace`](dispatch_state::NewTask::workspace).
    pub fn to_description(&self) -> Json {
        // Strings and numbers always serialise.
        Json::from_text(serde_json::to_string(self).unwrap_or_default())
    }

    /// What the task that merges the work runs: nothing but the check.
    pub fn merge_command(&self) -> Command {
        let mut command = Command::new(["true"]).cwd(self.folder.clone());
        command.check.clone_from(&self.check);
        command
    }

    pub(crate) fn from_description(description: &Json) -> Result<Self> {
        serde_json::from_str(description.as_str()).map_err(WorktreeError::BadDescription)
    }

    /// The folder that all of the repository's checkouts share.
    pub(crate) fn git_folder(&self) -> &Path {
        Path::new(self.git_folder.as_os_str())
    }

    pub(crate) fn folder(&self) -> &Path {
        Path::new(self.folder.as_os_str())
    }

    pub(crate) fn mark(&self) -> u64 {
        self.mark
    }
}

/// An absolute path without links or `..`. Its end need not exist.
pub(crate) fn resolved(path: &Path) -> PathBuf {
    let mut real = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = real.pop(),
            name => real.push(name),
        }
        real = real.canonicalize().unwrap_or(real);
    }
    real
}
