//! An operator's commands.

use crate::model::new_task::check_name;
use crate::model::reason::clipped;
use crate::store::{Table, index};
use crate::txn::Draft;
use crate::{
    EventKind, Filter, Kind, Pause, Reason, Refusal, StateError, Status, Task, TaskId, Txn, View,
};

impl Txn<'_> {
    /// Cancels a task and its open descendants, and fences their runs. Repeating this changes nothing.
    ///
    /// # Errors
    /// [`Refusal::WrongStatus`] for a task that is done or skipped.
    pub fn cancel(&mut self, task: TaskId) -> Result<Task, StateError> {
        match self.task(task)? {
            task if task.status == Status::Cancelled => Ok(task),
            task => self.transition(task.into(), EventKind::TaskCancelled(Reason::Operator)),
        }
    }

    /// Gives a blocked or cancelled task a fresh start with all its counts reset, or ends its
    /// back-off. Work that succeeded does not repeat: for a workflow, or a parent that only waits,
    /// it is the failed and abandoned descendants that start afresh.
    ///
    /// # Errors
    /// A [`Refusal`] if there is nothing to retry, or the task's parent has ended.
    pub fn retry(&mut self, task: TaskId) -> Result<Task, StateError> {
        let before = self.task(task)?;
        let mut reopened = Vec::new();
        self.reopen_tree(before.clone(), &mut reopened)?;
        if reopened.is_empty() {
            return Err(
                Refusal::WrongStatus { task, status: before.status, action: "retried" }.into()
            );
        }
        // Only now, or a child that ends at once could end its parent before its siblings reopen.
        for task in reopened.into_iter().rev() {
            let task = self.draft(task)?;
            if task.succeeded && task.status == Status::InProgress {
                self.conclude(task)?;
            }
        }
        self.task(task)
    }

    /// Overrides a task's status. A run that holds its claim is fenced, and nothing is started:
    /// a task moved to `in_progress` has no run, so recovery will find it stranded. A task moved
    /// to `todo` runs again, even if it had succeeded.
    ///
    /// # Errors
    /// [`Refusal::ParentEnded`] when that would reopen the child of an ended task.
    pub fn move_to(&mut self, task: TaskId, status: Status) -> Result<Task, StateError> {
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

    /// Sets a task's priority. Higher starts first.
    ///
    /// # Errors
    /// [`Refusal::NoSuchTask`].
    pub fn set_priority(&mut self, task: TaskId, priority: i32) -> Result<Task, StateError> {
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
        self.refuse_open_children(task.id)?;
        self.transition(task, EventKind::TaskApproved)
    }

    /// Rejects a task in review, which is then blocked. A retry does its work again.
    ///
    /// # Errors
    /// [`Refusal::WrongStatus`] unless the task is in review.
    pub fn reject(&mut self, task: TaskId, comment: impl Into<String>) -> Result<Task, StateError> {
        let mut task = self.in_review(task, "rejected")?;
        task.succeeded = false;
        self.transition(
            task,
            EventKind::TaskBlocked(Reason::Rejected { comment: clipped(comment.into()) }),
        )
    }

    /// Starts nothing more of what `pause` covers. False if it was in force already.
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

    /// Lifts this very pause, and no other. False if it was not in force.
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

    fn in_review(&self, task: TaskId, action: &'static str) -> Result<Draft, StateError> {
        match self.task(task)? {
            task if task.status == Status::Review => Ok(task.into()),
            task => Err(Refusal::WrongStatus { task: task.id, status: task.status, action }.into()),
        }
    }

    /// A parent is reopened before its children, which need it open.
    fn reopen_tree(&mut self, task: Task, reopened: &mut Vec<TaskId>) -> Result<(), StateError> {
        let (id, succeeded) = (task.id, task.succeeded);
        let failed_step = match task.reason {
            Some(Reason::StepFailed { task, .. }) => Some(task),
            _ => None,
        };
        let goes_down =
            (succeeded || task.kind == Kind::Workflow) && !task.status.satisfies_dependents();
        let reopens = matches!(task.status, Status::Blocked | Status::Cancelled)
            || (task.status == Status::Todo && task.timer.is_some());
        if reopens {
            let mut task = Draft::from(task);
            (task.failures, task.transient_failures, task.failed_probes) = (0, 0, 0);
            (task.session_failures, task.recoveries) = (0, 0);
            let task = self.transition(task, EventKind::TaskRetried)?;
            if succeeded {
                self.transition(task.into(), EventKind::TaskStarted)?;
            }
            reopened.push(id);
        }
        if goes_down {
            let unfinished = [Status::InProgress, Status::Blocked, Status::Cancelled];
            for child in self.tasks(&Filter::new().parent(id).statuses(&unfinished))? {
                // What an operator cancelled stays cancelled, unless it is what stopped the workflow.
                let is_wanted = match child.reason {
                    _ if child.status != Status::Cancelled || failed_step == Some(child.id) => true,
                    Some(Reason::StepFailed { .. }) => {
                        failed_step.is_some()
                            && child.step.as_ref().is_some_and(|step| step.item.is_some())
                    }
                    Some(Reason::Abandoned { .. }) => true,
                    _ => false,
                };
                if is_wanted
                    && (child.status != Status::Cancelled || self.successor_of(&child)?.is_none())
                {
                    self.reopen_tree(child, reopened)?;
                }
            }
        }
        Ok(())
    }
}
