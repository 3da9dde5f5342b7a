//! The engine that embedders start: it claims ready tasks, launches them, settles them, and runs
//! restart recovery and the watchdog.
//!
//! It keeps no queue of its own. Each commit wakes it to compare the ledger with what is running, so
//! it acts on writes made through any handle, and a crash loses nothing but a moment.
//!
//! This crate must never know how work is really run, or how requests reach it.
//!
//! ```
//! use dispatch_state::{DispatchState, Kind, NewTask, Status};
//! use dispatcher::{Dispatcher, Selection};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let dispatcher = Dispatcher::builder(DispatchState::open(folder.path().join("ledger.redb"))?).start();
//! let task = dispatcher.submit(NewTask::new(Kind::External, "resize")).await?.id;
//!
//! // A worker of your own takes the task, and reports on it.
//! if let Some(run) = dispatcher.claim(None, None).await? {
//!     dispatcher.complete(run.token, None).await?;
//! }
//! assert_eq!(dispatcher.wait(Selection::from(task), None).await?[0].status, Status::Done);
//! dispatcher.shutdown().await;
//! # Ok(()) }
//! ```
//!
//! Async functions can do the work, as [handlers](Builder::handler):
//!
//! ```
//! use std::time::Duration;
//!
//! use dispatch_state::{DispatchState, NewTask, View};
//! use dispatcher::{Call, Dispatcher, Failure, FailureKind, Job};
//!
//! async fn add_up(job: Job, numbers: Vec<String>) -> Result<u64, Failure> {
//!     let mut sum = 0;
//!     for number in numbers {
//!         // The kind decides what follows: this one blocks the task, where `Failed` is retried.
//!         let bad = |_| Failure::new(FailureKind::Structural, format!("{number} is no number"));
//!         sum += number.parse::<u64>().map_err(bad)?;
//!         job.heartbeat();
//!         tokio::select! {
//!             () = job.cancelled() => break,
//!             () = tokio::time::sleep(Duration::from_millis(1)) => {}
//!         }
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
//! dispatcher.wait(task.into(), None).await?;
//! assert_eq!(dispatcher.state().snapshot()?.output(task)?.unwrap().as_str(), "42");
//! # Ok(()) }
//! ```

mod budget;
mod builder;
mod cause;
mod engine;
mod error;
mod handle;
mod handlers;
mod lending;
mod minder;
mod notices;
mod plan;
mod recheck;
mod remote;
mod retention;
mod routing;
mod runtimes;
mod schedules;
mod settings;
mod split;
mod steer;
mod wait;
mod workers;
mod workflows;

pub use budget::{Budget, Overspent};
pub use builder::Builder;
pub use cause::Cause;
pub use dispatch_state::{Failure, FailureKind};
pub use error::DispatchError;
pub use handle::Dispatcher;
pub use handlers::{Call, Job};
pub use notices::{Backlog, NOTICE_ATTEMPTS, Notice, Notices, Notifier, NotifyError, Topic};
pub use recovery::{Policy, QuietCommands};
pub use retention::{Sweep, Swept};
pub use schedules::{BadTimetable, Timetable};
pub use settings::{AgentLimits, MERGE_POOL, Pool, Settings};
pub use steer::{Selection, Steered};
pub use wait::Rest;
