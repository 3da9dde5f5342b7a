//! Why a task is where it is. Every open task is running, or waits for one of these causes.

use std::fmt;
use std::time::Duration;

use dispatch_state::{
    Assignee, Finding, Kind, Moment, Park, Pause, Reason, Refusal, RunId, StateError, Status, Task,
    TaskId, Timestamp, View, Wake,
};
use runtime::{Delay, Size};

use crate::Overspent;

/// How far a place in a queue is counted.
pub(crate) const MAX_AHEAD: u32 = 1000;

/// What a task is doing, or waiting for. `Display` describes it for a person.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// It has ended.
    #[non_exhaustive]
    Ended {
        /// Its status.
        status: Status,
        /// Why, if it was cancelled.
        reason: Option<Reason>,
    },
    /// A run works on it.
    #[non_exhaustive]
    Running {
        /// The run.
        run: RunId,
        /// How long ago it last showed progress.
        quiet: Duration,
    },
    /// Its run waits for another task, which is no progress.
    #[non_exhaustive]
    Waiting {
        /// The run.
        run: RunId,
        /// The first task that it still waits for. If absent, it waits for no task.
        task: Option<TaskId>,
    },
    /// It looks stuck for this reason, and recovery may only alert.
    Alert(Finding),
    /// This run has ended, and is not confirmed dead yet.
    Stopping(RunId),
    /// Its run cannot be probed.
    #[non_exhaustive]
    CannotTell {
        /// The run.
        run: RunId,
        /// What is in the way, for people.
        why: String,
    },
    /// Its run has yet to start, here or on a cluster.
    #[non_exhaustive]
    Delayed {
        /// The run.
        run: RunId,
        /// What it waits for.
        delay: Delay,
    },
    /// It waits for a slot.
    #[non_exhaustive]
    Queued {
        /// The pool; the default one when absent.
        pool: Option<String>,
        /// How many of the pool's slots are in use.
        busy: u32,
        /// How many slots the pool has.
        slots: u32,
        /// How many of them the task takes.
        needs: u32,
        /// How many ready tasks are ahead of it, up to 1,000. Only [`why`](crate::Dispatcher::why) counts them.
        ahead: Option<u32>,
    },
    /// This agent, or every member of this team that is not held back, is at its cap.
    AgentBusy(Assignee),
    /// Its agent's account is parked. For a team, every member is held back.
    #[non_exhaustive]
    Parked {
        /// The account's park.
        park: Park,
        /// When that was read.
        now: Moment,
    },
    /// Its agent has reached a daily budget. For a team, every member is held back.
    OverBudget(Overspent),
    /// It waits for the router of this team.
    Routing(String),
    /// It comes after a task that is not done.
    #[non_exhaustive]
    Dependency {
        /// That task.
        task: TaskId,
        /// Its status.
        status: Status,
    },
    /// It is a step of this workflow, which is not under way or is at its `max_parallel`.
    Turn(TaskId),
    /// One of its limits is reached.
    #[non_exhaustive]
    Limit {
        /// The limit's key.
        key: String,
        /// A task whose run counts against it.
        task: TaskId,
    },
    /// It failed, and is tried again in this long.
    BackOff(Duration),
    /// This pause holds it back.
    Paused(Pause),
    /// The dispatcher is about to stop, and starts nothing more.
    Draining,
    /// It waits for a worker to claim it.
    AwaitingWorker,
    /// It waits for approval.
    Review,
    /// It needs a person, for this reason.
    Blocked(Reason),
    /// It waits for a child.
    #[non_exhaustive]
    Child {
        /// That child.
        task: TaskId,
        /// Its status.
        status: Status,
    },
    /// Nothing works on it.
    #[non_exhaustive]
    Stranded {
        /// About how long it is until recovery rules on it; never if absent.
        left: Option<Duration>,
    },
    /// It is to start no earlier than a time.
    #[non_exhaustive]
    NotYet {
        /// That time.
        until: Timestamp,
        /// How long it is until then.
        left: Duration,
    },
    /// Its handler waits, with no run.
    #[non_exhaustive]
    Suspended {
        /// What will wake it.
        wake: Box<Wake>,
        /// The first of those children that is a question.
        question: Option<TaskId>,
        /// When that was read.
        now: Timestamp,
    },
    /// It is a question, and waits for its answer.
    Question,
    /// The limit with this key has had as many attempts as its period allows.
    Rate(String),
    /// This dispatcher has nothing that runs its kind of task.
    NoRuntime(Kind),
    /// Its group has as many blocked tasks as it allows.
    #[non_exhaustive]
    Failures {
        /// The group.
        group: String,
        /// How many of its tasks are blocked.
        blocked: u64,
    },
    /// It waits for its share of memory. All three are in bytes.
    #[non_exhaustive]
    Memory {
        /// Its share.
        needs: u64,
        /// The shares of the runs that count against it.
        taken: u64,
        /// The limit on all shares.
        budget: u64,
    },
}

impl Cause {
    /// The name of this kind of cause in JSON, such as `queued`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Ended { .. } => "ended",
            Self::Running { .. } => "running",
            Self::Waiting { .. } => "waiting",
            Self::Alert(_) => "alert",
            Self::Stopping(_) => "stopping",
            Self::CannotTell { .. } => "cannot_tell",
            Self::Delayed { delay: Delay::NoRoom(_), .. } => "no_room",
            Self::Delayed { .. } => "starting",
            Self::Queued { .. } => "queued",
            Self::AgentBusy(_) => "agent_busy",
            Self::Parked { .. } => "parked",
            Self::OverBudget(_) => "over_budget",
            Self::Routing(_) => "routing",
            Self::Dependency { .. } => "dependency",
            Self::Turn(_) => "turn",
            Self::Limit { .. } => "limit",
            Self::BackOff(_) => "back_off",
            Self::Paused(_) => "paused",
            Self::Draining => "draining",
            Self::AwaitingWorker => "awaiting_worker",
            Self::Review => "review",
            Self::Blocked(_) => "blocked",
            Self::Child { .. } => "child",
            Self::Stranded { .. } => "stranded",
            Self::NotYet { .. } => "not_yet",
            Self::Suspended { .. } => "suspended",
            Self::Question => "question",
            Self::Rate(_) => "rate",
            Self::Failures { .. } => "failures",
            Self::Memory { .. } => "memory",
            Self::NoRuntime(_) => "no_runtime",
        }
    }

    /// The other task that it points at: a dependency, a child or a failed step.
    pub fn task(&self) -> Option<TaskId> {
        match self {
            Self::Dependency { task, .. }
            | Self::Child { task, .. }
            | Self::Blocked(Reason::StepFailed { task, .. }) => Some(*task),
            Self::Waiting { task, .. } => *task,
            Self::Suspended { wake, question, .. } => question.or(wake.children.first().copied()),
            _ => None,
        }
    }

    /// Describes it as `Display` does, but names the task's live run by its attempt number, since
    /// that is how logs are selected.
    #[doc(hidden)]
    pub fn told_of(&self, task: &Task) -> String {
        let name = |run: &RunId| match task.live_run == Some(*run) {
            true => format!("attempt {}", task.attempts),
            false => format!("run {run}"),
        };
        let mut text = String::new();
        let _ = self.tell(&mut text, name);
        text
    }

    /// Converts the obstacle for which the ledger would refuse to claim a task, if there is one.
    pub(crate) fn of_obstacle(view: &impl View, task: &Task) -> Result<Option<Self>, StateError> {
        Ok(Some(match view.obstacle(task)? {
            Some(Refusal::StillLive { run, .. }) => Self::Stopping(run),
            Some(Refusal::DependencyUnmet { dependency, .. }) => {
                Self::Dependency { task: dependency, status: view.task(dependency)?.status }
            }
            Some(Refusal::AwaitsTurn { workflow, .. }) => Self::Turn(workflow),
            Some(Refusal::LimitReached { key, holder, .. }) => Self::Limit { key, task: holder },
            Some(Refusal::TooManyFailures { group, blocked, .. }) => {
                Self::Failures { group, blocked }
            }
            Some(Refusal::RateReached(key)) => Self::Rate(key),
            Some(Refusal::NotYet { until, .. }) => {
                Self::NotYet { until, left: until.since(view.now().wall) }
            }
            Some(Refusal::Suspended(_)) => {
                let wake = task.suspension.clone().unwrap_or_default();
                let is_question = |child: &TaskId| view.task(*child).is_ok_and(|it| it.is_question);
                let question = wake.children.iter().copied().find(is_question);
                Self::Suspended { wake, question, now: view.now().wall }
            }
            Some(Refusal::Paused(pause)) => Self::Paused(pause),
            Some(Refusal::BackingOff(_)) => {
                Self::BackOff(task.timer.unwrap_or_default().since(view.now().watched))
            }
            _ => return Ok(None),
        }))
    }

    /// True if it keeps an agent from every task, however few the agent has.
    pub(crate) fn holds_agent_back(&self) -> bool {
        matches!(self, Self::Paused(_) | Self::Parked { .. } | Self::OverBudget(_))
    }

    fn tell(&self, f: &mut impl fmt::Write, name: impl Fn(&RunId) -> String) -> fmt::Result {
        let seconds = |span: &Duration| {
            humantime::format_duration(Duration::from_secs(span.as_secs_f64().round() as u64))
        };
        match self {
            Self::Ended { status, reason: None } => write!(f, "{status}"),
            Self::Ended { status, reason: Some(reason) } => write!(f, "{status}: {reason}"),
            Self::Running { run, quiet } => {
                write!(f, "running as {}; last progress {} ago", name(run), seconds(quiet))
            }
            Self::Waiting { run, task: Some(task) } => {
                write!(f, "{} waits for task {task}", name(run))
            }
            Self::Waiting { run, task: None } => {
                write!(
                    f,
                    "{} waits for a time or a signal, or for a slot to go on after a wait",
                    name(run)
                )
            }
            Self::Alert(finding) => write!(f, "looks stuck, and is left as it is: {finding}"),
            Self::Stopping(run) => {
                write!(f, "{} has ended, and is not confirmed dead yet", name(run))
            }
            Self::CannotTell { run, why } => {
                write!(f, "cannot tell what has become of {}: {why}", name(run))
            }
            Self::Delayed { run, delay: Delay::NoRoom(why) } => {
                write!(f, "no node has room for run {run}: {why}")
            }
            Self::Delayed { run, delay: Delay::Starting(how) } => {
                write!(f, "run {run} is starting: {how}")
            }
            Self::Delayed { run, .. } => write!(f, "run {run} has yet to start"),
            Self::Queued { pool, busy, slots, needs, ahead } => {
                let wanted = if *needs > 1 { format!("{needs} slots") } else { "a slot".into() };
                let pool =
                    pool.as_ref().map(|pool| format!(" in pool `{pool}`")).unwrap_or_default();
                write!(f, "queued for {wanted}{pool}; {busy} of {slots} in use")?;
                match ahead {
                    None => Ok(()),
                    Some(0) => f.write_str("; it is next"),
                    Some(MAX_AHEAD..) => write!(f, "; {MAX_AHEAD} or more are ahead of it"),
                    Some(ahead) => write!(f, "; it is number {} in the queue", ahead + 1),
                }
            }
            Self::Failures { group, blocked } => write!(
                f,
                "held back, since group `{group}` has {blocked} blocked; retry, skip or cancel those"
            ),
            Self::Memory { needs, taken, budget } => {
                let kept = if needs.saturating_add(*taken) <= *budget {
                    ", and an earlier task is next"
                } else {
                    ""
                };
                let [needs, taken, budget] = [needs, taken, budget].map(|bytes| Size::from(*bytes));
                write!(f, "waits for {needs} of memory; {taken} of {budget} is taken{kept}")
            }
            Self::AgentBusy(Assignee::Team(team)) => {
                write!(f, "queued until a member of team `{team}` is free")
            }
            Self::AgentBusy(agent) => write!(f, "queued until agent `{agent}` is under its cap"),
            Self::Parked { park, now } => write!(f, "{}", park.describe(*now)),
            Self::OverBudget(overspent) => write!(f, "{overspent}"),
            Self::Routing(team) => write!(f, "waits for the router of team `{team}`"),
            Self::Dependency { task, status: Status::Cancelled } => {
                write!(
                    f,
                    "waits for task {task}, which is cancelled, so it needs a person: retry that, or move it to `skipped`"
                )
            }
            Self::Dependency { task, status } => {
                write!(f, "waits for task {task}, which is {}", told(*status))
            }
            Self::Turn(workflow) => write!(f, "waits for its turn in task {workflow}"),
            Self::Limit { key, task } => write!(f, "waits for `{key}`, which task {task} holds"),
            Self::BackOff(left) => {
                write!(f, "backing off after a failure; tried again in {}", seconds(left))
            }
            Self::Paused(pause) => write!(f, "{pause} is paused"),
            Self::Draining => f.write_str("the dispatcher is draining, and starts nothing more"),
            Self::AwaitingWorker => f.write_str("waits for a worker to claim it"),
            Self::Review => f.write_str("waits for review"),
            Self::Blocked(reason) => write!(f, "blocked: {reason}"),
            Self::Child { task, status } => {
                write!(f, "waits for its child, task {task}, which is {}", told(*status))
            }
            Self::Stranded { left: Some(left) } => {
                write!(f, "in progress with no run; the watchdog rules on it in {}", seconds(left))
            }
            Self::NotYet { left, .. } => write!(f, "starts in {}", seconds(left)),
            Self::Suspended { wake, question, now } => {
                let child = match (question, &wake.children[..]) {
                    (Some(question), _) => Some(format!("the answer to task {question}")),
                    (None, [only]) => Some(format!("its child, task {only}")),
                    (None, children) => {
                        children.first().map(|it| format!("its children, such as task {it}"))
                    }
                };
                let signals = wake.signals.iter().map(|(name, _)| format!("the signal `{name}`"));
                let awaited = Vec::from_iter(child.into_iter().chain(signals)).join(" or ");
                match wake.at.map(|at| seconds(&at.since(*now))) {
                    Some(left) if awaited.is_empty() => write!(f, "sleeps, and wakes in {left}"),
                    Some(left) => write!(f, "waits for {awaited}, or wakes in {left}"),
                    None => write!(f, "waits for {awaited}"),
                }
            }
            Self::Question => f.write_str("waits for an answer"),
            Self::Rate(key) => write!(f, "waits for the rate limit `{key}`"),
            Self::NoRuntime(kind) => {
                write!(
                    f,
                    "waits for a program that can run tasks of kind `{kind}`; this one cannot"
                )
            }
            Self::Stranded { left: None } => {
                f.write_str("in progress with no run, and its stuck_after is off")
            }
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tell(f, |run| format!("run {run}"))
    }
}

fn told(status: Status) -> &'static str {
    match status {
        Status::Todo => "not started",
        Status::InProgress => "in progress",
        Status::Review => "in review",
        other => other.name(),
    }
}
