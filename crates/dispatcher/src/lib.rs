//! The engine that embedders start: it claims ready tasks, launches them, settles them, and runs
//! restart recovery and the watchdog.
//!
//! It keeps no queue of its own. Each commit wakes it to compare the ledger with what is running, so
//! it acts on writes made through any handle, and a crash loses nothing but a moment.
//!
//! This crate must never know how work is really run, or how requests reach it.
//!
//! Async functions can do the work, as [handlers](Builder::handler). A [`Job`] can record its steps,
//! spawn children and wait for days; a [`Handler`] makes calls typed; a [`TestBed`] tests them.
//!
//! ```
//! use std::time::Duration;
//!
//! use dispatcher::{Call, DispatchState, Dispatcher, Failure, Job, NewTask};
//!
//! async fn add_up(job: Job, numbers: Vec<String>) -> Result<u64, Failure> {
//!     let mut sum = 0;
//!     for number in numbers {
//!         // The kind decides what follows: this one blocks the task, where `failed` is retried.
//!         sum += number.parse::<u64>().map_err(Failure::structural)?;
//!         job.heartbeat();
//!     }
//!     Ok(sum)
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let state = DispatchState::open(folder.path().join("ledger.redb"))?;
//! let dispatcher = Dispatcher::builder(state).handler("add_up", add_up).start();
//!
//! let task = NewTask::from(Call::new("add_up", &["40", "2"])?);
//! let task = dispatcher.submit(task.retries(3).timeout(Duration::from_secs(60))).await?.id;
//! assert_eq!(dispatcher.output::<u64>(task).await?, 42);
//! dispatcher.shutdown().await;
//! # Ok(()) }
//! ```
//!
//! So can workers of your own. The crates that this one's signatures name are re-exported, so it is
//! the only one to depend on.
//!
//! ```
//! use dispatcher::dispatch_state::{Claim, Kind};
//! use dispatcher::{DispatchState, Dispatcher, NewTask, Status};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let dispatcher = Dispatcher::builder(DispatchState::open(folder.path().join("ledger.redb"))?).start();
//! let task = dispatcher.submit(NewTask::new(Kind::External, "resize")).await?.id;
//!
//! if let Some(run) = dispatcher.claim_next(Claim::new().agent("ada")).await? {
//!     dispatcher.complete(run.token, None).await?;
//! }
//! assert_eq!(dispatcher.wait(task).await?[0].status, Status::Done);
//! # Ok(()) }
//! ```

mod briefing;
mod budget;
mod builder;
mod cause;
mod confinement;
mod decision;
mod edit;
mod embedded;
mod engine;
mod error;
mod following;
mod handle;
mod handlers;
mod lending;
mod memory;
mod messages;
mod minder;
mod needs_person;
mod notices;
mod plan;
mod pool_sizes;
mod recheck;
mod remote;
mod retention;
mod review;
mod routing;
mod runtimes;
mod schedules;
mod secrets;
mod selection;
mod settings;
mod shutdown;
mod split;
mod steer;
mod test_bed;
mod unchanged;
mod wait;
mod why;
mod workers;
mod workflows;

pub use budget::{Budget, Overspent};
pub use builder::Builder;
pub use cause::Cause;
pub use confinement::must_allow;
#[doc(no_inline)]
pub use dispatch_state::{
    BackOff, DispatchState, Failure, FailureKind, Limit, NewTask, Question, Status, TaskId,
};
pub use edit::{Draft, EditTerms};
pub use embedded::{embedded_mark, mark_as_embedded};
pub use error::DispatchError;
pub use handle::Dispatcher;
pub use handlers::{Call, Child, Handler, Handlers, Job, Request, Ticket};
pub use notices::{Backlog, Notice, Notices, Notifier, NotifyError, Topic};
pub use recovery::{Policy as RecoveryPolicy, QuietCommands};
pub use retention::{Sweep, Swept};
pub use schedules::{BadTimetable, Timetable};
pub use selection::Selection;
pub use settings::{AgentLimits, MERGE_POOL, Pool, Settings};
pub use steer::Steered;
pub use test_bed::TestBed;
pub use unchanged::if_unchanged;
pub use wait::Rest;
#[doc(no_inline)]
pub use {async_trait::async_trait, dispatch_state, runtime, team_routing, topology};
