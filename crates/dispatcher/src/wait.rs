//! Waiting until tasks have ended, or only a person can advance them.

use std::collections::{BTreeMap, BTreeSet};

use dispatch_state::{Filter, Refusal, StateError, Status, Task, TaskId, Token, View};

use crate::cause::cause;
use crate::{Cause, DispatchError, Dispatcher, Policy, Selection};

/// Where a task came to rest.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rest {
    /// The task.
    pub task: TaskId,
    /// Its status.
    pub status: Status,
    /// How it ended, or what it waits for.
    pub cause: Cause,
    /// If it has not ended, the task that needs a person, and that task's status. It may be this one.
    pub held_by: Option<(TaskId, Status)>,
}

/// Finds out, for one view, which tasks only a person can advance.
struct Standstill<'v, V> {
    view: &'v V,
    policy: Policy,
    known: BTreeMap<TaskId, Holder>,
    /// Tasks with a run still dying in their scope.
    stopping: BTreeSet<TaskId>,
}

impl Dispatcher {
    /// Waits until each task selected has ended and its runs are dead, or only a person can advance
    /// it: it is blocked or in review, or behind a task that is, or was cancelled. Drop the future to
    /// stop waiting.
    ///
    /// A group means all its tasks, and [`Selection::all`] the open ones; both take in tasks that are
    /// added meanwhile. A run passes its token as `caller`: while it waits for its descendants it
    /// lends them its slot, and is not stale.
    ///
    /// # Errors
    /// A refusal for an unknown task or token, [`DispatchError::WaitsForItself`], or a failure of the ledger.
    pub async fn wait(
        &self,
        selection: Selection,
        caller: Option<Token>,
    ) -> Result<Vec<Rest>, DispatchError> {
        let mut changes = self.state().changes();
        let view = self.state().snapshot()?;
        let caller = caller.map(|token| view.run_of(&token)).transpose()?.filter(|run| !run.dead);
        let own_line = line_of(&view, caller.as_ref().map(|run| run.task))?;
        let mut tasks = select(&view, &selection, &own_line)?;
        let mut waits_for_descendant = false;
        for task in &tasks {
            view.task(*task)?;
            if let Some(caller) = caller.as_ref().filter(|_| !waits_for_descendant) {
                waits_for_descendant = view.descends_from(*task, caller.task)?;
            }
        }
        drop(view);
        let _lending =
            caller.filter(|_| waits_for_descendant).map(|run| self.state().waiting(run.id));

        // Each commit looks only at the first task that was still moving.
        let mut resting = 0;
        loop {
            changes.mark_unchanged();
            match self.look(&selection, &own_line, &mut tasks, &mut resting) {
                Ok(Some(rests)) => return Ok(rests),
                // The ledger reopens by itself after these, and says so.
                Ok(None)
                | Err(DispatchError::State(StateError::DiskFull | StateError::Storage(_))) => {}
                Err(error) => return Err(error),
            }
            let _ = changes.changed().await;
        }
    }

    fn look(
        &self,
        selection: &Selection,
        own_line: &BTreeSet<TaskId>,
        tasks: &mut Vec<TaskId>,
        resting: &mut usize,
    ) -> Result<Option<Vec<Rest>>, DispatchError> {
        let view = self.state().snapshot()?;
        // A workflow that has not seen its news may yet go on, and is about to be advanced.
        if view.has_joins()? {
            return Ok(None);
        }
        let mut standstill = Standstill::new(&view, self.engine.recovery.policy())?;
        *resting += standstill.count_resting(&tasks[*resting..])?;
        if *resting < tasks.len() {
            return Ok(None);
        }
        // Those passed earlier may have been retried since, and others added.
        if matches!(selection, Selection::Matching { statuses, .. } if statuses.is_empty()) {
            tasks.extend(select(&view, selection, own_line)?);
            tasks.sort();
            tasks.dedup();
        }
        *resting = standstill.count_resting(tasks)?;
        if *resting < tasks.len() {
            return Ok(None);
        }
        let planner = self.engine.planner.borrow().clone();
        // How a removed task ended is not known, so one that was asked for by its id is an error.
        let is_named = matches!(selection, Selection::Tasks(_));
        let kept =
            tasks.iter().map(|task| view.task(*task)).filter(|task| is_named || !was_removed(task));
        let rests = kept.map(|task| {
            let task = task?;
            let held_by =
                if task.status.has_ended() { None } else { standstill.held_by(task.id)? };
            Ok(Rest {
                task: task.id,
                status: task.status,
                cause: cause(&view, &task, &planner)?,
                held_by,
            })
        });
        rests.collect::<Result<_, _>>().map(Some)
    }
}

impl<'v, V: View> Standstill<'v, V> {
    fn new(view: &'v V, policy: Policy) -> Result<Self, StateError> {
        let mut stopping = BTreeSet::new();
        for run in view.fenced_runs()? {
            stopping.extend(line_of(view, Some(view.run(run)?.task))?);
        }
        Ok(Self { view, policy, known: BTreeMap::new(), stopping })
    }

    /// How many of the first tasks are at rest.
    fn count_resting(&mut self, tasks: &[TaskId]) -> Result<usize, StateError> {
        for (index, task) in tasks.iter().enumerate() {
            let row = self.view.task(*task);
            let is_still =
                was_removed(&row) || row?.status.has_ended() || self.held_by(*task)?.is_some();
            if !is_still || self.stopping.contains(task) {
                return Ok(index);
            }
        }
        Ok(tasks.len())
    }

    /// The task that needs a person before this one can finish. A chain of dependencies can be as
    /// long as the ledger, so this keeps its own stack.
    fn held_by(&mut self, task: TaskId) -> Result<Holder, StateError> {
        let (mut pending, mut opened) = (vec![task], BTreeSet::new());
        while let Some(next) = pending.last().copied() {
            match self.judge(&self.view.task(next)?)? {
                Judged::Held(by) => {
                    self.known.insert(next, by);
                    pending.pop();
                }
                Judged::DependsOn(others) if opened.insert(next) => pending.extend(others),
                // Dependencies have no cycles, but a step's turn can close one.
                Judged::DependsOn(_) => {
                    self.known.insert(next, None);
                    pending.pop();
                }
            }
        }
        Ok(self.known.get(&task).copied().flatten())
    }

    fn judge(&self, task: &Task) -> Result<Judged, StateError> {
        let itself = Judged::Held(Some((task.id, task.status)));
        Ok(match task.status {
            Status::Blocked | Status::Review | Status::Cancelled => itself,
            Status::Todo => match self.view.obstacle(task)? {
                Some(Refusal::AwaitsTurn(_, workflow)) => self.judge_turn(workflow)?,
                _ => self.held_by_any(task.after.clone()),
            },
            Status::InProgress if task.live_run.is_some() => Judged::Held(None),
            Status::InProgress
                if self.view.alert(task)?.is_some() || self.is_stranded_for_good(task)? =>
            {
                itself
            }
            Status::InProgress => self.held_by_all(self.children_that_may_hold(task.id)?),
            _ => Judged::Held(None),
        })
    }

    /// One dependency that will not finish is enough.
    fn held_by_any(&self, others: Vec<TaskId>) -> Judged {
        self.holders_of(others).map_or_else(Judged::DependsOn, |holders| {
            Judged::Held(holders.into_iter().find_map(|holder| holder))
        })
    }

    /// A parent goes on for as long as any child does.
    fn held_by_all(&self, others: Vec<TaskId>) -> Judged {
        self.holders_of(others).map_or_else(Judged::DependsOn, |holders| {
            Judged::Held(
                holders.first().copied().flatten().filter(|_| holders.iter().all(Option::is_some)),
            )
        })
    }

    /// What holds each of these tasks, or else those that are still to be judged.
    fn holders_of(&self, mut tasks: Vec<TaskId>) -> Result<Vec<Holder>, Vec<TaskId>> {
        tasks.iter().map(|task| self.known.get(task).copied()).collect::<Option<_>>().ok_or_else(
            || {
                tasks.retain(|task| !self.known.contains_key(task));
                tasks
            },
        )
    }

    /// A step's turn comes unless the steps that are ahead of it all wait for a person.
    fn judge_turn(&self, workflow: TaskId) -> Result<Judged, StateError> {
        let workflow = self.view.task(workflow)?;
        if workflow.status == Status::Todo {
            return Ok(self.held_by_all(vec![workflow.id]));
        }
        let ahead =
            Filter::new().parent(workflow.id).statuses(&[Status::InProgress, Status::Review]);
        Ok(self.held_by_all(self.view.task_ids(&ahead)?))
    }

    /// Recovery never rules on a task with no run whose `stuck_after` is off.
    fn is_stranded_for_good(&self, task: &Task) -> Result<bool, StateError> {
        Ok(self.policy.threshold(task).is_none()
            && !task.interrupted
            && self.view.child_counts(task.id)?.open() == 0)
    }

    /// The open children, unless a glance shows that one of them is moving.
    fn children_that_may_hold(&self, parent: TaskId) -> Result<Vec<TaskId>, StateError> {
        let children = |statuses| Filter::new().parent(parent).statuses(statuses);
        let first = self.view.tasks(&children(&[Status::InProgress]).limit(1))?;
        if first.iter().any(|child| child.live_run.is_some()) {
            return Ok(Vec::new());
        }
        let open = self.view.task_ids(&children(Status::OPEN))?;
        // The rest belong to a batch that is still being written out.
        Ok(if open.len() as u64 == self.view.child_counts(parent)?.open() {
            open
        } else {
            Vec::new()
        })
    }
}

/// The task that needs a person, if any does, and its status.
type Holder = Option<(TaskId, Status)>;

enum Judged {
    Held(Holder),
    DependsOn(Vec<TaskId>),
}

/// A long wait can outlast the history of the tasks that ended first.
fn was_removed(task: &Result<Task, StateError>) -> bool {
    matches!(task, Err(StateError::Refused(Refusal::NoSuchTask(_))))
}

/// A task and its ancestors.
fn line_of(view: &impl View, mut task: Option<TaskId>) -> Result<BTreeSet<TaskId>, StateError> {
    let mut line = BTreeSet::new();
    while let Some(id) = task {
        line.insert(id);
        task = view.task(id)?.parent;
    }
    Ok(line)
}

/// The tasks to wait for. The caller's own line waits for the caller, so it is never among them.
fn select(
    view: &impl View,
    selection: &Selection,
    own_line: &BTreeSet<TaskId>,
) -> Result<Vec<TaskId>, DispatchError> {
    let is_everything = *selection == Selection::all();
    let mut tasks = selection.ids(view, if is_everything { Status::OPEN } else { Status::ALL })?;
    if is_everything {
        for run in view.fenced_runs()? {
            tasks.push(view.run(run)?.task);
        }
    }
    if let (Selection::Tasks(_), Some(own)) =
        (selection, tasks.iter().find(|task| own_line.contains(task)))
    {
        return Err(DispatchError::WaitsForItself(*own));
    }
    tasks.retain(|task| !own_line.contains(task));
    Ok(tasks)
}
