//! A run that waits for its descendants lends them its slot. Without that, parents could fill a
//! pool and wait for ever for children that have nowhere to run.

use dispatch_state::{Claim, Filter, Lane, Run, StateError, Status, Task, Txn, View};
use team_routing::Inquiry;

use crate::plan::{Offer, Planner, rank};

/// How many queued children of one task are considered. Dependencies point at older tasks, so the
/// oldest are the ones that can start.
const MAX_CONSIDERED: usize = 256;

impl Planner {
    pub(crate) fn lend_slots(&self, txn: &mut Txn<'_>) -> Result<Vec<Inquiry>, StateError> {
        let mut inquiries = Vec::new();
        for lender in txn.waiting_runs() {
            let lender = txn.run(lender)?;
            if lender.end.is_some() || !(self.draining || can_lend(txn, &lender)?) {
                continue;
            }
            let mut borrowers = startable_descendants(txn, &lender)?;
            borrowers.sort_by_key(rank);
            for borrower in borrowers {
                let Some(claim) = self.slot_for(txn, &borrower, &lender)? else { continue };
                match self.offer(txn, &borrower, claim)? {
                    Offer::Blocked | Offer::Declined => continue,
                    Offer::Unrouted(inquiry) => inquiries.push(inquiry),
                    Offer::Taken => {}
                }
                break;
            }
        }
        Ok(inquiries)
    }

    /// Nothing else fills free slots during a drain, which cannot end until the lender's wait does.
    fn slot_for(
        &self,
        view: &impl View,
        borrower: &Task,
        lender: &Run,
    ) -> Result<Option<Claim>, StateError> {
        if borrower.pool == lender.pool && can_lend(view, lender)? {
            return Ok(Some(Claim::new().borrowing_from(lender)));
        }
        let free = if self.draining {
            self.free_slots(view, borrower.pool.as_deref())?.0
        } else {
            Vec::new()
        };
        Ok(free.first().map(|slot| Claim::new().slot(*slot)))
    }
}

fn can_lend(view: &impl View, lender: &Run) -> Result<bool, StateError> {
    let slots = view.slots(lender.pool.as_deref())?;
    Ok(slots
        .iter()
        .rfind(|(slot, _)| Some(*slot) == lender.slot)
        .is_some_and(|(_, latest)| *latest == lender.id))
}

fn startable_descendants(view: &impl View, lender: &Run) -> Result<Vec<Task>, StateError> {
    let mut found = Vec::new();
    let mut parents = vec![lender.task];
    while let Some(parent) = parents.pop() {
        let children =
            |status| Filter::new().parent(parent).statuses(&[status]).limit(MAX_CONSIDERED);
        for child in view.tasks(&children(Status::Todo))? {
            if matches!(child.lane(), Lane::Pool { .. }) && view.obstacle(&child)?.is_none() {
                found.push(child);
            }
        }
        parents.extend(view.task_ids(&children(Status::InProgress))?);
    }
    Ok(found)
}
