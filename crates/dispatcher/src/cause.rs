//! Why a task is where it is. Every open task is running, or waits for one of these causes.

use std::fmt;
use std::time::Duration;

use dispatch_state::{
    Assignee, Filter, Finding, Kind, Lane, Moment, Park, Pause, Reason, Refusal, RunId, StateError,
    Status, Task, TaskId, View,
};
use runtime::{Delay, Probe, Supervisor};
use team_routing::{Load, Router};

use crate::plan::Planner;
use crate::{DispatchError, Dispatcher, Overspent};

/// What a task is doing, or waiting for. `Display` tells it for a person.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// It has ended with this status, and if cancelled, for this reason.
    Ended(Status, Option<Reason>),
    /// This run works on it, and last showed progress this long ago.
    Running(RunId, Duration),
    /// It looks stuck for this reason, and recovery may only alert.
    Alert(Finding),
    /// This run has ended, and is not confirmed dead yet.
    Stopping(RunId),
    /// This run cannot be probed, for this reason.
    CannotTell(RunId, String),
    /// This run has been handed to a cluster, and has yet to start.
    Delayed(RunId, Delay),
    /// It waits for a slot.
    #[non_exhaustive]
    Queued {
        /// The pool; the default one when absent.
        pool: Option<String>,
        /// How many of the pool's slots are in use.
        busy: u32,
        /// How many slots the pool has.
        slots: u32,
    },
    /// This agent, or every member of this team that is not held back, is at its cap.
    AgentBusy(Assignee),
    /// Its agent's account is parked, as of this moment. For a team, every member is held back.
    Parked(Park, Moment),
    /// Its agent has reached a daily budget. For a team, every member is held back.
    OverBudget(Overspent),
    /// It waits for the router of this team.
    Routing(String),
    /// It comes after this task, which has this status.
    Dependency(TaskId, Status),
    /// It is a step of this workflow, which has not started or is at its `max_parallel`.
    Turn(TaskId),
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
    /// It waits for this child, which has this status.
    Child(TaskId, Status),
    /// Nothing works on it. Recovery rules on it in about this long, or never if absent.
    Stranded(Option<Duration>),
}

impl Dispatcher {
    /// What a task is doing, or waiting for.
    ///
    /// # Errors
    /// [`Refusal::NoSuchTask`], or a failure of the ledger.
    pub async fn why(&self, task: TaskId) -> Result<Cause, DispatchError> {
        let view = self.state().snapshot()?;
        let task = view.task(task)?;
        let planner = self.engine.planner.borrow().clone();
        let cause = cause(&view, &task, &planner)?;
        let run = task.live_run.map(|run| view.run(run)).transpose()?;
        drop(view);
        let Some(run) = run.filter(|run| run.kind != Kind::External) else { return Ok(cause) };
        Ok(match self.engine.runtimes.probe(&run).await {
            Probe::CannotTell(why) => Cause::CannotTell(run.id, why),
            Probe::Delayed(delay) if run.end.is_none() => Cause::Delayed(run.id, delay),
            _ => cause,
        })
    }

    /// Why an agent takes no task now, however few it has: a pause, a parked account or a budget.
    ///
    /// # Errors
    /// When the ledger fails.
    pub fn why_held_back(&self, agent: &str) -> Result<Option<Cause>, DispatchError> {
        let planner = self.engine.planner.borrow().clone();
        Ok(planner.standstill_of(&self.state().snapshot()?, agent)?)
    }
}

impl Cause {
    /// Its kind's name in JSON.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Ended(..) => "ended",
            Self::Running(..) => "running",
            Self::Alert(_) => "alert",
            Self::Stopping(_) => "stopping",
            Self::CannotTell(..) => "cannot_tell",
            Self::Delayed(_, Delay::NoRoom(_)) => "no_room",
            Self::Delayed(..) => "starting",
            Self::Queued { .. } => "queued",
            Self::AgentBusy(_) => "agent_busy",
            Self::Parked(..) => "parked",
            Self::OverBudget(_) => "over_budget",
            Self::Routing(_) => "routing",
            Self::Dependency(..) => "dependency",
            Self::Turn(_) => "turn",
            Self::BackOff(_) => "back_off",
            Self::Paused(_) => "paused",
            Self::Draining => "draining",
            Self::AwaitingWorker => "awaiting_worker",
            Self::Review => "review",
            Self::Blocked(_) => "blocked",
            Self::Child(..) => "child",
            Self::Stranded(_) => "stranded",
        }
    }

    /// The other task that it points at: a dependency, a child or a failed step.
    pub fn task(&self) -> Option<TaskId> {
        match self {
            Self::Dependency(task, _)
            | Self::Child(task, _)
            | Self::Blocked(Reason::StepFailed { task, .. }) => Some(*task),
            _ => None,
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = |span: &Duration| {
            humantime::format_duration(Duration::from_secs(span.as_secs_f64().round() as u64))
        };
        match self {
            Self::Ended(status, None) => status.fmt(f),
            Self::Ended(status, Some(reason)) => write!(f, "{status}: {reason}"),
            Self::Running(run, quiet) => {
                write!(f, "running as run {run}; last progress {} ago", seconds(quiet))
            }
            Self::Alert(finding) => write!(f, "looks stuck, and is left as it is: {finding}"),
            Self::Stopping(run) => write!(f, "run {run} has ended, and is not confirmed dead yet"),
            Self::CannotTell(run, why) => {
                write!(f, "cannot tell what has become of run {run}: {why}")
            }
            Self::Delayed(run, Delay::NoRoom(why)) => {
                write!(f, "no node has room for run {run}: {why}")
            }
            Self::Delayed(run, Delay::Starting(how)) => write!(f, "run {run} is starting: {how}"),
            Self::Delayed(run, _) => write!(f, "run {run} has yet to start"),
            Self::Queued { pool: None, busy, slots } => {
                write!(f, "queued for a slot; {busy} of {slots} in use")
            }
            Self::Queued { pool: Some(pool), busy, slots } => {
                write!(f, "queued for a slot in pool `{pool}`; {busy} of {slots} in use")
            }
            Self::AgentBusy(Assignee::Team(team)) => {
                write!(f, "queued until a member of team `{team}` is free")
            }
            Self::AgentBusy(agent) => write!(f, "queued until agent `{agent}` is under its cap"),
            Self::Parked(park, now) => park.describe(*now).fmt(f),
            Self::OverBudget(overspent) => overspent.fmt(f),
            Self::Routing(team) => write!(f, "waits for the router of team `{team}`"),
            Self::Dependency(task, status) => {
                write!(f, "waits for task {task}, which is {}", told(*status))
            }
            Self::Turn(workflow) => write!(f, "waits for its turn in task {workflow}"),
            Self::BackOff(left) => {
                write!(f, "backing off after a failure; tried again in {}", seconds(left))
            }
            Self::Paused(pause) => write!(f, "{pause} is paused"),
            Self::Draining => f.write_str("the dispatcher is draining, and starts nothing more"),
            Self::AwaitingWorker => f.write_str("waits for a worker to claim it"),
            Self::Review => f.write_str("waits for review"),
            Self::Blocked(reason) => write!(f, "blocked: {reason}"),
            Self::Child(task, status) => {
                write!(f, "waits for its child, task {task}, which is {}", told(*status))
            }
            Self::Stranded(Some(left)) => {
                write!(f, "in progress with no run; the watchdog rules on it in {}", seconds(left))
            }
            Self::Stranded(None) => {
                f.write_str("in progress with no run, and its stuck_after is off")
            }
        }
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

pub(crate) fn cause(view: &impl View, task: &Task, planner: &Planner) -> Result<Cause, StateError> {
    match (task.status, &task.reason) {
        (Status::Todo, _) => why_not_started(view, task, planner),
        (Status::InProgress, _) => why_not_finished(view, task, planner),
        (Status::Review, _) => Ok(Cause::Review),
        (Status::Blocked, Some(reason)) => Ok(Cause::Blocked(reason.clone())),
        (status, reason) => Ok(Cause::Ended(status, reason.clone())),
    }
}

fn why_not_started(view: &impl View, task: &Task, planner: &Planner) -> Result<Cause, StateError> {
    Ok(match view.obstacle(task)? {
        Some(Refusal::StillLive(_, run)) => Cause::Stopping(run),
        Some(Refusal::DependencyUnmet(_, dependency)) => {
            Cause::Dependency(dependency, view.task(dependency)?.status)
        }
        Some(Refusal::AwaitsTurn(_, workflow)) => Cause::Turn(workflow),
        Some(Refusal::Paused(pause)) => Cause::Paused(pause),
        Some(Refusal::BackingOff(_)) => {
            Cause::BackOff(task.timer.unwrap_or_default().since(view.now().watched))
        }
        _ if task.kind == Kind::External => Cause::AwaitingWorker,
        _ if planner.draining => Cause::Draining,
        _ => match why_nobody_takes(view, task, planner)? {
            Some(cause) => cause,
            None => why_queued(view, task, planner)?,
        },
    })
}

/// For a team whose members are all held back, the cause that will pass by itself first.
fn why_nobody_takes(
    view: &impl View,
    task: &Task,
    planner: &Planner,
) -> Result<Option<Cause>, StateError> {
    let agents = match task.lane() {
        Lane::Pool { assignee: Some(Assignee::Agent(agent)), .. } => vec![agent],
        Lane::Pool { assignee: Some(Assignee::Team(team)), .. } => {
            planner.settings.teams.get(&team).map(|team| team.members.clone()).unwrap_or_default()
        }
        _ => return Ok(None),
    };
    let causes = agents.iter().map(|agent| planner.standstill_of(view, agent));
    let causes: Option<Vec<Cause>> = causes.collect::<Result<_, _>>()?;
    Ok(causes.into_iter().flatten().min_by_key(|cause| match cause {
        Cause::Parked(park, now) => park.wait(*now),
        Cause::OverBudget(overspent) => overspent.wait,
        _ => Duration::MAX,
    }))
}

fn why_queued(view: &impl View, task: &Task, planner: &Planner) -> Result<Cause, StateError> {
    let mut busy = view.slots(task.pool.as_deref())?;
    busy.dedup_by_key(|(slot, _)| *slot);
    let (busy, slots) =
        (busy.len() as u32, planner.settings.pool_size(task.pool.as_deref()).unwrap_or(0));
    Ok(match task.lane() {
        Lane::Pool { assignee: Some(Assignee::Team(name)), .. } if busy < slots => {
            let asks = planner
                .settings
                .teams
                .get(&name)
                .filter(|team| matches!(team.router, Router::Slow(_)));
            let is_free = |member: &String| matches!(planner.load(view, member), Ok(Load::Free(_)));
            if asks.is_some_and(|team| team.members.iter().any(is_free)) {
                Cause::Routing(name)
            } else {
                Cause::AgentBusy(Assignee::Team(name))
            }
        }
        Lane::Pool { assignee: Some(agent), .. } if busy < slots => Cause::AgentBusy(agent),
        _ => Cause::Queued { pool: task.pool.clone(), busy, slots },
    })
}

fn why_not_finished(view: &impl View, task: &Task, planner: &Planner) -> Result<Cause, StateError> {
    let now = view.now().watched;
    let run = task.live_run.map(|run| view.run(run)).transpose()?;
    if let Some(run) = run.as_ref().filter(|run| run.end.is_some()) {
        return Ok(Cause::Stopping(run.id));
    }
    if let Some(alert) = view.alert(task)? {
        return Ok(Cause::Alert(alert.evidence.finding));
    }
    if let Some(run) = run {
        return Ok(Cause::Running(run.id, now.since(view.last_progress(run.id))));
    }
    // What moves by itself is named before what needs a person.
    for status in [Status::InProgress, Status::Review, Status::Blocked, Status::Todo] {
        if let Some(child) =
            view.task_ids(&Filter::new().parent(task.id).statuses(&[status]).limit(1))?.pop()
        {
            return Ok(Cause::Child(child, status));
        }
    }
    for run in view.fenced_runs()? {
        if view.descends_from(view.run(run)?.task, task.id)? {
            return Ok(Cause::Stopping(run));
        }
    }
    let threshold = if task.interrupted {
        Some(Duration::ZERO)
    } else {
        planner.settings.recovery.threshold(task)
    };
    Ok(Cause::Stranded(
        threshold.map(|limit| limit.saturating_sub(now.since(task.changed.watched))),
    ))
}
