//! The two ends of a run whose keeper and daemon are on different machines.
//!
//! This is for `nomad-runtime` alone, and is not promised to stay.

mod mirror;
mod tethered;

pub use mirror::Mirror;
pub use tethered::{Moment, TetheredRun};

pub use crate::supervise::Job;
