//! The runtime against real processes.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "tests")]

mod commands;
mod conformance;
mod launching;
mod logs;
mod progress;
mod reuse;
#[path = "../rig/mod.rs"]
mod rig;
mod stopping;
mod tether;
