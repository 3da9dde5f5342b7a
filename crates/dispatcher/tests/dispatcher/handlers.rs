//! Async functions as handlers.

use std::sync::Arc;
use std::time::Duration;

use dispatch_state::{Failure, FailureKind, NewTask, Status, TaskId, View};
use dispatcher::{Builder, Call, Dispatcher, Job};
use recovery::testing::{AGES, Rig};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::{add, settings};

fn builder(rig: &Rig) -> Builder {
    Dispatcher::builder(rig.state.clone()).settings(settings(2))
}

fn call(handler: &str, input: Value) -> NewTask {
    Call::new(handler, &input).unwrap().into()
}

/// A dispatcher whose handler `hang` hands out its job, with a token that lives as long as its future.
fn hanging(rig: &Rig) -> (Dispatcher, mpsc::UnboundedReceiver<(Job, Arc<()>)>) {
    let (started, jobs) = mpsc::unbounded_channel();
    let hang = move |job, (): ()| {
        let alive = Arc::new(());
        started.send((job, alive.clone())).unwrap();
        async move {
            let _alive = alive;
            std::future::pending::<Result<(), Failure>>().await
        }
    };
    (builder(rig).handler("hang", hang).start(), jobs)
}

#[tokio::test]
async fn handler_is_told_why_its_work_was_sent_back() {
    let rig = Rig::new();
    let echo = async |job: Job, (): ()| Ok(job.feedback().map(ToString::to_string));
    let dispatcher = builder(&rig).handler("echo", echo).start();
    let task = add(&dispatcher, call("echo", json!(null)).review(true)).await;
    dispatcher.wait(task).await.unwrap();

    dispatcher.send_back(task, "longer").await.unwrap();

    dispatcher.wait(task).await.unwrap();
    assert_eq!(rig.view().output(task).unwrap().unwrap().as_str(), r#""rejected: longer""#);
}

async fn reason_of(rig: &Rig, task: TaskId) -> (&'static str, String) {
    let reason = rig.until_status(task, Status::Blocked).await.reason.unwrap();
    (reason.name(), reason.to_string())
}

#[tokio::test]
async fn an_output_is_typed_or_the_error_says_why_there_is_none() {
    let rig = Rig::new();
    let parse = async |_, text: String| text.parse::<u32>().map_err(Failure::structural);
    let dispatcher = builder(&rig).handler("parse", parse).start();
    let good = add(&dispatcher, call("parse", json!("7"))).await;
    let bad = add(&dispatcher, call("parse", json!("x"))).await;
    let behind = add(&dispatcher, call("parse", json!("7")).after(bad)).await;

    assert_eq!(dispatcher.output(good).await, Ok(7));
    for (task, expected) in [
        (good, "the output of task 1 is not what was expected: invalid type"),
        (bad, "task 2 has no output: blocked: invalid digit"),
        (behind, "task 3 has no output: waits for task 2, which is blocked"),
    ] {
        let error = dispatcher.output::<String>(task).await.unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[tokio::test]
async fn each_way_that_a_handler_fails_is_typed_and_harms_no_other_task() {
    let rig = Rig::new();
    let halve = async |_, number: u32| match number {
        0 => panic!("zero"),
        1 => Err(Failure::new(FailureKind::Structural, "odd")),
        _ => Ok(number / 2),
    };
    let dispatcher = builder(&rig).handler("halve", halve).start();
    for (task, kind, message) in [
        (call("halve", json!(0)), "failed", "the handler panicked: zero"),
        (call("halve", json!(1)).retries(9), "structural", "odd"),
        (
            call("halve", json!("two")),
            "structural",
            "the input does not fit the handler: invalid type",
        ),
        (
            call("havle", json!(2)),
            "structural",
            "handler `havle` is not configured; did you mean `halve`?",
        ),
    ] {
        let reason = reason_of(&rig, add(&dispatcher, task).await).await;
        assert!(reason.0 == kind && reason.1.starts_with(message), "{reason:?}");
    }

    let task = add(&dispatcher, call("halve", json!(8))).await;
    rig.until_status(task, Status::Done).await;
    assert_eq!(rig.view().output(task).unwrap().unwrap().as_str(), "4");
}

#[tokio::test]
async fn handler_that_stops_its_heartbeats_is_dropped_before_it_runs_again() {
    let rig = Rig::new();
    let (dispatcher, mut jobs) = hanging(&rig);
    add(&dispatcher, call("hang", Value::Null)).await;
    let (first, alive) = jobs.recv().await.unwrap();
    for _ in 0..4 {
        rig.clock.advance(AGES / 4);
        first.heartbeat();
        rig.until(|view| view.last_progress(first.run().id) == view.now().watched).await;
    }
    assert!(!first.is_cancelled());

    rig.clock.advance(AGES);

    first.cancelled().await;
    let (second, _) = jobs.recv().await.unwrap();
    assert_eq!((second.run().attempt, Arc::strong_count(&alive)), (2, 1));
}

#[tokio::test]
async fn handler_is_dropped_at_its_timeout() {
    let rig = Rig::new();
    let (dispatcher, mut jobs) = hanging(&rig);

    let task = add(&dispatcher, call("hang", Value::Null).timeout(Duration::from_millis(1))).await;

    assert_eq!(reason_of(&rig, task).await.0, "timed_out");
    rig.until(|view| view.task(task).is_ok_and(|task| task.live_run.is_none())).await;
    assert_eq!(Arc::strong_count(&jobs.recv().await.unwrap().1), 1);
}

#[tokio::test]
async fn handler_dies_with_its_dispatcher_and_its_task_is_recovered_by_the_next() {
    let rig = Rig::new();
    let (dispatcher, mut jobs) = hanging(&rig);
    let task = add(&dispatcher, call("hang", Value::Null)).await;
    let (_, alive) = jobs.recv().await.unwrap();

    dispatcher.shutdown_within(Duration::ZERO).await;
    assert_eq!(Arc::strong_count(&alive), 1);

    let rig = rig.restart();
    let _dispatcher = builder(&rig).handler("hang", async |_, (): ()| Ok(())).start();
    assert_eq!(rig.until_status(task, Status::Done).await.recoveries, 0);
}

#[tokio::test]
async fn handler_may_tidy_up_after_its_timeout_and_has_failed_all_the_same() {
    let (rig, (tidied, mut has_tidied)) = (Rig::new(), mpsc::unbounded_channel());
    let tidy = move |job: Job, (): ()| {
        let tidied = tidied.clone();
        async move {
            job.cancelled().await;
            tidied.send(()).unwrap();
            Ok(())
        }
    };
    let dispatcher = builder(&rig).handler("tidy", tidy).start();

    let task = add(&dispatcher, call("tidy", Value::Null).timeout(Duration::from_millis(1))).await;

    assert_eq!(reason_of(&rig, task).await.0, "timed_out");
    assert_eq!(has_tidied.try_recv(), Ok(()));
}

#[tokio::test]
async fn run_lives_until_its_blocking_work_has_returned() {
    let (rig, (started, mut jobs)) = (Rig::new(), mpsc::unbounded_channel());
    let grind = move |job: Job, (): ()| {
        let (started, future_is_alive) = (started.clone(), Arc::new(()));
        async move {
            let (release, released) = std::sync::mpsc::channel::<()>();
            let watch = Arc::downgrade(&future_is_alive);
            let work = move |job: &Job| {
                started.send((job.clone(), release, watch)).unwrap();
                let _ = released.recv();
            };
            job.blocking(work).await
        }
    };
    let dispatcher = builder(&rig).handler("grind", grind).start();
    let task = add(&dispatcher, call("grind", Value::Null)).await;
    let (job, release, future) = jobs.recv().await.unwrap();

    dispatcher.cancel(task).await.unwrap();
    dispatcher.retry(task).await.unwrap();
    rig.until(|_| future.strong_count() == 0).await;

    assert_eq!(job.blocking(|_| ()).await, Ok(()), "the run is not over");
    assert_eq!(rig.task(task).live_run, Some(job.run().id));
    drop(release);
    assert_eq!(jobs.recv().await.unwrap().0.run().attempt, 2);
}

#[tokio::test]
async fn handler_that_waits_to_get_its_slot_back_ends_when_its_dispatcher_is_dropped() {
    let (rig, (started, mut runs)) = (Rig::new(), mpsc::unbounded_channel());
    // The channel keeps it in memory while it sleeps, and closes with its future.
    let nap = move |job: Job, (): ()| {
        let (sender, receiver) = tokio::sync::oneshot::channel::<()>();
        started.send((job.run().id, sender)).unwrap();
        async move {
            tokio::select! {
                slept = job.sleep("nap", Duration::from_secs(1)) => slept,
                _ = receiver => Ok(()),
            }
        }
    };
    let hang = async |_, (): ()| std::future::pending::<Result<(), Failure>>().await;
    let dispatcher =
        builder(&rig).settings(settings(1)).handler("nap", nap).handler("hang", hang).start();
    add(&dispatcher, call("nap", Value::Null)).await;
    let (run, mut napper) = runs.recv().await.unwrap();
    rig.until_status(add(&dispatcher, call("hang", Value::Null)).await, Status::InProgress).await;
    rig.clock.advance(Duration::from_secs(1));
    while rig.view().awaited_by(run).unwrap().is_some() {
        tokio::task::yield_now().await;
    }

    drop(dispatcher);

    tokio::time::timeout(Duration::from_secs(20), napper.closed()).await.expect("it is dropped");
}
