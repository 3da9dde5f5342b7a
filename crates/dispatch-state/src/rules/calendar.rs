//! A date that is safe to delete by, on a machine whose clock may be wrong for a while.
//!
//! The calendar's *lead* over watched time stays the same until the clock is set or the daemon is
//! away. The settled date goes by the least lead of the last hour of watched time.

use std::time::Duration;

use crate::rows::Sealed;
use crate::schema::Table;
use crate::store::key::KeyRange;
use crate::{Moment, StateError, Task, Timestamp, Txn, View, Watched};

/// The key in [`Table::Meta`] of the [`Leads`].
pub(crate) const CALENDAR_KEY: &[u8] = b"calendar";
/// How long a later date must have held.
const PROBATION: Duration = Duration::from_secs(3600);
/// A smaller change is drift, or a quick restart.
const JUMP_MILLIS: u64 = 60_000;

/// Each lead in milliseconds with the time at which it was first seen, oldest first.
pub(crate) type Leads = Vec<(Watched, i64)>;

impl Txn<'_> {
    /// Returns the date, less any jump forward that has not held for an hour of watched time. It
    /// notes jumps as it sees them, so call it now and then.
    ///
    /// # Errors
    /// When the ledger fails.
    pub fn settled_date(&mut self) -> Result<Timestamp, StateError> {
        let (now, key) = (self.now(), CALENDAR_KEY.into());
        let stored: Option<Leads> = self.rows().get(Table::Meta, &key)?;
        let mut leads = match stored.clone() {
            Some(leads) => leads,
            None => {
                let last = KeyRange::all().backwards(true).limit(1);
                let last: Vec<Task> = self.rows().values(Table::Tasks, &last).unwrap_or_default();
                last.iter().map(|task| (task.changed.watched, lead(task.changed))).collect()
            }
        };
        if leads.last().is_none_or(|(_, last)| last.abs_diff(lead(now)) > JUMP_MILLIS) {
            leads.push((now.watched, lead(now)));
        }
        while leads.get(1).is_some_and(|(since, _)| now.watched.since(*since) >= PROBATION) {
            leads.remove(0);
        }
        if stored.map_or(leads.len() > 1, |stored| stored != leads) {
            self.put(Table::Meta, key, &leads)?;
        }
        let least = leads.iter().map(|(_, lead)| *lead).min().unwrap_or_default();
        let unsettled = leads.last().map_or(0, |(_, latest)| latest.abs_diff(least));
        Ok(Timestamp::from_millis(now.wall.as_millis().saturating_sub(unsettled)))
    }
}

fn lead(moment: Moment) -> i64 {
    moment.wall.as_millis().wrapping_sub(moment.watched.as_millis()).cast_signed()
}
