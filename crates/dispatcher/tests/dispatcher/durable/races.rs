//! Calls that are under way together, and calls beside what a handler awaits for itself.

use std::time::Duration;

use dispatch_state::{Pause, Status, TaskId, View};
use dispatcher::Failure;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, TryStreamExt};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{Bed, DOUBLE, HOUR, MAIN, act, assert_has, flaky, plain};

#[tokio::test]
async fn race_keeps_its_winner_though_no_record_follows_it() {
    let bed = Bed::of(async |job| {
        let never = job.step("loser", async || {
            job.state().did("loser");
            std::future::pending::<Result<(), Failure>>().await
        });
        tokio::select! {
            biased;
            lost = never => lost?,
            won = act(&job, "winner") => won?,
        }
        job.signal("go").await
    });
    let task = bed.start(plain).await;

    bed.dispatcher().signal(task, "go", &1).await.unwrap();

    assert_eq!(bed.output(task).await, 1);
    assert_eq!(bed.world.deeds(), "loser winner");
}

#[tokio::test]
async fn race_keeps_its_winner_through_a_crash_in_the_next_step() {
    let bed = Bed::of(async |job| {
        // After the crash the other one is asked first.
        let [first, second] = if job.run().attempt == 1 { ["a", "b"] } else { ["b", "a"] };
        let winner = tokio::select! {
            biased;
            won = act(&job, first) => won.map(|()| first)?,
            won = job.step(second, async || match job.run().attempt {
                1 => std::future::pending().await,
                _ => Ok(()),
            }) => won.map(|()| second)?,
        };
        job.state().did(format!("{winner}-won"));
        act(&job, "next").await.map(|()| Value::Null)
    });

    bed.crash_at("next");
    bed.run(MAIN.call(&()).unwrap()).await.unwrap();

    assert_eq!(bed.world.deeds(), "a a-won next a-won next");
}

#[tokio::test]
async fn failed_step_is_tried_again_though_another_branch_went_on() {
    let bed = Bed::of(async |job| {
        let other = async { act(&job, "b1").await.and(act(&job, "b2").await) };
        let (first, second) = tokio::join!(biased; flaky(&job), other);
        first.and(second).map(|()| Value::Null)
    });
    let task = bed.start(plain).await;

    bed.world.mend();
    bed.dispatcher().retry(task).await.unwrap();

    bed.output(task).await;
    assert_eq!(bed.world.deeds(), "flaky b1 b2 flaky");
}

#[tokio::test]
async fn usage_limit_that_is_only_replayed_is_not_waited_out_for_ever() {
    let bed = Bed::of(async |job| {
        let limited =
            job.step("call", async || Err(Failure::rate_limited("429").retry_after(HOUR)));
        let limited: Result<Value, _> = limited.await;
        act(&job, "undo").await.and(limited)
    });
    let task = bed.start(plain).await;

    bed.advance(5 * HOUR).await.unwrap();

    let task = bed.task(task).await;
    assert_eq!((task.status, task.attempts), (Status::Blocked, 2));
}

#[tokio::test]
async fn child_whose_failure_lost_a_race_is_not_passed_over() {
    let bed = Bed::of(async |job| {
        let good = job.spawn("good", DOUBLE.call(&2)?).await?;
        let bad = job.spawn("bad", DOUBLE.call(&3)?).await?;
        job.sleep("until both have ended", HOUR).await?;
        let mut losing = Box::pin(job.join(&bad));
        // The second poll sends its record to the ledger, and the handler never gets the outcome.
        (0..2).for_each(|_| _ = (&mut losing).now_or_never());
        job.join(&good).await.map(Value::from)
    });
    let task = bed.start(plain).await;

    bed.advance(HOUR).await.unwrap();

    assert_eq!(bed.task(task).await.status, Status::Blocked);
}

#[tokio::test]
async fn signal_that_came_in_time_beats_its_timeout_however_late_the_job_wakes() {
    let bed = Bed::of(async |job| {
        tokio::select! {
            biased;
            slept = job.sleep("patience", HOUR) => slept.map(|()| json!("timed out")),
            paid = job.signal("paid") => paid,
        }
    });
    let task = bed.start(plain).await;
    bed.dispatcher().pause(Pause::All).await.unwrap();
    bed.dispatcher().signal(task, "paid", &12).await.unwrap();

    bed.advance(2 * HOUR).await.unwrap();
    bed.dispatcher().resume(Pause::All).await.unwrap();

    assert_eq!(bed.output(task).await, 12);
}

#[tokio::test]
async fn job_whose_other_branches_cannot_be_seen_stays_in_memory() {
    let bed = Bed::of(async |job| {
        let own = async { sleep(Duration::from_millis(1300)).then(|()| act(&job, "late")).await };
        let branches = [job.signal::<()>("abort").boxed(), own.boxed()];
        FuturesUnordered::from_iter(branches).try_next().await.map(|_| Value::Null)
    });

    let task = bed.start(plain).await;

    bed.dispatcher().output::<Value>(task).await.unwrap();
    assert_eq!(bed.task(task).await.attempts, 1);
}

#[tokio::test]
async fn jobs_that_sleep_in_memory_hold_up_no_other_and_wake_on_the_manual_clock() {
    let bed = Bed::of(async |job| {
        let sleeps = (0..31).map(|_| job.sleep("nap", HOUR));
        try_join_all(sleeps).await.map(|_| Value::Null)
    });
    for _ in 0..70 {
        bed.dispatcher().submit(MAIN.call(&()).unwrap()).await.unwrap();
    }

    bed.settle().await.unwrap();
    assert_eq!(bed.dispatcher().state().snapshot().unwrap().counts().of(Status::InProgress), 70);
    bed.advance(HOUR).await.unwrap();

    assert_eq!(bed.dispatcher().state().snapshot().unwrap().counts().of(Status::Done), 70);
}

#[tokio::test]
async fn job_that_also_awaits_its_cancelling_is_suspended() {
    let bed = Bed::of(async |job| {
        tokio::select! {
            slept = job.sleep("nap", HOUR) => slept.map(|()| Value::Null),
            () = job.cancelled() => Err(Failure::failed("cancelled")),
        }
    });

    let task = bed.start(plain).await;

    assert_eq!(bed.task(task).await.status, Status::Todo);
}

#[tokio::test]
async fn call_that_lost_to_a_timeout_of_the_handlers_own_loses_again() {
    let bed = Bed::of(async |job| {
        let is_late = timeout(Duration::from_millis(1200), job.signal::<()>("go")).await.is_err();
        act(&job, "after").await?;
        job.signal::<()>("end").await.map(|()| is_late.into())
    });
    let task = bed.start(plain).await;

    bed.dispatcher().signal(task, "end", &()).await.unwrap();
    let mut changes = bed.dispatcher().state().changes();
    bed.crash_at("end");
    while !bed.has_crashed() {
        changes.changed().await.unwrap();
    }

    assert!(bed.dispatcher().output::<bool>(task).await.unwrap());
}

#[tokio::test]
async fn call_inside_a_step_is_refused_at_once() {
    let bed =
        Bed::of(async |job| job.step("outer", || act(&job, "inner")).await.map(|()| Value::Null));

    let task = bed.start(plain).await;

    assert_has(&bed.why(task).await, "step `inner`: it is called inside another step");
    assert_eq!(bed.world.deeds(), "");
}

#[tokio::test]
async fn successor_takes_over_its_jobs_unique_key() {
    let bed = Bed::of(async |job| {
        let next = MAIN.call(&())?.with(|task| task.unique("chain").delay(HOUR));
        job.submit("next", next).await.map(|id| id.get().into())
    });

    let first = bed.start(|task| task.unique("chain")).await;

    assert_eq!(bed.output(first).await, 2);
    assert_eq!(bed.start(|task| task.unique("chain")).await, TaskId::new(2));
}
