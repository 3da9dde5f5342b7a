//! Times of start, back-offs, unique keys, limits and retention.

use std::time::Duration;

use dispatch_state::{BackOff, Limit, Status, View, testing::census};
use dispatcher::{Dispatcher, Failure, Handlers, NewTask};
use serde_json::Value;

use super::{Bed, DOUBLE, HOUR, World, act, assert_has, double, plain};

const MINUTE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn task_starts_at_its_time_or_when_it_is_retried() {
    let bed = Bed::of(async |_| Ok(Value::Null));
    let now = bed.dispatcher().state().now().wall;
    let (at, delayed) =
        (bed.start(|it| it.at(now + HOUR)).await, bed.start(|it| it.delay(9 * HOUR)).await);

    bed.advance(59 * MINUTE).await.unwrap();
    assert_eq!(bed.why(at).await, "starts in 1m");
    bed.advance(MINUTE).await.unwrap();
    bed.output(at).await;

    bed.dispatcher().retry(delayed).await.unwrap();
    bed.output(delayed).await;
}

#[tokio::test]
async fn retry_waits_as_the_task_or_the_failure_says() {
    let bed = Bed::of(async |job| match job.run().attempt {
        1 => Err(Failure::failed("busy").retry_after(HOUR)),
        _ => Err(Failure::failed("busy")),
    });
    let task = bed.start(|task| task.retries(5).back_off(BackOff::fixed(7 * MINUTE))).await;
    assert_eq!(bed.why(task).await, "starts in 1h");

    bed.advance(HOUR).await.unwrap();

    assert_has(&bed.why(task).await, "tried again in 7m");
}

#[tokio::test]
async fn usage_limit_with_no_account_waits_for_its_reset_and_spends_nothing() {
    let bed = Bed::of(async |job| {
        job.state().did("call");
        let reset = job.run().claimed.wall + HOUR;
        Err(Failure::rate_limited("slow down").resetting_at(reset))
    });
    let task = bed.start(plain).await;

    bed.advance(9 * HOUR + MINUTE).await.unwrap();

    assert_eq!((bed.why(task).await, bed.task(task).await.attempts), ("starts in 59m".into(), 10));
}

#[tokio::test]
async fn fatal_failure_ends_the_task_and_frees_its_unique_key() {
    let bed = Bed::of(async |job| {
        job.sleep("rest", HOUR).await?;
        Err(Failure::fatal("no such customer"))
    });
    let unique = |task: NewTask| task.unique("sync:ada").retries(9);
    let first = bed.start(unique).await;
    assert_eq!(bed.start(unique).await, first);

    bed.advance(HOUR).await.unwrap();

    assert_eq!(bed.why(first).await, "cancelled: no such customer");
    assert_ne!(bed.start(unique).await, first);
    let refused = bed.dispatcher().retry(first).await.unwrap().refused;
    assert_has(&refused[0].1.to_string(), "which has its unique key");
}

#[tokio::test]
async fn rate_holds_for_each_key_and_counts_no_wake() {
    let bed = Bed::of(async |job| job.sleep("nap", MINUTE).await.map(|()| Value::Null));
    let mut tasks = Vec::new();
    for customer in ["ada", "ada", "ada", "ada", "ada", "bob"] {
        tasks.push(bed.start(|task| task.limit(Limit::rate(customer, 2, HOUR))).await);
    }
    let done = || bed.dispatcher().state().snapshot().unwrap().counts().of(Status::Done);

    bed.advance(HOUR - MINUTE).await.unwrap();
    assert_eq!((done(), bed.why(tasks[2]).await), (3, "waits for the rate limit `ada`".into()));
    bed.advance(HOUR).await.unwrap();
    assert_eq!(done(), 5);
    bed.advance(HOUR).await.unwrap();
    bed.output(tasks[4]).await;
}

#[tokio::test]
async fn history_past_its_setting_goes_with_every_row() {
    let bed = Bed::of(async |job| {
        job.log("hello");
        act(&job, "step").await?;
        job.ask("question", "Well?").await?;
        job.signal("end").await
    });
    let mut settings = crate::settings(1);
    settings.keep_history = Some(HOUR);
    bed.dispatcher().try_reconfigure(settings).unwrap();
    let task = bed.start(|task| task.unique("one").limit(Limit::rate("key", 1, MINUTE))).await;
    bed.dispatcher().answer(dispatcher::TaskId::new(2), "yes").await.unwrap();
    bed.dispatcher().signal(task, "end", &()).await.unwrap();
    bed.output(task).await;

    let (state, mut changes) = (bed.dispatcher().state(), bed.dispatcher().state().changes());
    bed.advance(2 * HOUR).await.unwrap();
    while state.snapshot().unwrap().counts().total() > 0 {
        changes.changed().await.unwrap();
    }

    let tables = census(&state.snapshot().unwrap()).unwrap();
    assert_eq!(Vec::from_iter(tables.iter().map(|(name, _)| *name)), ["meta"]);
}

#[tokio::test]
async fn two_handlers_of_one_name_are_refused() {
    let rig = recovery::testing::Rig::new();
    let handlers = || Handlers::new(World::default()).on(DOUBLE, double);

    let started = Dispatcher::builder(rig.state.clone())
        .handlers(handlers())
        .handlers(handlers())
        .try_start();

    assert_eq!(started.unwrap_err().to_string(), "bad settings: two handlers are named `double`");
}
