//! The task row.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::encoding::since;
use crate::rules::retry::CORRECTIVE_RETRIES;
use crate::{
    BackOff, EventId, Json, Lane, Limit, Moment, Reason, RunId, Status, TaskId, Timestamp, Version,
    Wake, Watched,
};

/// A task, as a copy of its row. Its payload, output and environment are read separately.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Task {
    /// The task's id.
    pub id: TaskId,
    /// Goes up with every write to this row. A child's claim is not such a write.
    pub version: Version,
    /// The task's status.
    pub status: Status,
    /// Why it is blocked or cancelled.
    pub reason: Option<Reason>,
    /// The task's kind, which says what carries it out.
    pub kind: Kind,
    /// A name for people to read.
    pub title: String,
    /// The parent task, which waits for this one.
    pub parent: Option<TaskId>,
    /// How many ancestors it has.
    pub depth: u32,
    /// Its place in its parent's workflow.
    pub step: Option<Step>,
    /// A label that selects the task together with others.
    pub group: Option<String>,
    /// Its idempotency key.
    pub key: Option<String>,
    /// The tasks that must be done or skipped before it starts.
    pub after: Vec<TaskId>,
    /// Higher starts first.
    pub priority: i32,
    /// The pool whose slots it runs in; the default pool when absent.
    pub pool: Option<String>,
    /// The agent or team that it is addressed to.
    pub assignee: Option<Assignee>,
    /// Its current agent: the one addressed, its team's pick, or the worker that claimed it.
    pub agent: Option<String>,
    /// Why its team's router picked that agent.
    pub pick_reason: Option<String>,
    /// Its retries, timeout and other limits.
    pub policy: Policy,
    /// How many runs it has had.
    pub attempts: u32,
    /// Failures counted against [`Policy::retries`].
    pub failures: u32,
    /// Transient failures, which have a limit of their own.
    #[doc(hidden)]
    pub transient_failures: u32,
    /// Agent sessions that died or overflowed, which have a retry limit of their own.
    #[doc(hidden)]
    pub session_failures: u32,
    /// How often the provider refused it as the trial run of a parked account. Among tasks of one
    /// priority the lowest count goes first, so that a task that will always be refused holds up no
    /// other.
    #[doc(hidden)]
    pub failed_trials: u32,
    /// How often recovery has put it back in `todo` since an operator last retried it.
    pub recoveries: u32,
    /// Its latest run.
    pub last_run: Option<RunId>,
    /// Its run that is not yet confirmed dead.
    pub live_run: Option<RunId>,
    /// True if its own work has succeeded, so that only children or a review remain.
    #[doc(hidden)]
    pub succeeded: bool,
    /// True if its run was lost or superseded, and recovery has not yet decided what to do.
    #[doc(hidden)]
    pub interrupted: bool,
    /// Why its work was sent back, by a reviewer or a failed merge, until it succeeds again.
    pub feedback: Option<Reason>,
    /// True if this task merges its approved parent's work. See [`Txn::merge`](crate::Txn::merge).
    pub merges: bool,
    /// In `todo`, when its back-off ends. In progress, when its external run or its workflow times out.
    #[doc(hidden)]
    pub timer: Option<Watched>,
    /// When it was submitted.
    pub created_at: Timestamp,
    /// When it first started.
    pub started_at: Option<Timestamp>,
    /// When it ended.
    pub ended_at: Option<Timestamp>,
    /// When this row was last written.
    pub changed: Moment,
    pub(crate) environment: Option<u64>,
    /// The workspace's owner, unless that is this task, and the blob with its description.
    pub(crate) workspace: Option<(Option<TaskId>, u64)>,
    pub(crate) hold: Option<Hold>,
    /// The tasks whose work its own workspace starts from. It cannot land before they do.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub builds_on: Vec<TaskId>,
    /// The one of its dependencies that need only be in review.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub on: Option<TaskId>,
    /// True if a merge has landed the work of its latest run.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub landed: bool,
    /// True while it is approved, and waits for its merge.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub merging: bool,
    /// The task whose run submitted it, or added its schedule.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub made_by: Option<TaskId>,
    /// True if its environment is encrypted, and indexed as needed.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub(crate) is_sealed: bool,
    /// When it was given a new environment, if that was after its end.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub(crate) refreshed_at: Option<Timestamp>,
    /// The variables that its submitter set by name. These names outlast its environment.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub(crate) named_variables: Box<[std::ffi::OsString]>,
    /// The time before which it does not start.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub not_before: Option<Timestamp>,
    /// For a handler that is between two runs of one piece of work, what it waits for. It keeps its
    /// limits meanwhile.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub suspension: Option<Box<Wake>>,
    /// No other task with this key is added while this one is open.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub unique: Option<String>,
    /// True if its parent's recorded steps name it, so that a later run of the parent rejoins it.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub is_spawned: bool,
    /// True if the task has failed and its parent has been told. The parent can then finish without
    /// it.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub is_written_off: bool,
    /// True for a gate that takes an answer in words.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub is_question: bool,
    /// It starts after the tasks of this group, up to the one with this id.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub after_group: Option<(String, TaskId)>,
    /// The task's latest run at the time when its work was last edited. Later runs reuse nothing
    /// from that run or an earlier one.
    #[doc(hidden)]
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub fresh_after: Option<RunId>,
    /// True if it has been given a [note](crate::View::notes) since it last succeeded.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub(crate) has_notes: bool,
    /// The event of its latest note.
    #[doc(hidden)]
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub noted: Option<EventId>,
    /// Its live run has been given the notes up to this event.
    #[doc(hidden)]
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub heard: Option<EventId>,
    /// True if a run has succeeded, and the next is to go on from there with the notes that it missed.
    #[doc(hidden)]
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub has_another_turn: bool,
    /// True for a step that was edited apart from its workflow. Only a corrected file undoes that.
    #[doc(hidden)]
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub has_its_own_edit: bool,
    /// For a workflow that is tearing down, the reason with which it will then be cancelled.
    #[doc(hidden)]
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub cancelling: Option<Box<Reason>>,
}

/// A place to work, such as a git worktree, that a task shares with its descendants.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Workspace {
    /// The task that owns it.
    pub owner: TaskId,
    /// What a runtime needs to create it.
    pub description: Json,
    /// The workspaces that it [builds on](Task::builds_on). Their own are not listed.
    pub below: Vec<Workspace>,
}

/// The kinds of task, by what carries the task out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// A program.
    Command,
    /// An agent, given a prompt.
    Prompt,
    /// A function in the process that has the ledger open.
    Handler,
    /// An outside worker, which claims the task and reports on it. Its run is never probed or
    /// stopped, so heartbeats are its only signs of life.
    External,
    /// The workflow's steps, which are its children.
    Workflow,
    /// A person, who approves or rejects it.
    Gate,
}

/// A task's place in its parent's workflow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Step {
    /// The step's id in the workflow file.
    pub name: String,
    /// For a child of a map, its item's place in the list, from 0.
    pub item: Option<u32>,
}

/// The agent or team that a task is addressed to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Assignee {
    /// This agent.
    Agent(String),
    /// Whichever member this team's router picks.
    Team(String),
}

/// A task's retries, timeout and other limits.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Policy {
    /// How many failures are retried before the task blocks. With `None` none is, and a workflow's
    /// steps use their own defaults.
    pub retries: Option<u32>,
    /// How long one run may take.
    pub timeout: Option<Duration>,
    /// How long a run may go without progress.
    pub stuck_after: StuckAfter,
    /// What happens when a run is lost or superseded.
    pub on_lost: OnLost,
    /// Whether success leads to `review` instead of `done`.
    pub review: bool,
    /// Whether an agent whose session fails twice is asked to split the work into subtasks.
    pub split: bool,
    /// How many of its steps may be in progress or in review at once.
    pub max_parallel: Option<u32>,
    /// The limits that its runs count against, beside their pool's slots.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub limits: Vec<Limit>,
    /// True if its workflow goes on when it fails.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub optional: bool,
    /// How long it waits before each retry, unless that is the default.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub back_off: Option<BackOff>,
    /// How many of its pool's slots a run takes, unless that is one.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub slots: Option<u32>,
    /// It does not start while this many tasks of its group are blocked.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub max_failures: Option<u32>,
    /// How many bytes of memory a run needs free to start, and may use.
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    pub memory: Option<u64>,
}

/// How long a task's run may go without progress.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum StuckAfter {
    /// As long as the watchdog's policy says.
    #[default]
    Default,
    /// There is no limit.
    Off,
    /// After this long the task is recovered, whatever its kind.
    After(Duration),
}

/// What happens to a task whose run vanished or was stopped as stuck.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnLost {
    /// Run it again.
    #[default]
    Retry,
    /// Block it, because the work may have had effects that must not be repeated automatically.
    Block,
}

/// Why a `todo` task is in the `held` index instead of its lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Hold {
    Dependency(TaskId),
    PausedGroup,
    PausedAgent,
    /// Its workflow has not started, or has as many steps going as it may.
    Turn(TaskId),
    /// The limit at this place in its list is reached. The task, if any, is an ancestor that may
    /// lend it, or the task itself if it has lent its own.
    Limit(usize, Option<TaskId>),
    /// The dispatcher has nothing that runs its kind of task.
    NoRuntime,
    /// Its group has [too many](Policy::max_failures) blocked tasks.
    Failures,
}

impl Workspace {
    /// Creates a workspace that `owner` owns.
    pub fn new(owner: TaskId, description: Json) -> Self {
        Self { owner, description, below: Vec::new() }
    }
}

impl Task {
    /// Returns the owner of the task's [`Workspace`]: the task itself, or an ancestor.
    pub fn workspace(&self) -> Option<TaskId> {
        self.workspace.map(|(owner, _)| owner.unwrap_or(self.id))
    }

    /// True if `other`, one of this task's dependencies, is far enough for it to start.
    #[doc(hidden)]
    pub fn can_follow(&self, other: &Task) -> bool {
        let has_work_to_show =
            other.status == Status::Review || other.merging || other.has_failed_to_merge();
        other.status.satisfies_dependents() || (self.on == Some(other.id) && has_work_to_show)
    }

    /// True if the task's agent is now asked only to split the work into subtasks.
    #[doc(hidden)]
    pub fn is_splitting(&self) -> bool {
        self.policy.split && self.session_failures > CORRECTIVE_RETRIES
    }

    /// Returns how many of its pool's slots a run takes.
    pub fn slots(&self) -> u32 {
        self.policy.slots.unwrap_or(1).max(1)
    }

    /// Returns the name of the schedule that added it.
    pub fn schedule(&self) -> Option<&str> {
        Some(self.key.as_ref()?.strip_prefix(crate::Schedule::PREFIX)?.split_once('@')?.0)
    }

    /// Returns the queue that the task waits in when it is ready.
    pub fn lane(&self) -> Lane {
        match self.kind {
            Kind::Workflow | Kind::Gate => Lane::Coordinator,
            Kind::External => Lane::External,
            Kind::Command | Kind::Prompt | Kind::Handler => Lane::Pool {
                pool: self.pool.clone(),
                assignee: self.agent.clone().map(Assignee::Agent).or_else(|| self.assignee.clone()),
            },
        }
    }

    /// True if it has ended or is blocked, and its last run is dead, so that a join of it returns.
    #[doc(hidden)]
    pub fn is_joinable(&self) -> bool {
        self.status.is_at_rest() && self.live_run.is_none()
    }

    /// Returns the time by the calendar at which a `todo` task is to be looked at again.
    pub(crate) fn alarm(&self) -> Option<Timestamp> {
        self.not_before.or(self.suspension.as_ref().and_then(|wake| wake.at))
    }

    /// True if it is suspended, and what it waits for has not come.
    pub(crate) fn is_asleep(&self) -> bool {
        self.suspension.as_ref().is_some_and(|wake| !wake.is_due())
    }

    /// Lists the keys of its limits on runs at once.
    pub(crate) fn held_keys(&self) -> impl Iterator<Item = &String> {
        self.policy.limits.iter().filter(|limit| limit.at_once.is_some()).map(|limit| &limit.key)
    }

    /// True if it counts against its limits with no run: as a suspended handler, or a workflow under way.
    pub(crate) fn holds_limits_itself(&self) -> bool {
        self.suspension.is_some()
            || (self.kind == Kind::Workflow && self.status == Status::InProgress)
    }

    /// True if it was cancelled while its parent still needed its work. A workflow and a merge have
    /// rules of their own for that.
    pub(crate) fn is_missed_by_its_parent(&self) -> bool {
        self.status == Status::Cancelled
            && self.step.is_none()
            && !self.merges
            && !self.is_written_off
            && !matches!(self.reason, Some(Reason::Withdrawn { .. } | Reason::Abandoned { .. }))
    }

    /// True for a workflow that is being cancelled, unless its tear-down has failed.
    #[doc(hidden)]
    pub fn is_tearing_down(&self) -> bool {
        self.cancelling.is_some() && self.status != Status::Blocked
    }

    /// Returns the reason for cancelling it, if a run of the task `caller` or else a person asks.
    #[doc(hidden)]
    pub fn reason_to_cancel(&self, caller: Option<TaskId>) -> Reason {
        let by_parent = caller.filter(|_| caller == self.parent);
        by_parent.map_or(Reason::Operator, |by| Reason::Withdrawn { by })
    }

    /// Gives the task back to its team, if a router picked its agent.
    pub(crate) fn drop_pick(&mut self) {
        if self.pick_reason.take().is_some() {
            self.agent = None;
        }
    }

    /// Forgets the agent that claimed the last attempt, unless it was addressed or picked.
    pub(crate) fn drop_claimant(&mut self) {
        if self.pick_reason.is_none() {
            self.agent = self.assignee.as_ref().and_then(Assignee::agent).map(Into::into);
        }
    }
}

impl Kind {
    /// Returns the name used in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Command => "command",
            Self::Prompt => "prompt",
            Self::Handler => "handler",
            Self::External => "external",
            Self::Workflow => "workflow",
            Self::Gate => "gate",
        }
    }

    /// True if a task of this kind has runs of its own.
    pub fn has_runs(self) -> bool {
        !matches!(self, Self::Workflow | Self::Gate)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Assignee {
    pub(crate) fn agent(&self) -> Option<&str> {
        if let Self::Agent(agent) = self { Some(agent) } else { None }
    }

    /// Parses `team:NAME` as a team, and any other text as an agent's name.
    pub fn from_address(address: &str) -> Self {
        address
            .strip_prefix("team:")
            .map_or_else(|| Self::Agent(address.into()), |team| Self::Team(team.into()))
    }
}

impl fmt::Display for Assignee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Agent(agent) => f.write_str(agent),
            Self::Team(team) => write!(f, "team:{team}"),
        }
    }
}

impl Step {
    /// Creates a step with this id.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), item: None }
    }

    /// Creates one item of the map step with this id.
    pub fn item(name: impl Into<String>, item: u32) -> Self {
        Self { name: name.into(), item: Some(item) }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.item {
            Some(item) => write!(f, "{}[{item}]", self.name),
            None => f.write_str(&self.name),
        }
    }
}
