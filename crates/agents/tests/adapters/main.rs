//! The adapters through this crate's public face: launches in, commands out, streams in, results out.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod claude;
mod command_lines;
mod messages;
mod rig;
mod streams;
mod transcripts;
