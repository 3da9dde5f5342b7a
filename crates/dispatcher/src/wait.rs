//! Waiting until tasks have ended, or only a person can advance them.

use std::collections::BTreeSet;

use dispatch_state::{EventId, Kind, StateError, Status, TaskId, Token, View, WaitTerms};
use serde::de::DeserializeOwned;

use crate::handlers::Shared;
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

/// How far a wait has come. Each commit looks only at the first task that was still moving.
#[derive(Default)]
struct Place {
    /// How many of the first tasks were at rest.
    resting: usize,
    /// The latest event at which the next one was known to move.
    judged: Option<EventId>,
    outlasts_review: bool,
}

impl Dispatcher {
    /// Waits until each task selected has ended and its runs are dead, or only a person can advance
    /// it: it is blocked or in review, or behind a task that is, or was cancelled. Drop the future to
    /// stop waiting.
    ///
    /// A group means all its tasks, and [`Selection::all`] the open ones; both take in tasks that are
    /// added meanwhile. Inside a handler this is [`wait_as`](Self::wait_as) for its run.
    ///
    /// # Errors
    /// A refusal for an unknown task, or a failure of the ledger.
    pub async fn wait(&self, selection: impl Into<Selection>) -> Result<Vec<Rest>, DispatchError> {
        self.until_at_rest(selection.into(), None, WaitTerms::default()).await
    }

    /// Like [`wait`](Self::wait), for the run that holds `caller`. While it waits it is not
    /// stale. It gives up its slot in the default pool, and has one again when this returns; in any
    /// other pool it lends the slot to its descendants.
    ///
    /// A handler goes on waiting for a task in review. If it is told that a child has failed and
    /// then succeeds, its task is done without that child.
    ///
    /// # Errors
    /// As for `wait`, a refusal for an unknown token, or [`DispatchError::WaitsForItself`].
    pub async fn wait_as(
        &self,
        caller: Token,
        selection: impl Into<Selection>,
    ) -> Result<Vec<Rest>, DispatchError> {
        self.until_at_rest(selection.into(), Some(caller), WaitTerms::default()).await
    }

    /// Like [`wait_as`](Self::wait_as), for a wait that may be given up at a deadline. Only what it
    /// waits for gets the run's slot.
    #[doc(hidden)]
    pub async fn wait_for_a_while_as(
        &self,
        caller: Token,
        selection: Selection,
    ) -> Result<Vec<Rest>, DispatchError> {
        self.until_at_rest(
            selection,
            Some(caller),
            WaitTerms { has_a_deadline: true, ..WaitTerms::default() },
        )
        .await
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

    pub(crate) async fn until_at_rest(
        &self,
        selection: Selection,
        caller: Option<Token>,
        mut terms: WaitTerms,
    ) -> Result<Vec<Rest>, DispatchError> {
        let mut changes = self.state().changes();
        let view = self.state().snapshot()?;
        let job = Shared::current(&self.engine);
        let caller = caller.or(job.as_ref().map(|job| job.run.token));
        let caller = caller.map(|token| view.run_of(token)).transpose()?.filter(|run| !run.dead);
        let own_ancestry = with_ancestors(&view, caller.as_ref().map(|run| run.task))?;
        let mut tasks = select(&view, &selection, &own_ancestry)?;
        tasks.iter().try_for_each(|task| view.task(*task).map(drop))?;
        let own = caller.as_ref().map(|run| view.task(run.task)).transpose()?;
        terms.has_a_deadline |= own.as_ref().is_some_and(|it| it.policy.timeout.is_some());
        terms.outlasts_review |= own.as_ref().is_some_and(|it| it.kind == Kind::Handler);
        drop(view);

        let (mut place, mut waiting) =
            (Place { outlasts_review: terms.outlasts_review, ..Place::default() }, None);
        let rests = loop {
            changes.mark_unchanged();
            let selected = tasks.len();
            match self.look(&selection, &own_ancestry, &mut tasks, &mut place) {
                Ok(Some(rests)) => break rests,
                // The ledger reopens by itself after these, and says so.
                Ok(None)
                | Err(DispatchError::State(StateError::DiskFull | StateError::Storage(_))) => {}
                Err(error) => return Err(error),
            }
            if let Some(run) =
                caller.as_ref().filter(|_| waiting.is_none() || tasks.len() != selected)
            {
                waiting = Some(self.state().waiting_for(run.id, &tasks, terms));
                // A waiting run is not silent, so drop its stored silence, even if the run has
                // ended.
                let id = run.id;
                let _ = self.state().with_lock(move |txn| txn.forget_silence(id)).await;
                continue;
            }
            let _ = changes.changed().await;
        };
        if let Some(job) = job {
            let view = self.state().snapshot()?;
            let is_its_child =
                |task| view.task(task).is_ok_and(|it| it.parent == Some(job.run.task));
            let failed =
                rests.iter().filter(|it| matches!(it.status, Status::Blocked | Status::Cancelled));
            failed.filter(|it| is_its_child(it.task)).for_each(|rest| job.saw_fail(rest.task));
        }
        if let Some((run, waiting)) = caller.zip(waiting).filter(|_| !terms.has_a_deadline) {
            self.engine.regain(&run, waiting).await;
        }
        Ok(rests)
    }

    fn look(
        &self,
        selection: &Selection,
        own_ancestry: &BTreeSet<TaskId>,
        tasks: &mut Vec<TaskId>,
        Place { resting, judged, outlasts_review }: &mut Place,
    ) -> Result<Option<Vec<Rest>>, DispatchError> {
        let view = self.state().snapshot()?;
        // A workflow that has not seen its news may yet go on, and is about to be advanced.
        if view.has_joins()? || view.has_cascades()? {
            return Ok(None);
        }
        let mut needs_person =
            NeedsPerson::new(&view, self.engine.recovery.policy(), *outlasts_review)?;
        // Judging a task can take a walk down a long chain, which most commits do not call for.
        if let (Some(since), Some(first)) = (judged.take(), tasks.get(*resting))
            && !needs_person.may_have_come_to_rest(*first, since)?
        {
            *judged = Some(view.last_event());
            return Ok(None);
        }
        *resting += needs_person.count_resting(&tasks[*resting..])?;
        *judged = Some(view.last_event());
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

/// Lists the tasks to wait for. The caller's task and its ancestors are left out, since they wait
/// for the caller.
fn select(
    view: &impl View,
    selection: &Selection,
    own_ancestry: &BTreeSet<TaskId>,
) -> Result<Vec<TaskId>, DispatchError> {
    let is_everything = *selection == Selection::all();
    let mut tasks = selection.ids(view, if is_everything { Status::OPEN } else { Status::ALL })?;
    if let Selection::Matching { group: Some(group), statuses } = selection
        && statuses.is_empty()
    {
        let cancelled =
            view.tasks(&dispatch_state::Filter::new().group(group).statuses(&[Status::Cancelled]))?;
        let replaced = cancelled.iter().filter(|task| {
            task.reason.as_ref().is_some_and(dispatch_state::Reason::has_a_successor)
        });
        let replaced = BTreeSet::from_iter(replaced.map(|task| task.id));
        tasks.retain(|task| !replaced.contains(task));
    }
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
