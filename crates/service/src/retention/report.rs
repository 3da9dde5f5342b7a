//! The terms of a clean-up, and its report. The API uses these same types as JSON.

use dispatch_state::TaskId;
use runtime::OsText;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::json::stand_in;
use crate::{Explanation, Span};

/// The terms of a clean-up.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Clean {
    /// Only for tasks that ended at least this long ago. If absent: every merged worktree, and the
    /// logs and history that are past their retention.
    pub older_than: Option<Span>,
    /// Say what would happen, and remove nothing.
    pub dry_run: bool,
    /// Let files that git ignores be deleted with their worktree.
    pub ignored_files: bool,
}

/// The answer to a [`Clean`], with a part for each kind of thing.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Cleaned {
    /// Whether all that is listed as removed is still there.
    pub dry_run: bool,
    /// Worktrees, with their branches.
    pub worktrees: WorktreesCleaned,
    /// Runs' logs.
    pub logs: LogsCleaned,
    /// Tasks, with their runs and events.
    pub history: HistoryCleaned,
}

/// The logs that were removed.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct LogsCleaned {
    /// How many.
    pub removed: u64,
    /// Their size.
    pub bytes: u64,
}

/// The history that was removed.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HistoryCleaned {
    /// How many top-level tasks.
    pub removed: u64,
}

/// What became of each worktree.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct WorktreesCleaned {
    /// The tasks whose worktree and branch were removed.
    #[schemars(with = "Vec<stand_in::TaskId>")]
    pub removed: Vec<TaskId>,
    /// The others.
    pub kept: Vec<KeptWorktree>,
}

/// A worktree that stays.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct KeptWorktree {
    /// Its task.
    #[schemars(with = "stand_in::TaskId")]
    pub task: TaskId,
    /// Its folder.
    #[schemars(with = "stand_in::OsText")]
    pub folder: OsText,
    /// Why it stays.
    pub reasons: Vec<Explanation>,
}
