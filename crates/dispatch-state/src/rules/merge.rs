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
    /// A [`Refusal`] unless the task has a workspace of its own, has no live run or open child, and
    /// is in review or blocked by an earlier merge; or as for [`submit`](Self::submit).
    pub fn merge(&mut self, task: TaskId, merge: NewTask) -> Result<TaskId, StateError> {
        let mut task = self.draft(task)?;
        let (id, status) = (task.id, task.status);
        if status != Status::Review
            && !matches!((status, &task.reason), (Status::Blocked, Some(Reason::MergeFailed(_))))
        {
            return Err(Refusal::WrongStatus { task: id, status, action: "merged" }.into());
        }
        if task.workspace() != Some(id) {
            return Err(Refusal::NoWorkspace(id).into());
        }
        if let Some(run) = task.live_run {
            return Err(Refusal::StillLive { task: id, run }.into());
        }
        self.refuse_open_children(id)?;

        let merge = NewTask { key: None, request: None, ..merge.parent(id) };
        merge.check_limits()?;
        let row = self.admit(&merge)?;
        let child = self.reserve(&merge, &row, 1)?.id;
        self.insert(Task { id: child, merges: true, ..row }, merge.payload.as_ref())?;
        (task.succeeded, task.feedback) = (true, None);
        self.transition(task, EventKind::MergeRequested(child)).map(|_| child)
    }

    /// The task that waits for this merge, if it still does.
    pub(crate) fn awaiting_merge(&self, merge: &Task) -> Result<Option<Task>, StateError> {
        let parent = merge.parent.filter(|_| merge.merges).map(|parent| self.task(parent));
        Ok(parent.transpose()?.filter(|task| task.status == Status::InProgress && task.succeeded))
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
    /// again.
    pub(crate) fn call_off_merges(&mut self, task: &Task) -> Result<(), StateError> {
        if task.workspace() != Some(task.id) || self.child_counts(task.id)?.open() == 0 {
            return Ok(());
        }
        let open = Filter::new().parent(task.id).statuses(Status::OPEN);
        for merge in self.tasks(&open)?.into_iter().filter(|child| child.merges) {
            self.call_off(merge.id, merge.reason.unwrap_or(Reason::Operator))?;
        }
        Ok(())
    }
}
