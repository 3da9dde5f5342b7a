//! What keeps a task from starting.
//!
//! A claim is refused for any obstacle. A *hold* is an obstacle that the task is filed under, out of
//! its lane's way. A back-off or a live run files it elsewhere, and a pause of everything need not.

use super::groups;
use super::limits::first_reached;
use super::turn::awaited_by;
use crate::model::task::Hold;
use crate::{Pause, Refusal, StateError, Status, Task, TaskId, Txn, View};

pub(crate) fn of(view: &(impl View + ?Sized), task: &Task) -> Result<Option<Refusal>, StateError> {
    Ok(if task.status != Status::Todo {
        Some(task.wrong_status("started"))
    } else if let Some(run) = task.live_run {
        Some(Refusal::StillLive { task: task.id, run })
    } else if let Some(refusal) = super::cascade::obstacle(view, task)? {
        Some(refusal)
    } else if let Some(dependency) = unmet_dependency(view, task)? {
        Some(Refusal::DependencyUnmet { task: task.id, dependency })
    } else if task.timer.is_some_and(|until| until > view.now().watched) {
        Some(Refusal::BackingOff(task.id))
    } else if let Some(until) = task.not_before.filter(|until| *until > view.now().wall) {
        Some(Refusal::NotYet { task: task.id, until })
    } else if task.is_asleep() {
        Some(Refusal::Suspended(task.id))
    } else if let Some(workflow) = awaited_by(view, task)? {
        Some(Refusal::AwaitsTurn { task: task.id, workflow })
    } else if let Some(run) = earlier_merge(view, task)? {
        Some(Refusal::LimitReached { key: "merge".into(), holder: view.run(run)?.task })
    } else if let Some(refusal) = groups::too_many_failures(view, task)? {
        Some(refusal)
    } else {
        match pause_on(view, task)? {
            Some(pause) => Some(Refusal::Paused(pause)),
            None => first_reached(view, task)?.map(|(_, refusal)| refusal),
        }
    })
}

impl Txn<'_> {
    /// Returns the hold that a `todo` task must be filed under, or `None` for its lane.
    pub(crate) fn hold_on(&self, task: &Task) -> Result<Option<Hold>, StateError> {
        if let Some(dependency) = unmet_dependency(self, task)? {
            return Ok(Some(Hold::Dependency(dependency)));
        }
        if let Some(group) = &task.group
            && self.is_paused(&Pause::Group(group.clone()))?
        {
            return Ok(Some(Hold::PausedGroup));
        }
        if let Some(agent) = &task.agent
            && self.is_paused(&Pause::Agent(agent.clone()))?
        {
            return Ok(Some(Hold::PausedAgent));
        }
        if let Some(workflow) = awaited_by(self, task)? {
            return Ok(Some(Hold::Turn(workflow)));
        }
        if groups::too_many_failures(self, task)?.is_some() {
            return Ok(Some(Hold::Failures));
        }
        Ok(first_reached(self, task)?.map(|(hold, _)| hold))
    }
}

fn pause_on(view: &(impl View + ?Sized), task: &Task) -> Result<Option<Pause>, StateError> {
    let own = [task.group.clone().map(Pause::Group), task.agent.clone().map(Pause::Agent)];
    for pause in [Pause::All].into_iter().chain(own.into_iter().flatten()) {
        if view.is_paused(&pause)? {
            return Ok(Some(pause));
        }
    }
    Ok(None)
}

/// The first of a task's dependencies that it cannot follow yet.
pub(crate) fn unmet_dependency(
    view: &(impl View + ?Sized),
    task: &Task,
) -> Result<Option<TaskId>, StateError> {
    for dependency in &task.after {
        if !task.can_follow(&view.task(*dependency)?) {
            return Ok(Some(*dependency));
        }
    }
    groups::awaited_member(view, task)
}

/// Returns the run that a merge must wait for. A merge with no limit of its own runs alone in its
/// pool.
fn earlier_merge(
    view: &(impl View + ?Sized),
    task: &Task,
) -> Result<Option<crate::RunId>, StateError> {
    if !task.merges || !task.policy.limits.is_empty() {
        return Ok(None);
    }
    Ok(view.slots(task.pool.as_deref())?.first().map(|(_, run)| *run))
}
