//! Storing how long a run has been silent, so that a restart does not begin the count again.

use std::time::Duration;

use crate::progress::Silence;
use crate::rows::Sealed;
use crate::schema::Table;
use crate::store::key::Key;
use crate::{RunId, StateError, Txn, View};

/// True if a crash now would lose more than `slack` of a run's silence.
pub(crate) fn is_worth_storing(
    view: &(impl View + ?Sized),
    run: RunId,
    slack: Duration,
) -> Result<bool, StateError> {
    let (rows, now) = (view.rows(), view.now().watched);
    let signs = rows.progress.last(run, now);
    if signs.was_a_beat || now.since(signs.new_at) <= slack {
        return Ok(false);
    }
    let stored: Option<Silence> = rows.get(Table::Silences, &Key::of(run.get()))?;
    // The ledger's time is that of its latest commit.
    Ok(stored.is_none_or(|it| it.new_at != signs.new_at)
        || now.since(rows.counters.watched) > slack)
}

impl Txn<'_> {
    /// Stores a live run's latest signs of life.
    ///
    /// # Errors
    /// [`Refusal::NoSuchRun`](crate::Refusal::NoSuchRun).
    #[doc(hidden)]
    pub fn store_silence(&mut self, run: RunId) -> Result<(), StateError> {
        let crate::Run { dead: false, kind, .. } = self.run(run)? else { return Ok(()) };
        // Set the flag before reading the signs. A heartbeat that races this is then either among
        // them, or sees the flag and removes the row.
        self.shared.progress.set_stored(run, true);
        let mut signs = self.rows().progress.last_known(run, self.now().watched);
        signs.was_a_beat |= kind == crate::Kind::External;
        self.put(Table::Silences, Key::of(run.get()), &signs)
    }

    /// Removes what was stored of a run's silence.
    ///
    /// # Errors
    /// When the ledger fails.
    #[doc(hidden)]
    pub fn forget_silence(&mut self, run: RunId) -> Result<(), StateError> {
        self.shared.progress.set_stored(run, false);
        self.remove(Table::Silences, Key::of(run.get()))
    }
}
