//! Steps, and what a later run makes of their records.

use dispatch_state::{MAX_TEXT_BYTES, Status, Usage, View};
use dispatcher::Failure;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::{Bed, HOUR, MAIN, act, assert_has, flaky, plain};

#[tokio::test]
async fn crash_at_each_step_repeats_only_that_step_and_spends_no_recoveries() {
    let bed = Bed::of(async |job| {
        for turn in 0..6 {
            let step = job.step("turn", async || {
                job.state().did(turn);
                Ok(())
            });
            step.await?;
            job.signal::<()>("next").await?;
        }
        Ok(Value::Null)
    });
    bed.crash_at("turn");
    let task = bed.start(plain).await;
    for turn in 1..=6 {
        assert!(bed.has_crashed());
        bed.crash_at_nth("turn", turn);
        bed.dispatcher().signal(task, "next", &()).await.unwrap();
        bed.settle().await.unwrap();
    }

    bed.output(task).await;
    assert_eq!(bed.world.deeds(), "0 0 1 1 2 2 3 3 4 4 5 5");
}

#[tokio::test]
async fn failure_that_ends_the_run_is_tried_again() {
    let bed = Bed::of(async |job| {
        act(&job, "first").await?;
        flaky(&job).await.map(|()| json!("through"))
    });
    let task = bed.start(|task| task.retries(1)).await;

    bed.world.mend();
    bed.advance(HOUR).await.unwrap();

    assert_eq!(bed.output(task).await, "through");
    assert_eq!(bed.world.deeds(), "first flaky flaky");
}

#[tokio::test]
async fn failure_that_the_handler_went_past_is_replayed_until_it_starts_afresh() {
    let bed = Bed::of(async |job| {
        let failure = flaky(&job).await.err();
        act(&job, "after").await?;
        failure.map_or(Ok(Value::Null), Err)
    });
    let task = bed.start(|task| task.retries(1)).await;

    bed.world.mend();
    bed.advance(HOUR).await.unwrap();
    assert_eq!(
        (bed.why(task).await, bed.world.deeds()),
        ("blocked: not yet".into(), "flaky after".into())
    );

    bed.dispatcher().retry_afresh(task).await.unwrap();
    bed.output(task).await;
    assert_eq!(bed.world.deeds(), "flaky after flaky after");
}

#[tokio::test]
async fn work_that_is_sent_back_starts_afresh() {
    let bed = Bed::of(async |job| act(&job, "draft").await.map(|()| Value::Null));
    let task = bed.start(|task| task.review(true)).await;

    bed.dispatcher().send_back(task, "again").await.unwrap();

    assert_eq!(bed.task(task).await.status, Status::Review);
    assert_eq!(bed.world.deeds(), "draft draft");
}

#[tokio::test]
async fn concurrent_steps_of_one_name_get_their_own_results_again() {
    let bed = Bed::of(async |job| {
        let items = stream::iter(0..12_u32).map(|item| {
            let job = job.clone();
            async move {
                // The first run finishes them in reverse, and a replay has no such delays.
                let fetch = job.step("fetch", async || {
                    for _ in 0..(12 - item) * 200 {
                        tokio::task::yield_now().await;
                    }
                    Ok(item)
                });
                let fetched = fetch.await?;
                let stored = job.step("store", async || Ok(fetched)).await?;
                Ok::<_, Failure>(stored == item)
            }
        });
        let mut items = items.buffer_unordered(5);
        let mut are_right = Vec::new();
        while let Some(is_right) = items.next().await {
            are_right.push(is_right?);
            act(&job, "count").await?;
        }
        job.sleep("rest", HOUR).await?;
        Ok(json!(are_right))
    });

    assert_eq!(bed.run(MAIN.call(&()).unwrap()).await.unwrap(), json!(vec![true; 12]));
    assert_eq!(bed.world.deeds().matches("count").count(), 12);
}

#[tokio::test]
async fn handler_that_no_longer_fits_its_record_is_blocked_before_anything_runs() {
    let bed = Bed::of(async |job| {
        act(&job, if job.state().is_mended() { "bill" } else { "charge" }).await?;
        job.sleep("rest", HOUR).await.map(|()| Value::Null)
    });
    let task = bed.start(|task| task.retries(3)).await;

    bed.world.mend();
    bed.advance(HOUR).await.unwrap();

    assert_has(&bed.why(task).await, "it asks for step `bill`, where step `charge` is recorded");
    assert_eq!(
        (bed.task(task).await.status, bed.world.deeds()),
        (Status::Blocked, "charge".into())
    );
}

#[tokio::test]
async fn handler_that_ends_short_of_its_record_is_not_done() {
    let bed = Bed::of(async |job| {
        if !job.state().is_mended() {
            job.sleep("rest", HOUR).await?;
        }
        Ok(Value::Null)
    });
    let task = bed.start(plain).await;

    bed.world.mend();
    bed.advance(HOUR).await.unwrap();

    assert_has(&bed.why(task).await, "ends without asking for sleep `rest`");
}

#[tokio::test]
async fn value_that_no_longer_decodes_blocks_the_task_and_cannot_be_caught() {
    let bed = Bed::of(async |job| {
        match job.state().is_mended() {
            false => drop(job.step("price", async || Ok("ten".to_owned())).await),
            true => job.state().did(job.step("price", async || Ok(10)).await.is_ok()),
        }
        job.sleep("rest", HOUR).await.map(|()| Value::Null)
    });
    let task = bed.start(plain).await;

    bed.world.mend();
    bed.advance(HOUR).await.unwrap();

    assert_has(&bed.why(task).await, "blocked: step `price`: its recorded value does not decode");
    assert_eq!(bed.world.deeds(), "");
}

#[tokio::test]
async fn result_past_the_limit_blocks_the_task_with_no_retry() {
    let bed = Bed::of(async |job| {
        let large = job.step("large", async || {
            job.state().did("large");
            Ok("x".repeat(MAX_TEXT_BYTES))
        });
        Ok(json!(large.await.is_ok()))
    });
    let task = bed.start(|task| task.retries(3)).await;

    bed.advance(HOUR).await.unwrap();

    assert_has(&bed.why(task).await, "step `large`: too many bytes in a step's result");
    assert_eq!(bed.world.deeds(), "large");
}

#[tokio::test]
async fn log_progress_and_usage_are_stored_once() {
    let bed = Bed::of(async |job| {
        job.log("begun");
        let think = job.step("think", async || {
            let mut usage = Usage::default();
            usage.output_tokens = 70;
            job.charge(usage);
            Ok(())
        });
        think.await?;
        job.progress(1, 2);
        job.sleep("rest", HOUR).await?;
        job.log("woken");
        Ok(Value::Null)
    });
    let task = bed.start(plain).await;

    bed.advance(HOUR).await.unwrap();

    let view = bed.dispatcher().state().snapshot().unwrap();
    let mut logs = Vec::new();
    for run in view.runs(&bed.task(task).await).unwrap() {
        logs.push(
            String::from_utf8(bed.dispatcher().log(&run, 1, 99).await.unwrap().bytes).unwrap(),
        );
    }
    assert_eq!(logs, ["egun\n", "oken\n"]);
    assert_eq!(
        (view.usage(task).unwrap().tokens(), view.recorded(task).unwrap().progress),
        (70, Some((1, 2)))
    );
}
