//! The errors for requests that the rules do not allow.

use crate::{Kind, Pause, RunEnd, RunId, Status, Task, TaskId, Timestamp};

/// A request that the rules do not allow. The text in its fields is for people, and may change.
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
    #[error("run {run} has already ended as {}, so its report changes nothing", end.name())]
    #[non_exhaustive]
    RunEnded {
        /// The run.
        run: RunId,
        /// How the run ended.
        end: RunEnd,
    },
    /// The task's status does not allow the action.
    #[error("task {task} is {status}, so it cannot be {action}")]
    #[non_exhaustive]
    WrongStatus {
        /// The task.
        task: TaskId,
        /// The task's status.
        status: Status,
        /// The refused action, such as "claimed".
        action: &'static str,
    },
    /// The task's kind does not allow the action.
    #[error("task {task} is of kind `{kind}`, so it cannot be {action}")]
    #[non_exhaustive]
    WrongKind {
        /// The task.
        task: TaskId,
        /// The task's kind.
        kind: Kind,
        /// The refused action, such as "claimed".
        action: &'static str,
    },
    /// The task has a run that is not confirmed dead.
    #[error("task {task} is still occupied by run {run}")]
    #[non_exhaustive]
    StillLive {
        /// The task.
        task: TaskId,
        /// The live run.
        run: RunId,
    },
    /// The task depends on one that is not done.
    #[error("task {task} waits for task {dependency}")]
    #[non_exhaustive]
    DependencyUnmet {
        /// The task.
        task: TaskId,
        /// The dependency.
        dependency: TaskId,
    },
    /// The task's back-off has not ended.
    #[error("task {0} is backing off after a failure; `retry` starts it now")]
    BackingOff(TaskId),
    /// The step's workflow has not started, or is at its `max_parallel`.
    #[error("task {task} waits for its turn in task {workflow}")]
    #[non_exhaustive]
    AwaitsTurn {
        /// The step.
        task: TaskId,
        /// Its workflow.
        workflow: TaskId,
    },
    /// A rewind of the workflow has replaced this step's task with another.
    #[error("task {task} was replaced by task {by} when its workflow was rewound")]
    #[non_exhaustive]
    Replaced {
        /// The task.
        task: TaskId,
        /// The task that replaced it.
        by: TaskId,
    },
    /// A pause holds the task back.
    #[error("{0} is paused")]
    Paused(Pause),
    /// This account is parked, and no trial run may start now.
    #[error("account `{0}` is parked")]
    Parked(String),
    /// The task has no workspace of its own.
    #[error("task {0} has no worktree of its own, so there is nothing to merge")]
    NoWorkspace(TaskId),
    /// The task is a merge that its parent no longer waits for.
    #[error("task {0} is a merge that has failed or was called off; approve its parent again")]
    MergeCalledOff(TaskId),
    /// The task has no unreachable run.
    #[error("task {0} has no run that is out of reach; `cancel` stops one that can be reached")]
    NotInDoubt(TaskId),
    /// This run occupies the slot.
    #[error("that slot is occupied by run {0}")]
    SlotTaken(RunId),
    /// An ended task can have no open child.
    #[error("the parent, task {parent}, is {status}; reopen it first")]
    #[non_exhaustive]
    ParentEnded {
        /// The ended task.
        parent: TaskId,
        /// The ended task's status.
        status: Status,
    },
    /// The task has children that have not ended.
    #[error("task {task} still has open children ({open})")]
    #[non_exhaustive]
    OpenChildren {
        /// The task.
        task: TaskId,
        /// How many children are open.
        open: u64,
    },
    /// The new task would depend on one that waits for the new task's parent.
    #[error(
        "that would be a cycle: task {dependency} cannot finish before task {parent}, which would wait for the new task"
    )]
    #[non_exhaustive]
    Cycle {
        /// The dependency that closes the cycle.
        dependency: TaskId,
        /// The new task's parent.
        parent: TaskId,
    },
    /// No schedule has this name.
    #[error("there is no schedule `{0}`")]
    NoSuchSchedule(String),
    /// A schedule has this name already.
    #[error("there is a schedule `{0}` already; remove it, or ask to replace it")]
    ScheduleExists(String),
    /// A schedule's name is empty, too long, or has a character that is not allowed.
    #[error(
        "a schedule's name is 1 to {limit} ASCII letters, digits, `_`, `-` and `.`, and starts with a letter or digit"
    )]
    #[non_exhaustive]
    BadScheduleName {
        /// The greatest length of a name.
        limit: usize,
    },
    /// A schedule could not work, for this reason.
    #[error("that cannot be a schedule: {0}")]
    Unschedulable(&'static str),
    /// A batch has no tasks.
    #[error("the batch is empty")]
    EmptyBatch,
    /// A name is empty, too long, or holds a control character.
    #[error("the {field} must be 1 to {limit} bytes long, with no control characters")]
    #[non_exhaustive]
    BadName {
        /// The field that holds the name.
        field: &'static str,
        /// The greatest length of a name.
        limit: usize,
    },
    /// A size or a count is over its limit.
    #[error("too many {what}: the limit is {limit}")]
    #[non_exhaustive]
    OverLimit {
        /// What is counted.
        what: &'static str,
        /// The most allowed.
        limit: usize,
    },
    /// One of the task's limits is reached.
    #[error("the limit `{key}` is reached, by task {holder}")]
    #[non_exhaustive]
    LimitReached {
        /// The limit's key.
        key: String,
        /// A task that counts against it.
        holder: TaskId,
    },
    /// The work of this task is being landed, which cannot be called off.
    #[error("task {0} has passed its check and is being merged, which can no longer be called off")]
    Landing(TaskId),
    /// The task builds on one that is not approved.
    #[error(
        "task {task} builds on task {below}, which is not approved ({status}); approve that first, or run `dogwatch move {below} skipped` to go on without its work"
    )]
    #[non_exhaustive]
    BelowNotApproved {
        /// The task.
        task: TaskId,
        /// The task that it builds on.
        below: TaskId,
        /// That task's status.
        status: Status,
    },
    /// This task has been written since the version that the request names.
    #[error("task {0} has changed since it was shown; look at it again")]
    Changed(TaskId),
    /// The task's environment was erased after it ended.
    #[error(
        "the environment of task {0} was erased after it ended; add `--refresh-env` to give it yours"
    )]
    EnvironmentErased(TaskId),
    /// A variable that the task was given by name has been erased, and its new environment lacks it.
    #[error(
        "task {task} was submitted with `--env {name}`, whose value has been erased; set {name} for this command"
    )]
    #[non_exhaustive]
    VariableErased {
        /// The task.
        task: TaskId,
        /// The variable.
        name: String,
    },
    /// A run asked to judge or change work that it has an interest in.
    #[error(
        "a run of task {by} cannot approve, reject, move or edit task {task}, since its own work depends on that"
    )]
    #[non_exhaustive]
    OwnWork {
        /// The task.
        task: TaskId,
        /// The task whose run asked.
        by: TaskId,
    },
    /// The children of this task are still being cancelled or retried.
    #[error("the children of task {0} are still being cancelled or retried")]
    Cascading(TaskId),
    /// The task's time has not come.
    #[error("task {task} is to start later; `retry` starts it now")]
    #[non_exhaustive]
    NotYet {
        /// The task.
        task: TaskId,
        /// Its time.
        until: Timestamp,
    },
    /// The task's handler waits for a time, a child or a signal.
    #[error("task {0} is suspended")]
    Suspended(TaskId),
    /// The limit with this key has had as many attempts as its period allows.
    #[error("the rate limit `{0}` is reached")]
    RateReached(String),
    /// Another open task has the task's unique key.
    #[error("task {task} cannot be reopened while task {other}, which has its unique key, is open")]
    #[non_exhaustive]
    NotUnique {
        /// The task.
        task: TaskId,
        /// The open one.
        other: TaskId,
    },
    /// The task is a question, and was approved.
    #[error("task {0} is a question; give it an answer, with `dogwatch answer {0} TEXT`")]
    NeedsAnAnswer(TaskId),
    /// The question or its answer is malformed, for this reason.
    #[error("{0}")]
    BadQuestion(String),
    /// A batch has a unique key.
    #[error("the tasks of a batch cannot share a unique key")]
    UniqueBatch,
    /// The task's group has as many blocked tasks as it allows.
    #[error("group `{group}` has {blocked} blocked tasks")]
    #[non_exhaustive]
    TooManyFailures {
        /// The group.
        group: String,
        /// How many of its tasks are blocked.
        blocked: u64,
    },
    /// The task cannot be edited in this way.
    #[error("task {task} is left as it was: {why}")]
    #[non_exhaustive]
    Uneditable {
        /// The task.
        task: TaskId,
        /// Why not, and what to do.
        why: String,
    },
    /// A message came too late for a task's agent.
    #[error(
        "the agent of task {0} has finished; to have it go on, use `reject --retry` or `retry --note`"
    )]
    AgentHasFinished(TaskId),
    /// A schedule was fired by hand, and may not overlap a task of its own.
    #[error("task {0} of that schedule is still going, and its overlap is `skip`")]
    Overlaps(TaskId),
    /// A workflow was to go on without its failed items, and has none.
    #[error("task {0} has no map with failed items; skip a failed step by its own id")]
    NothingToSkip(TaskId),
}

impl Task {
    #[doc(hidden)]
    pub fn wrong_status(&self, action: &'static str) -> Refusal {
        Refusal::WrongStatus { task: self.id, status: self.status, action }
    }

    /// Returns the refusal of an edit to this task.
    pub fn uneditable(&self, why: impl std::fmt::Display) -> Refusal {
        Refusal::Uneditable { task: self.id, why: why.to_string() }
    }

    /// Returns the refusal of an action that this task's kind does not allow.
    #[doc(hidden)]
    pub fn wrong_kind(&self, action: &'static str) -> Refusal {
        Refusal::WrongKind { task: self.id, kind: self.kind, action }
    }
}

impl Refusal {
    /// True if it refuses a claim only for now, so that the same claim may succeed later.
    #[doc(hidden)]
    pub fn is_a_wait(&self) -> bool {
        matches!(
            self,
            Self::StillLive { .. }
                | Self::AwaitsTurn { .. }
                | Self::DependencyUnmet { .. }
                | Self::BackingOff(_)
                | Self::Parked(_)
                | Self::Paused(_)
                | Self::SlotTaken(_)
                | Self::Cascading(_)
                | Self::NotYet { .. }
                | Self::Suspended(_)
                | Self::RateReached(_)
                | Self::TooManyFailures { .. }
                | Self::LimitReached { .. }
        )
    }

    /// Returns the refusal of a request from a run that has ended.
    #[doc(hidden)]
    pub fn run_ended(run: RunId, end: RunEnd) -> Self {
        Self::RunEnded { run, end }
    }

    pub(crate) fn check_limit(what: &'static str, count: usize, limit: usize) -> Result<(), Self> {
        if count > limit {
            return Err(Self::OverLimit { what, limit });
        }
        Ok(())
    }
}
