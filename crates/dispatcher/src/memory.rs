//! Shares of memory: a task starts only when its share is free.

use dispatch_state::{Lane, Policy, StateError, Task, Txn, View};

use crate::Cause;
use crate::decision::Decision;
use crate::plan::{Planner, rank};

impl Planner {
    /// A task's share and the limit on all shares, if there are both. On a cluster, its scheduler counts.
    pub(crate) fn memory_terms(&self, pool: Option<&str>, policy: &Policy) -> Option<(u64, u64)> {
        policy.memory.zip(self.settings.memory).filter(|_| !self.settings.is_remote(pool))
    }

    /// Says how the memory stands for a task that has a share, whether or not that is free.
    pub(crate) fn memory_for(
        &self,
        view: &impl View,
        task: &Task,
    ) -> Result<Option<Cause>, StateError> {
        let Some((needs, budget)) = self.memory_terms(task.pool.as_deref(), &task.policy) else {
            return Ok(None);
        };
        let taken = view
            .memory_shares(task.id)?
            .iter()
            .fold(0, |sum, (_, share)| share.saturating_add(sum));
        Ok(Some(Cause::Memory { needs, taken, budget }))
    }

    pub(crate) fn lack_of_memory(
        &self,
        view: &impl View,
        task: &Task,
    ) -> Result<Option<Cause>, StateError> {
        let is_short = |cause: &Cause| matches!(cause, Cause::Memory { needs, taken, budget } if needs.saturating_add(*taken) > *budget);
        Ok(self.memory_for(view, task)?.filter(is_short))
    }

    /// True if an earlier task of another lane waits for memory. What comes free is kept for that
    /// one, or smaller tasks would starve it.
    pub(crate) fn must_leave_memory(
        &self,
        txn: &mut Txn<'_>,
        task: &Task,
    ) -> Result<bool, StateError> {
        if self.memory_terms(task.pool.as_deref(), &task.policy).is_none() {
            return Ok(false);
        }
        for lane in txn.lanes()?.iter().filter(|lane| matches!(lane, Lane::Pool { .. })) {
            if let Some(head) = txn.next_ready(lane)?.filter(|head| rank(head) < rank(task))
                && matches!(self.decide(txn, &head, None)?, Decision::Wait(Cause::Memory { .. }))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
