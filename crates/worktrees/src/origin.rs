//! Where a task's work starts from, and goes back to.

use std::path::{self, Component, Path, PathBuf};

use dispatch_state::Json;
use runtime::{Command, OsText};
use serde::{Deserialize, Serialize};

use crate::error::{Result, WorktreeError};
use crate::git::Git;

/// A repository and its base branch, as they were found when a task was submitted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin(Description);

/// This JSON is part of the stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Description {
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
        let folder = &path::absolute(&folder).map_err(WorktreeError::at(folder.as_ref()))?;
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
        Ok(Self(Description {
            repository: repository.into(),
            git_folder: resolved(&folder.join(ask("--git-common-dir")?)).into(),
            base: base.into(),
            folder: folder.into(),
            check: None,
            mark: fastrand::u32(..).into(),
        }))
    }

    /// A shell line that must exit 0 on the rebased work before it is merged.
    #[must_use]
    pub fn checked_by(mut self, line: impl Into<String>) -> Self {
        self.0.check = Some(line.into());
        self
    }

    /// The top of the user's checkout.
    pub fn repository(&self) -> &Path {
        Path::new(self.0.repository.as_os_str())
    }

    /// The branch that the work starts from, and is merged into.
    pub fn base(&self) -> &str {
        &self.0.base
    }

    /// This origin, for [`NewTask::workspace`](dispatch_state::NewTask::workspace).
    pub fn to_description(&self) -> Json {
        // Strings and numbers always serialise.
        Json::from_text(serde_json::to_string(&self.0).unwrap_or_default())
    }

    /// What the task that merges the work runs: nothing but the check.
    pub fn merge_command(&self) -> Command {
        let mut command = Command::new(["true"]).cwd(self.0.folder.clone());
        command.check.clone_from(&self.0.check);
        command
    }

    pub(crate) fn from_description(description: &Json) -> Result<Self> {
        let read = serde_json::from_str(description.as_str());
        read.map(Self).map_err(|error| WorktreeError::BadDescription { said: error.to_string() })
    }

    /// The folder that all of the repository's checkouts share.
    pub(crate) fn git_folder(&self) -> &Path {
        Path::new(self.0.git_folder.as_os_str())
    }

    pub(crate) fn folder(&self) -> &Path {
        Path::new(self.0.folder.as_os_str())
    }

    pub(crate) fn mark(&self) -> u64 {
        self.0.mark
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
