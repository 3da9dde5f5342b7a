//! P6: what `why` says of a task must be true by the witness's own rows and runs.

use std::collections::BTreeSet;

use dispatch_state::{Assignee, EventKind, Finding, Kind, Pause, RunId, Status, Task, TaskId};
use dispatcher::Cause;

use super::{Attempt, Witness};
use crate::world::State;

impl State {
    /// For the calm, in which every probe can tell and nothing drains.
    pub(crate) fn is_true_of(&self, task: &Task, cause: &Cause) -> bool {
        match (task.status, cause) {
            (Status::Todo, _) => self.holds_back(task, cause),
            (Status::InProgress, _) => self.keeps_open(task, cause),
            (Status::Review, _) if task.is_question => *cause == Cause::Question,
            (Status::Review, _) => *cause == Cause::Review,
            (Status::Blocked, Cause::Blocked(reason)) => task.reason.as_ref() == Some(reason),
            (status, _) => {
                status.has_ended()
                    && matches!(cause, Cause::Ended { status: told, reason, .. } if (*told, reason) == (status, &task.reason))
            }
        }
    }

    fn holds_back(&self, task: &Task, cause: &Cause) -> bool {
        let (witness, settings) = (&self.witness, &self.scenario.settings);
        let own_run = witness.undead().find(|it| it.run.task == task.id);
        let is_met = |on: &TaskId| witness.status(*on).is_some_and(Status::satisfies_dependents);
        match cause {
            Cause::Stopping(run) => own_run.is_some_and(|it| it.is_stopping(*run)),
            _ if own_run.is_some() => false,
            Cause::Dependency { task: on, status, .. } => {
                task.after.contains(on) && witness.status(*on) == Some(*status) && !is_met(on)
            }
            _ if !task.after.iter().all(is_met) => false,
            Cause::Queued { pool, busy, slots, .. } => {
                let in_pool = witness.undead().filter(|it| it.run.pool == *pool);
                let taken: BTreeSet<_> = in_pool.filter_map(|it| it.run.slot).collect();
                let size = match pool {
                    Some(name) => settings.pools.get(name).map(|pool| pool.size()),
                    None => Some(settings.max_concurrent),
                };
                let is_counted = *busy as usize == taken.len()
                    || (pool.is_none() && (*busy as usize) < taken.len());
                *pool == task.pool && is_counted && Some(*slots) == size
            }
            Cause::AgentBusy(team @ Assignee::Team(_)) => task.assignee.as_ref() == Some(team),
            Cause::AgentBusy(Assignee::Agent(agent)) => task.agent.as_ref() == Some(agent),
            Cause::Routing(team) => task.assignee == Some(Assignee::Team(team.clone())),
            Cause::Turn(workflow) => task.step.is_some() && witness.is_in_scope(task.id, *workflow),
            Cause::BackOff(_) => task.failures + task.transient_failures > 0,
            Cause::Paused(pause) => witness.is_in_force(pause),
            Cause::Parked { park, now: at, .. } => self.waits_for_account(task, park, *at),
            Cause::OverBudget(overspent) => self.waits_for_budget(task, &overspent.agent),
            Cause::Limit { key, task: holder, .. } => {
                let has_it = |task: &Task| task.policy.limits.iter().any(|limit| limit.key == *key);
                has_it(task)
                    && witness.tasks.get(holder).is_some_and(has_it)
                    && witness.undead().any(|it| it.run.task == *holder)
            }
            Cause::Suspended { wake, .. } => witness.must_still_wait(task, wake),
            Cause::AwaitingWorker => task.kind == Kind::External,
            _ => false,
        }
    }

    fn keeps_open(&self, task: &Task, cause: &Cause) -> bool {
        let witness = &self.witness;
        let in_scope = || witness.undead().filter(|it| witness.is_in_scope(it.run.task, task.id));
        let own_run = in_scope().find(|it| it.run.task == task.id);
        let holds_claim = |run| own_run.is_some_and(|it| it.run.id == run && it.end.is_none());
        let mut open_children = witness
            .tasks
            .values()
            .filter(|it| it.parent == Some(task.id) && !it.status.has_ended());
        match cause {
            Cause::Running { run, .. } | Cause::Delayed { run, .. } => holds_claim(*run),
            Cause::Waiting { run, .. } => holds_claim(*run) && witness.has_waited(*run),
            Cause::Stopping(run) => in_scope().any(|it| it.is_stopping(*run)),
            Cause::Alert(finding) => {
                let lasts = match finding {
                    Finding::Stale { run, .. } | Finding::Deadlock { run, .. } => holds_claim(*run),
                    _ => own_run.is_none() && self.may_only_alert(task, finding),
                };
                lasts && witness.alert_on(task.id) == Some(finding)
            }
            Cause::Child { task: child, status, .. } => {
                own_run.is_none() && open_children.any(|it| (it.id, it.status) == (*child, *status))
            }
            Cause::Stranded { left, .. } => {
                let is_left_for_ever = self.threshold(task).is_none() && !task.interrupted;
                in_scope().next().is_none()
                    && open_children.next().is_none()
                    && left.is_none() == is_left_for_ever
            }
            _ => false,
        }
    }
}

impl Witness {
    fn undead(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts.values().filter(|attempt| !attempt.is_dead)
    }

    fn status(&self, task: TaskId) -> Option<Status> {
        self.tasks.get(&task).map(|task| task.status)
    }

    pub(super) fn is_in_force(&self, pause: &Pause) -> bool {
        let mut latest_first = self.history.iter().rev();
        let is_paused = latest_first.find_map(|event| match &event.kind {
            EventKind::Paused(it) if it == pause => Some(true),
            EventKind::Resumed(it) if it == pause => Some(false),
            _ => None,
        });
        is_paused == Some(true)
    }
}

impl Attempt {
    fn is_stopping(&self, run: RunId) -> bool {
        self.run.id == run && self.end.is_some()
    }
}
