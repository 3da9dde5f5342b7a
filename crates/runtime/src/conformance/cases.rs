//! The cases. Each takes a fresh fixture, and panics if the runtime breaks its rule.

use std::time::Duration;

use dispatch_state::{FailureKind, Json};

use super::subject::{POLL, Subject, until, within};
use super::{Fixture, Order};
use crate::{Probe, Runtime, Stop};

const SHORT: Duration = Duration::from_millis(400);
const WHOLE: usize = 1 << 16;

/// Restart recovery launches what probes as not started.
pub async fn probing_starts_nothing_and_forbids_nothing(fixture: &impl Fixture) {
    let run = Subject::claimed(fixture).await;
    assert_eq!(run.probe().await, Probe::NotStarted);
    assert_eq!(run.reopened().await.probe().await, Probe::NotStarted);
    run.expect_log(0, WHOLE, b"").await;
    assert_eq!(run.starts().await, 0);

    run.launch().await;
    assert!(matches!(run.probe().await, Probe::Alive { .. } | Probe::Delayed(_)));
    run.finish(Order::Succeed(None)).await;
    assert_eq!(run.starts().await, 1);
}

/// Every later probe gives the same exit, since recording it may fail and be tried again.
pub async fn success_keeps_its_output(fixture: &impl Fixture) {
    let run = Subject::running(fixture).await;
    let exit = run.finish(Order::Succeed(Some(output()))).await;
    assert_eq!(exit.result, Ok(Some(output())));
    assert_eq!(run.probe().await, Probe::Exited(exit));
}

/// This work ends as soon as it starts, which may be before its launch returns.
pub async fn success_needs_no_output(fixture: &impl Fixture) {
    let run = Subject::claimed(fixture).await;
    run.order(Order::Succeed(None)).await;
    run.launch().await;
    assert_eq!(run.exit().await.result, Ok(None));
}

/// The kind decides which ladder of retries the task climbs.
pub async fn failed_work_is_of_kind_failed(fixture: &impl Fixture) {
    let exit = Subject::running(fixture).await.finish(Order::Fail).await;
    assert_eq!(exit.result.map_err(|failure| failure.kind), Err(FailureKind::Failed));
}

/// Nobody but the runtime enforces [`Launch::timeout`](crate::Launch::timeout).
pub async fn timeout_ends_the_run_as_timed_out(fixture: &impl Fixture) {
    let mut run = Subject::claimed(fixture).await;
    run.launch.timeout = Some(SHORT);
    run.launch().await;
    assert_eq!(run.exit().await.result.map_err(|failure| failure.kind), Err(FailureKind::TimedOut));
}

/// A dead daemon's launch may still be on its way when the next daemon makes the same one.
pub async fn repeated_and_racing_launches_start_the_work_once(fixture: &impl Fixture) {
    let run = Subject::claimed(fixture).await;
    let rival = run.reopened().await;
    tokio::join!(run.launch(), run.launch(), rival.launch(), rival.launch());
    run.start().await;
    assert_eq!(run.starts().await, 1);
    assert_eq!(rival.finish(Order::Succeed(None)).await.result, Ok(None));
}

/// Nor does it change the exit.
pub async fn launch_after_the_end_starts_nothing(fixture: &impl Fixture) {
    let run = Subject::running(fixture).await;
    let exit = run.finish(Order::Fail).await;
    run.reopened().await.launch().await;
    assert_eq!(run.probe().await, Probe::Exited(exit));

    run.forget().await;
    run.launch().await;
    assert_eq!(run.starts().await, 1);
}

/// Its retry may be running by the time that the launch arrives, from this daemon or another.
pub async fn stop_forbids_a_later_launch(fixture: &impl Fixture) {
    let run = Subject::claimed(fixture).await;
    assert_eq!(run.stop().await, None);
    for late in [&run, &run.reopened().await] {
        // It may be refused, or do nothing.
        let _ = late.runtime.launch(late.launch.clone()).await;
        assert_eq!(late.probe().await, Probe::Gone);
    }
    assert_eq!(run.starts().await, 0);
}

/// Either may win, and each is given a head start of several sizes.
pub async fn stop_that_races_a_launch_leaves_nothing_running(fixture: &impl Fixture) {
    for (launch_delay, stop_delay) in [(0, 0), (1, 0), (0, 1), (0, 2), (0, 4), (0, 8)] {
        let run = Subject::claimed(fixture).await;
        let stopper = run.reopened().await;
        let launching = async {
            fixture.pass(Duration::from_millis(launch_delay)).await;
            let _ = run.runtime.launch(run.launch.clone()).await;
        };
        let stopping = async {
            fixture.pass(Duration::from_millis(stop_delay)).await;
            stopper.stop().await;
            fixture.starts(run.run()).await
        };
        let ((), starts_when_dead) = tokio::join!(launching, stopping);
        assert_eq!(run.starts().await, starts_when_dead);
        assert!(!run.is_running().await);
    }
}

/// The dispatcher, the watchdog and a later daemon may each stop the same run.
pub async fn stop_ends_its_own_run_alone_and_can_be_repeated(fixture: &impl Fixture) {
    let (run, neighbour) = (Subject::running(fixture).await, Subject::running(fixture).await);
    let (exit, again) = tokio::join!(run.stop(), run.stop());
    assert_eq!(exit, again);
    assert!(exit.as_ref().is_none_or(|exit| exit.result.is_err()), "stopped work succeeded");
    assert_eq!(run.reopened().await.stop_once().await, Stop::Dead(exit.clone()));
    assert_eq!(run.probe().await, exit.map_or(Probe::Gone, Probe::Exited));
    assert_eq!(neighbour.finish(Order::Succeed(None)).await.result, Ok(None));
}

/// A run may end by itself just before it is stopped.
pub async fn stop_after_an_exit_gives_that_exit(fixture: &impl Fixture) {
    let run = Subject::running(fixture).await;
    let exit = run.finish(Order::Succeed(Some(output()))).await;
    assert_eq!(run.stop_once().await, Stop::Dead(Some(exit.clone())));
    assert_eq!(run.probe().await, Probe::Exited(exit));
}

/// It never reads as not started, which would have it launched again.
pub async fn vanished_run_is_gone_and_a_stop_ends_what_is_left(fixture: &impl Fixture) {
    let run = Subject::running(fixture).await;
    run.order(Order::Vanish).await;
    assert_eq!(run.ended().await, Probe::Gone);

    let run = run.restarted(async |_| {}).await;
    assert_eq!(run.probe().await, Probe::Gone);
    let _ = run.runtime.launch(run.launch.clone()).await;
    assert_eq!(run.stop().await, None);
    assert_eq!(run.starts().await, 1);
}

/// A mark that never rests hides every hang, and one that never moves has live work superseded.
pub async fn progress_moves_with_output_and_rests_without(fixture: &impl Fixture) {
    let mut run = Subject::claimed(fixture).await;
    run.launch.stuck_after = Some(SHORT);
    run.start().await;
    for _ in 0..2 {
        until(fixture, "the mark to rest", async || {
            let before = run.progress().await;
            fixture.pass(SHORT).await;
            run.progress().await == before
        })
        .await;
        let at_rest = run.progress().await;
        run.order(Order::Print(b"working\n".into())).await;
        until(fixture, "the mark to move", async || run.progress().await != at_rest).await;
    }
    run.stop().await;
}

/// Whether it was called before the end or after it.
pub async fn changed_returns_however_a_run_ends(fixture: &impl Fixture) {
    for order in [Some(Order::Succeed(None)), Some(Order::Fail), Some(Order::Vanish), None] {
        let run = Subject::running(fixture).await;
        let ending = async {
            fixture.pass(POLL).await;
            match order {
                Some(order) => run.order(order).await,
                None => _ = run.reopened().await.stop().await,
            }
        };
        tokio::join!(run.ended(), ending);
        for _ in 0..2 {
            within(fixture, "`changed` after the end", run.runtime.changed(run.run())).await;
            run.stop().await;
        }
    }
}

/// One wait neither uses up the news nor harms the run.
pub async fn changed_may_be_dropped_and_shared(fixture: &impl Fixture) {
    let run = Subject::running(fixture).await;
    tokio::select! {
        () = run.runtime.changed(run.run()) => {}
        () = fixture.pass(POLL) => {}
    }
    let ending = async {
        fixture.pass(POLL).await;
        run.order(Order::Succeed(None)).await;
    };
    let (first, second, ()) = tokio::join!(run.exit(), run.exit(), ending);
    assert_eq!((first.result, second.result), (Ok(None), Ok(None)));
}

/// With its progress, its whole log and its exit.
pub async fn later_runtime_adopts_a_live_run(fixture: &impl Fixture) {
    let run = Subject::running(fixture).await;
    run.order(Order::Print(b"before ".into())).await;
    let offset = run.expect_log(0, WHOLE, b"before ").await;

    let run = run.restarted(async |_| fixture.pass(POLL).await).await;
    let adopted_at = run.progress().await;
    run.order(Order::Print(b"after".into())).await;
    until(fixture, "the mark to move", async || run.progress().await != adopted_at).await;
    run.expect_log(offset, WHOLE, b"after").await;

    assert_eq!(run.finish(Order::Succeed(Some(output()))).await.result, Ok(Some(output())));
    assert_eq!(run.starts().await, 1);
}

/// Work needs no daemon to end and keep its result.
pub async fn later_runtime_finds_what_ended_unwatched(fixture: &impl Fixture) {
    let run = Subject::running(fixture).await.restarted(async |run| {
        fixture.order(run, Order::Print(b"unwatched".into())).await;
        fixture.order(run, Order::Succeed(Some(output()))).await;
        until(fixture, "the work's end", async || !fixture.is_running(run).await).await;
    });
    let run = run.await;
    assert_eq!(run.exit().await.result, Ok(Some(output())));
    run.expect_log(0, WHOLE, b"unwatched").await;
}

/// The daemon that began it died before the run did.
pub async fn later_runtime_finishes_a_stop(fixture: &impl Fixture) {
    let run = Subject::running(fixture).await;
    run.stop_once().await;
    let run = run.restarted(async |_| {}).await;
    run.stop().await;
    assert_eq!(run.starts().await, 1);
}

/// No byte is lost, repeated or taken for text, whatever the limit.
pub async fn log_resumes_by_offset(fixture: &impl Fixture) {
    let (first, second) = (b"one\n\xff\x00\xc3", b"\xa9 two, and no newline");
    let run = Subject::running(fixture).await;
    run.order(Order::Print(first.into())).await;
    let middle = run.expect_log(0, 3, first).await;
    run.order(Order::Print(second.into())).await;
    let end = run.expect_log(middle, 1, second).await;

    run.finish(Order::Succeed(None)).await;
    run.expect_log(end, WHOLE, b"").await;
    run.expect_log(middle, WHOLE, second).await;
    run.expect_log(0, WHOLE, &[first.as_slice(), second].concat()).await;
}

/// However it ended, and after the runtime was told to forget it.
pub async fn log_outlives_its_run(fixture: &impl Fixture) {
    for order in [Some(Order::Fail), Some(Order::Vanish), None] {
        let run = Subject::running(fixture).await;
        let last_words = format!("{order:?}").into_bytes();
        run.order(Order::Print(last_words.clone())).await;
        run.expect_log(0, WHOLE, &last_words).await;
        if let Some(order) = order {
            run.order(order).await;
            run.ended().await;
        }
        run.stop().await;
        run.forget().await;
        run.reopened().await.expect_log(0, WHOLE, &last_words).await;
    }
}

fn output() -> Json {
    Json::from_text(r#"{"answer":[42,"é"]}"#)
}
