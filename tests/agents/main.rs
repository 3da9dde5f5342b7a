//! Agents' programs under the binary: scripted ones always, and the real ones with `--ignored`.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "this is all test code")]

mod acp;
mod conformance;
mod real;
mod scripted;
mod spending;
mod steering;
#[path = "../support/mod.rs"]
mod support;
