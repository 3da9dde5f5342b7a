//! Finding a task's [`Cause`].

use std::time::Duration;

use dispatch_state::{
    Assignee, Filter, Kind, Lane, Refusal, StateError, Status, Task, TaskId, View,
};
use runtime::{Probe, Supervisor};
use team_routing::{Load, Router};

use crate::plan::Planner;
use crate::{Cause, DispatchError, Dispatcher};

/// One runtime that hangs must not hang whoever asks.
const MAX_PROBE: Duration = Duration::from_secs(5);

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
        let probing = tokio::time::timeout(MAX_PROBE, self.engine.runtimes.probe(&run));
        let silence = |_| Probe::CannotTell("its runtime does not answer".into());
        Ok(match probing.await.unwrap_or_else(silence) {
            Probe::CannotTell(why) => Cause::CannotTell { run: run.id, why },
            Probe::Delayed(delay) if run.end.is_none() => Cause::Delayed { run: run.id, delay },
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

pub(crate) fn cause(view: &impl View, task: &Task, planner: &Planner) -> Result<Cause, StateError> {
    match (task.status, &task.reason) {
        (Status::Todo, _) => why_not_started(view, task, planner),
        (Status::InProgress, _) => why_not_finished(view, task, planner),
        (Status::Review, _) => Ok(Cause::Review),
        (Status::Blocked, Some(reason)) => Ok(Cause::Blocked(reason.clone())),
        (status, reason) => Ok(Cause::Ended { status, reason: reason.clone() }),
    }
}

fn why_not_started(view: &impl View, task: &Task, planner: &Planner) -> Result<Cause, StateError> {
    Ok(match view.obstacle(task)? {
        Some(Refusal::StillLive { run, .. }) => Cause::Stopping(run),
        Some(Refusal::DependencyUnmet { dependency, .. }) => {
            Cause::Dependency { task: dependency, status: view.task(dependency)?.status }
        }
        Some(Refusal::AwaitsTurn { workflow, .. }) => Cause::Turn(workflow),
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
        Cause::Parked { park, now } => park.wait(*now),
        Cause::OverBudget(overspent) => overspent.wait,
        _ => Duration::MAX,
    }))
}

fn why_queued(view: &impl View, task: &Task, planner: &Planner) -> Result<Cause, StateError> {
    let pool = task.pool.as_deref();
    let (busy, slots) = (view.busy_slots(pool)?, planner.settings.pool_size(pool).unwrap_or(0));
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
        return Ok(Cause::Running { run: run.id, quiet: now.since(view.last_progress(run.id)) });
    }
    // What moves by itself is named before what needs a person.
    for status in [Status::InProgress, Status::Review, Status::Blocked, Status::Todo] {
        if let Some(child) =
            view.task_ids(&Filter::new().parent(task.id).statuses(&[status]).limit(1))?.pop()
        {
            return Ok(Cause::Child { task: child, status });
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
    Ok(Cause::Stranded {
        left: threshold.map(|limit| limit.saturating_sub(now.since(task.changed.watched))),
    })
}
