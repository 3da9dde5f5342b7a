//! The commands, end to end through the binary.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "this is all test code")]

#[path = "../support/mod.rs"]
mod support;

mod advice;
mod agents;
mod bad_input;
mod bad_workflows;
mod batches;
mod board;
mod config;
mod crontab;
mod daemon;
mod doctor;
mod done;
mod durations;
mod editing;
mod escapes;
mod examples;
mod following;
mod fuzzing;
mod gates;
mod guides;
mod housekeeping;
mod http;
mod landing;
mod listening;
mod looking;
mod mcp;
mod memory;
mod metrics;
mod notices;
mod openapi;
mod overnight;
#[cfg(feature = "nomad")]
mod pools_on_nomad;
mod promises;
mod questions;
mod queueing;
#[cfg(feature = "nomad")]
mod relay;
mod remote;
mod samples;
mod sandbox;
mod schedules;
mod secrets;
mod steering;
mod submitting;
mod sweeps;
mod terminal;
mod upgrade;
mod waits;
mod workers;
mod workflows;
mod worktrees;
