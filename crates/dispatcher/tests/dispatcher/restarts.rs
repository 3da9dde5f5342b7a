//! A dispatcher that takes over from one that was killed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use dispatch_state::{Claim, DispatchState, Failure, Kind, Run, Status, View};
use dispatcher::{Dispatcher, async_trait};
use recovery::testing::Rig;
use runtime::{Launch, LogChunk, Probe, Runtime, Stop, Supervisor};

use crate::{add, command, dispatching, settings, start};

#[tokio::test]
async fn run_claimed_and_never_launched_starts_once_with_no_recovery_spent() {
    let mut rig = Rig::new();
    let task = rig.add(command()).await;
    let claimed = rig.write(move |txn| txn.claim(task, Claim::new().slot(0))).await;
    for _ in 0..5 {
        rig = rig.restart();
        rig.recovery(Default::default()).after_restart().await;
    }

    let _dispatcher = start(&rig, settings(1));
    assert_eq!(rig.runtime.launched(0).await.run.id, claimed.id);
    rig.runtime.exit(claimed.id, Ok(None));

    let done = rig.until_status(task, Status::Done).await;
    assert_eq!((done.attempts, done.recoveries, rig.runtime.launches().len()), (1, 0, 1));
}

#[tokio::test]
async fn task_submitted_while_restart_recovery_is_held_starts_once() {
    let rig = Rig::new();
    let inherited = rig.running(command()).await;
    let rig = rig.restart();
    rig.runtime.hold_probes(true);
    let dispatcher = start(&rig, settings(2));

    let task = add(&dispatcher, command()).await;
    let run = rig.runtime.launched(0).await.run;
    assert!(!rig.story(inherited.task).contains(&"run_adopted"));
    rig.runtime.hold_probes(false);
    rig.until(|_| rig.story(inherited.task).contains(&"run_adopted")).await;
    rig.runtime.exit(run.id, Ok(None));

    rig.until_status(task, Status::Done).await;
    assert_eq!(rig.story(task), ["task_added", "run_claimed", "run_succeeded", "task_done"]);
}

#[tokio::test]
async fn drain_waits_for_running_work_and_leaves_the_queue_for_the_next_start() {
    let (rig, dispatcher) = dispatching(1);
    let (first, second) = (add(&dispatcher, command()).await, add(&dispatcher, command()).await);
    let run = rig.runtime.launched(0).await.run;

    let (drained, ()) =
        tokio::join!(biased; dispatcher.drain(), async { rig.runtime.exit(run.id, Ok(None)) });
    drained.unwrap();
    assert_eq!([first, second].map(|task| rig.task(task).status), [Status::Done, Status::Todo]);
    dispatcher.shutdown().await;

    let rig = rig.restart();
    let _dispatcher = start(&rig, settings(1));
    assert_eq!(rig.runtime.launched(1).await.run.task, second);
    assert_eq!(rig.view().live_runs(None).unwrap().len(), 1);
}

/// Has an operator cancel the run during its second probe. Restart recovery makes the first, and
/// the run's minder the second.
struct CancelledInAProbe {
    state: DispatchState,
    probes: AtomicU32,
    launches: AtomicU32,
}

#[async_trait]
impl Supervisor for CancelledInAProbe {
    async fn probe(&self, run: &Run) -> Probe {
        if self.probes.fetch_add(1, SeqCst) == 1 {
            let task = run.task;
            self.state.with_lock(move |txn| txn.cancel(task)).await.unwrap();
        }
        Probe::NotStarted
    }

    async fn stop(&self, _: &Run) -> Stop {
        Stop::Dead(None)
    }
}

#[async_trait]
impl Runtime for CancelledInAProbe {
    async fn launch(&self, _: Launch) -> Result<(), Failure> {
        self.launches.fetch_add(1, SeqCst);
        Ok(())
    }

    async fn changed(&self, _: &Run) {}

    async fn log(&self, _: &Run, _: u64, _: usize) -> std::io::Result<LogChunk> {
        Err(std::io::ErrorKind::NotFound.into())
    }
}

#[tokio::test]
async fn run_that_is_cancelled_while_it_is_probed_is_not_launched() {
    let rig = Rig::new();
    let task = rig.add(command()).await;
    let run = rig.write(move |txn| txn.claim(task, Claim::new().slot(0))).await;
    let rig = rig.restart();
    let (state, probes, launches) = (rig.state.clone(), 0.into(), 0.into());
    let runtime = Arc::new(CancelledInAProbe { state, probes, launches });

    let _dispatcher =
        Dispatcher::builder(rig.state.clone()).runtime(Kind::Command, runtime.clone()).start();

    rig.until(|view| view.run(run.id).unwrap().dead).await;
    assert_eq!(runtime.launches.load(SeqCst), 0);
}
