//! Worktrees of scratch repositories. A test does a run's work itself, between launch and exit.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "this is all test code")]

mod committing;
mod conformance;
mod crashes;
mod diffs;
mod making;
mod merging;
mod removing;
mod rig;
