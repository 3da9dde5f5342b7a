//! For tests of recovery and of what is built on it. Nothing here is promised to stay, and anything
//! unexpected panics.
#![allow(clippy::unwrap_used, clippy::panic)]

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use dispatch_state::testing::Disk;
use dispatch_state::{
    Claim, DispatchState, Event, EventId, Kind, ManualClock, NewTask, Run, Snapshot, StateError,
    Status, Task, TaskId, Txn, View, audit,
};
use runtime::Probe;
use runtime::testing::FakeRuntime;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::{Policy, Recovery};

/// Longer than the default `stuck_after`.
pub const AGES: Duration = Duration::from_secs(3600);

/// Only a test that is going to fail waits this long.
const DEADLINE: Duration = Duration::from_secs(60);

/// A ledger in memory, with a manual clock and a fake runtime.
#[derive(Clone)]
pub struct Rig {
    /// The ledger.
    pub state: DispatchState,
    /// Its disk.
    pub disk: Disk,
    /// Its clock.
    pub clock: ManualClock,
    /// Where its runs are.
    pub runtime: FakeRuntime,
}

/// A section that has done its work, and keeps the lock until it is released.
pub struct Held<T> {
    release: mpsc::Sender<()>,
    section: JoinHandle<Result<T, StateError>>,
}

impl Rig {
    /// An empty ledger.
    pub fn new() -> Self {
        Self::open(Disk::new(), ManualClock::new(), FakeRuntime::new())
    }

    /// Kills the daemon and opens the ledger again. Runs go on.
    pub fn restart(&self) -> Self {
        self.disk.crash();
        Self::open(self.disk.clone(), self.clock.clone(), self.runtime.clone())
    }

    /// Recovery for this ledger.
    pub fn recovery(&self, policy: Policy) -> Recovery {
        Recovery::new(self.state.clone(), Arc::new(self.runtime.clone()), policy)
    }

    /// Runs a section that must succeed.
    pub async fn write<T: Send + 'static>(
        &self,
        section: impl FnOnce(&mut Txn<'_>) -> Result<T, StateError> + Send + 'static,
    ) -> T {
        self.state.with_lock(section).await.unwrap()
    }

    /// Runs a section, and returns while it still holds the lock.
    pub async fn hold<T: Send + 'static>(
        &self,
        section: impl FnOnce(&mut Txn<'_>) -> Result<T, StateError> + Send + 'static,
    ) -> Held<T> {
        let ((release, released), (holding, is_holding)) = (mpsc::channel(), oneshot::channel());
        let section = tokio::spawn(self.state.with_lock(move |txn| {
            let result = section(txn);
            let _ = (holding.send(()), released.recv_timeout(DEADLINE));
            result
        }));
        is_holding.await.unwrap();
        Held { release, section }
    }

    /// Returns once this many sections wait for the lock.
    pub async fn until_queued(&self, sections: usize) {
        self.until(|_| self.state.queued() >= sections).await;
    }

    /// Returns once something holds of the ledger.
    pub async fn until(&self, holds: impl Fn(&Snapshot) -> bool) {
        let started = Instant::now();
        while !self.state.snapshot().is_ok_and(|view| holds(&view)) {
            assert!(started.elapsed() < DEADLINE, "it never came to pass");
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Returns a task once it has this status.
    pub async fn until_status(&self, task: TaskId, status: Status) -> Task {
        self.until(|view| view.task(task).is_ok_and(|task| task.status == status)).await;
        self.task(task)
    }

    /// Submits a task.
    pub async fn add(&self, task: NewTask) -> TaskId {
        self.write(|txn| txn.submit(task)).await.id
    }

    /// Submits and claims a task, whose run is then alive.
    pub async fn running(&self, task: NewTask) -> Run {
        self.run(self.add(task).await).await
    }

    /// Claims a task, whose run is then alive.
    pub async fn run(&self, task: TaskId) -> Run {
        let run = self.write(move |txn| txn.claim(task, Claim::new())).await;
        self.runtime.set(run.id, Probe::Alive { progress: 0 });
        run
    }

    /// A task of this kind that is in progress with nothing working on it.
    pub async fn stranded(&self, kind: Kind) -> TaskId {
        let task = self.add(NewTask::new(kind, "stranded")).await;
        self.write(move |txn| txn.move_to(task, Status::InProgress)).await.id
    }

    /// The ledger now, which must pass its audit.
    pub fn view(&self) -> Snapshot {
        let view = self.state.snapshot().unwrap();
        assert_eq!(audit(&view).unwrap(), []);
        view
    }

    /// A task's row.
    pub fn task(&self, task: TaskId) -> Task {
        self.state.snapshot().unwrap().task(task).unwrap()
    }

    /// A task's events.
    pub fn events(&self, task: TaskId) -> Vec<Event> {
        self.view().events(Some(task), EventId::new(0), usize::MAX).unwrap()
    }

    /// The names of a task's events.
    pub fn story(&self, task: TaskId) -> Vec<&'static str> {
        self.events(task).iter().map(|event| event.kind.name()).collect()
    }

    fn open(disk: Disk, clock: ManualClock, runtime: FakeRuntime) -> Self {
        let state = disk.open(DispatchState::builder().clock(clock.clone())).unwrap();
        Self { state, disk, clock, runtime }
    }
}

impl Default for Rig {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Held<T> {
    /// Lets go of the lock, and gives the section's result once it is durable.
    pub async fn release(self) -> T {
        self.release.send(()).unwrap();
        self.section.await.unwrap().unwrap()
    }
}
