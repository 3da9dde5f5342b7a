//! A reviewer's commands: approving, merging and rejecting a task in review.

use dispatch_state::{Kind, NewTask, Task, TaskId};

use crate::{DispatchError, Dispatcher, MERGE_POOL};

impl Dispatcher {
    /// Approves a task in review.
    ///
    /// # Errors
    /// As for [`Txn::approve`](dispatch_state::Txn::approve).
    pub async fn approve(&self, task: TaskId) -> Result<Task, DispatchError> {
        Ok(self.engine.write(move |txn| txn.approve(task)).await?)
    }

    /// Approves a task, on condition that `merge` succeeds. Gives the id of the merge, which is the
    /// task's child. It runs in the pool [`MERGE_POOL`] unless it names another, and those that name
    /// no limit run one at a time, in the order of these calls.
    ///
    /// # Errors
    /// As for [`Txn::merge`](dispatch_state::Txn::merge) and [`submit`](Self::submit).
    pub async fn merge(&self, task: TaskId, merge: NewTask) -> Result<TaskId, DispatchError> {
        let merge = self.admit_merge(merge)?;
        Ok(self.engine.write(move |txn| txn.merge(task, merge)).await?)
    }

    /// Gives a merge its default pool, and refuses one that could never start.
    #[doc(hidden)]
    pub fn admit_merge(&self, mut merge: NewTask) -> Result<NewTask, DispatchError> {
        if merge.requested_pool().is_none() {
            merge = merge.pool(MERGE_POOL);
        }
        self.check(&merge).map(|()| merge)
    }

    /// Rejects a task in review.
    ///
    /// # Errors
    /// As for [`Txn::reject`](dispatch_state::Txn::reject).
    pub async fn reject(
        &self,
        task: TaskId,
        reason: impl Into<String>,
    ) -> Result<Task, DispatchError> {
        let reason = reason.into();
        Ok(self.engine.write(move |txn| txn.reject(task, reason)).await?)
    }

    /// Rejects a task in review and retries it, in one write, so that it does its work again and is
    /// told the reason. A gate is only rejected: it rewinds by itself, or else would only ask again.
    ///
    /// # Errors
    /// As for [`Txn::reject`](dispatch_state::Txn::reject) and [`Txn::retry`](dispatch_state::Txn::retry).
    pub async fn send_back(
        &self,
        task: TaskId,
        reason: impl Into<String>,
    ) -> Result<Task, DispatchError> {
        let reason = reason.into();
        let sent_back = self.engine.write(move |txn| match txn.reject(task, reason)? {
            gate if gate.kind == Kind::Gate => Ok(gate),
            _ => txn.retry(task),
        });
        Ok(sent_back.await?)
    }
}
