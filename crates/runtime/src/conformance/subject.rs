//! One run under test, and ways to wait for it in its fixture's time.

use std::sync::Arc;
use std::time::Duration;

use dispatch_state::{Exit, Run};

use super::{Fixture, Order};
use crate::{Launch, Probe, Runtime, Stop, Supervisor};

/// How long anything may take before its case fails.
const PATIENCE: Duration = Duration::from_secs(60);
pub(super) const POLL: Duration = Duration::from_millis(10);
/// A dispatcher asks a dying run again this often, without waiting for `changed`.
const STOP_AGAIN_AFTER: Duration = Duration::from_millis(200);

pub(super) struct Subject<'a, F: Fixture> {
    fixture: &'a F,
    pub(super) runtime: Arc<F::Runtime>,
    pub(super) launch: Launch,
}

impl<'a, F: Fixture> Subject<'a, F> {
    pub(super) async fn claimed(fixture: &'a F) -> Self {
        Self { fixture, runtime: fixture.open().await, launch: fixture.prepare().await }
    }

    pub(super) async fn running(fixture: &'a F) -> Self {
        let subject = Self::claimed(fixture).await;
        subject.start().await;
        subject
    }

    /// The same run, as another daemon sees it.
    pub(super) async fn reopened(&self) -> Self {
        let (fixture, launch) = (self.fixture, self.launch.clone());
        Self { fixture, runtime: fixture.open().await, launch }
    }

    /// The same run, after its daemon has died and `meanwhile` has happened with none watching.
    pub(super) async fn restarted(self, meanwhile: impl AsyncFnOnce(&Run)) -> Self {
        let Self { fixture, runtime, launch } = self;
        drop(runtime);
        meanwhile(&launch.run).await;
        Self { fixture, runtime: fixture.open().await, launch }
    }

    pub(super) fn run(&self) -> &Run {
        &self.launch.run
    }

    pub(super) async fn launch(&self) {
        let launched = within(self.fixture, "a launch", self.runtime.launch(self.launch.clone()));
        launched.await.expect("the launch failed");
    }

    pub(super) async fn start(&self) {
        self.launch().await;
        until(self.fixture, "the work's start", async || self.is_running().await).await;
    }

    pub(super) async fn order(&self, order: Order) {
        self.fixture.order(self.run(), order).await;
    }

    pub(super) async fn is_running(&self) -> bool {
        self.fixture.is_running(self.run()).await
    }

    /// Its starts, counted once a later run has come and gone, so that a slow one has had its time.
    pub(super) async fn starts(&self) -> usize {
        Self::running(self.fixture).await.finish(Order::Succeed(None)).await;
        self.fixture.starts(self.run()).await
    }

    pub(super) async fn probe(&self) -> Probe {
        let probing = async {
            let probe = self.runtime.probe(self.run()).await;
            if probe != Probe::Finishing {
                return probe;
            }
            // As recovery does, once it has stored the intent.
            let mut run = self.run().clone();
            run.finishing = true;
            match self.runtime.stop(&run).await {
                Stop::Dead(Some(exit)) => Probe::Exited(exit),
                other => panic!("the stop of a finishing run answers {other:?}"),
            }
        };
        within(self.fixture, "a probe", probing).await
    }

    pub(super) async fn progress(&self) -> u64 {
        match self.probe().await {
            Probe::Alive { progress } => progress,
            other => panic!("a running run probes as {other:?}"),
        }
    }

    /// Waits as a dispatcher does, so a `changed` that misses the end fails the case.
    pub(super) async fn ended(&self) -> Probe {
        let minding = async {
            loop {
                match self.probe().await {
                    Probe::Alive { .. } | Probe::Delayed(_) => {
                        self.runtime.changed(self.run()).await
                    }
                    other => return other,
                }
                tokio::task::consume_budget().await;
            }
        };
        within(self.fixture, "`changed` to tell of the run's end", minding).await
    }

    pub(super) async fn exit(&self) -> Exit {
        let exit = match self.ended().await {
            Probe::Exited(exit) => exit,
            other => panic!("a run that ended probes as {other:?}"),
        };
        assert!(!self.is_running().await, "work outlived its exit");
        exit
    }

    pub(super) async fn finish(&self, order: Order) -> Exit {
        self.order(order).await;
        self.exit().await
    }

    pub(super) async fn stop_once(&self) -> Stop {
        within(self.fixture, "a stop's answer", self.runtime.stop(self.run())).await
    }

    pub(super) async fn stop(&self) -> Option<Exit> {
        let stopping = async {
            loop {
                match self.stop_once().await {
                    Stop::Dead(exit) => return exit,
                    Stop::Dying => tokio::select! {
                        biased;
                        () = self.runtime.changed(self.run()) => tokio::task::consume_budget().await,
                        () = self.fixture.pass(STOP_AGAIN_AFTER) => {}
                    },
                    other => panic!("a stop answers {other:?}"),
                }
            }
        };
        let exit = within(self.fixture, "the run's death", stopping).await;
        assert!(!self.is_running().await, "work outlived a stop that said it was dead");
        exit
    }

    pub(super) async fn forget(&self) {
        self.fixture.record_death(self.run()).await;
        self.runtime.forget(self.run()).await;
    }

    /// Reads on from `offset` in chunks of `limit`, and expects just `text`. Gives the next offset.
    pub(super) async fn expect_log(&self, mut offset: u64, limit: usize, text: &[u8]) -> u64 {
        let mut read = Vec::new();
        let reading = async {
            loop {
                let chunk = self.runtime.log(self.run(), offset, limit).await.expect("no log");
                assert!(chunk.bytes.len() <= limit, "a chunk is larger than its limit");
                let printed = chunk.parts().filter(|(source, _)| *source != crate::Source::Note);
                read.extend(printed.flat_map(|(_, bytes)| bytes));
                offset = chunk.next;
                assert!(text.starts_with(&read), "the log reads `{}`", read.escape_ascii());
                if chunk.bytes.is_empty() {
                    if read == text {
                        return;
                    }
                    self.fixture.pass(POLL).await;
                }
            }
        };
        within(self.fixture, "the whole log", reading).await;
        offset
    }
}

pub(super) async fn until(fixture: &impl Fixture, what: &str, holds: impl AsyncFn() -> bool) {
    let polling = async {
        while !holds().await {
            fixture.pass(POLL).await;
        }
    };
    within(fixture, what, polling).await;
}

pub(super) async fn within<T>(
    fixture: &impl Fixture,
    what: &str,
    future: impl Future<Output = T>,
) -> T {
    // In steps, each of which yields: a manual clock would use up one long span at once.
    let deadline = async {
        for _ in 0..PATIENCE.as_millis() / POLL.as_millis() {
            tokio::task::yield_now().await;
            fixture.pass(POLL).await;
        }
    };
    // The deadline goes first, since a future that spins uses up the task's budget.
    tokio::select! {
        biased;
        () = deadline => panic!("gave up waiting for {what}"),
        value = Box::pin(future) => value,
    }
}
