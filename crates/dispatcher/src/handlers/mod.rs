//! Async functions as a runtime.

mod call;
mod job;
mod running;

pub use self::call::Call;
pub(crate) use self::call::Registry;
pub use self::job::Job;
pub(crate) use self::running::Handlers;
