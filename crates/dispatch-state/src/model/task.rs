//! The task row.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::rules::retry::CORRECTIVE_RETRIES;
use crate::{Json, Lane, Moment, Reason, RunId, Status, TaskId, Timestamp, Version, Watched};

/// A copy of a task's row. Its payload, output and environment are read separately.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Task {
    /// Its id.
    pub id: TaskId,
    /// Goes up with every write to this row. A child's claim is not such a write.
    pub version: Version,
    /// Where it stands.
    pub status: Status,
    /// Why it is blocked or cancelled.
    pub reason: Option<Reason>,
    /// What carries it out.
    pub kind: Kind,
    /// Its name, for people.
    pub title: String,
    /// The task that waits for it.
    pub parent: Option<TaskId>,
    /// How many ancestors it has.
    pub depth: u32,
    /// Its place in its parent's workflow.
    pub step: Option<Step>,
    /// The label that selects it together with others.
    pub group: Option<String>,
    /// Its idempotency key.
    pub key: Option<String>,
    /// The tasks that must be done or skipped before it starts.
    pub after: Vec<TaskId>,
    /// Higher starts first.
    pub priority: i32,
    /// The pool whose slots it runs in; the default pool when absent.
    pub pool: Option<String>,
    /// Whom it is addressed to.
    pub assignee: Option<Assignee>,
    /// The agent that has it: the one addressed, its team's pick, or the worker that claimed it.
    pub agent: Option<String>,
    /// Why its team's router picked that agent.
    pub pick_reason: Option<String>,
    /// Its limits.
    pub policy: Policy,
    /// How many runs it has had.
    pub attempts: u32,
    /// Failures counted against [`Policy::retries`].
    pub failures: u32,
    /// Transient failures, which have a limit of their own.
    #[doc(hidden)]
    pub transient_failures: u32,
    /// Agent sessions that died or overflowed, which have a ladder of their own.
    #[doc(hidden)]
    pub session_failures: u32,
    /// How often it was turned away as the probe of a parked account. Among tasks of one priority,
    /// the least goes first, so that a task that its provider will never take holds up no other.
    #[doc(hidden)]
    pub failed_probes: u32,
    /// How often recovery has put it back in `todo` since an operator last retried it.
    pub recoveries: u32,
    /// Its latest run.
    pub last_run: Option<RunId>,
    /// Its run that is not yet confirmed dead.
    pub live_run: Option<RunId>,
    /// Whether its own work has succeeded, so that only children or a review remain.
    #[doc(hidden)]
    pub succeeded: bool,
    /// Whether its run was lost or superseded, and recovery has not ruled on that yet.
    #[doc(hidden)]
    pub interrupted: bool,
    /// Why its work was sent back, by a reviewer or a failed merge, until it succeeds again.
    pub feedback: Option<Reason>,
    /// Whether it carries out its parent's approval; see [`Txn::merge`](crate::Txn::merge).
    pub merges: bool,
    /// In `todo`, when its back-off ends. In progress, when its external run times out.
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
    /// Its owner, unless that is this task, and the number of its description.
    pub(crate) workspace: Option<(Option<TaskId>, u64)>,
    pub(crate) hold: Option<Hold>,
}

/// A place to work, which one task has for itself and its descendants.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Workspace {
    /// That task.
    pub owner: TaskId,
    /// What a runtime needs to make it.
    pub description: Json,
}

/// What carries a task out.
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
    /// A worker that claims it and reports on it. Its run is never probed or stopped, so heartbeats
    /// are its only signs of life.
    External,
    /// Its steps, which are its children.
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

/// Whom a task is addressed to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Assignee {
    /// This agent.
    Agent(String),
    /// Whichever member this team's router picks.
    Team(String),
}

/// A task's limits.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Policy {
    /// How many failures are retried before it blocks. If absent none is, and its steps go by their
    /// own defaults.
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
}

/// How long a task's run may go without progress.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum StuckAfter {
    /// As long as the watchdog's policy says.
    #[default]
    Default,
    /// For ever.
    Off,
    /// This long, and then it is recovered whatever its kind.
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
    /// Block it: the work may have had effects that must not be repeated unasked.
    Block,
}

/// What a `todo` task is filed under instead of its lane, until that changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Hold {
    Dependency(TaskId),
    PausedGroup,
    /// Only in a lane that agents share. An agent's own lane just stands still.
    PausedAgent,
    /// Its workflow has not started, or has as many steps going as it may.
    Turn(TaskId),
}

impl Workspace {
    /// The workspace of this task.
    pub fn new(owner: TaskId, description: Json) -> Self {
        Self { owner, description }
    }
}

impl Task {
    /// The owner of the [`Workspace`] that it works in: itself, or an ancestor.
    pub fn workspace(&self) -> Option<TaskId> {
        self.workspace.map(|(owner, _)| owner.unwrap_or(self.id))
    }

    /// Whether its agent is now asked only for a split into subtasks.
    #[doc(hidden)]
    pub fn is_splitting(&self) -> bool {
        self.policy.split && self.session_failures > CORRECTIVE_RETRIES
    }

    /// The queue that it waits in when it is ready.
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

    /// Gives it back to its team, if a router picked its agent.
    pub(crate) fn drop_pick(&mut self) {
        if self.pick_reason.take().is_some() {
            self.agent = None;
        }
    }

    /// Whoever claimed the last attempt has no hold on the next, unless it was asked for or picked.
    pub(crate) fn drop_claimant(&mut self) {
        if self.pick_reason.is_none() {
            self.agent = self.assignee.as_ref().and_then(Assignee::agent).map(Into::into);
        }
    }
}

impl Kind {
    /// Its name in JSON.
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

    /// Whether such a task has runs of its own.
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

    /// The team for `team:NAME`, and otherwise the agent of that name.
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
    /// The step with this id.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), item: None }
    }

    /// One item of the map step with this id.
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
