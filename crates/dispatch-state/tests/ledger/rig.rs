//! A ledger in memory whose writer the test drives, so that no test needs a thread or a sleep.

use std::fmt::Debug;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use dispatch_state::testing::{Disk, SteppedWriter};
use dispatch_state::*;

/// Audits the ledger whenever it is opened again, and at the end of the test.
pub(crate) struct Rig {
    pub(crate) disk: Disk,
    pub(crate) clock: ManualClock,
    pub(crate) state: DispatchState,
    writer: Option<SteppedWriter>,
}

/// The answer to a section that is already in the queue.
pub(crate) struct Queued<T>(Pin<Box<dyn Future<Output = Result<T, StateError>>>>);

impl Rig {
    pub(crate) fn new() -> Self {
        let (disk, clock) = (Disk::new(), ManualClock::new());
        let builder = DispatchState::builder().clock(clock.clone());
        let (state, writer) = disk.open_stepped(builder).unwrap();
        Self { disk, clock, state, writer: Some(writer) }
    }

    /// Closes the ledger, cleanly unless its disk has crashed.
    pub(crate) fn close(&mut self) {
        self.writer = None;
    }

    pub(crate) fn reopen(&mut self) {
        self.close();
        let builder = DispatchState::builder().clock(self.clock.clone());
        let (state, writer) = self.disk.open_stepped(builder).unwrap();
        (self.state, self.writer) = (state, Some(writer));
        assert_sound(&self.state);
    }

    /// Growing the file takes a sync of its own, which tests of a commit's sync must not meet.
    pub(crate) fn grow_the_file(&mut self) {
        // The file doubles to take this, and keeps some of that room.
        self.write(|txn| txn.store_document(&text(200 << 10)));
    }

    /// Ends a test whose ledger is meant to fail an audit.
    pub(crate) fn abandon(mut self) {
        self.writer = None;
    }

    /// Serves all that is queued as one group.
    pub(crate) fn step(&mut self) -> bool {
        self.writer.as_mut().unwrap().step(usize::MAX)
    }

    pub(crate) fn drive<T>(&mut self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        loop {
            match poll(future.as_mut()) {
                Poll::Ready(output) => return output,
                Poll::Pending => assert!(self.step(), "it waits for something other than the lock"),
            }
        }
    }

    pub(crate) fn queue<T: Send + 'static>(
        &self,
        section: impl FnOnce(&mut Txn<'_>) -> Result<T, StateError> + Send + 'static,
    ) -> Queued<T> {
        let mut queued = Queued(Box::pin(self.state.with_lock(section)));
        assert!(queued.is_pending());
        queued
    }

    pub(crate) fn attempt<T: Send + 'static>(
        &mut self,
        section: impl FnOnce(&mut Txn<'_>) -> Result<T, StateError> + Send + 'static,
    ) -> Result<T, StateError> {
        self.drive(self.state.with_lock(section))
    }

    #[track_caller]
    pub(crate) fn write<T: Send + 'static>(
        &mut self,
        section: impl FnOnce(&mut Txn<'_>) -> Result<T, StateError> + Send + 'static,
    ) -> T {
        self.attempt(section).unwrap()
    }

    #[track_caller]
    pub(crate) fn refusal<T: Debug + Send + 'static>(
        &mut self,
        section: impl FnOnce(&mut Txn<'_>) -> Result<T, StateError> + Send + 'static,
    ) -> Refusal {
        match self.attempt(section) {
            Err(StateError::Refused(refusal)) => refusal,
            other => panic!("expected a refusal, got {other:?}"),
        }
    }

    #[track_caller]
    pub(crate) fn add(&mut self, new: NewTask) -> TaskId {
        self.write(|txn| txn.submit(new)).id
    }

    #[track_caller]
    pub(crate) fn claim(&mut self, task: TaskId) -> Run {
        self.write(move |txn| txn.claim(task, Claim::new()))
    }

    /// Claims a task, and has its run exit with success.
    #[track_caller]
    pub(crate) fn succeed(&mut self, task: TaskId) {
        let run = self.claim(task).id;
        self.write(move |txn| txn.settle(run, Exit::new(Ok(None))));
    }

    /// Claims a task, and has its run exit with this kind of failure.
    #[track_caller]
    pub(crate) fn fail(&mut self, task: TaskId, kind: FailureKind) {
        let run = self.claim(task).id;
        self.write(move |txn| txn.settle(run, Exit::new(Err(failure(kind)))));
    }

    /// Lets time pass, and does all that is then due.
    pub(crate) fn pass(&mut self, span: Duration) {
        self.clock.advance(span);
        assert!((0..100).any(|_| !self.write(|txn| txn.catch_up())), "it never catches up");
    }

    pub(crate) fn next_ready(&mut self, lane: Lane) -> Option<TaskId> {
        self.write(move |txn| txn.next_ready(&lane)).map(|task| task.id)
    }

    pub(crate) fn view(&self) -> Snapshot {
        self.state.snapshot().unwrap()
    }

    pub(crate) fn task(&self, task: TaskId) -> Task {
        self.view().task(task).unwrap()
    }

    pub(crate) fn status(&self, task: TaskId) -> Status {
        self.task(task).status
    }

    pub(crate) fn ready(&self) -> Vec<TaskId> {
        self.view().ready(&POOL, usize::MAX).unwrap()
    }

    /// The names of a task's events, oldest first.
    pub(crate) fn history(&self, task: TaskId) -> Vec<&'static str> {
        let events = self.view().events(Some(task), EventId::new(0), usize::MAX).unwrap();
        events.iter().map(|event| event.kind.name()).collect()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if self.writer.is_some() && !std::thread::panicking() {
            assert_sound(&self.state);
        }
    }
}

impl<T> Queued<T> {
    pub(crate) fn is_pending(&mut self) -> bool {
        poll(self.0.as_mut()).is_pending()
    }

    #[track_caller]
    pub(crate) fn answer(mut self) -> Result<T, StateError> {
        let Poll::Ready(answer) = poll(self.0.as_mut()) else { panic!("no answer yet") };
        answer
    }
}

/// The default pool's lane.
pub(crate) const POOL: Lane = Lane::DEFAULT_POOL;

pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

pub(crate) fn poll<F: Future + ?Sized>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

#[track_caller]
pub(crate) fn assert_sound(state: &DispatchState) {
    assert_eq!(audit(&state.snapshot().unwrap()).unwrap(), []);
}

pub(crate) fn titles(state: &DispatchState) -> Vec<String> {
    let tasks = state.snapshot().unwrap().tasks(&Filter::new()).unwrap();
    tasks.into_iter().map(|task| task.title).collect()
}

pub(crate) fn titled(title: &str) -> NewTask {
    NewTask::new(Kind::Command, title)
}

pub(crate) fn command() -> NewTask {
    titled("command")
}

pub(crate) fn external() -> NewTask {
    NewTask::new(Kind::External, "external")
}

pub(crate) fn workflow() -> NewTask {
    NewTask::new(Kind::Workflow, "workflow")
}

pub(crate) fn failure(kind: FailureKind) -> Failure {
    Failure::new(kind, "it went wrong")
}

pub(crate) fn evidence(finding: Finding) -> Evidence {
    Evidence::new(Decider::Watchdog, finding, 1)
}

pub(crate) fn runless() -> Evidence {
    evidence(Finding::Runless { unchanged: HOUR })
}

/// JSON text of exactly this many bytes.
pub(crate) fn text(bytes: usize) -> Json {
    Json::from_text(format!("\"{}\"", "x".repeat(bytes - 2)))
}
