//! The ledger through its public API, a module a topic.

#![allow(clippy::unwrap_used, clippy::panic, reason = "this is how a test fails")]

mod batches;
mod dependencies;
mod disk_faults;
mod erasing;
mod files;
mod lock;
mod model;
mod permits;
mod queueing;
mod rig;
mod runs;
mod salvaging;
mod steering;
mod submitting;
mod time;
mod verifying;
