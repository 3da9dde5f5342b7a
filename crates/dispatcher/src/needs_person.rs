//! Which tasks only a person can advance.

use std::collections::{BTreeMap, BTreeSet};

use dispatch_state::{
    EventId, EventKind, Filter, Refusal, StateError, Status, Task, TaskId, View, Wake,
};

use recovery::Policy;

/// After more events than this, it is quicker to judge a task afresh.
const MAX_EVENTS: usize = 1024;

/// Finds out, for one view, which tasks only a person can advance.
pub(crate) struct NeedsPerson<'v, V> {
    view: &'v V,
    policy: Policy,
    /// True if a task in review counts as moving.
    outlasts_review: bool,
    known: BTreeMap<TaskId, Holder>,
    /// Tasks with a run still dying in their scope.
    stopping: BTreeSet<TaskId>,
}

impl<'v, V: View> NeedsPerson<'v, V> {
    pub(crate) fn new(
        view: &'v V,
        policy: Policy,
        outlasts_review: bool,
    ) -> Result<Self, StateError> {
        let mut stopping = BTreeSet::new();
        for run in view.fenced_runs()? {
            stopping.extend(with_ancestors(view, Some(view.run(run)?.task))?);
        }
        Ok(Self { view, policy, outlasts_review, known: BTreeMap::new(), stopping })
    }

    /// How many of the first tasks are at rest.
    pub(crate) fn count_resting(&mut self, tasks: &[TaskId]) -> Result<usize, StateError> {
        for (index, task) in tasks.iter().enumerate() {
            // A long wait can outlast the history of the tasks that ended first.
            let is_over = self.view.task_if_kept(*task)?.is_none_or(|row| row.status.has_ended());
            let is_still = is_over || self.held_by(*task)?.is_some();
            if !is_still || self.stopping.contains(task) {
                return Ok(index);
            }
        }
        Ok(tasks.len())
    }

    /// False if a task that was moving at the event `since` certainly still is. It can only have come
    /// to rest if it has ended, or a later event has left some started task needing a person.
    pub(crate) fn may_have_come_to_rest(
        &mut self,
        task: TaskId,
        since: EventId,
    ) -> Result<bool, StateError> {
        let moves = |task: Task| matches!(task.status, Status::Todo | Status::InProgress);
        let events = self.view.events(None, since, MAX_EVENTS)?;
        if events.len() == MAX_EVENTS || !self.view.task_if_kept(task)?.is_some_and(moves) {
            return Ok(true);
        }
        // One that is queued now may have run, or been retried, since.
        let later = events.iter().filter(|event| event.kind != EventKind::TaskAdded);
        let reopened = BTreeSet::from_iter(later.filter_map(|event| event.task));
        for changed in BTreeSet::from_iter(events.iter().filter_map(|event| event.task)) {
            let kept = self.view.task_if_kept(changed)?.map(|_| changed);
            for id in with_ancestors(self.view, kept)? {
                let has_started = self.view.task(id)?.status != Status::Todo;
                if (has_started || reopened.contains(&id)) && self.held_by(id)?.is_some() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// The task that needs a person before this one can finish. A chain of dependencies can be as
    /// long as the ledger, so this keeps its own stack.
    pub(crate) fn held_by(&mut self, task: TaskId) -> Result<Holder, StateError> {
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
            Status::Review if self.outlasts_review => Judged::Held(None),
            Status::Blocked | Status::Review | Status::Cancelled => itself,
            Status::Todo => match self.view.obstacle(task)? {
                Some(Refusal::AwaitsTurn { workflow, .. }) => self.judge_turn(workflow)?,
                Some(Refusal::Suspended(_)) => self.judge_suspension(task),
                Some(Refusal::TooManyFailures { group, .. }) => {
                    let blocked = Filter::new().group(group).statuses(&[Status::Blocked]).limit(1);
                    Judged::Held(
                        self.view.task_ids(&blocked)?.pop().map(|it| (it, Status::Blocked)),
                    )
                }
                // It may be one of a group, which `after` does not list.
                Some(Refusal::DependencyUnmet { dependency, .. }) => {
                    self.held_by_any([self.unmet_dependencies(task)?, vec![dependency]].concat())
                }
                _ => self.held_by_any(self.unmet_dependencies(task)?),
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

    fn unmet_dependencies(&self, task: &Task) -> Result<Vec<TaskId>, StateError> {
        let mut unmet = task.after.clone();
        if let Some(lower) = task.on.filter(|lower| unmet.contains(lower))
            && task.can_follow(&self.view.task(lower)?)
        {
            unmet.retain(|other| *other != lower);
        }
        Ok(unmet)
    }

    /// Judges a task that is held if any one of these is, as by its dependencies.
    fn held_by_any(&self, others: Vec<TaskId>) -> Judged {
        self.holders_of(others).map_or_else(Judged::DependsOn, |holders| {
            Judged::Held(holders.into_iter().find_map(|holder| holder))
        })
    }

    /// Judges a task that is held only if all of these are, as a parent is by its children.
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

    /// Judges a step that waits for its turn. It is held only if all the steps ahead of it are.
    fn judge_turn(&self, workflow: TaskId) -> Result<Judged, StateError> {
        let workflow = self.view.task(workflow)?;
        if workflow.status != Status::InProgress {
            return Ok(self.held_by_all(vec![workflow.id]));
        }
        let ahead =
            Filter::new().parent(workflow.id).statuses(&[Status::InProgress, Status::Review]);
        Ok(self.held_by_all(self.view.task_ids(&ahead)?))
    }

    /// Judges a suspended handler. It is held if it waits only for children, and they all are. A review
    /// or a question does not count, since a handler is written to wait for those.
    fn judge_suspension(&self, handler: &Task) -> Judged {
        let children = handler.suspension.as_deref().and_then(Wake::only_children);
        match self.held_by_all(children.unwrap_or_default().to_vec()) {
            Judged::Held(holder) => Judged::Held(holder.filter(|it| it.1 != Status::Review)),
            unjudged => unjudged,
        }
    }

    /// True if a task with no run will never get a verdict from recovery, because its `stuck_after`
    /// is off.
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
        for child in self.view.tasks(&children(&[Status::Todo]).limit(1))? {
            let obstacle = self.view.obstacle(&child)?;
            if !matches!(
                obstacle,
                Some(
                    Refusal::DependencyUnmet { .. }
                        | Refusal::AwaitsTurn { .. }
                        | Refusal::Suspended(_)
                        | Refusal::TooManyFailures { .. }
                )
            ) {
                return Ok(Vec::new());
            }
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

/// A task and its ancestors.
pub(crate) fn with_ancestors(
    view: &impl View,
    mut task: Option<TaskId>,
) -> Result<BTreeSet<TaskId>, StateError> {
    let mut line = BTreeSet::new();
    while let Some(id) = task {
        line.insert(id);
        task = view.task(id)?.parent;
    }
    Ok(line)
}
