//! Pools whose runs are on other machines.

use std::sync::Arc;
use std::time::Duration;

use dispatch_state::{Json, Kind, Refusal, Status, StuckAfter, View};
use dispatcher::{DispatchError, Dispatcher, Pool, Settings};
use recovery::testing::Rig;
use runtime::testing::FakeRuntime;
use runtime::{Delay, Probe};

use crate::{add, command, settings};

const MINUTE: Duration = Duration::from_secs(60);

fn with_pool(pool: Pool) -> Settings {
    let mut settings = settings(1);
    settings.pools.insert("big".into(), pool);
    settings
}

fn start(rig: &Rig, cluster: &FakeRuntime, pool: Pool) -> Dispatcher {
    let builder = Dispatcher::builder(rig.state.clone()).settings(with_pool(pool));
    let builder = builder.runtime(Kind::Command, Arc::new(rig.runtime.clone()));
    builder.remote_runtime(Kind::Command, Arc::new(cluster.clone())).variable("HERE", "1").start()
}

fn clustered() -> (Rig, FakeRuntime, Dispatcher) {
    let (rig, cluster) = (Rig::new(), FakeRuntime::new());
    let dispatcher = start(&rig, &cluster, Pool::of_size(2).remote());
    (rig, cluster, dispatcher)
}

#[tokio::test]
async fn run_stays_with_its_runtime_when_its_pool_becomes_local() {
    let (rig, cluster, dispatcher) = clustered();
    let task = add(&dispatcher, command().pool("big")).await;
    let launch = cluster.launched(0).await;
    assert!(
        launch.environment.is_passed("DOGWATCH_TASK") && launch.environment.get("HERE").is_none()
    );
    dispatcher.shutdown().await;

    let rig = rig.restart();
    let _dispatcher = start(&rig, &cluster, Pool::of_size(2));
    rig.until(|_| rig.story(task).contains(&"run_adopted")).await;
    cluster.exit(launch.run.id, Ok(None));
    rig.until_status(task, Status::Done).await;
    assert!(rig.runtime.launches().is_empty());
}

#[tokio::test]
async fn run_that_waits_for_room_is_named_and_goes_stale_only_after_its_start() {
    let (rig, cluster) = (Rig::new(), FakeRuntime::new());
    let run = rig.running(command().stuck_after(StuckAfter::After(MINUTE))).await;
    let watchdog = watchdog::Watchdog::new(rig.recovery(Default::default()));
    for probe in [Probe::Delayed(Delay::NoRoom("memory".into())), Probe::Alive { progress: 0 }] {
        rig.runtime.set(run.id, probe);
        for _ in 0..2 {
            assert!(!rig.runtime.was_stopped(run.id));
            rig.clock.advance(2 * MINUTE);
            watchdog.tick().await;
        }
    }
    assert!(rig.runtime.was_stopped(run.id));

    let rig = Rig::new();
    let dispatcher = start(&rig, &cluster, Pool::of_size(1).remote());
    let task = add(&dispatcher, command().pool("big")).await;
    cluster.set(cluster.launched(0).await.run.id, Probe::Delayed(Delay::NoRoom("memory".into())));
    assert_eq!(dispatcher.why(task).await.unwrap().name(), "no_room");
}

#[tokio::test]
async fn only_a_run_that_is_out_of_reach_can_be_declared_dead() {
    let (rig, cluster, dispatcher) = clustered();
    let silent = add(&dispatcher, command().pool("big")).await;
    cluster.set(cluster.launched(0).await.run.id, Probe::CannotTell("silent".into()));
    let alive = add(&dispatcher, command().pool("big")).await;
    cluster.launched(1).await;

    let steered = dispatcher.declare_dead(vec![alive, silent]).await.unwrap();
    assert_eq!(
        (steered.changed, steered.refused),
        (vec![silent], vec![(alive, Refusal::NotInDoubt(alive))])
    );
    assert_eq!(cluster.launched(2).await.run.task, silent);
    assert_eq!((rig.task(silent).recoveries, rig.task(alive).attempts), (1, 1));
}

#[tokio::test]
async fn what_cannot_work_remotely_is_refused_or_else_blocked() {
    let (rig, cluster) = (Rig::new(), FakeRuntime::new());
    let with_worktree = || command().workspace(Json::default());
    let earlier = rig.add(with_worktree().pool("big")).await;
    let dispatcher = start(&rig, &cluster, Pool::of_size(1).remote());
    let parent = add(&dispatcher, with_worktree()).await;

    let is_local = DispatchError::WorktreeIsLocal("big".into());
    for (task, refusal) in [
        (with_worktree(), is_local.clone()),
        (command().parent(parent), is_local),
        (
            dispatch_state::NewTask::new(Kind::Handler, "call"),
            DispatchError::NoRemoteRuntime(Kind::Handler),
        ),
    ] {
        assert_eq!(dispatcher.submit(task.pool("big")).await.unwrap_err(), refusal);
    }
    rig.until_status(earlier, Status::Blocked).await;
    assert!(cluster.launches().is_empty() && rig.view().counts().total() == 2);
}
