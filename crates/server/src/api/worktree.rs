//! A task's worktree, and what has changed in it.

use dispatch_state::{Status, Task, TaskId, View};
use runtime::OsText;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use service::json::stand_in;
use service::{Explanation, Service};
use worktrees::{Place, Summary};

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
    /// The tasks whose work it starts from.
    #[serde(default)]
    #[schemars(with = "Vec<stand_in::TaskId>")]
    pub below: Vec<TaskId>,
    /// Its work at a glance, for the task that it is for, unless that is at work.
    #[serde(default)]
    pub work: Option<WorkSummary>,
}

/// A worktree's work at a glance, as of its last run or approval.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WorkSummary {
    /// Where it is: `unmerged`, `empty`, `merged`, `pushed` or `discarded`.
    pub place: Explanation,
    /// The commit that it was merged as.
    pub commit: Option<String>,
    /// How many files its commits change.
    pub files: Option<u64>,
    /// How many lines they add.
    pub added: Option<u64>,
    /// How many lines they remove.
    pub removed: Option<u64>,
    /// The first line of the task's answer.
    pub answer: Option<String>,
    /// The failed steps whose files were left out.
    #[schemars(with = "Vec<stand_in::TaskId>")]
    pub set_aside: Vec<TaskId>,
}

/// What is left of a task's work once it has been thrown away.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Discarded {
    /// The task.
    #[schemars(with = "stand_in::TaskId")]
    pub id: TaskId,
    /// Its branch's last commit, which git keeps for a while.
    pub commit: Option<String>,
}

/// How much of the disk the worktrees take.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DiskUse {
    /// How many there are.
    pub count: u64,
    /// Their size.
    pub bytes: u64,
    /// Whether there was time to measure all of them.
    pub whole: bool,
}

/// How much of a [`Diff`] is wanted.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DiffQuery {
    /// Only the files, and no patch.
    pub stat: bool,
    /// Up to 256 MiB of the patch, and not 4.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub whole: bool,
    /// Only the file with this path, whole. It goes with no other option.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// Compare its files with this task's, and not with the commit that it builds on.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<stand_in::TaskId>")]
    pub to: Option<TaskId>,
}

/// All that has changed in a worktree, committed or not. Bytes that are not UTF-8 are replaced.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Diff {
    /// The worktree.
    pub worktree: Worktree,
    /// The commit that the work builds on; none before the task has started.
    pub from: Option<String>,
    /// The id of the tree that is shown. An approval can name it.
    #[serde(default)]
    pub tree: Option<String>,
    /// The files that differ from it.
    pub files: Vec<FileChange>,
    /// The patch, as git writes it, unless only the files were asked for.
    pub patch: Option<String>,
    /// Whether the patch or the list of files was cut at its limit.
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
            below: tree.below().collect(),
            work: None,
        }
    }
}

impl WorkSummary {
    /// It asks git, so it may block.
    pub(crate) fn read(service: &Service, view: &impl View, task: &Task) -> Option<Self> {
        const MAX_ANSWER_CHARS: usize = 200;
        if task.workspace() != Some(task.id)
            || matches!(task.status, Status::Todo | Status::InProgress)
        {
            return None;
        }
        let Summary { size, place, set_aside, .. } =
            service.worktree_of(view, task).ok()??.summary()?;
        let answer = view
            .output(task.id)
            .ok()?
            .and_then(|it| serde_json::from_str::<String>(it.as_str()).ok());
        Some(Self {
            commit: if let Place::Merged { commit, .. } = &place { commit.clone() } else { None },
            place: Explanation::new(place.name(), &place),
            files: size.map(|size| size.files),
            added: size.map(|size| size.added),
            removed: size.map(|size| size.removed),
            answer: answer.and_then(|it| {
                Some(it.trim().lines().next()?.chars().take(MAX_ANSWER_CHARS).collect())
            }),
            set_aside,
        })
    }
}

impl From<worktrees::FileChange> for FileChange {
    fn from(file: worktrees::FileChange) -> Self {
        let worktrees::FileChange { path, renamed_from, added, removed, .. } = file;
        Self { path, renamed_from, added, removed }
    }
}
