//! The writes that drive workflows and gates, which have no runs of their own.

use std::time::Duration;

use super::limits::first_reached;
use crate::rows::Sealed;
use crate::schema::Table;
use crate::store::key::{Key, KeyRange};
use crate::txn::TaskDraft;
use crate::{
    EventKind, Json, Kind, MAX_JOINED_BYTES, Reason, Refusal, StateError, Status, Task, TaskId,
    Txn, View,
};

// Not promised: these are for `topology`.
#[doc(hidden)]
impl Txn<'_> {
    /// Starts a ready workflow, resumes a blocked one, or puts a ready gate up for review.
    ///
    /// # Errors
    /// The task's [`obstacle`](View::obstacle), or [`Refusal::WrongKind`] for a task that has runs.
    pub fn start(&mut self, task: TaskId) -> Result<Task, StateError> {
        let mut task = self.draft_coordinator(task, "started without a run")?;
        if let Some(obstacle) = self.obstacle(&task)?.filter(|_| task.status != Status::Blocked) {
            return Err(obstacle.into());
        }
        // A blocked workflow has let go of its limits, and must queue for them again.
        if task.status == Status::Blocked && first_reached(self, &task)?.is_some() {
            return self.transition(task, EventKind::TaskRetried);
        }
        let event = match task.kind {
            _ if task.is_question => EventKind::QuestionAsked,
            Kind::Gate => EventKind::ReviewRequested,
            _ => EventKind::TaskStarted,
        };
        // One that was blocked in review has to be finished again.
        task.succeeded = false;
        self.transition(task, event)
    }

    /// Finishes a workflow with this output.
    ///
    /// # Errors
    /// A [`Refusal`] unless it is a workflow in progress with no open child.
    pub fn finish(&mut self, task: TaskId, output: Option<Json>) -> Result<(), StateError> {
        let size = output.as_ref().map_or(0, |output| output.as_str().len());
        Refusal::check_limit("bytes in a workflow's output", size, MAX_JOINED_BYTES)?;
        let task = self.draft_coordinator(task, "finished without a run")?;
        if task.kind != Kind::Workflow {
            return Err(task.wrong_kind("finished").into());
        }
        if task.status != Status::InProgress {
            return Err(task.wrong_status("finished").into());
        }
        self.refuse_open_children(task.id)?;
        self.succeed(task, output)
    }

    /// Skips a task that has not started.
    ///
    /// # Errors
    /// [`Refusal::WrongStatus`] unless it is in `todo`.
    pub fn skip(&mut self, task: TaskId) -> Result<Task, StateError> {
        self.transition(self.draft(task)?, EventKind::TaskSkipped)
    }

    /// Blocks a task, and fences its run if it has one.
    ///
    /// # Errors
    /// [`Refusal::WrongStatus`] if it is blocked already, or has ended.
    pub fn block(&mut self, task: TaskId, reason: Reason) -> Result<Task, StateError> {
        self.transition(self.draft(task)?, EventKind::TaskBlocked(reason))
    }

    /// Cancels a task and its open descendants, with a reason other than an operator's request.
    ///
    /// # Errors
    /// [`Refusal::WrongStatus`] if it has ended.
    pub fn call_off(&mut self, task: TaskId, reason: Reason) -> Result<Task, StateError> {
        self.transition(self.draft(task)?, EventKind::TaskCancelled(reason))
    }

    /// Notes that a workflow is to be cancelled once it has torn down. Until then a retry repeats
    /// only a failed tear-down, and if it is a map, no more of its items start.
    ///
    /// # Errors
    /// [`Refusal::WrongKind`] for a task that has runs.
    pub fn begin_cancelling(&mut self, workflow: TaskId, reason: Reason) -> Result<(), StateError> {
        let mut task = self.draft_coordinator(workflow, "torn down")?;
        task.cancelling = Some(Box::new(reason.clone()));
        self.save(task)?;
        self.record(Some(workflow), EventKind::CancelBegun(reason)).map(drop)
    }

    /// Gives a workflow in progress this much longer. It then gets news of itself, as it would of a
    /// child. Any change of its status removes the deadline.
    ///
    /// # Errors
    /// [`Refusal::WrongKind`] for a task that has runs.
    pub fn set_deadline(&mut self, workflow: TaskId, limit: Duration) -> Result<(), StateError> {
        let mut task = self.draft_coordinator(workflow, "given a deadline")?;
        task.timer = Some(self.now().watched + limit);
        self.save(task).map(drop)
    }

    /// Stores a coordinator's own state beside a task, without writing the task's row.
    ///
    /// # Errors
    /// [`Refusal::NoSuchTask`].
    pub fn set_memo(&mut self, task: TaskId, memo: &Json) -> Result<(), StateError> {
        self.task(task)?;
        self.put_json(Table::Memos, task.get(), memo)
    }

    /// Takes a workflow with those of its children that have ended, blocked or reopened since it
    /// was last taken. The youngest workflow comes first, so changes travel up a tree.
    ///
    /// Each change is stored by the section that makes it, so none is lost if that section does not
    /// advance the workflow itself.
    ///
    /// # Errors
    /// When the ledger fails.
    pub fn take_join(&mut self) -> Result<Option<(TaskId, Vec<TaskId>)>, StateError> {
        let last = self.rows().first_key(Table::Joins, KeyRange::all().backwards(true))?;
        let Some(workflow) = last.and_then(|key| key.parts().number()) else { return Ok(None) };
        let children =
            self.rows().ids(Table::Joins, &KeyRange::under(Key::of(workflow)), TaskId::new)?;
        for child in &children {
            self.remove(Table::Joins, Key::of(workflow).number(child.get()))?;
        }
        Ok(Some((TaskId::new(workflow), children)))
    }

    fn draft_coordinator(
        &self,
        task: TaskId,
        action: &'static str,
    ) -> Result<TaskDraft, StateError> {
        match self.task(task)? {
            task if task.kind.has_runs() => Err(task.wrong_kind(action).into()),
            task => Ok(task.into()),
        }
    }
}
