//! The ways that the rules say no.

use crate::{Kind, Pause, RunEnd, RunId, Status, TaskId};

/// A request that the rules do not allow.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// No task has this id.
    #[error("there is no task {0}")]
    NoSuchTask(TaskId),
    /// No run has this id.
    #[error("there is no run {0}")]
    NoSuchRun(RunId),
    /// The token was never issued by this ledger.
    #[error("that token belongs to no run")]
    BadToken,
    /// The run no longer holds its claim.
    #[error("run {0} has already ended as {end}, so its report changes nothing", end = .1.name())]
    RunEnded(RunId, RunEnd),
    /// The task's status does not allow the action.
    #[error("task {task} is {status}, so it cannot be {action}")]
    WrongStatus {
        /// The task.
        task: TaskId,
        /// Its status.
        status: Status,
        /// What was asked, as in "claimed".
        action: &'static str,
    },
    /// The task's kind does not allow the action.
    #[error("task {task} is of kind `{kind}`, so it cannot be {action}")]
    WrongKind {
        /// The task.
        task: TaskId,
        /// Its kind.
        kind: Kind,
        /// What was asked, as in "claimed".
        action: &'static str,
    },
    /// The task has a run that is not confirmed dead.
    #[error("task {0} is still occupied by run {1}")]
    StillLive(TaskId, RunId),
    /// The first task comes after the second, which is not done.
    #[error("task {0} waits for task {1}")]
    DependencyUnmet(TaskId, TaskId),
    /// The task's back-off has not ended.
    #[error("task {0} is backing off after a failure; `retry` starts it now")]
    BackingOff(TaskId),
    /// The first task is a step of the second, which has not started or is at its `max_parallel`.
    #[error("task {0} waits for its turn in task {1}")]
    AwaitsTurn(TaskId, TaskId),
    /// The first task stood for a step that a rewind has given to the second.
    #[error("task {0} was replaced by task {1} when its workflow was rewound")]
    Replaced(TaskId, TaskId),
    /// A pause holds the task back.
    #[error("{0} is paused")]
    Paused(Pause),
    /// This account is parked, and wants no probe now.
    #[error("account `{0}` is parked")]
    Parked(String),
    /// The task has no workspace of its own.
    #[error("task {0} has no worktree of its own, so there is nothing to merge")]
    NoWorkspace(TaskId),
    /// The task is a merge that its parent no longer waits for.
    #[error("task {0} is a merge that was called off; approve its parent again")]
    MergeCalledOff(TaskId),
    /// The task has no run that is out of reach.
    #[error("task {0} has no run that is out of reach; `cancel` stops one that can be reached")]
    NotInDoubt(TaskId),
    /// This run occupies the slot.
    #[error("that slot is occupied by run {0}")]
    SlotTaken(RunId),
    /// An ended task can have no open child.
    #[error("the parent, task {0}, is {1}; reopen it first")]
    ParentEnded(TaskId, Status),
    /// The task has this many children that have not ended.
    #[error("task {0} still has open children ({1})")]
    OpenChildren(TaskId, u64),
    /// The new task would come after the first task, which waits for its parent, the second.
    #[error(
        "that would be a cycle: task {0} cannot finish before task {1}, which would wait for the new task"
    )]
    Cycle(TaskId, TaskId),
    /// No schedule has this name.
    #[error("there is no schedule `{0}`")]
    NoSuchSchedule(String),
    /// A schedule has this name already.
    #[error("there is a schedule `{0}` already; remove it, or ask to replace it")]
    ScheduleExists(String),
    /// A schedule's name is not up to this many of the characters allowed.
    #[error(
        "a schedule's name is 1 to {0} ASCII letters, digits, `_`, `-` and `.`, and starts with a letter or digit"
    )]
    BadScheduleName(usize),
    /// A schedule could not work, for this reason.
    #[error("that cannot be a schedule: {0}")]
    Unschedulable(&'static str),
    /// A batch has no tasks.
    #[error("the batch is empty")]
    EmptyBatch,
    /// A name is empty, too long, or holds a control character.
    #[error("the {field} must be 1 to {limit} bytes long, with no control characters")]
    BadName {
        /// Which name.
        field: &'static str,
        /// Its greatest length.
        limit: usize,
    },
    /// Something is past its limit.
    #[error("too many {what}: the limit is {limit}")]
    OverLimit {
        /// What is counted.
        what: &'static str,
        /// The most allowed.
        limit: usize,
    },
}

impl Refusal {
    pub(crate) fn check_limit(what: &'static str, count: usize, limit: usize) -> Result<(), Self> {
        if count > limit {
            return Err(Self::OverLimit { what, limit });
        }
        Ok(())
    }
}
