//! Signs of life. They change too often to store, and after a restart every run gets a fresh start anyway.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::state::Shared;
use crate::{RunId, Watched};

/// A guard that marks a run as waiting for its descendants. While it exists the run is not stale,
/// and they may borrow its slot.
#[must_use = "the run stops waiting when this is dropped"]
#[doc(hidden)]
pub struct Waiting {
    shared: Arc<Shared>,
    run: RunId,
}

/// The latest sign of life of each live run.
#[derive(Default)]
pub(crate) struct Progress(Mutex<Runs>);

#[derive(Default)]
struct Runs {
    by_run: BTreeMap<RunId, LastSign>,
    waits: BTreeMap<RunId, u32>,
}

struct LastSign {
    at: Watched,
    mark: u64,
}

impl Waiting {
    pub(crate) fn begin(shared: Arc<Shared>, run: RunId) -> Self {
        *shared.progress.lock().waits.entry(run).or_default() += 1;
        shared.changes.send_replace(());
        Self { shared, run }
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.shared.progress.beat(self.run, self.shared.now().watched);
        let waits = &mut self.shared.progress.lock().waits;
        match waits.get_mut(&self.run) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(waits.remove(&self.run)),
        }
    }
}

impl Progress {
    /// Starts tracking a run. Signs of life of other runs are ignored, so one that races a run's
    /// death leaves nothing behind.
    pub(crate) fn track(&self, run: RunId, now: Watched) {
        self.lock().by_run.insert(run, LastSign { at: now, mark: 0 });
    }

    /// Makes these the tracked runs, keeping what is known of them.
    pub(crate) fn track_only(&self, runs: &[RunId], now: Watched) {
        let by_run = &mut self.lock().by_run;
        let kept = runs
            .iter()
            .map(|run| (*run, by_run.remove(run).unwrap_or(LastSign { at: now, mark: 0 })));
        *by_run = kept.collect();
    }

    pub(crate) fn forget(&self, run: RunId) {
        self.lock().by_run.remove(&run);
    }

    pub(crate) fn beat(&self, run: RunId, now: Watched) {
        if let Some(last) = self.lock().by_run.get_mut(&run) {
            last.at = last.at.max(now);
        }
    }

    pub(crate) fn mark(&self, run: RunId, mark: u64, now: Watched) {
        if let Some(last) = self.lock().by_run.get_mut(&run).filter(|last| last.mark != mark) {
            *last = LastSign { at: last.at.max(now), mark };
        }
    }

    /// Returns a run's latest sign of life. That is `now` for a run that waits, and for one that is
    /// no longer tracked, which only an old snapshot can ask about.
    pub(crate) fn last(&self, run: RunId, now: Watched) -> Watched {
        let runs = self.lock();
        match runs.by_run.get(&run) {
            Some(last) if !runs.waits.contains_key(&run) => last.at,
            _ => now,
        }
    }

    pub(crate) fn waiting(&self) -> Vec<RunId> {
        self.lock().waits.keys().copied().collect()
    }

    fn lock(&self) -> MutexGuard<'_, Runs> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
