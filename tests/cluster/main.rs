//! Runs on a real Nomad cluster. `cargo xtask cluster-test` gives these tests a place to start one.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "tests")]
#![allow(clippy::print_stdout, reason = "a test that fails shows the end of Nomad's logs")]

mod chaos;
#[cfg(feature = "nomad")]
mod conformance;
mod copies;
mod placing;
mod rig;
mod running;
mod silence;
mod site;
#[path = "../support/mod.rs"]
mod support;
mod witness;
