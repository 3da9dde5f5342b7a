//! An operator's commands.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use dispatch_state::{
    Environment, Filter, Kind, Pause, Refusal, StateError, Status, Task, TaskId, Txn, View,
};

use crate::{DispatchError, Dispatcher, Selection};

/// How many tasks one section steers.
const CHUNK_TASKS: usize = 256;

/// What a command did to each task that it was for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Steered {
    /// The tasks that it was carried out on.
    pub changed: Vec<TaskId>,
    /// The tasks that it was refused for. They stopped no other.
    pub refused: Vec<(TaskId, Refusal)>,
    /// After a cancel, the workflows among `changed` that stay in progress until they have torn down.
    /// One that is nested in another of them is left out.
    pub tearing_down: Vec<TaskId>,
}

impl Dispatcher {
    /// Cancels tasks with their descendants, and starts to stop their runs. With no status given,
    /// a selection means its open tasks. A workflow stays in progress until its tear-down steps have run.
    ///
    /// # Errors
    /// When the ledger fails.
    pub async fn cancel(&self, selection: impl Into<Selection>) -> Result<Steered, DispatchError> {
        self.cancel_as(selection, None).await
    }

    /// Cancels tasks for a run of the task `caller`, which can then be done without those that are
    /// its children. After [`cancel`](Self::cancel), a cancelled child blocks its parent.
    ///
    /// # Errors
    /// When the ledger fails.
    pub async fn cancel_as(
        &self,
        selection: impl Into<Selection>,
        caller: Option<TaskId>,
    ) -> Result<Steered, DispatchError> {
        let selection = selection.into();
        let tasks = cancelling_order(&self.state().snapshot()?, &selection)?;
        // One that was cancelled along with its parent still counts.
        let statuses =
            selection.statuses(Status::OPEN).map(|it| [it, &[Status::Cancelled]].concat());
        let runtimes = self.engine.runtimes.clone();
        let selected = Arc::new(BTreeSet::from_iter(tasks.iter().copied()));
        let cancel = move |txn: &mut Txn<'_>, task| {
            // A workflow that is selected too has stopped its own steps, and keeps its tear-down.
            let row = txn.task(task)?;
            let mut above = row.parent;
            while let Some(outer) = above.map(|id| txn.task(id)).transpose()? {
                if outer.is_tearing_down() && selected.contains(&outer.id) {
                    return Ok(row);
                }
                above = outer.parent;
            }
            runtimes.workflows.cancel(txn, task, caller)
        };
        let mut steered = self.steer(tasks, statuses, cancel).await?;
        steered.changed.sort();
        steered.refused.sort_by_key(|(task, _)| *task);
        steered.tearing_down = outermost_tearing_down(&self.state().snapshot()?, &steered.changed)?;
        Ok(steered)
    }

    /// Gives tasks a fresh start, as [`Txn::retry`] does. With no status given, a selection means
    /// its blocked tasks.
    ///
    /// # Errors
    /// When the ledger fails.
    pub async fn retry(&self, selection: impl Into<Selection>) -> Result<Steered, DispatchError> {
        self.retry_on_terms(selection.into(), false, None).await
    }

    /// Retries tasks from their very start, as [`Txn::retry_afresh`] does.
    ///
    /// # Errors
    /// When the ledger fails.
    pub async fn retry_afresh(
        &self,
        selection: impl Into<Selection>,
    ) -> Result<Steered, DispatchError> {
        self.retry_on_terms(selection.into(), true, None).await
    }

    /// Retries tasks, from their very start if `afresh`, and leaves `note` for their next runs.
    #[doc(hidden)]
    pub async fn retry_on_terms(
        &self,
        selection: Selection,
        afresh: bool,
        note: Option<String>,
    ) -> Result<Steered, DispatchError> {
        let tasks = selection.ids(&self.state().snapshot()?, &[Status::Blocked])?;
        let statuses = selection.statuses(&[Status::Blocked]).map(Vec::from);
        let command = move |txn: &mut Txn<'_>, task| {
            note.iter().try_for_each(|note| txn.leave_note(task, note))?;
            if afresh { txn.retry_afresh(task) } else { retry(txn, task) }
        };
        self.steer(tasks, statuses, command).await
    }

    /// Gives up on tasks, so that what waits for them goes on. For a workflow, it gives up on the
    /// failed items of its maps, whose outputs are then null. With no status given, a selection
    /// means its blocked tasks.
    ///
    /// # Errors
    /// When the ledger fails.
    pub async fn skip(&self, selection: impl Into<Selection>) -> Result<Steered, DispatchError> {
        let (selection, view) = (selection.into(), self.state().snapshot()?);
        let statuses = selection.statuses(&[Status::Blocked]).map(Vec::from);
        let (mut tasks, mut all_items, mut refused) =
            (BTreeSet::new(), BTreeSet::new(), Vec::new());
        for task in selection.ids(&view, &[Status::Blocked])? {
            let Some(workflow) = view.task_if_kept(task)?.filter(|it| it.kind == Kind::Workflow)
            else {
                tasks.insert(task);
                continue;
            };
            let items = failed_items(&view, workflow)?;
            all_items.extend(items.iter().copied());
            let is_named = items.is_empty() && statuses.is_none();
            refused.extend(is_named.then_some((task, Refusal::NothingToSkip(task))));
            tasks.extend(items);
        }
        drop(view);
        // One that has been retried since the snapshot is no longer what was meant.
        let meant = Arc::new((all_items, statuses));
        let is_meant = move |row: &Task| match &*meant {
            (items, _) if items.contains(&row.id) => has_failed(row),
            (_, statuses) => statuses.as_ref().is_none_or(|it| it.contains(&row.status)),
        };
        let skip = move |txn: &mut Txn<'_>, task| match txn.task(task)? {
            row if matches!(row.status, Status::Done | Status::InProgress) || !is_meant(&row) => {
                Err(row.wrong_status("skipped").into())
            }
            _ => txn.move_to(task, Status::Skipped),
        };
        let mut steered = self.steer(tasks.into_iter().collect(), None, skip).await?;
        steered.refused.append(&mut refused);
        Ok(steered)
    }

    /// Gives tasks this environment, as [`Txn::refresh_environment`] does. With no status given, a
    /// selection means its blocked tasks, as for [`retry`](Self::retry).
    ///
    /// # Errors
    /// When the ledger fails.
    pub async fn refresh_environment(
        &self,
        selection: impl Into<Selection>,
        environment: Environment,
    ) -> Result<Steered, DispatchError> {
        let tasks = selection.into().ids(&self.state().snapshot()?, &[Status::Blocked])?;
        let environment = Arc::new(environment);
        self.steer(tasks, None, move |txn, task| txn.refresh_environment(task, &environment)).await
    }

    /// Sets a task's priority, and for a workflow that of its open steps. Higher starts first.
    ///
    /// # Errors
    /// As for [`Txn::set_priority`].
    pub async fn set_priority(&self, task: TaskId, priority: i32) -> Result<Task, DispatchError> {
        Ok(self.engine.write(move |txn| set_priority(txn, task, priority)).await?)
    }

    /// Overrides a task's status.
    ///
    /// # Errors
    /// As for [`Txn::move_to`].
    pub async fn move_to(&self, task: TaskId, status: Status) -> Result<Task, DispatchError> {
        Ok(self.engine.write(move |txn| txn.move_to(task, status)).await?)
    }

    /// Starts nothing more of what `pause` covers, across restarts. False if it was in force already.
    ///
    /// # Errors
    /// As for [`Txn::pause`].
    pub async fn pause(&self, pause: Pause) -> Result<bool, DispatchError> {
        Ok(self.engine.write(move |txn| txn.pause(pause)).await?)
    }

    /// Lifts this very pause; for an agent, also unparks its account. False if neither was in force.
    ///
    /// # Errors
    /// When the ledger fails.
    pub async fn resume(&self, pause: Pause) -> Result<bool, DispatchError> {
        let settings = self.settings();
        let resumed = self.engine.write(move |txn| {
            let unparked = match &pause {
                Pause::Agent(agent) => txn.unpark(settings.account_of(agent))?,
                _ => false,
            };
            Ok(txn.resume(pause)? || unparked)
        });
        Ok(resumed.await?)
    }

    /// Runs a command on each task, a chunk in each section. The tasks were picked from a snapshot,
    /// so one that no longer has one of `statuses` is left alone.
    pub(crate) async fn steer(
        &self,
        tasks: Vec<TaskId>,
        statuses: Option<Vec<Status>>,
        command: impl Fn(&mut Txn<'_>, TaskId) -> Result<Task, StateError> + Clone + Send + 'static,
    ) -> Result<Steered, DispatchError> {
        let mut steered = Steered::default();
        for chunk in tasks.chunks(CHUNK_TASKS).map(<[TaskId]>::to_vec) {
            let (statuses, command) = (statuses.clone(), command.clone());
            let section = move |txn: &mut Txn<'_>| {
                for task in chunk {
                    if let Some(wanted) = &statuses
                        && txn.task(task).is_ok_and(|row| !wanted.contains(&row.status))
                    {
                        continue;
                    }
                    match txn.attempt(|txn| command(txn, task)) {
                        Ok(_) => steered.changed.push(task),
                        Err(StateError::Refused(refusal)) => steered.refused.push((task, refusal)),
                        Err(error) => return Err(error),
                    }
                }
                Ok(steered)
            };
            steered = self.engine.write(section).await?;
        }
        // Finish any cascade now and not in the background, since the caller may read the result at
        // once.
        while self.state().snapshot()?.has_cascades()? {
            self.engine.write(|txn| txn.catch_up()).await?;
        }
        Ok(steered)
    }
}

/// Lists the tasks to cancel. Parents come first, or a parent that only waits for its children
/// would be blocked when they were cancelled. Then the newest come first, so that a slot freed by
/// one chunk is not filled from the next.
fn cancelling_order(view: &impl View, selection: &Selection) -> Result<Vec<TaskId>, StateError> {
    let mut tasks = selection.ids(view, Status::OPEN)?;
    tasks
        .sort_by_cached_key(|task| (view.task(*task).map_or(0, |task| task.depth), Reverse(*task)));
    Ok(tasks)
}

/// Lists the workflows among these sorted tasks that are tearing down, but not those nested in one.
fn outermost_tearing_down(view: &impl View, tasks: &[TaskId]) -> Result<Vec<TaskId>, StateError> {
    let mut outermost = Vec::new();
    for id in tasks {
        let Some(task) = view.task_if_kept(*id)?.filter(Task::is_tearing_down) else { continue };
        if task.parent.is_none_or(|parent| tasks.binary_search(&parent).is_err()) {
            outermost.push(task.id);
        }
    }
    Ok(outermost)
}

/// Lists the failed items of the maps in a workflow. An item that is a workflow counts whole.
fn failed_items(view: &impl View, workflow: Task) -> Result<Vec<TaskId>, StateError> {
    let (mut items, mut pending) = (Vec::new(), vec![workflow]);
    while let Some(task) = pending.pop() {
        if has_failed(&task) && task.step.is_some_and(|step| step.item.is_some()) {
            items.push(task.id);
        } else if task.kind == Kind::Workflow && !task.status.has_ended() {
            let unfinished = [Status::InProgress, Status::Blocked, Status::Cancelled];
            pending.extend(view.tasks(&Filter::new().parent(task.id).statuses(&unfinished))?);
        }
    }
    Ok(items)
}

fn has_failed(task: &Task) -> bool {
    matches!(task.status, Status::Blocked | Status::Cancelled)
}

pub(crate) fn set_priority(
    txn: &mut Txn<'_>,
    task: TaskId,
    priority: i32,
) -> Result<Task, StateError> {
    let task = txn.set_priority(task, priority)?;
    if task.kind == Kind::Workflow {
        for step in txn.task_ids(&Filter::new().parent(task.id).statuses(Status::OPEN))? {
            set_priority(txn, step, priority)?;
        }
    }
    Ok(task)
}

/// Retries a task. This also accepts one that is still in progress with an alert and no run, as a
/// lost run leaves it in alert-only mode.
pub(crate) fn retry(txn: &mut Txn<'_>, task: TaskId) -> Result<Task, StateError> {
    let row = txn.task(task)?;
    if row.live_run.is_none() && txn.alert(&row)?.is_some() {
        txn.move_to(task, Status::Blocked)?;
    }
    txn.retry(task)
}
