//! Decides what becomes of work that has stopped making progress, or has vanished.
//!
//! The fault that this crate rules out: a pass reads which runs a workflow has, awaits something,
//! and then writes "stranded", while in between a child was spawned and claimed. The parent's row is
//! untouched by that, so no version check can see it. Here a [`scan`] only nominates candidates.
//! [`decide`] walks the scope again and writes in the same section, under the lock that every claim
//! takes. The watchdog and [restart recovery](Recovery::after_restart) share that one function.
//!
//! This crate must never know how work is run, and never starts any. It looks at work and ends
//! it through a [`Supervisor`], which you may write yourself.
//!
//! Items that are hidden from these pages are for the other Dogwatch crates, and are not promised.
//!
//! ```
//! use dispatch_state::{Decider, DispatchState, Kind, NewTask, Status, View};
//! use recovery::{Policy, Verdict};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let state = DispatchState::open(folder.path().join("ledger.redb"))?;
//! let task = state.with_lock(|txn| txn.submit(NewTask::new(Kind::External, "orphan"))).await?.id;
//! state.with_lock(move |txn| txn.move_to(task, Status::InProgress)).await?;
//!
//! let policy = Policy::default();
//! for candidate in recovery::scan(&state.snapshot()?, &policy, Decider::RestartRecovery)?.candidates {
//!     let policy = policy.clone();
//!     let verdict = state.with_lock(move |txn| recovery::decide(txn, &candidate, &policy)).await?;
//!     assert!(matches!(verdict, Verdict::Recover(_)));
//! }
//! assert_eq!(state.snapshot()?.task(task)?.status, Status::Todo);
//! # Ok(()) }
//! ```

mod concurrent;
mod deadlock;
mod decide;
mod isolate;
mod observe;
mod pass;
mod policy;
mod restart;
mod scan;
#[cfg(feature = "testing")]
pub mod testing;
mod upkeep;
mod verdict;

pub use decide::{decide, record};
pub use isolate::{ask_runtime, catch_panic};
pub use observe::Observation;
pub use pass::{Recovery, Report};
pub use policy::{Policy, QuietCommands};
#[doc(no_inline)]
pub use runtime::{Probe, Stop, Supervisor, async_trait};
pub use scan::{Candidate, Scan, scan};
pub use verdict::{Because, Verdict};
