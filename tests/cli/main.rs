//! The commands, end to end through the binary.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "this is all test code")]

#[path = "../support/mod.rs"]
mod support;

mod bad_input;
mod batches;
mod config;
mod daemon;
mod following;
mod http;
mod looking;
mod steering;
mod submitting;
mod terminal;
mod workers;
