//! An approval that must be carried out before it counts.
//!
//! Merging takes time, can fail, and must survive a crash, as any work must. So it is a task: a child
//! of the approved one, whose end decides its parent's.

use crate::txn::TaskDraft;
use crate::{
    EventKind, Failure, Filter, NewTask, Reason, Refusal, StateError, Status, Task, TaskId, Txn,
    View,
};

impl Txn<'_> {
    /// Approves a task, on condition that `merge` succeeds as its child. The task is in progress
    /// until then. If the child blocks, so does the task; if it is cancelled, the task is back in
    /// review. Returns the child, which has no key: each approval gets a merge of its own.
    ///
    /// # Errors
    /// A [`Refusal`] unless the task has a workspace of its own, has no live run or open child, is in
    /// review, done or blocked by an earlier merge, and all that it builds on is approved; or as for
    /// [`submit`](Self::submit).
    pub fn merge(&mut self, task: TaskId, merge: NewTask) -> Result<TaskId, StateError> {
        let task = self.task(task)?;
        let id = task.id;
        self.must_have_no_interest(id)?;
        self.environment_to_run(&task)?;
        if !task.can_be_merged() {
            return Err(task.wrong_status("merged").into());
        }
        if task.workspace() != Some(id) {
            return Err(Refusal::NoWorkspace(id).into());
        }
        if let Some(run) = task.live_run {
            return Err(Refusal::StillLive { task: id, run }.into());
        }
        self.call_off_merges(&task)?;
        self.refuse_open_children(id)?;
        let after = self.merges_below(id)?;
        if task.status == Status::Done {
            self.move_to(id, Status::Review)?;
        }

        let merge = NewTask { key: None, request: None, after, ..merge.parent(id) };
        merge.check_limits()?;
        let row = self.admit(&merge)?;
        let child = self.reserve(&merge, &row, 1)?.id;
        self.insert(Task { id: child, merges: true, ..row }, merge.payload.as_ref())?;
        let mut task = self.draft(id)?;
        (task.succeeded, task.feedback) = (true, None);
        self.transition(task, EventKind::MergeRequested(child)).map(|_| child)
    }

    /// Refuses to reopen a merge that nobody waits for, and to call one done that has not landed.
    pub(super) fn check_merge_move(
        &self,
        merge: &Task,
        to: Status,
        event: &EventKind,
    ) -> Result<(), StateError> {
        // From review, an approval would call it done.
        if matches!(event, EventKind::TaskMoved { .. })
            && matches!(to, Status::Done | Status::Review)
        {
            return Err(merge
                .wrong_status("called done or put in review, as it is a merge that has not landed")
                .into());
        }
        if merge.status.is_at_rest() && !to.has_ended() && self.awaiting_merge(merge)?.is_none() {
            return Err(Refusal::MergeCalledOff(merge.id).into());
        }
        Ok(())
    }

    /// The task that waits for this merge, if it still does.
    pub(crate) fn awaiting_merge(&self, merge: &Task) -> Result<Option<Task>, StateError> {
        let Some(parent) = merge.parent.filter(|_| merge.merges) else { return Ok(None) };
        // A later approval has a merge of its own, and may be of other work.
        let later = self.tasks(&Filter::new().parent(parent).beyond(merge.id))?;
        let task = self.task(parent)?;
        let waits = task.status == Status::InProgress && task.succeeded;
        Ok((waits && !later.iter().any(|child| child.merges)).then_some(task))
    }

    /// Gives a task the outcome of its merge, which has ended or blocked.
    pub(crate) fn conclude_merge(&mut self, task: Task, merge: &Task) -> Result<(), StateError> {
        let mut task = TaskDraft::from(task);
        let event = match (merge.status, &merge.reason) {
            (Status::Done, _) => EventKind::TaskMerged,
            (Status::Blocked, Some(reason)) => {
                task.succeeded = false;
                EventKind::TaskBlocked(Reason::MergeFailed(match reason {
                    Reason::Failed(failure) => failure.clone(),
                    other => Failure::failed(other),
                }))
            }
            _ => EventKind::ReviewRequested,
        };
        self.transition(task, event).map(drop)
    }

    /// Cancels the merges under a task that has stopped waiting for them, since its work may start
    /// again. One that failed keeps its reason.
    pub(crate) fn call_off_merges(&mut self, task: &Task) -> Result<(), StateError> {
        for merge in self.open_merges(task)? {
            self.call_off(merge.id, merge.reason.unwrap_or(Reason::Abandoned { by: task.id }))?;
        }
        Ok(())
    }

    pub(super) fn open_merges(&self, task: &Task) -> Result<Vec<Task>, StateError> {
        if task.workspace() != Some(task.id) || self.child_counts(task.id)?.open() == 0 {
            return Ok(Vec::new());
        }
        let mut open = self.tasks(&Filter::new().parent(task.id).statuses(Status::OPEN))?;
        open.retain(|child| child.merges);
        Ok(open)
    }
}

impl Task {
    /// True if its status lets it be merged.
    #[doc(hidden)]
    pub fn can_be_merged(&self) -> bool {
        matches!(self.status, Status::Review | Status::Done) || self.has_failed_to_merge()
    }

    pub(crate) fn has_failed_to_merge(&self) -> bool {
        self.status == Status::Blocked && matches!(self.reason, Some(Reason::MergeFailed(_)))
    }
}
