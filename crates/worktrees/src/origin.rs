//! Where a task's work starts from, and goes back to.

use std::path::{self, Component, Path, PathBuf};

use dispatch_state::{Environment, Json};
use runtime::{Command, OsText};
use serde::{Deserialize, Serialize};

use crate::error::{Result, WorktreeError};
use crate::git::Git;
use crate::project::Project;

/// The project's check runs at the top of the worktree, wherever the task does.
const TO_THE_TOP: &str = r#"cd "$(git rev-parse --show-toplevel)""#;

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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    setup: Option<String>,
    /// True if `check` is the project's, so that the base's latest takes its place.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    check_is_the_projects: bool,
    /// False for a task of release 0.1.0, which reads no project file and runs no hooks.
    #[serde(default)]
    follows_the_project: bool,
}

impl Origin {
    /// The checkout that holds this folder, and the branch that it is on.
    ///
    /// # Errors
    /// When there is no git, no checkout, no commit or no current branch.
    pub fn discover(folder: impl AsRef<Path>) -> Result<Self> {
        Self::find(folder.as_ref(), None, &Environment::current())
    }

    /// The checkout that holds this folder, and the branch `base` or else the one that it is on. Git
    /// runs with `variables`. The check is the one in the base's `.dogwatch.toml`, if any.
    ///
    /// # Errors
    /// As for [`discover`](Self::discover), or when there is no such branch or that file is bad.
    pub fn find(folder: &Path, base: Option<&str>, variables: &Environment) -> Result<Self> {
        let folder = &path::absolute(folder).map_err(WorktreeError::at(folder))?;
        let git = || Git::within(folder, variables);
        let ask = |question| git().args(["rev-parse", question]).printed_path();
        let repository = ask("--show-toplevel").map_err(|error| match error {
            WorktreeError::Git { said, .. } => {
                WorktreeError::NoRepository { folder: folder.into(), said }
            }
            other => other,
        })?;
        let head = git().args(["symbolic-ref", "--quiet", "HEAD"]).answer()?;
        let current = head.as_deref().and_then(|head| head.strip_prefix("refs/heads/"));
        let Some(branch) = base.or(current) else {
            return Err(WorktreeError::DetachedHead { repository });
        };
        let exists =
            git().args(["show-ref", "--quiet", "--verify", &format!("refs/heads/{branch}")]);
        if branch.contains('\0') || exists.answer()?.is_none() {
            return Err(match base {
                Some(base) => WorktreeError::NoSuchBase { base: base.into(), repository },
                None => WorktreeError::NoCommit { repository },
            });
        }
        let mut origin = Self(Description {
            repository: repository.into(),
            git_folder: resolved(&folder.join(ask("--git-common-dir")?)).into(),
            base: branch.into(),
            folder: folder.into(),
            check: None,
            mark: fastrand::u32(..).into(),
            setup: None,
            check_is_the_projects: true,
            follows_the_project: true,
        });
        origin.0.check = origin.project(variables)?.check;
        Ok(origin)
    }

    /// A shell script that prepares each new worktree, in place of the project's.
    #[must_use]
    pub fn set_up_by(mut self, script: impl Into<String>) -> Self {
        self.0.setup = Some(script.into());
        self
    }

    /// The script that must exit 0 before the work is merged.
    pub fn check(&self) -> Option<&str> {
        self.0.check.as_deref()
    }

    /// True if the work of both goes to the same branch of the same repository.
    pub fn has_the_base_of(&self, other: &Self) -> bool {
        self.git_folder() == other.git_folder() && self.base() == other.base()
    }

    /// A short name that is the same for all checkouts of the repository, and differs from others'.
    pub fn repository_name(&self) -> String {
        let git_folder = self.git_folder();
        let top =
            git_folder.parent().filter(|_| git_folder.ends_with(".git")).unwrap_or(git_folder);
        let name = top.file_name().unwrap_or_default().to_string_lossy();
        let name: String = name.chars().filter(char::is_ascii_alphanumeric).take(32).collect();
        format!("{name}-{:08x}", crc32fast::hash(self.0.git_folder.as_bytes()))
    }

    /// True if the repository has a hook that may refuse the task's commit.
    pub fn has_hooks(&self, variables: &Environment) -> bool {
        let git = Git::with_hooks(self.repository(), variables);
        let hook = git.args(["rev-parse", "--git-path", "hooks/pre-commit"]).printed_path();
        hook.is_ok_and(|hook| self.repository().join(hook).exists())
            && self.project(variables).is_ok_and(|project| project.hooks)
    }

    /// A shell line that must exit 0 on the rebased work before it is merged.
    #[must_use]
    pub fn checked_by(mut self, line: impl Into<String>) -> Self {
        (self.0.check, self.0.check_is_the_projects) = (Some(line.into()), false);
        self
    }

    /// Has the work merged with no check, whatever the project's file says.
    #[must_use]
    pub fn unchecked(mut self) -> Self {
        (self.0.check, self.0.check_is_the_projects) = (None, false);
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

    /// The project's settings as the base has them now, under the task's own set-up and check.
    pub(crate) fn project(&self, variables: &Environment) -> Result<Project> {
        let Description { setup, check, check_is_the_projects, follows_the_project, .. } = &self.0;
        let mut project = match follows_the_project {
            true => Project::read(|| self.git(variables), self.base())?,
            false => Project { hooks: false, ..Project::default() },
        };
        project.setup = setup.clone().or(project.setup);
        if !check_is_the_projects {
            project.check.clone_from(check);
        } else if resolved(self.folder()) != self.repository() {
            project.check = project.check.map(|check| format!("{TO_THE_TOP}; {check}"));
        }
        Ok(project)
    }

    pub(crate) fn hooks_off(&self, variables: &Environment) -> Vec<String> {
        let list = self.git(variables).args([
            "config",
            "--name-only",
            "--get-regexp",
            r"^hook\..*\.event$",
        ]);
        let names = list.answer().ok().flatten().unwrap_or_default();
        let names = names.lines().filter_map(|key| key.strip_suffix(".event"));
        names.map(|hook| format!("{hook}.enabled=false")).collect()
    }

    /// Git in the repository, for questions that need no lock.
    pub(crate) fn git(&self, variables: &Environment) -> Git<'static> {
        Git::within(self.git_folder(), variables).env("GIT_DIR", self.git_folder())
    }

    /// Reads what [`to_description`](Self::to_description) gave.
    #[doc(hidden)]
    pub fn from_description(description: &Json) -> Result<Self> {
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
