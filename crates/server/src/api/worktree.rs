//! A task's worktree, and what has changed in it.

use dispatch_state::TaskId;
use runtime::OsText;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use service::json::stand_in;

/// Where a task works. The folder and branch exist from its first run until they are cleaned away.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Worktree {
    /// The task that it is for. That task's descendants share it.
    #[schemars(with = "stand_in::TaskId")]
    pub task: TaskId,
    /// Its branch.
    pub branch: String,
    /// The branch that it starts from, and is merged into.
    pub base: String,
    /// Its folder.
    #[schemars(with = "stand_in::OsText")]
    pub folder: OsText,
    /// The checkout that the task was submitted in.
    #[schemars(with = "stand_in::OsText")]
    pub repository: OsText,
}

/// How much of a [`Diff`] is wanted.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DiffQuery {
    /// Only the files, and no patch.
    pub stat: bool,
}

/// All that has changed in a worktree, committed or not. Bytes that are not UTF-8 are replaced.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Diff {
    /// The worktree.
    pub worktree: Worktree,
    /// The commit that the work builds on; none before the task has started.
    pub from: Option<String>,
    /// The files that differ from it.
    pub files: Vec<FileChange>,
    /// The patch, as git writes it, unless only the files were asked for.
    pub patch: Option<String>,
    /// Whether the patch or the list of files was cut, each at 4 MiB.
    pub truncated: bool,
}

/// One file of a [`Diff`].
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FileChange {
    /// Its path from the top of the repository.
    pub path: String,
    /// Its earlier path, if it was renamed.
    pub renamed_from: Option<String>,
    /// Lines added; none for a binary file.
    pub added: Option<u64>,
    /// Lines removed; none for a binary file.
    pub removed: Option<u64>,
}

impl Worktree {
    pub(crate) fn of(tree: &worktrees::Worktree) -> Self {
        Self {
            task: tree.owner(),
            branch: tree.branch(),
            base: tree.origin().base().into(),
            folder: tree.folder().into(),
            repository: tree.origin().repository().into(),
        }
    }
}

impl From<worktrees::FileChange> for FileChange {
    fn from(file: worktrees::FileChange) -> Self {
        let worktrees::FileChange { path, renamed_from, added, removed, .. } = file;
        Self { path, renamed_from, added, removed }
    }
}
