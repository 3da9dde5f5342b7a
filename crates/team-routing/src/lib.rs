//! Resolves a task that is addressed to a team to one of its members, once.
//!
//! Routing is called by code that already holds the lock, so asking for the lock here would hang
//! dispatch, the watchdog and restart recovery together. It cannot happen: [`resolve`] and [`record`]
//! write into the caller's [`Txn`](dispatch_state::Txn), and nothing in this crate is ever given the
//! lock's handle. A slow router is asked between two sections.
//!
//! This crate must never know what an agent is, beyond its name and its [`Load`].
//!
//! ```
//! use dispatch_state::{Assignee, DispatchState, Kind, NewTask, View};
//! use team_routing::{Load, Resolution, Router, Team};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let state = DispatchState::open(folder.path().join("ledger.redb"))?;
//! let team = Team::new(["ada", "bo"], Router::LeastBusy);
//!
//! let resolution = state.with_lock(move |txn| {
//!     let task = NewTask::new(Kind::Prompt, "fix it").assignee(Assignee::Team("dev".into()));
//!     let task = txn.submit(task)?.id;
//!     team_routing::resolve(txn, task, Some(&team), |_, agent| Ok(Load::Free(if agent == "ada" { 2 } else { 0 })))
//! });
//! assert_eq!(resolution.await?, Resolution::Agent("bo".into()));
//! # Ok(()) }
//! ```

mod calls;
#[cfg(feature = "process")]
mod process;
mod resolve;
mod slow;
mod team;

#[doc(no_inline)]
pub use async_trait::async_trait;
#[doc(hidden)]
pub use calls::{Call, Calls};
#[cfg(feature = "process")]
pub use process::ProcessRouter;
pub use resolve::{Choice, Resolution, resolve};
pub use slow::{Answer, Inquiry, Pick, Question, Recorded, RouterError, SlowRouter, record};
pub use team::{Load, Router, Team};
