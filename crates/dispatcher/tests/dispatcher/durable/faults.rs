//! Fences, disks and shutdowns under a handler, on a dispatcher whose jobs linger in memory.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use dispatch_state::{Kind, NewTask, OnLost, Reason, Status, TaskId, View};
use dispatcher::{Call, Dispatcher, Failure, Job};
use recovery::testing::{AGES, Rig};
use tokio::sync::{Semaphore, mpsc};

use super::assert_has;
use crate::{add, settings};

/// Tells the test of each step that begins, and lets the test end it.
#[derive(Clone)]
struct Turnstile {
    begun: mpsc::UnboundedSender<&'static str>,
    passes: Arc<Semaphore>,
}

impl Turnstile {
    fn new() -> (Self, mpsc::UnboundedReceiver<&'static str>) {
        let (begun, steps) = mpsc::unbounded_channel();
        (Self { begun, passes: Arc::new(Semaphore::new(0)) }, steps)
    }

    fn dispatcher(&self, rig: &Rig) -> Dispatcher {
        let turnstile = self.clone();
        let two_steps = move |job: Job, (): ()| {
            let Self { begun, passes } = turnstile.clone();
            async move {
                for name in ["first", "second"] {
                    let step = job.step(name, async || {
                        begun.send(name).unwrap();
                        passes.acquire().await.unwrap().forget();
                        Ok(())
                    });
                    step.await?;
                }
                Ok(())
            }
        };
        builder(rig).handler("job", two_steps).start()
    }
}

fn builder(rig: &Rig) -> dispatcher::Builder {
    Dispatcher::builder(rig.state.clone()).settings(settings(4))
}

fn job() -> NewTask {
    Call::new("job", &()).unwrap().into()
}

#[tokio::test]
async fn step_that_ends_behind_its_runs_fence_is_not_recorded() {
    let (rig, (turnstile, mut steps)) = (Rig::new(), Turnstile::new());
    // The watchdog and the planner must queue nothing behind the fence.
    let dispatcher = turnstile.dispatcher(&rig);
    dispatcher.reconfigure(Default::default());
    let task = add(&dispatcher, job()).await;
    steps.recv().await;

    let fence = rig.hold(move |txn| txn.cancel(task)).await;
    let queued = rig.state.queued();
    turnstile.passes.add_permits(1);
    rig.until_queued(queued + 1).await;
    fence.release().await;

    rig.until(|view| view.task(task).unwrap().live_run.is_none()).await;
    assert_eq!(rig.view().recorded(task).unwrap().steps, 0);
}

#[tokio::test]
async fn shutdown_lets_a_step_finish_and_the_next_dispatcher_goes_on_from_there() {
    let (rig, (turnstile, mut steps)) = (Rig::new(), Turnstile::new());
    let dispatcher = turnstile.dispatcher(&rig);
    let task = add(&dispatcher, job().on_lost(OnLost::Block)).await;
    steps.recv().await;

    let release = async { turnstile.passes.add_permits(2) };
    assert!(tokio::join!(biased; dispatcher.shutdown_within(AGES), release).0);
    assert!(steps.is_empty());

    let rig = rig.restart();
    let _dispatcher = turnstile.dispatcher(&rig);
    rig.until_status(task, Status::Done).await;
    assert_eq!((steps.try_recv(), steps.is_empty()), (Ok("second"), true));
}

#[tokio::test]
async fn run_that_is_cut_off_is_told_and_spends_nothing_but_obeys_on_lost() {
    let (mut rig, (told, mut tidied)) = (Rig::new(), mpsc::unbounded_channel());
    let start = |rig: &Rig| {
        let told = told.clone();
        let long = move |job: Job, (): ()| {
            let told = told.clone();
            async move {
                told.send("begun").unwrap();
                job.cancelled().await;
                told.send("tidied").map_err(Failure::failed)
            }
        };
        builder(rig).handler("job", long).start()
    };
    let (task, careful) = (rig.add(job()).await, rig.add(job().on_lost(OnLost::Block)).await);

    for running in [2, 1, 1, 1, 1] {
        let dispatcher = start(&rig);
        for _ in 0..running {
            assert_eq!(tidied.recv().await, Some("begun"));
        }
        dispatcher.shutdown_within(Duration::ZERO).await;
        (0..running).for_each(|_| assert_eq!(tidied.try_recv(), Ok("tidied")));
        rig = rig.restart();
    }

    let task = rig.task(task);
    assert_eq!((task.status, task.recoveries, task.failures), (Status::Todo, 0, 0));
    assert_eq!(rig.task(careful).reason, Some(Reason::Lost));
}

#[tokio::test]
async fn silent_blocking_work_gets_an_alert_and_runs_once() {
    for options in [|task: NewTask| task.timeout(4 * AGES), |task| task] {
        let (rig, (started, mut releases)) = (Rig::new(), mpsc::unbounded_channel());
        let grind = move |job: Job, (): ()| {
            let started = started.clone();
            async move {
                let (release, released) = std::sync::mpsc::channel::<()>();
                job.blocking(move |_| started.send(release).map(|()| released.recv()).is_ok()).await
            }
        };
        let dispatcher = builder(&rig).handler("job", grind).start();
        let task = add(&dispatcher, options(job())).await;
        let release = releases.recv().await;

        rig.clock.advance(AGES + AGES / 12);
        rig.until(|view| !view.alerts().unwrap().is_empty()).await;
        drop(release);

        assert_eq!(rig.until_status(task, Status::Done).await.attempts, 1);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn handler_that_blocks_its_thread_times_out_and_is_live_until_it_returns() {
    let (rig, (started, mut releases)) = (Rig::new(), mpsc::unbounded_channel());
    let hog = move |_, (): ()| {
        let (release, released) = std::sync::mpsc::channel::<()>();
        started.send(release).unwrap();
        let _ = released.recv();
        async { Ok(()) }
    };
    let dispatcher = builder(&rig).handler("job", hog).start();
    let task = add(&dispatcher, job().timeout(AGES / 100)).await;
    let release = releases.recv().await;

    rig.clock.advance(AGES / 50);

    let blocked = rig.until_status(task, Status::Blocked).await;
    assert_eq!((blocked.reason.unwrap().name(), blocked.live_run.is_some()), ("timed_out", true));
    drop(release);
    rig.until(|view| view.task(task).unwrap().live_run.is_none()).await;
}

#[tokio::test]
async fn waits_on_the_dispatcher_inside_a_handler_do_what_they_read_as() {
    let (rig, own) = (Rig::new(), Arc::new(OnceLock::<Dispatcher>::new()));
    let inside = own.clone();
    let parent = move |job: Job, kind: String| {
        let dispatcher = inside.get().unwrap().clone();
        async move {
            let child = match &*kind {
                "gate" => NewTask::new(Kind::Gate, "May I?"),
                _ => Call::new("child", &kind).unwrap().into(),
            };
            let child = add(&dispatcher, child.parent(job.run().task)).await;
            Ok(dispatcher.output::<()>(child).await.is_ok())
        }
    };
    let child =
        async |_, kind: String| if kind == "bad" { Err(Failure::failed("bad")) } else { Ok(()) };
    let dispatcher = builder(&rig).handler("parent", parent).handler("child", child).start();
    own.set(dispatcher.clone()).unwrap();
    dispatcher.pause(dispatch_state::Pause::All).await.unwrap();
    for kind in ["good", "good", "good", "good", "bad", "gate"] {
        add(&dispatcher, Call::new("parent", &kind).unwrap().into()).await;
    }
    dispatcher.resume(dispatch_state::Pause::All).await.unwrap();

    for (task, expected) in (1..).zip([true, true, true, true, false]) {
        assert_eq!(dispatcher.output(TaskId::new(task)).await, Ok(expected));
    }
    rig.until(|view| view.counts().of(Status::Review) == 1 && !view.waiting_runs().is_empty())
        .await;
    dispatcher.approve(rig.view().children(TaskId::new(6)).unwrap()[0]).await.unwrap();
    assert_eq!(dispatcher.output(TaskId::new(6)).await, Ok(true));
    dispatcher.shutdown().await;
}

#[tokio::test]
async fn job_that_lingers_for_its_children_holds_no_slot() {
    let rig = Rig::new();
    let parent = async |job: Job, (): ()| {
        for _ in 0..3 {
            job.join(&job.spawn("child", Call::new("child", &()).unwrap()).await?).await?;
        }
        Ok(())
    };
    let builder = builder(&rig).settings(settings(1)).handler("child", async |_, (): ()| Ok(()));
    let dispatcher = builder.handler("job", parent).start();

    let task = add(&dispatcher, job()).await;

    rig.until_status(task, Status::Done).await;
    assert_eq!(rig.view().child_counts(task).unwrap().of(Status::Done), 3);
}

#[tokio::test]
async fn task_with_no_runtime_here_waits_and_holds_up_no_other() {
    let (rig, (turnstile, _steps)) = (Rig::new(), Turnstile::new());
    let task = rig.add(job()).await;
    let stock = crate::start(&rig, settings(1));

    rig.until_status(add(&stock, crate::command()).await, Status::InProgress).await;
    assert_has(&stock.why(task).await.unwrap().to_string(), "can run tasks of kind `handler`");
    stock.shutdown().await;

    let rig = rig.restart();
    turnstile.passes.add_permits(2);
    let _dispatcher = turnstile.dispatcher(&rig);
    rig.until_status(task, Status::Done).await;
}
