//! A fault in one runtime, setting or task stops no other, and a fault in the engine is never hidden.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dispatch_state::testing::Disk;
use dispatch_state::{
    Clock, DispatchState, Failure, Kind, ManualClock, NewTask, Run, StateError, Status, Timestamp,
    View,
};
use dispatcher::{AgentLimits, Cause, DispatchError, Dispatcher, Pool, Settings, async_trait};
use recovery::testing::Rig;
use runtime::testing::FakeRuntime;
use runtime::{Launch, LogChunk, Probe, Runtime, Stop, Supervisor};

use crate::{add, command, dispatching, prompt, settings, start};

/// Panics in one method, for the first run only.
struct Panicking {
    runtime: FakeRuntime,
    method: Mutex<&'static str>,
    has_panicked: AtomicBool,
}

impl Panicking {
    fn start(rig: &Rig, method: &'static str) -> (Arc<Self>, Dispatcher) {
        let (runtime, method) = (rig.runtime.clone(), Mutex::new(method));
        let runtime = Arc::new(Self { runtime, method, has_panicked: AtomicBool::new(false) });
        let builder = Dispatcher::builder(rig.state.clone()).settings(settings(2));
        (runtime.clone(), builder.runtime(Kind::Command, runtime).start())
    }

    fn enter(&self, method: &str, run: &Run) -> &FakeRuntime {
        if *self.method.lock().unwrap() == method && run.id.get() == 1 {
            self.has_panicked.store(true, SeqCst);
            // Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new("out of order"));
        }
        &self.runtime
    }
}

#[async_trait]
impl Supervisor for Panicking {
    async fn probe(&self, run: &Run) -> Probe {
        self.enter("probe", run).probe(run).await
    }

    async fn stop(&self, run: &Run) -> Stop {
        self.enter("stop", run).stop(run).await
    }
}

#[async_trait]
impl Runtime for Panicking {
    async fn launch(&self, launch: Launch) -> Result<(), Failure> {
        self.enter("launch", &launch.run).launch(launch).await
    }

    async fn changed(&self, run: &Run) {
        self.enter("changed", run).changed(run).await;
    }

    async fn forget(&self, run: &Run) {
        self.enter("forget", run);
    }

    async fn log(&self, run: &Run, offset: u64, limit: usize) -> std::io::Result<LogChunk> {
        self.runtime.log(run, offset, limit).await
    }
}

#[tokio::test]
async fn runtime_that_panics_over_one_run_holds_up_no_other_and_may_recover() {
    for method in ["probe", "stop", "changed", "forget"] {
        let rig = Rig::new();
        let (runtime, dispatcher) = Panicking::start(&rig, method);
        let first = add(&dispatcher, command()).await;
        let run = rig.runtime.launched(0).await.run;
        if matches!(method, "stop" | "forget") {
            dispatcher.cancel(first).await.unwrap();
        }
        rig.until(|_| runtime.has_panicked.load(SeqCst)).await;
        if method == "probe" {
            let cause = dispatcher.why(first).await.unwrap();
            assert!(
                matches!(&cause, Cause::CannotTell { why, .. } if why.contains("out of order"))
            );
        }

        let second = add(&dispatcher, command()).await;
        rig.runtime.exit(rig.runtime.launched(1).await.run.id, Ok(None));
        rig.until_status(second, Status::Done).await;

        *runtime.method.lock().unwrap() = "";
        rig.runtime.exit(run.id, Ok(None));
        rig.until(|view| view.run(run.id).unwrap().dead).await;
        assert_eq!(rig.task(first).attempts, 1, "after a panic in {method}");
    }
}

#[tokio::test]
async fn launch_that_panics_blocks_its_task_and_frees_its_slot() {
    let rig = Rig::new();
    let (_, dispatcher) = Panicking::start(&rig, "launch");

    let task = rig.until_status(add(&dispatcher, command()).await, Status::Blocked).await;

    assert_eq!(task.reason.unwrap().to_string(), "its runtime panicked: out of order");
    rig.until(|view| view.live_runs(None).unwrap().is_empty()).await;
}

/// A clock that panics on one thread. The ledger's writer has its own, so only the engine is hit.
struct BrokenClock(ManualClock, std::thread::ThreadId, Arc<AtomicBool>);

impl Clock for BrokenClock {
    fn wall(&self) -> Timestamp {
        self.0.wall()
    }

    fn awake(&self) -> Duration {
        if std::thread::current().id() == self.1 && self.2.swap(false, SeqCst) {
            std::panic::resume_unwind(Box::new("no time"));
        }
        self.0.awake()
    }
}

#[tokio::test]
async fn engine_that_panics_tells_its_embedder_and_takes_no_more_work() {
    let is_broken = Arc::new(AtomicBool::new(false));
    let clock = BrokenClock(ManualClock::new(), std::thread::current().id(), is_broken.clone());
    let state = Disk::new().open(DispatchState::builder().clock(clock)).unwrap();
    let dispatcher = Dispatcher::builder(state).settings(settings(1)).start();

    is_broken.store(true, SeqCst);

    assert_eq!(dispatcher.stopped().await, Err(DispatchError::Panicked("no time".into())));
    let refused = dispatcher.submit(NewTask::new(Kind::External, "late")).await;
    assert_eq!(refused, Err(StateError::Closed.into()));
}

#[tokio::test]
async fn stopped_tells_a_shutdown_from_a_ledger_that_was_closed() {
    let (_rig, dispatcher) = dispatching(1);
    dispatcher.shutdown().await;
    assert_eq!(dispatcher.stopped().await, Ok(()));

    let (rig, dispatcher) = dispatching(1);
    rig.state.close().await;
    assert_eq!(dispatcher.stopped().await, Err(StateError::Closed.into()));
}

fn with_an_empty_account() -> Settings {
    let (mut settings, mut limits) = (settings(1), AgentLimits::default());
    limits.account = Some(String::new());
    settings.agents.insert("ada".into(), limits);
    settings
}

#[tokio::test]
async fn bad_settings_are_refused_with_their_field() {
    let (rig, dispatcher) = dispatching(3);
    let (mut bad_pool, mut bad_variable, mut no_rest) = (settings(1), settings(1), settings(1));
    bad_pool.pools.insert("a\nb".into(), Pool::of_size(1));
    bad_variable.pools.insert("gpu".into(), Pool::of_size(1).variable("A=B"));
    no_rest.watchdog_interval = Duration::ZERO;
    for (bad, words) in [
        (with_an_empty_account(), r#"agent "ada": the account must be"#),
        (bad_pool, r#"pool "a\nb": the name must be"#),
        (bad_variable, r#"pool "gpu": its variable"#),
        (no_rest, "`watchdog_interval`"),
    ] {
        let started = Dispatcher::builder(rig.state.clone()).settings(bad.clone()).try_start();
        assert!(started.unwrap_err().to_string().contains(words), "{words}");
        assert!(dispatcher.try_reconfigure(bad).unwrap_err().to_string().contains(words));
        assert_eq!(dispatcher.settings().max_concurrent, 3);
    }
}

#[tokio::test]
async fn claim_that_the_ledger_refuses_blocks_that_task_alone() {
    let rig = Rig::new();
    let dispatcher = start(&rig, with_an_empty_account());

    let (refused, other) =
        (add(&dispatcher, prompt("ada")).await, add(&dispatcher, command()).await);

    let blocked = rig.until_status(refused, Status::Blocked).await;
    assert!(blocked.reason.unwrap().to_string().starts_with("the account must be"));
    assert_eq!(rig.runtime.launched(0).await.run.task, other);
}
