//! A durable ledger of tasks and their runs, behind one lock.
//!
//! Every write is a method of [`Txn`]. The only way to get a `Txn` is to pass a closure, called a
//! *section*, to [`DispatchState::with_lock`]. Reads are methods of [`View`], which a `Txn` and a
//! lock-free [`Snapshot`] both implement, so a scan and the decision that follows it share their code.
//!
//! A [`Task`] is *open* until it is done, cancelled or skipped. Each attempt at it is a [`Run`], which
//! begins with a [*claim*](Txn::claim). A task in progress that nothing works on is *stranded*.
//!
//! This crate must never know how work is run, what a payload means, or when a run counts as stuck.
//!
//! Items that are hidden from these pages are for the other Dogwatch crates, and are not promised.
//! Nor is the shape that serde gives a row such as [`Task`]: that is the ledger's own encoding, and
//! a [`Run`]'s holds its token. Ids, and enums that have a `name` and no data, keep their shape.
//!
//! ```
//! use dispatch_state::{Claim, DispatchState, Json, Kind, NewTask, Status, View};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let state = DispatchState::open(folder.path().join("ledger.redb"))?;
//! let task = state.with_lock(|txn| txn.submit(NewTask::new(Kind::External, "resize"))).await?.id;
//! let run = state.with_lock(move |txn| txn.claim(task, Claim::new())).await?;
//!
//! let answer = Json::from_text("42");
//! state.with_lock(move |txn| txn.complete(run.token, Some(answer))).await?;
//! assert_eq!(state.snapshot()?.task(task)?.status, Status::Done);
//! # Ok(()) }
//! ```

#[doc(hidden)]
pub mod atomic_file;
mod audit;
mod backup;
mod batch;
mod builder;
mod clock;
mod encoding;
mod error;
mod index;
mod model;
mod observer;
mod outbox;
mod progress;
mod refusal;
mod restore;
mod rows;
mod rules;
mod salvage;
#[cfg(test)]
mod samples;
mod schema;
mod sealing;
mod snapshot;
mod state;
mod store;
#[cfg(feature = "testing")]
pub mod testing;
mod txn;
mod view;
mod writer;

pub use audit::{Violation, audit};
pub use batch::{BatchItem, ItemOptions, MAX_BATCH_TASKS};
pub use builder::Builder;
pub use clock::{Clock, ManualClock, Timer};
pub use encoding::FORMAT_VERSION;
pub use error::{StateError, panic_message};
pub use model::environment::Environment;
pub use model::event::{Event, EventKind};
pub use model::evidence::{Alert, Decider, Evidence, Finding, Loop};
pub use model::ids::{EventId, RunId, StartId, TaskId, Version};
pub use model::json::{Json, MAX_JOINED_BYTES, MAX_TEXT_BYTES};
pub use model::limit::{BackOff, Limit};
pub use model::new_task::{NewTask, Submitted, check_name};
pub use model::os_text::OsText;
pub use model::park::Park;
pub use model::permit::{Holder, Permit};
pub use model::queue::{Filter, Lane, Pause};
pub use model::reason::{Failure, FailureKind, Reason};
pub use model::record::{
    MAX_HANDLER_LOG_BYTES, MAX_RECORDED_BYTES, MAX_STEPS, Record, Recorded, StepId, StepKind, Wake,
};
pub use model::run::{Claim, Exit, Run, RunEnd};
pub use model::schedule::{
    Calendar, CatchUp, Fire, FireOutcome, NewSchedule, Occurrence, Overlap, Schedule,
};
pub use model::secrets::Secrets;
pub use model::status::{Counts, Status, UnknownStatus};
pub use model::task::{Assignee, Kind, OnLost, Policy, Step, StuckAfter, Task, Workspace};
pub use model::time::{Moment, Timestamp, Watched};
pub use model::token::{MalformedToken, Token};
pub use model::usage::{Recap, Resources, Spending, Usage};
pub use observer::Observer;
pub use outbox::Outbox;
pub use progress::{WaitTerms, Waiting};
pub use refusal::Refusal;
pub use restore::{Restore, Restored};
pub use rules::edit::Edit;
pub use rules::forget::can_forget;
pub use rules::interest::Actor;
pub use rules::pool_sizes::PoolSize;
pub use rules::question::Question;
pub use rules::settle::Report;
pub use salvage::{Salvage, Salvaged};
pub use snapshot::Snapshot;
pub use state::DispatchState;
pub use store::file::remove_abandoned_copies;
pub use txn::Txn;
pub use view::View;
