//! The life cycle of tasks and runs, as methods of [`Txn`](crate::Txn). Plain synchronous
//! functions over the rows: no I/O, and no clock but the section's.

pub(crate) mod calendar;
pub(crate) mod calls;
pub(crate) mod cascade;
mod claim;
mod coordinate;
pub(crate) mod edit;
pub(crate) mod environments;
pub(crate) mod forget;
pub(crate) mod groups;
pub(crate) mod holdings;
pub(crate) mod interest;
pub(crate) mod limits;
mod merge;
pub(crate) mod notes;
pub(crate) mod obstacle;
pub(crate) mod park;
mod permit;
pub(crate) mod pool_sizes;
pub(crate) mod question;
mod queue;
mod record;
mod recover;
mod refresh;
pub(crate) mod reopen;
pub(crate) mod retry;
pub(crate) mod schedule;
pub(crate) mod secrets;
pub(crate) mod settle;
pub(crate) mod silence;
mod spend;
mod stack;
mod steer;
mod submit;
pub(crate) mod suspend;
mod transition;
mod turn;
