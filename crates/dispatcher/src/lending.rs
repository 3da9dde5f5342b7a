//! What becomes of the slot of a run that waits for other tasks. If it just kept the slot, parents
//! could fill a pool and wait for ever for work that has nowhere to run.
//!
//! In the default pool it gives up its place, first to what it waits for, and regains one before
//! its wait returns. A run with a timeout could not afford that, so only what it waits for gets its
//! place. A named pool's slot may stand for a GPU or a port, so that is only lent, to one
//! descendant at a time. Either way it keeps its slot's number.

use std::collections::BTreeSet;
use std::time::Duration;

use dispatch_state::{
    Claim, Filter, Lane, Refusal, Run, StateError, Status, Task, TaskId, Txn, View, Waiting,
};
use team_routing::Inquiry;
use tokio::time::{Instant, sleep};

use crate::engine::Engine;
use crate::plan::{Offer, Planner, rank};

/// How many queued children of one task are considered, and how many other tasks in all.
/// Dependencies point at older tasks, so the oldest are the ones that can start.
const MAX_CONSIDERED: usize = 256;
/// While this many runs wait, their places go only to what they wait for. Else a long queue of
/// parents would all be started.
const MAX_WAITING: usize = 64;
/// How long a run whose `stuck_after` is off waits to regain a slot before it goes on without one.
const MAX_WAIT_FOR_A_SLOT: Duration = Duration::from_secs(30 * 60);

/// How the slots of one pool are used.
pub(crate) struct Occupancy {
    /// The numbers that live runs have, in order.
    taken: Vec<u32>,
    /// The slots in which a run works.
    working: BTreeSet<u32>,
    /// How many slots work, or are kept for a run whose wait is over.
    pub(crate) busy: u32,
    /// How many more are kept from other work, for a run with a deadline.
    reserved: u32,
    /// How many belong to jobs that wait for a time or a signal, and so bring no more work.
    asleep: usize,
}

/// The slots of one pool that can be filled.
pub(crate) struct FreeSlots {
    pub(crate) count: u32,
    taken: Vec<u32>,
    next: u32,
}

impl Occupancy {
    pub(crate) fn of(view: &impl View, pool: Option<&str>) -> Result<Self, StateError> {
        let waiting = if pool.is_none() { view.waiting_runs() } else { Vec::new() };
        let (mut taken, mut working, mut busy) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
        let (mut reserved, mut asleep) = (BTreeSet::new(), 0);
        for (slot, run) in view.slots(pool)? {
            let works = waiting.binary_search(&run).is_err();
            working.extend(works.then_some(slot));
            let awaited = if works { None } else { view.awaited_by(run)? };
            busy.extend(awaited.is_none().then_some(slot));
            asleep += usize::from(awaited.is_some_and(|tasks| tasks.is_empty()));
            reserved.extend((!works && view.waits_with_a_deadline(run)).then_some(slot));
            taken.push(slot);
        }
        taken.dedup();
        Ok(Self {
            taken,
            working,
            busy: busy.len() as u32,
            reserved: reserved.difference(&busy).count() as u32,
            asleep,
        })
    }

    /// How many slots count against a task that no run waits for.
    pub(crate) fn busy_for_others(&self) -> u32 {
        (self.busy + self.reserved)
            .max(self.taken.len().saturating_sub(MAX_WAITING + self.asleep) as u32)
    }

    pub(crate) fn into_free(self, count: u32) -> FreeSlots {
        FreeSlots { count, taken: self.taken, next: 0 }
    }
}

impl FreeSlots {
    /// Lists the lowest numbers that no run has.
    pub(crate) fn first(&self, count: u32) -> Vec<u32> {
        let free = (self.next..u32::MAX).filter(|slot| self.taken.binary_search(slot).is_err());
        free.take(count as usize).collect()
    }

    /// Counts the slots that [`first`](Self::first) gave as taken.
    pub(crate) fn take(&mut self, slots: &[u32]) {
        self.count -= slots.len() as u32;
        self.next = slots.last().map_or(self.next, |last| last + 1);
    }
}

impl Engine {
    /// Ends a run's wait under the lock, once it has back the limits that it lent, and going on does
    /// not overfill its pool. If the ledger fails it ends at once. The future does not hold the engine.
    pub(crate) fn regain(&self, run: &Run, waiting: Waiting) -> impl Future<Output = ()> + use<> {
        let (state, changed, run) = (self.state.clone(), self.changed.clone(), run.clone());
        let (planners, began) = (self.planner.subscribe(), Instant::now());
        async move {
            waiting.ask_for_a_slot();
            let mut waiting = Some(waiting);
            while let Some(wait) = waiting.take() {
                let change = changed.notified();
                let (planner, run, waited) =
                    (planners.borrow().clone(), run.clone(), began.elapsed());
                let regained = state.with_lock(move |txn| {
                    let task = txn.task(run.task)?;
                    // The runs that have the slots may be waiting for this one in some way that cannot be seen.
                    let patience =
                        planner.settings.recovery.threshold(&task).unwrap_or(MAX_WAIT_FOR_A_SLOT);
                    let lacks_room = waited < patience && !planner.has_room_again(txn, &run)?;
                    let lacks_a_limit =
                        txn.run(run.id)?.end.is_none() && txn.has_lent_a_limit(&task)?;
                    let goes_on = wait.is_the_last() && (lacks_room || lacks_a_limit);
                    Ok((goes_on.then_some(wait), patience.saturating_sub(waited)))
                });
                let left;
                (waiting, left) = regained.await.unwrap_or_default();
                if waiting.is_some() {
                    tokio::select! {
                        biased;
                        () = change => {}
                        () = sleep(left), if !left.is_zero() => {}
                    }
                }
            }
        }
    }
}

impl Planner {
    /// Starts one task for each run that waits and has a slot to spare.
    pub(crate) fn lend_slots(&self, txn: &mut Txn<'_>) -> Result<Vec<Inquiry>, StateError> {
        let mut inquiries = Vec::new();
        let mut ordinary = None;
        for lender in txn.waiting_runs() {
            let (Some(awaited), Ok(lender)) = (txn.awaited_by(lender)?, txn.run(lender)) else {
                continue;
            };
            let now = ordinary.take().map_or_else(|| Occupancy::of(txn, None), Ok)?;
            let has_room = now.busy < self.ordinary_slots();
            let lendable = lendable(txn, &lender)?;
            let has_a_slot = !lendable.is_empty() && (has_room || lender.pool.is_some());
            let is_crowded = has_room && now.busy_for_others() > now.busy;
            ordinary = Some(now);
            if lender.end.is_some()
                || !(has_a_slot || self.draining || is_crowded || lends_more_than_slots(&lender))
            {
                continue;
            }
            let mut needed = startable_needs(txn, lender.task, awaited)?;
            needed.sort_by_key(rank);
            for task in needed {
                let Some(claim) = self.slots_for(txn, &task, &lender, &lendable)? else { continue };
                match self.offer(txn, &task, claim)? {
                    Offer::Blocked | Offer::Declined => continue,
                    Offer::Unrouted(inquiry) => inquiries.push(inquiry),
                    Offer::Taken => ordinary = None,
                }
                break;
            }
        }
        Ok(inquiries)
    }

    /// True if a run whose wait is over can go on without overfilling its pool.
    fn has_room_again(&self, view: &impl View, run: &Run) -> Result<bool, StateError> {
        if run.slot.is_none() || run.pool.is_some() {
            return Ok(true);
        }
        let Occupancy { working, .. } = Occupancy::of(view, None)?;
        let missing = run.slots().filter(|slot| !working.contains(slot)).count();
        Ok(missing == 0
            || working.is_empty()
            || working.len() + missing <= self.ordinary_slots() as usize
            || view.run(run.id)?.end.is_some())
    }

    /// Returns the default pool's size, but at least 1, so that its runs can still end after it has
    /// shrunk to 0.
    fn ordinary_slots(&self) -> u32 {
        self.settings.max_concurrent.max(1)
    }

    /// Finds slots for a task that a run waits for: that run's own, if it may borrow them, and free ones.
    fn slots_for(
        &self,
        view: &impl View,
        task: &Task,
        lender: &Run,
        lendable: &[u32],
    ) -> Result<Option<Claim>, StateError> {
        let (needs, shares_a_pool) = (task.slots(), task.pool == lender.pool);
        let may_borrow = shares_a_pool && view.descends_from(task.id, lender.task)?;
        let lent = if may_borrow { &lendable[..lendable.len().min(needs as usize)] } else { &[] };
        let more = needs - lent.len() as u32;
        let free = match task.pool.as_deref() {
            None => {
                let now = Occupancy::of(view, None)?;
                let has_room = now.busy + needs <= self.ordinary_slots();
                has_room.then(|| now.into_free(more))
            }
            // Nothing else fills free slots during a drain, which cannot end until this wait does.
            // Nor is a task that borrows a limit in any lane. And a large task at the head of the
            // queue may be waiting for the lender's own slot.
            pool if self.draining || lends_more_than_slots(lender) || shares_a_pool => {
                Some(self.free_slots(view, pool)?.0).filter(|free| free.count >= more)
            }
            _ => None,
        };
        let claim =
            if lent.is_empty() { Claim::new() } else { Claim::new().borrowing_from(lender) };
        Ok(free.map(|free| claim.slots(lent.iter().copied().chain(free.first(more)))))
    }
}

fn lends_more_than_slots(lender: &Run) -> bool {
    !lender.limits.is_empty() || lender.memory.is_some()
}

/// Lists a run's slots that no later run has borrowed.
fn lendable(view: &impl View, lender: &Run) -> Result<Vec<u32>, StateError> {
    let slots = view.slots(lender.pool.as_deref())?;
    let is_its_own = |own: &u32| {
        slots.iter().rfind(|(slot, _)| slot == own).is_some_and(|(_, latest)| *latest == lender.id)
    };
    Ok(lender.slots().filter(is_its_own).collect())
}

/// The tasks that could start, among a waiter's descendants and all that the awaited tasks need.
fn startable_needs(
    view: &impl View,
    waiter: TaskId,
    awaited: Vec<TaskId>,
) -> Result<Vec<Task>, StateError> {
    let (mut found, mut seen) = (Vec::new(), BTreeSet::new());
    let mut pending: Vec<_> = awaited.into_iter().rev().chain([waiter]).collect();
    while let Some(next) = pending.pop().filter(|_| seen.len() < 2 * MAX_CONSIDERED) {
        let Some(task) = view.task_if_kept(next)?.filter(|_| seen.insert(next)) else { continue };
        let children = |status| {
            view.task_ids(&Filter::new().parent(next).statuses(&[status]).limit(MAX_CONSIDERED))
        };
        match task.status {
            Status::InProgress => pending.extend(
                children(Status::InProgress)?
                    .into_iter()
                    .chain(children(Status::Todo)?.into_iter().rev()),
            ),
            Status::Todo => match view.obstacle(&task)? {
                Some(obstacle) => {
                    pending.extend(task.after);
                    pending.extend(task.suspension.into_iter().flat_map(|wake| wake.children));
                    if let Refusal::DependencyUnmet { dependency, .. } = obstacle {
                        pending.push(dependency);
                    }
                }
                None => found.extend(matches!(task.lane(), Lane::Pool { .. }).then_some(task)),
            },
            _ => {}
        }
    }
    Ok(found)
}
