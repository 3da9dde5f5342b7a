//! Removing the logs and the history of work that is long over.
//!
//! A snapshot picks what may go. For history the ledger then decides again, under the lock.

mod history;
mod logs;

use std::time::Duration;

use dispatch_state::{DispatchState, Timestamp};

/// What is to be removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Sweep {
    age: Duration,
    as_of: Option<Timestamp>,
    dry_run: bool,
}

/// What a [`Sweep`] removed, or would have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Swept {
    /// How many logs, or top-level tasks.
    pub count: u64,
    /// For logs, their size.
    pub bytes: u64,
}

impl Sweep {
    /// What belongs to top-level tasks that ended at least this long ago.
    pub fn older_than(age: Duration) -> Self {
        Self { age, as_of: None, dry_run: false }
    }

    /// Counts the age back from this date and not from now, as from the ledger's
    /// [settled](dispatch_state::Txn::settled_date) one.
    pub fn as_of(mut self, date: Timestamp) -> Self {
        self.as_of = Some(date);
        self
    }

    /// Whether to only count.
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.dry_run = dry_run;
        self
    }
}

fn cut_off(state: &DispatchState, sweep: Sweep) -> Timestamp {
    let now = state.now().wall;
    sweep.as_of.map_or(now, |date| date.min(now)) - sweep.age
}

/// True if any of the items that lie 1, 2, 4 and so on further along is dated by `before`.
///
/// Ids ascend with time, so the first recent item ends a sweep, unless the clock was ahead when that
/// one was made. `date_at` gives `None` past the end.
fn has_older(before: Timestamp, date_at: impl Fn(usize) -> Option<Option<Timestamp>>) -> bool {
    let dates = (0..usize::BITS).map_while(|power| date_at(1 << power));
    dates.flatten().any(|date| date <= before)
}
