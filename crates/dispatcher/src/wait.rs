//! Waiting until tasks have ended, or only a person can advance them.

use std::collections::BTreeSet;

use dispatch_state::{StateError, Status, TaskId, Token, View};
use serde::de::DeserializeOwned;

use crate::needs_person::{NeedsPerson, with_ancestors};
use crate::why::cause;
use crate::{Cause, DispatchError, Dispatcher, Selection};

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

impl Dispatcher {
    /// Waits until each task selected has ended and its runs are dead, or only a person can advance
    /// it: it is blocked or in review, or behind a task that is, or was cancelled. Drop the future to
    /// stop waiting.
    ///
    /// A group means all its tasks, and [`Selection::all`] the open ones; both take in tasks that are
    /// added meanwhile.
    ///
    /// # Errors
    /// A refusal for an unknown task, or a failure of the ledger.
    pub async fn wait(&self, selection: impl Into<Selection>) -> Result<Vec<Rest>, DispatchError> {
        self.until_at_rest(selection.into(), None).await
    }

    /// Like [`wait`](Self::wait), for the run that holds `caller`. While it waits for its
    /// descendants it lends them its slot, and is not stale.
    ///
    /// # Errors
    /// As for `wait`, a refusal for an unknown token, or [`DispatchError::WaitsForItself`].
    pub async fn wait_as(
        &self,
        caller: Token,
        selection: impl Into<Selection>,
    ) -> Result<Vec<Rest>, DispatchError> {
        self.until_at_rest(selection.into(), Some(caller)).await
    }

    /// [Waits](Self::wait) for a task, and reads its output. A task that gave none reads as `null`.
    ///
    /// # Errors
    /// [`DispatchError::NotDone`] if it came to rest in any other way,
    /// [`DispatchError::UnexpectedOutput`], or as for `wait`.
    pub async fn output<T: DeserializeOwned>(&self, task: TaskId) -> Result<T, DispatchError> {
        if let Some(rest) = self.wait(task).await?.pop().filter(|it| it.status != Status::Done) {
            return Err(DispatchError::NotDone { task, cause: Box::new(rest.cause) });
        }
        let output = self.state().snapshot()?.output(task)?.unwrap_or_default();
        serde_json::from_str(output.as_str())
            .map_err(|error| DispatchError::UnexpectedOutput { task, fault: error.to_string() })
    }

    async fn until_at_rest(
        &self,
        selection: Selection,
        caller: Option<Token>,
    ) -> Result<Vec<Rest>, DispatchError> {
        let mut changes = self.state().changes();
        let view = self.state().snapshot()?;
        let caller = caller.map(|token| view.run_of(token)).transpose()?.filter(|run| !run.dead);
        let own_ancestry = with_ancestors(&view, caller.as_ref().map(|run| run.task))?;
        let mut tasks = select(&view, &selection, &own_ancestry)?;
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
            match self.look(&selection, &own_ancestry, &mut tasks, &mut resting) {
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
        own_ancestry: &BTreeSet<TaskId>,
        tasks: &mut Vec<TaskId>,
        resting: &mut usize,
    ) -> Result<Option<Vec<Rest>>, DispatchError> {
        let view = self.state().snapshot()?;
        // A workflow that has not seen its news may yet go on, and is about to be advanced.
        if view.has_joins()? {
            return Ok(None);
        }
        let mut needs_person = NeedsPerson::new(&view, self.engine.recovery.policy())?;
        *resting += needs_person.count_resting(&tasks[*resting..])?;
        if *resting < tasks.len() {
            return Ok(None);
        }
        // Those passed earlier may have been retried since, and others added.
        if matches!(selection, Selection::Matching { statuses, .. } if statuses.is_empty()) {
            tasks.extend(select(&view, selection, own_ancestry)?);
            tasks.sort();
            tasks.dedup();
        }
        *resting = needs_person.count_resting(tasks)?;
        if *resting < tasks.len() {
            return Ok(None);
        }
        let planner = self.engine.planner.borrow().clone();
        // How a removed task ended is not known, so one that was asked for by its id is an error.
        let is_named = matches!(selection, Selection::Tasks(_));
        let kept = tasks.iter().filter_map(|task| {
            if is_named { Some(view.task(*task)) } else { view.task_if_kept(*task).transpose() }
        });
        let rests = kept.map(|task| {
            let task = task?;
            let held_by =
                if task.status.has_ended() { None } else { needs_person.held_by(task.id)? };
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

/// The tasks to wait for. The caller's own line waits for the caller, so it is never among them.
fn select(
    view: &impl View,
    selection: &Selection,
    own_ancestry: &BTreeSet<TaskId>,
) -> Result<Vec<TaskId>, DispatchError> {
    let is_everything = *selection == Selection::all();
    let mut tasks = selection.ids(view, if is_everything { Status::OPEN } else { Status::ALL })?;
    if is_everything {
        for run in view.fenced_runs()? {
            tasks.push(view.run(run)?.task);
        }
    }
    if let (Selection::Tasks(_), Some(own)) =
        (selection, tasks.iter().find(|task| own_ancestry.contains(task)))
    {
        return Err(DispatchError::WaitsForItself(*own));
    }
    tasks.retain(|task| !own_ancestry.contains(task));
    Ok(tasks)
}
