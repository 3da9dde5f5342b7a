//! Why a dispatcher turns a request down.

use dispatch_state::{Failure, Kind, Refusal, StateError, TaskId};
use topology::WorkflowError;
use topology::definition::closest_name;

use crate::Cause;

/// A request that failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DispatchError {
    /// The ledger refused it, or failed.
    #[error(transparent)]
    State(#[from] StateError),
    /// It names something that is not in the settings.
    #[error("{what} `{name}` is not configured{}", suggestion.as_ref().map_or(String::new(), |known| format!("; did you mean `{known}`?")))]
    #[non_exhaustive]
    Unknown {
        /// What sort of thing, as in "pool".
        what: &'static str,
        /// The name given.
        name: String,
        /// The known name that is most like it.
        suggestion: Option<String>,
    },
    /// A workflow's files or inputs are wrong.
    #[error(transparent)]
    Workflow(#[from] WorkflowError),
    /// A run reported an output that its step does not accept. It may report again.
    #[error(transparent)]
    BadOutput(Failure),
    /// This dispatcher was given no runtime for that kind of task.
    #[error("this dispatcher has no runtime for tasks of kind `{0}`")]
    NoRuntime(Kind),
    /// This dispatcher was given no remote runtime for that kind of task.
    #[error("this dispatcher cannot run tasks of kind `{0}` on other machines")]
    NoRemoteRuntime(Kind),
    /// A task with a worktree names this pool, which is remote.
    #[error(
        "pool `{0}` runs on other machines, and a worktree is on this one; use a local pool, or have the task clone the repository"
    )]
    WorktreeIsLocal(String),
    /// A run tried to report success on a task whose check has not run.
    #[error("task {0} has a check, so it cannot be completed by a report; exit 0 instead")]
    Unchecked(TaskId),
    /// A run asked to wait for a task that waits for that run.
    #[error("a run cannot wait for task {0}, which waits for that run")]
    WaitsForItself(TaskId),
    /// A runtime could not answer a message from its other end.
    #[error("{message}")]
    #[non_exhaustive]
    Unanswered {
        /// The kind of the runtime's error.
        kind: std::io::ErrorKind,
        /// What it said.
        message: String,
    },
    /// The task whose output was wanted is not done, and will not be by itself.
    #[error("task {task} has no output: {cause}")]
    #[non_exhaustive]
    NotDone {
        /// The task.
        task: TaskId,
        /// How it ended, or what it waits for.
        cause: Box<Cause>,
    },
    /// The task's output is not of the type that was asked for.
    #[error("the output of task {task} is not what was expected: {fault}")]
    #[non_exhaustive]
    UnexpectedOutput {
        /// The task.
        task: TaskId,
        /// How it differs.
        fault: String,
    },
    /// A question has ended with no answer.
    #[error("the question, task {question}, was not answered: {cause}")]
    #[non_exhaustive]
    Unanswerable {
        /// The question's task.
        question: TaskId,
        /// How it ended.
        cause: Box<Cause>,
    },
    /// A value cannot be written as JSON, for this reason.
    #[error("the value cannot be written as JSON: {0}")]
    NotJson(String),
    /// A task takes more slots than its pool has.
    #[error("it takes {needs} slots, and its pool has {slots}")]
    #[non_exhaustive]
    TooFewSlots {
        /// How many it takes.
        needs: u32,
        /// The pool's size.
        slots: u32,
    },
    /// A task's share of memory is more than all runs may have together.
    #[error(
        "it needs {needs} of memory, and all tasks together may have {budget}; ask for less, or raise `memory` under `[dispatch]`"
    )]
    #[non_exhaustive]
    TooLittleMemory {
        /// Its share.
        needs: runtime::Size,
        /// The limit on all shares.
        budget: runtime::Size,
    },
    /// A confined run has added a prompt for this agent or team, which its sandbox does not allow.
    #[error(
        "a task in a sandbox may add prompts only for its own agent; `--allow-agent {0}` would allow this one"
    )]
    AgentNotAllowed(String),
    /// The settings cannot work. The text names the field.
    #[error("bad settings: {0}")]
    BadSettings(String),
    /// One of the dispatcher's own loops panicked with this message, so it has stopped.
    #[error("the dispatcher has stopped after a panic: {0}")]
    Panicked(String),
    /// A run's log exists and cannot be read.
    #[error("cannot read the log: {0}")]
    Log(String),
}

impl DispatchError {
    pub(crate) fn unknown<'a>(
        what: &'static str,
        name: &str,
        known: impl IntoIterator<Item = &'a String>,
    ) -> Self {
        let suggestion =
            closest_name(name, known.into_iter().map(String::as_str)).map(str::to_owned);
        Self::Unknown { what, name: name.to_owned(), suggestion }
    }
}

impl From<Refusal> for DispatchError {
    fn from(refusal: Refusal) -> Self {
        Self::State(refusal.into())
    }
}
