//! Timing the lock, for whoever keeps metrics.

use std::time::Duration;

/// Hears how the lock is used. See [`DispatchState::observe`](crate::DispatchState::observe).
///
/// Its methods are called on the writer's thread, so they must be quick, and must not panic.
pub trait Observer: Send + Sync + 'static {
    /// A section has run. It waited this long for the lock, and then held it this long.
    fn section(&self, waited: Duration, held: Duration);

    /// A group of this many sections was made durable, which took this long.
    fn commit(&self, sections: usize, took: Duration);
}
