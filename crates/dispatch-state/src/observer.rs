//! Timings of the lock, for metrics.

use std::time::Duration;

/// Receives timings of the lock. See [`DispatchState::observe`](crate::DispatchState::observe).
///
/// Its methods are called on the writer's thread, so they must be quick, and must not panic.
pub trait Observer: Send + Sync + 'static {
    /// Called after each section, with how long it waited for the lock and how long it held it.
    fn section(&self, waited: Duration, held: Duration);

    /// Called after each commit, with its number of sections and how long it took.
    fn commit(&self, sections: usize, took: Duration);
}
