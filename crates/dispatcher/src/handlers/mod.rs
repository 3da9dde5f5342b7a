//! Async functions as a runtime, and the steps that make them durable.
//!
//! A handler is run again from its start after a crash or a long wait. Each call that it has
//! recorded then gives its old outcome, and does nothing.

mod call;
mod driver;
mod job;
mod outcome;
mod recording;
mod replay;
mod running;
mod shared;
mod steps;
mod typed;
mod waits;

pub use self::call::Call;
pub(crate) use self::call::Registry;
pub use self::job::Job;
pub(crate) use self::running::{CrashPoint, Running};
pub(crate) use self::shared::Shared;
pub use self::steps::Child;
pub use self::typed::{Handler, Handlers, Request, Ticket};
