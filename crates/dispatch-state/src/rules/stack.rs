//! Tasks that build on one another's work. An approval holds only as long as those below it do.

use crate::rows::Sealed;
use crate::schema::Table;
use crate::store::key::{Key, KeyRange};
use crate::{EventKind, Filter, Reason, Refusal, StateError, Status, Task, TaskId, Txn, View};

impl Txn<'_> {
    /// Refuses a task unless all that it builds on is approved. Returns the merges that must land first.
    pub(super) fn merges_below(&self, task: TaskId) -> Result<Vec<TaskId>, StateError> {
        let mut merges = Vec::new();
        for lower in self.below(task)? {
            if lower.merging {
                merges.extend(self.open_merges(&lower)?.iter().map(|merge| merge.id));
            } else if lower.status != Status::Done && !lower.landed {
                let (below, status) = (lower.id, lower.status);
                return Err(Refusal::BelowNotApproved { task, below, status }.into());
            } else if !lower.landed {
                merges.extend(self.merges_below(lower.id)?);
            }
        }
        Ok(merges)
    }

    /// Takes back the approvals that rested on a task which has just changed its status. A merge
    /// above it is called off once it is no longer approved, and any approval once it is to be redone.
    pub(super) fn void_approvals_above(&mut self, lower: &Task) -> Result<(), StateError> {
        if lower.workspace() != Some(lower.id) || lower.merging || lower.status == Status::Done {
            return Ok(());
        }
        let is_redone = !lower.landed
            && (matches!(lower.status, Status::Todo | Status::Cancelled)
                || matches!(lower.reason, Some(Reason::Rejected { .. })));
        let mut pending = vec![lower.id];
        while let Some(below) = pending.pop() {
            for upper in self.above(below)? {
                let upper = self.task(upper)?;
                let parent = upper.parent.map(|parent| self.task(parent)).transpose()?;
                let can_reopen = parent.is_none_or(|parent| !parent.status.has_ended());
                let is_approved = upper.status == Status::Done && can_reopen;
                if (upper.landed && !upper.merging) || self.is_landing(&upper)? {
                    continue;
                }
                pending.extend((is_redone && !pending.contains(&upper.id)).then_some(upper.id));
                if upper.merging || (is_redone && is_approved) {
                    self.transition(upper.into(), EventKind::ApprovalVoided(lower.id))?;
                }
            }
        }
        Ok(())
    }

    fn above(&self, lower: TaskId) -> Result<Vec<TaskId>, StateError> {
        let task = self.task(lower)?;
        let others = KeyRange::under(Key::of(self.root_of(lower)?.id.get()));
        let mut candidates = self.rows().ids(Table::Dependents, &others, TaskId::new)?;
        if let Some(parent) = task.parent {
            candidates.extend(self.task_ids(&Filter::new().parent(parent).beyond(lower))?);
        }
        let mut above = Vec::new();
        for candidate in candidates {
            let upper = self.readable(candidate)?;
            above.extend(upper.filter(|it| it.builds_on.contains(&lower)).map(|it| it.id));
        }
        Ok(above)
    }

    fn is_landing(&self, task: &Task) -> Result<bool, StateError> {
        let runs = self.open_merges(task)?.into_iter().filter_map(|merge| merge.live_run);
        let runs = runs.map(|run| self.run(run)).collect::<Result<Vec<_>, _>>()?;
        Ok(runs.iter().any(crate::Run::is_landing))
    }
}
