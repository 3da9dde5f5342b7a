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
            let slots = txn.slots(lender.pool.as_deref())?;
            let latest_in_slot = slots.iter().rfind(|(slot, _)| Some(*slot) == lender.slot);
            if lender.end.is_some() || latest_in_slot.is_none_or(|(_, run)| *run != lender.id) {
                continue;
            }
            let mut borrowers = startable_descendants(txn, &lender)?;
            borrowers.sort_by_key(rank);
            for borrower in borrowers {
                match self.offer(txn, &borrower, Claim::new().borrowing_from(&lender))? {
                    Offer::Blocked | Offer::Declined => continue,
                    Offer::Unrouted(inquiry) => inquiries.push(inquiry),
                    Offer::Taken => {}
                }
                break;
            }
        }
        Ok(inquiries)
    }
}

fn startable_descendants(view: &impl View, lender: &Run) -> Result<Vec<Task>, StateError> {
    let mut found = Vec::new();
    let mut parents = vec![lender.task];
    while let Some(parent) = parents.pop() {
        let children =
            |status| Filter::new().parent(parent).statuses(&[status]).limit(MAX_CONSIDERED);
        for child in view.tasks(&children(Status::Todo))? {
            let fits = matches!(child.lane(), Lane::Pool { pool, .. } if pool == lender.pool);
            if fits && view.obstacle(&child)?.is_none() {
                found.push(child);
            }
        }
        parents.extend(view.task_ids(&children(Status::InProgress))?);
    }
    Ok(found)
}
