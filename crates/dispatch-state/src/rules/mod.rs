//! The life cycle of tasks and runs, as methods of [`Txn`](crate::Txn). Plain synchronous
//! functions over the rows: no I/O, and no clock but the section's.

pub(crate) mod calls;
mod claim;
mod coordinate;
pub(crate) mod forget;
pub(crate) mod holdings;
mod limits;
mod merge;
pub(crate) mod obstacle;
pub(crate) mod park;
mod permit;
mod queue;
mod recover;
mod reopen;
pub(crate) mod retry;
pub(crate) mod schedule;
pub(crate) mod settle;
mod spend;
mod stack;
mod steer;
mod submit;
mod transition;
mod turn;
