//! Why a service turns a request down.

use std::fmt::Display;

use dispatch_state::{Refusal, StateError, Status, TaskId};
use dispatcher::DispatchError;
use worktrees::WorktreeError;

pub(crate) type Result<T, E = ServiceError> = std::result::Result<T, E>;

/// A request that failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServiceError {
    /// The dispatcher or its ledger refused the request, or failed.
    #[error(transparent)]
    Dispatch(#[from] DispatchError),
    /// Git failed, or the folder is not in a usable repository.
    #[error(transparent)]
    Worktree(#[from] WorktreeError),
    /// The request is malformed. The text says how.
    #[error("{0}")]
    Invalid(String),
    /// A part of the request is past its limit. The text names both.
    #[error("{0}")]
    TooLarge(String),
    /// The request is beyond what the calling run may do.
    #[error("{0}")]
    OutOfReach(String),
    /// A wait names a group that has no task, as a typing mistake would.
    #[error("no task is in group `{0}`")]
    NoSuchGroup(String),
    /// A task needs a worktree, and the service has no folder for them.
    #[error("this server was given no folder for worktrees")]
    WorktreesOff,
    /// The task has no worktree to show or merge.
    #[error("task {0} has no worktree: it was added without --worktree")]
    NoWorktree(TaskId),
    /// The task's work has landed already.
    #[error("task {task} is done: {place}")]
    #[non_exhaustive]
    Landed {
        /// The task.
        task: TaskId,
        /// Where its work is.
        place: worktrees::Place,
    },
    /// A workflow was approved or rejected while none of its gates was waiting.
    #[error("task {task} is {status}, and has no gate waiting")]
    #[non_exhaustive]
    NoGate {
        /// The workflow.
        task: TaskId,
        /// Its status.
        status: Status,
    },
    /// A workflow was approved or rejected while more than one of its gates was waiting.
    #[error("task {task} has several gates waiting; name one of {}", list(gates))]
    #[non_exhaustive]
    SeveralGates {
        /// The workflow.
        task: TaskId,
        /// The gates that wait.
        gates: Vec<TaskId>,
    },
    /// A task was answered, and there is not exactly one open question below it.
    #[error("task {task} has {}", if questions.is_empty() { "no open question".into() } else { format!("several open questions; name one of {}", list(questions)) })]
    #[non_exhaustive]
    NotOneQuestion {
        /// The task.
        task: TaskId,
        /// The questions that are open below it.
        questions: Vec<TaskId>,
    },
    /// A backup was not written. The text says why.
    #[error("{0}")]
    NotWritten(String),
    /// A restore was refused, since a run may still be alive. The text names the run.
    #[error("{0}")]
    StillRunning(String),
    /// A file, a folder or a thread of the service itself failed. The text says which.
    #[error("{0}")]
    System(String),
}

impl ServiceError {
    pub(crate) fn invalid(fault: impl Display) -> Self {
        Self::Invalid(fault.to_string())
    }

    /// For `map_err`: says what could not be done, then why.
    pub(crate) fn cannot<E: Display>(action: impl Display) -> impl FnOnce(E) -> Self {
        move |cause| Self::System(format!("cannot {action}: {cause}"))
    }
}

impl From<StateError> for ServiceError {
    fn from(error: StateError) -> Self {
        Self::Dispatch(error.into())
    }
}

impl From<Refusal> for ServiceError {
    fn from(refusal: Refusal) -> Self {
        Self::Dispatch(refusal.into())
    }
}

fn list(tasks: &[TaskId]) -> String {
    tasks.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}
