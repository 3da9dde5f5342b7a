//! The one function that changes a task's status, and all that must change with it.

use crate::index::task_key;
use crate::schema::Table;
use crate::store::key::Key;
use crate::txn::{NewEvent, TaskDraft};
use crate::{
    EventKind, Filter, Kind, Reason, Refusal, RunEnd, StateError, Status, Task, TaskId, Txn, View,
};

impl Txn<'_> {
    /// Moves a task to where `new_event` takes it, if that is legal, and records the event.
    pub(crate) fn transition(
        &mut self,
        mut task: TaskDraft,
        new_event: impl Into<NewEvent>,
    ) -> Result<Task, StateError> {
        let new_event = new_event.into();
        let from = task.status;
        let to = destination(&task, &new_event.kind)?;
        // A workflow that is being cancelled waits for the steps in progress, so it must hear of any move.
        let is_a_moved_step =
            task.step.is_some() && matches!(new_event.kind, EventKind::TaskMoved { .. });
        if from.has_ended() && !to.has_ended() {
            self.refuse_condemned(task.id)?;
            task.parent.map(|parent| self.open_parent(parent)).transpose()?;
            if let Some(successor) = self.successor_of(&task)? {
                return Err(Refusal::Replaced { task: task.id, by: successor }.into());
            }
            if let Some(key) = &task.unique
                && let Some(other) = self.open_task_with(key)?
            {
                return Err(Refusal::NotUnique { task: task.id, other }.into());
            }
            self.reclaim_environment(&mut task, to)?;
        }
        if task.merges {
            self.check_merge_move(&task, to, &new_event.kind)?;
        }
        if from == Status::InProgress {
            self.leave_progress(&mut task)?;
        }
        self.enter(&mut task, to, &new_event.kind)?;
        let task = self.save(task)?;
        self.record(Some(task.id), new_event)?;

        if !task.merging && !task.has_failed_to_merge() {
            self.call_off_merges(&task)?;
        }
        if to.has_ended() {
            self.abandon_children(task.id)?;
        }
        if to.satisfies_dependents() || to == Status::Review {
            self.release(task_key(task.id))?;
        }
        self.void_approvals_above(&task)?;
        self.pass_turn(&task)?;
        self.tell_group(&task, from)?;
        let is_news = from.is_at_rest() || to.is_at_rest() || is_a_moved_step;
        if let Some(parent) = task.parent.filter(|_| is_news) {
            match self.awaiting_merge(&task)?.filter(|_| to.is_at_rest()) {
                Some(parent) => self.conclude_merge(parent, &task)?,
                None => self.join(parent, &task)?,
            }
        }
        Ok(task)
    }

    /// Ends a task whose own work succeeded, unless children are still open. A child whose work
    /// was cancelled blocks it instead, as does a spawned child that has failed unseen.
    pub(crate) fn conclude(&mut self, task: TaskDraft) -> Result<Task, StateError> {
        let children = self.child_counts(task.id)?;
        if children.of(Status::Cancelled) > 0 {
            for child in
                self.task_ids(&Filter::new().parent(task.id).statuses(&[Status::Cancelled]))?
            {
                if self.task(child)?.is_missed_by_its_parent() {
                    let reason = Reason::ChildCancelled { task: child };
                    return self.transition(task, EventKind::TaskBlocked(reason));
                }
            }
        }
        if task.kind == Kind::Handler && children.of(Status::Blocked) > 0 {
            let blocked =
                self.tasks(&Filter::new().parent(task.id).statuses(&[Status::Blocked]))?;
            if let Some(child) = blocked.iter().find(|child| child.is_spawned) {
                let reason = Reason::ChildFailed { task: child.id };
                return self.transition(task, EventKind::TaskBlocked(reason));
            }
        }
        if children.open() > 0 {
            return self.save(task);
        }
        let event =
            if task.policy.review { EventKind::ReviewRequested } else { EventKind::TaskDone };
        self.transition(task, event)
    }

    /// Reads a task that is to get a child, and refuses one that has ended.
    pub(crate) fn open_parent(&self, parent: TaskId) -> Result<Task, StateError> {
        match self.task(parent)? {
            parent if parent.status.has_ended() => {
                Err(Refusal::ParentEnded { parent: parent.id, status: parent.status }.into())
            }
            parent => Ok(parent),
        }
    }

    /// Returns the task that has replaced this one as a step. With both open, the step would run
    /// twice.
    pub(crate) fn successor_of(&self, task: &Task) -> Result<Option<TaskId>, StateError> {
        let Some((parent, step)) = task.parent.zip(task.step.as_ref()) else { return Ok(None) };
        Ok(self.step(parent, step)?.filter(|latest| *latest != task.id))
    }

    /// Tells the workflow above an ended or blocked task that its last run is dead. A rewound step
    /// and a tear-down step wait for that, and so does a join.
    pub(crate) fn announce_death(&mut self, task: &Task) -> Result<(), StateError> {
        if let Some(parent) = task.parent.filter(|_| task.is_spawned) {
            self.wake_for_child(self.task(parent)?, task)?;
        }
        let mut ended = task.clone();
        while let Some(parent) = ended.parent.filter(|_| ended.status.is_at_rest()) {
            let parent = self.task(parent)?;
            if parent.kind == Kind::Workflow && parent.status == Status::InProgress {
                return self.join(parent.id, &ended);
            }
            ended = parent;
        }
        Ok(())
    }

    /// Fences the run of a task that is leaving `in_progress`. Only a task in progress may have a
    /// run that holds its claim.
    fn leave_progress(&mut self, task: &mut TaskDraft) -> Result<(), StateError> {
        if let Some(run) =
            task.live_run.map(|run| self.run(run)).transpose()?.filter(|run| run.end.is_none())
        {
            if run.is_landing() {
                return Err(Refusal::Landing(task.parent.unwrap_or(task.id)).into());
            }
            self.fence(task, run, RunEnd::Cancelled, EventKind::RunCancelled.into())?;
        }
        self.remove(Table::Alerts, Key::of(task.id.get()))
    }

    fn enter(&self, task: &mut Task, to: Status, event: &EventKind) -> Result<(), StateError> {
        let now = self.now();
        task.status = to;
        (task.interrupted, task.refreshed_at) = (false, None);
        task.is_written_off &= to == Status::Cancelled;
        task.not_before.take_if(|_| matches!(to, Status::InProgress | Status::Review));
        if !matches!(event, EventKind::TaskSuspended | EventKind::TaskRecovered { .. }) {
            task.suspension = None;
        }
        // A cancel outlasts a recovery and a failed tear-down. An operator's move undoes it.
        task.cancelling.take_if(|_| to.has_ended() || matches!(event, EventKind::TaskMoved { .. }));
        task.merging = matches!(event, EventKind::MergeRequested(_));
        task.landed |= *event == EventKind::TaskMerged;
        if to == Status::Todo {
            task.drop_claimant();
        }
        task.reason = match event {
            EventKind::TaskBlocked(reason) | EventKind::TaskCancelled(reason) => {
                Some(reason.clone())
            }
            _ => matches!(to, Status::Blocked | Status::Cancelled).then_some(Reason::Operator),
        };
        if let Some(Reason::Rejected { .. } | Reason::MergeFailed(_)) = task.reason {
            task.feedback.clone_from(&task.reason);
        }
        task.timer = match event {
            EventKind::RetryScheduled { delay, .. }
                if !delay.is_zero() && task.not_before.is_none() =>
            {
                Some(now.watched + *delay)
            }
            // Every other kind of run is timed by its runtime, which outlives the daemon.
            EventKind::RunClaimed { .. } if task.kind == Kind::External => {
                task.policy.timeout.map(|limit| now.watched + limit)
            }
            _ => None,
        };
        task.started_at = task.started_at.or((to == Status::InProgress).then_some(now.wall));
        task.ended_at = to.has_ended().then_some(now.wall);
        self.update_hold(task)
    }

    /// Tells a parent that a child has ended, blocked or reopened. The parent's row is written only
    /// if its status changes, or it wakes.
    fn join(&mut self, parent: TaskId, child: &Task) -> Result<(), StateError> {
        let parent = self.task(parent)?;
        let is_blocked_by_it = matches!(
            parent.reason,
            Some(Reason::ChildCancelled { task } | Reason::ChildFailed { task }) if task == child.id
        );
        let has_failed = child.is_missed_by_its_parent()
            || (child.is_spawned && child.status == Status::Blocked);
        if parent.status == Status::Blocked && is_blocked_by_it {
            let resumed = self.transition(parent.into(), EventKind::TaskStarted)?;
            self.conclude(resumed.into())?;
        } else if parent.succeeded
            && parent.status == Status::InProgress
            && (has_failed || self.child_counts(parent.id)?.open() == 0)
        {
            self.conclude(parent.into())?;
        } else if parent.kind == Kind::Workflow && !parent.status.has_ended() {
            self.put_bytes(Table::Joins, Key::of(parent.id.get()).number(child.id.get()), &[])?;
        } else {
            self.wake_for_child(parent, child)?;
        }
        Ok(())
    }
}

/// Returns the status that an event moves a task to, or refuses an illegal move.
fn destination(task: &Task, event: &EventKind) -> Result<Status, Refusal> {
    use Status::{Blocked, Cancelled, Done, InProgress, Review, Skipped, Todo};
    let (from, to, action): (&[Status], _, _) = match event {
        EventKind::RunClaimed { .. } => (&[Todo], InProgress, "claimed"),
        EventKind::TaskStarted => (&[Todo, Blocked], InProgress, "started"),
        EventKind::TaskDone => (&[InProgress], Done, "finished"),
        EventKind::TaskSkipped => (&[Todo], Skipped, "skipped"),
        EventKind::ReviewRequested => (&[Todo, InProgress], Review, "put up for review"),
        EventKind::ApprovalVoided(_) => (&[InProgress, Done], Review, "put up for review"),
        EventKind::PassVoided => (&[Review], InProgress, "checked again"),
        EventKind::QuestionAsked => (&[Todo], Review, "asked"),
        EventKind::QuestionAnswered(_) => (&[Review], Done, "answered"),
        EventKind::TurnAdded(_) => (&[InProgress], Todo, "given another turn"),
        EventKind::TaskSuspended => (&[InProgress], Todo, "suspended"),
        EventKind::TaskApproved => (&[Review], Done, "approved"),
        EventKind::MergeRequested(_) => (&[Review, Blocked], InProgress, "merged"),
        EventKind::TaskMerged => (&[InProgress], Done, "merged"),
        EventKind::RetryScheduled { .. } => (&[Todo, InProgress], Todo, "tried again"),
        EventKind::TaskRecovered { .. } => (&[InProgress], Todo, "recovered"),
        EventKind::TaskBlocked(_) => (&[Todo, InProgress, Review], Blocked, "blocked"),
        EventKind::TaskCancelled(_) => (Status::OPEN, Cancelled, "cancelled"),
        EventKind::TaskRetried => (&[Todo, Blocked, Cancelled], Todo, "retried"),
        EventKind::TaskMoved { to, .. } => (Status::ALL, *to, "moved"),
        _ => (&[], task.status, "changed in that way"),
    };
    if from.contains(&task.status) {
        return Ok(to);
    }
    Err(task.wrong_status(action))
}
