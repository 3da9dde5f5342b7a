//! Restarts stuck work, and leaves live work alone.
//!
//! A [`Watchdog`] calls [`tick`](Watchdog::tick) on a timer. Each tick does a [`scan`](Watchdog::scan)
//! for tasks that look stuck, and then a [`decide`](Watchdog::decide) on each. A task may change between
//! the two, so each decision reads the task again and writes its result under the ledger's lock.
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

/// Scans for stuck and lost tasks, and recovers them.
#[derive(Clone)]
pub struct Watchdog {
    recovery: Recovery,
}

impl Watchdog {
    /// Creates a watchdog. It does nothing until [`run`](Self::run) or [`tick`](Self::tick) is called.
    pub fn new(recovery: Recovery) -> Self {
        Self { recovery }
    }

    /// Sleeps for `interval`, ticks and logs the report, for ever. Drop the future to stop.
    pub async fn run(&self, interval: Duration) {
        loop {
            tokio::time::sleep(interval).await;
            self.tick().await.log();
        }
    }

    /// Scans and decides once. Errors are listed in the report, and the next tick tries again.
    pub async fn tick(&self) -> Report {
        let (candidates, report) = self.scan().await;
        report.and(self.decide(candidates).await).and(self.recovery.keep_up().await)
    }

    /// Probes every live run, records those that have died, and returns the tasks that look stuck.
    pub async fn scan(&self) -> (Vec<Candidate>, Report) {
        let attended = self.recovery.attend_runs(Decider::Watchdog, |_| true).await;
        let (candidates, scanned) = self.recovery.scan(Decider::Watchdog);
        (candidates, attended.and(scanned))
    }

    /// Decides under the lock whether to recover each candidate, and asks superseded runs to stop.
    pub async fn decide(&self, candidates: Vec<Candidate>) -> Report {
        self.recovery.decide_all(candidates).await
    }
}
