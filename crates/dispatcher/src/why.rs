//! Finding a task's [`Cause`].

use std::time::Duration;

use dispatch_state::{Filter, Kind, Run, StateError, Status, Task, TaskId, View};
use recovery::ask_runtime;
use runtime::{Delay, Probe, Supervisor};

use crate::cause::MAX_AHEAD;
use crate::decision::Decision;
use crate::plan::Planner;
use crate::{Cause, DispatchError, Dispatcher};

/// How long `why` waits for a probe, so that a hung runtime does not hang the caller.
const MAX_PROBE: Duration = Duration::from_secs(5);

impl Dispatcher {
    /// Says what a task is doing, or waiting for.
    ///
    /// # Errors
    /// [`Refusal::NoSuchTask`](dispatch_state::Refusal::NoSuchTask), or a failure of the ledger.
    pub async fn why(&self, task: TaskId) -> Result<Cause, DispatchError> {
        let view = self.state().snapshot()?;
        let task = view.task(task)?;
        let planner = self.engine.planner.borrow().clone();
        let mut cause = cause(&view, &task, &planner)?;
        if let Cause::Queued { ahead, .. } = &mut cause {
            *ahead = Some(view.ahead_of(&task, MAX_AHEAD as usize)? as u32);
        }
        let run = task.live_run.map(|run| view.run(run)).transpose()?;
        drop(view);
        let Some(run) = run.filter(|run| run.kind != Kind::External) else { return Ok(cause) };
        let probe = ask_runtime(MAX_PROBE, self.engine.runtimes.probe(&run)).await;
        Ok(match probe.unwrap_or_else(Probe::CannotTell) {
            Probe::CannotTell(why) => Cause::CannotTell { run: run.id, why },
            Probe::Delayed(delay) if run.end.is_none() => Cause::Delayed { run: run.id, delay },
            Probe::NotStarted if matches!(cause, Cause::Running { .. }) => {
                let how = "it is being prepared, or waits for room on the disk".into();
                Cause::Delayed { run: run.id, delay: Delay::Starting(how) }
            }
            _ => cause,
        })
    }

    /// Says why an agent takes no task now, however few it has: a pause, a parked account or a budget.
    ///
    /// # Errors
    /// When the ledger fails.
    pub fn why_held_back(&self, agent: &str) -> Result<Option<Cause>, DispatchError> {
        let planner = self.engine.planner.borrow().clone();
        Ok(planner.held_back(&self.state().snapshot()?, agent)?)
    }
}

pub(crate) fn cause(view: &impl View, task: &Task, planner: &Planner) -> Result<Cause, StateError> {
    match (task.status, &task.reason) {
        (Status::Todo, _) => why_not_started(view, task, planner),
        (Status::InProgress, _) => why_not_finished(view, task, planner),
        (Status::Review, _) if task.is_question => Ok(Cause::Question),
        (Status::Review, _) => Ok(Cause::Review),
        (Status::Blocked, Some(reason)) => Ok(Cause::Blocked(reason.clone())),
        (status, reason) => Ok(Cause::Ended { status, reason: reason.clone() }),
    }
}

fn why_not_started(view: &impl View, task: &Task, planner: &Planner) -> Result<Cause, StateError> {
    if let Some(cause) = Cause::of_obstacle(view, task)? {
        return Ok(cause);
    }
    if task.kind == Kind::External {
        return Ok(Cause::AwaitingWorker);
    }
    let (free, mut queued) = planner.free_slots(view, task.pool.as_deref())?;
    if let Cause::Queued { needs, .. } = &mut queued {
        *needs = task.slots();
    }
    let is_full = free.count < task.slots();
    let no_room = planner.draining.then_some(Cause::Draining).or(is_full.then(|| queued.clone()));
    match planner.decide(view, task, no_room)? {
        Decision::Wait(cause) => Ok(cause),
        // The planner is about to start or block it, or keeps the room for a larger task.
        _ => Ok(planner.memory_for(view, task)?.unwrap_or(queued)),
    }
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
    if let Some(Run { id: run, .. }) = run {
        if view.waiting_runs().contains(&run) {
            let task = view.awaited_by(run)?.and_then(|tasks| tasks.first().copied());
            return Ok(Cause::Waiting { run, task });
        }
        return Ok(Cause::Running { run, quiet: now.since(view.last_news(run)) });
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
