//! An operator's commands.

use crate::index;
use crate::model::new_task::check_name;
use crate::model::reason::clipped;
use crate::schema::Table;
use crate::txn::TaskDraft;
use crate::{EventKind, Pause, Reason, Refusal, StateError, Status, Task, TaskId, Txn, View};

impl Txn<'_> {
    /// Cancels a task and its open descendants, and fences their runs. Repeating this changes nothing.
    ///
    /// # Errors
    /// [`Refusal::NoSuchTask`], or [`Refusal::WrongStatus`] for a task that is done or skipped.
    pub fn cancel(&mut self, task: TaskId) -> Result<Task, StateError> {
        self.cancel_as(task, None)
    }

    /// Cancels as [`cancel`](Self::cancel) does, for a run of the task `caller`. A task can be done
    /// without a child that its own run has cancelled. Any other cancelled child blocks it.
    ///
    /// # Errors
    /// As for [`cancel`](Self::cancel).
    pub fn cancel_as(&mut self, task: TaskId, caller: Option<TaskId>) -> Result<Task, StateError> {
        let task = self.task(task)?;
        if task.status == Status::Cancelled {
            return Ok(task);
        }
        let reason = task.reason_to_cancel(caller);
        let mut task = TaskDraft::from(task);
        // Its asker is told, and may have a default to go on with.
        task.is_written_off = task.is_question;
        self.transition(task, EventKind::TaskCancelled(reason))
    }

    /// Overrides a task's status. A run that holds its claim is fenced, and nothing is started:
    /// a task moved to `in_progress` has no run, so recovery will find it stranded. A task moved
    /// to `todo` runs again, even if it had succeeded; a workflow's finished steps do not.
    ///
    /// # Errors
    /// [`Refusal::NoSuchTask`], or for a task that cannot be reopened [`Refusal::ParentEnded`],
    /// [`Refusal::Replaced`] or [`Refusal::MergeCalledOff`].
    pub fn move_to(&mut self, task: TaskId, status: Status) -> Result<Task, StateError> {
        self.must_have_no_interest(task)?;
        let mut task = self.draft(task)?;
        if task.status == status {
            return self.task(task.id);
        }
        let only_waits = status == Status::InProgress && self.child_counts(task.id)?.open() > 0;
        if matches!(status, Status::Todo | Status::InProgress) && !only_waits {
            task.succeeded = false;
        }
        let event = EventKind::TaskMoved { from: task.status, to: status };
        self.transition(task, event)
    }

    /// Refuses a task that has been written since this version. Call it before another rule, to act
    /// only on what was shown.
    ///
    /// # Errors
    /// [`Refusal::NoSuchTask`] or [`Refusal::Changed`].
    pub fn expect_version(&self, task: TaskId, version: crate::Version) -> Result<(), StateError> {
        if self.task(task)?.version == version {
            Ok(())
        } else {
            Err(Refusal::Changed(task).into())
        }
    }

    /// Sets a task's priority. Higher starts first.
    ///
    /// # Errors
    /// [`Refusal::NoSuchTask`].
    pub fn set_priority(&mut self, task: TaskId, priority: i32) -> Result<Task, StateError> {
        self.must_have_no_interest(task)?;
        let mut task = self.draft(task)?;
        task.priority = priority;
        self.record(Some(task.id), EventKind::PriorityChanged { priority })?;
        self.save(task)
    }

    /// Approves a task in review, which is then done.
    ///
    /// # Errors
    /// A [`Refusal`] unless the task is in review with no open child.
    pub fn approve(&mut self, task: TaskId) -> Result<Task, StateError> {
        let task = self.in_review(task, "approved")?;
        if task.is_question {
            return Err(Refusal::NeedsAnAnswer(task.id).into());
        }
        self.refuse_open_children(task.id)?;
        self.transition(task, EventKind::TaskApproved)
    }

    /// Rejects a task in review, which is then blocked. A retry does its work again. A question
    /// is cancelled instead, and its asker is told why.
    ///
    /// # Errors
    /// [`Refusal::NoSuchTask`], or [`Refusal::WrongStatus`] unless the task is in review.
    pub fn reject(&mut self, task: TaskId, comment: impl Into<String>) -> Result<Task, StateError> {
        let mut task = self.in_review(task, "rejected")?;
        let reason = Reason::Rejected {
            comment: clipped(self.secrets_of(&task, None).mask(&comment.into())),
        };
        (task.succeeded, task.is_written_off) = (false, task.is_question);
        match task.is_question {
            true => self.transition(task, EventKind::TaskCancelled(reason)),
            false => self.transition(task, EventKind::TaskBlocked(reason)),
        }
    }

    /// Keeps the tasks that `pause` covers from starting. Returns false if it was already in force.
    ///
    /// # Errors
    /// [`Refusal::BadName`].
    pub fn pause(&mut self, pause: Pause) -> Result<bool, StateError> {
        match &pause {
            Pause::All => {}
            Pause::Group(group) => check_name("group", group)?,
            Pause::Agent(agent) => check_name("agent", agent)?,
        }
        if self.is_paused(&pause)? {
            return Ok(false);
        }
        self.put(Table::Pauses, index::pause_key(&pause), &pause)?;
        if let Pause::Agent(agent) = &pause {
            self.drop_picks_of(agent)?;
        }
        self.record(None, EventKind::Paused(pause)).map(|()| true)
    }

    /// Lifts exactly this pause, and no other. Returns false if it was not in force.
    ///
    /// # Errors
    /// When the ledger fails.
    pub fn resume(&mut self, pause: Pause) -> Result<bool, StateError> {
        if !self.is_paused(&pause)? {
            return Ok(false);
        }
        self.remove(Table::Pauses, index::pause_key(&pause))?;
        match &pause {
            Pause::All => {}
            Pause::Group(group) => self.release(index::group_key(group))?,
            Pause::Agent(agent) => self.release(index::agent_key(agent))?,
        }
        self.record(None, EventKind::Resumed(pause)).map(|()| true)
    }

    pub(crate) fn refuse_open_children(&self, task: TaskId) -> Result<(), StateError> {
        match self.child_counts(task)?.open() {
            0 => Ok(()),
            open => Err(Refusal::OpenChildren { task, open }.into()),
        }
    }

    pub(super) fn in_review(
        &self,
        task: TaskId,
        action: &'static str,
    ) -> Result<TaskDraft, StateError> {
        self.must_have_no_interest(task)?;
        match self.task(task)? {
            task if task.status == Status::Review => Ok(task.into()),
            task => Err(task.wrong_status(action).into()),
        }
    }
}
