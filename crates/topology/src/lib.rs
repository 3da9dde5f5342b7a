//! The shape of a task tree.
//!
//! This crate must never know how work is run, and never takes the lock: it reads through a
//! [`View`](dispatch_state::View), or writes through the caller's [`Txn`](dispatch_state::Txn).

pub mod definition;
mod scope;

pub use scope::{Scope, scope};
