//! Restarts stuck work, and leaves live work alone.
//!
//! A [`Watchdog`] is a timer around one pass, [`tick`](Watchdog::tick), which is a
//! [`scan`](Watchdog::scan) and then a [`decide`](Watchdog::decide). Anything may happen between the
//! two, so the scan only nominates; each decision is read and written under the lock.
//!
//! This crate must never know how work is run, and has no rules of its own: they are `recovery`'s.
//!
//! ```
//! use std::{sync::Arc, time::Duration};
//!
//! use dispatch_state::{Claim, DispatchState, Kind, ManualClock, NewTask, Status, View};
//! use recovery::{Policy, Recovery};
//! use watchdog::Watchdog;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let supervisor = runtime::testing::FakeRuntime::new();
//! let clock = ManualClock::new();
//! let state = DispatchState::builder().clock(clock.clone()).open(folder.path().join("ledger.redb"))?;
//! let watchdog = Watchdog::new(Recovery::new(state.clone(), Arc::new(supervisor), Policy::default()));
//!
//! // A worker claims a task, and is never heard from again.
//! let task = state.with_lock(|txn| txn.submit(NewTask::new(Kind::External, "resize"))).await?.id;
//! state.with_lock(move |txn| txn.claim(task, Claim::new())).await?;
//! clock.advance(Duration::from_secs(3600));
//!
//! watchdog.tick().await;
//! assert_eq!(state.snapshot()?.task(task)?.status, Status::Todo);
//! # Ok(()) }
//! ```

use std::time::Duration;

use dispatch_state::Decider;
use recovery::{Candidate, Recovery, Report};

/// The periodic scan.
#[derive(Clone)]
pub struct Watchdog {
    recovery: Recovery,
}

impl Watchdog {
    /// A watchdog that does nothing until it is ticked or run.
    pub fn new(recovery: Recovery) -> Self {
        Self { recovery }
    }

    /// Ticks for ever, resting for `interval` before each tick. Drop the future to stop.
    pub async fn run(&self, interval: Duration) {
        loop {
            tokio::time::sleep(interval).await;
            self.tick().await.log();
        }
    }

    /// One whole pass. Whatever fails is in the report, and is tried again by the next.
    pub async fn tick(&self) -> Report {
        let (candidates, report) = self.scan().await;
        report.and(self.decide(candidates).await)
    }

    /// Probes every live run, records those that have died, and nominates what looks stuck.
    pub async fn scan(&self) -> (Vec<Candidate>, Report) {
        let attended = self.recovery.attend_runs(Decider::Watchdog, |_| true).await;
        let (candidates, scanned) = self.recovery.scan(Decider::Watchdog);
        (candidates, attended.and(scanned))
    }

    /// Rules on each candidate under the lock, and starts to stop the runs that it supersedes.
    pub async fn decide(&self, candidates: Vec<Candidate>) -> Report {
        self.recovery.decide_all(candidates).await
    }
}
