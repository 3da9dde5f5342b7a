//! Limits that tasks share by key: so many at once, or so many in a period.
//!
//! A task that meets a reached limit is filed under it, out of its lane's way. Room is never handed
//! to all of them at once: only the first of each lane goes back, and when that one leaves its lane,
//! by starting or otherwise, the next one does.
//!
//! A workflow holds its limits while it is under way. A task that waits keeps its share of a limit,
//! and lends it to its descendants. Those are filed apart, or they would queue behind unrelated
//! tasks for which there is no room.

use crate::model::task::Hold;
use crate::rows::Sealed;
use crate::schema::Table;
use crate::store::key::{Key, KeyRange};
use crate::{Kind, Limit, Refusal, Run, StateError, Task, TaskId, Txn, View, index};

/// How many tasks one call moves on to other holds, and how many attempts it lets lapse.
const MAX_REFILED: usize = 256;

/// Finds the first of a task's limits that is reached. Gives the hold to file the task under, and
/// the refusal of its claim.
pub(crate) fn first_reached(
    view: &(impl View + ?Sized),
    task: &Task,
) -> Result<Option<(Hold, Refusal)>, StateError> {
    for (place, limit) in task.policy.limits.iter().enumerate() {
        let key = || limit.key.clone();
        let refusal = match holder_in_the_way(view, task, limit)? {
            Some(holder) => Refusal::LimitReached { key: key(), holder },
            None if is_over_its_rate(view, task, limit)? => Refusal::RateReached(key()),
            None => continue,
        };
        let lender = match task.suspension {
            Some(_) => Some(task.id),
            None => ancestors_with(view, task, limit)?.first().map(|ancestor| ancestor.id),
        };
        return Ok(Some((Hold::Limit(place, lender), refusal)));
    }
    Ok(None)
}

/// Returns a task that counts against a limit, if the limit has no room for this one.
pub(crate) fn holder_in_the_way(
    view: &(impl View + ?Sized),
    task: &Task,
    limit: &Limit,
) -> Result<Option<TaskId>, StateError> {
    let Some(room) = limit.at_once.map(|runs| runs as usize) else { return Ok(None) };
    let mut holders = view.holders(&limit.key)?;
    if holders.len() < room {
        return Ok(None);
    }
    // A wait with a deadline could return before the limit had been given back.
    let lends = |it: &Task| {
        it.holds_limits_itself() || it.live_run.is_some_and(|run| view.rows().progress.lends(run))
    };
    let lenders = ancestors_with(view, task, limit)?.into_iter().filter(lends);
    let exempt: Vec<_> = lenders.map(|it| it.id).chain([task.id]).collect();
    holders.retain(|holder| !exempt.contains(holder));
    Ok(holders.first().copied().filter(|_| holders.len() >= room))
}

impl Txn<'_> {
    /// Moves the first task of each lane that waits for this limit back to its lane, if the limit
    /// now has room for it.
    pub(crate) fn pass_room(&mut self, key: &str) -> Result<(), StateError> {
        let all = index::limit_key(key);
        let mut range = KeyRange::under(all.clone());
        for _ in 0..MAX_REFILED {
            let first = self.rows().first_key(Table::Held, range.clone())?;
            let Some(entry) = first.filter(|entry| entry.starts_with(&all)) else { return Ok(()) };
            let task = self.readable(TaskId::new(entry.last_number()))?;
            let Some((Some(Hold::Limit(_, lender)), task)) = task.map(|it| (it.hold, it)) else {
                range = KeyRange::past(&entry);
                continue;
            };
            let hold = self.hold_on(&task)?;
            if hold == task.hold || hold.is_none() {
                range = KeyRange::past(&index::limit_lane_key(key, lender, &task.lane()));
            }
            if hold != task.hold {
                self.refile(task.into())?;
            }
        }
        self.put_bytes(Table::Releases, all, &[])
    }

    /// Lists the limits that workflows above a task hold. A run that is being stopped keeps those
    /// taken, though its workflow may have ended.
    pub(super) fn limits_above(&self, task: &Task) -> Result<Vec<(String, TaskId)>, StateError> {
        let (mut limits, mut next) = (Vec::new(), task.parent);
        while let Some(above) = next.map(|id| self.task(id)).transpose()? {
            let keys = above.held_keys().filter(|_| above.kind == Kind::Workflow);
            limits.extend(keys.map(|key| (key.clone(), above.id)));
            next = above.parent;
        }
        Ok(limits)
    }

    /// Counts a new attempt against each of its task's rates.
    pub(super) fn count_against_rates(&mut self, task: &Task, run: &Run) -> Result<(), StateError> {
        for Limit { key, rate, .. } in &task.policy.limits {
            let Some((_, period)) = rate else { continue };
            let attempts = attempts_within_the_period(self, key)? + 1;
            self.put(Table::Rates, Key::new().name(key), &attempts)?;
            let lapses = Key::of((run.claimed.wall + *period).as_millis());
            self.put_bytes(Table::Lapses, lapses.number(run.id.get()).name(key), &[])?;
        }
        Ok(())
    }

    /// Stops counting the attempts whose period is over. False if there was none.
    pub(super) fn let_attempts_lapse(&mut self) -> Result<bool, StateError> {
        let due = KeyRange::up_to(self.now().wall.as_millis()).limit(MAX_REFILED);
        let due = self.rows().keys(Table::Lapses, &due)?;
        for entry in &due {
            self.remove(Table::Lapses, entry.clone())?;
            let mut parts = entry.parts();
            let Some(key) = parts.number().and(parts.number()).and(parts.name()) else { continue };
            match attempts_within_the_period(self, &key)? {
                attempts @ 2.. => self.put(Table::Rates, Key::new().name(&key), &(attempts - 1))?,
                _ => self.remove(Table::Rates, Key::new().name(&key))?,
            }
            self.pass_room(&key)?;
        }
        Ok(!due.is_empty())
    }
}

/// True if a limit's rate allows no new attempt. A suspended task is exempt, since it continues an
/// attempt that was already counted.
fn is_over_its_rate(
    view: &(impl View + ?Sized),
    task: &Task,
    limit: &Limit,
) -> Result<bool, StateError> {
    match limit.rate.filter(|_| task.suspension.is_none()) {
        Some((most, _)) => Ok(attempts_within_the_period(view, &limit.key)? >= most),
        None => Ok(false),
    }
}

fn attempts_within_the_period(view: &(impl View + ?Sized), key: &str) -> Result<u32, StateError> {
    Ok(view.rows().get(Table::Rates, &Key::new().name(key))?.unwrap_or(0))
}

/// Lists the ancestors that have this limit too, nearest first.
fn ancestors_with(
    view: &(impl View + ?Sized),
    task: &Task,
    limit: &Limit,
) -> Result<Vec<Task>, StateError> {
    let (mut found, mut next) = (Vec::new(), task.parent);
    while let Some(ancestor) = next.map(|id| view.task(id)).transpose()? {
        next = ancestor.parent;
        if ancestor.held_keys().any(|key| *key == limit.key) {
            found.push(ancestor);
        }
    }
    Ok(found)
}
