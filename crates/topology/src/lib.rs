//! Workflows and task trees. This crate reads workflow files, runs their steps as child tasks, and
//! lists a task's descendants for recovery ([`scope`]).
//!
//! This crate must never know how work is run, and never takes the lock: it reads through a
//! [`View`](dispatch_state::View), or writes through the caller's [`Txn`](dispatch_state::Txn).
//!
//! Everything but [`scope`] and [`Scope`] needs the `workflows` feature, which is on by default.
//!
//! ```
//! use dispatch_state::{DispatchState, Json, Kind, NewTask, Status, View};
//! use topology::definition::{Bundle, Names};
//! use topology::{NewWorkflow, Workflows};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let state = DispatchState::open(folder.path().join("ledger.redb"))?;
//! let bundle = Bundle::from_source("ship.yaml", "steps: [{ id: ask, gate: Ship it? }]");
//! let workflow = NewWorkflow::new(bundle).validate(&Names::new())?;
//!
//! let status = state.with_lock(move |txn| {
//!     let workflows = Workflows::new(|_work| Ok(Json::default()));
//!     let task = workflows.submit(txn, NewTask::new(Kind::Workflow, "ship"), workflow)?.id;
//!     workflows.advance(txn, 1)?;
//!     txn.approve(txn.children(task)?[0])?;
//!     workflows.advance(txn, 1)?;
//!     Ok(txn.task(task)?.status)
//! });
//! assert_eq!(status.await?, Status::Done);
//! # Ok(()) }
//! ```

#[cfg(feature = "workflows")]
pub mod definition;
#[cfg(feature = "workflows")]
mod flow;
mod scope;

#[cfg(feature = "workflows")]
pub use flow::{CheckedWorkflow, Instruction, NewWorkflow, Work, WorkflowError, Workflows};
// Not promised: these are for the dispatcher and the server, and show how workflows are stored.
#[cfg(feature = "workflows")]
#[doc(hidden)]
pub use flow::{
    Correction, Outline, Outlines, RETRIES_WITH_CHECK, replaced_tasks, spec_of, unfenced,
};
pub use scope::{Scope, scope};
