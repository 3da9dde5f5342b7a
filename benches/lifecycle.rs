//! Submit, claim and settle: three durable sections a task, on a real file.
//!
//! Each caller waits for one section before it asks for the next, so one caller pays a commit for
//! every section, and many callers share theirs. The ratio of their rates is what group commit buys.

#![allow(clippy::expect_used, reason = "a benchmark that cannot run has nothing to report")]

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use dispatch_state::{Claim, DispatchState, Exit, Json, Kind, NewTask, StateError, Status, View};
use tokio::task::JoinSet;

/// The same work in every case, so that the ledgers grow alike.
const TASKS_PER_ITERATION: u64 = 1024;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let runtime = tokio::runtime::Builder::new_current_thread().build().expect("a runtime");
    let mut group = criterion.benchmark_group("lifecycle");
    group.throughput(Throughput::Elements(TASKS_PER_ITERATION));
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    group.warm_up_time(Duration::from_secs(1));
    for callers in [1, 64, 1024] {
        // Not the system's temporary folder, which is often in memory, where a sync is free.
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("a folder");
        let state = DispatchState::open(folder.path().join("ledger.redb")).expect("a ledger");
        group.bench_function(BenchmarkId::new("callers", callers), |bencher| {
            bencher.iter_custom(|iterations| {
                runtime.block_on(time(&state, callers, iterations * TASKS_PER_ITERATION))
            });
        });
    }
    group.finish();
    criterion.final_summary();
}

/// How long `callers` take to bring `tasks` tasks to `done` between them.
async fn time(state: &DispatchState, callers: usize, tasks: u64) -> Duration {
    let done = || state.snapshot().expect("a snapshot").counts().of(Status::Done);
    let (done_before, taken) = (done(), Arc::new(AtomicU64::new(0)));
    let started = Instant::now();
    let mut working = JoinSet::new();
    for _ in 0..callers {
        let (state, taken) = (state.clone(), taken.clone());
        working.spawn(async move {
            while taken.fetch_add(1, Relaxed) < tasks {
                live_one_task(&state).await.expect("a task's three sections");
            }
        });
    }
    working.join_all().await;
    let elapsed = started.elapsed();
    assert_eq!(done() - done_before, tasks);
    elapsed
}

async fn live_one_task(state: &DispatchState) -> Result<(), StateError> {
    let payload = Json::from_text(r#"{"argv":["gzip","-9","report.txt"],"cwd":"/srv/reports"}"#);
    let new = NewTask::new(Kind::Command, "gzip -9 report.txt").payload(payload);
    let task = state.with_lock(move |txn| txn.submit(new)).await?.id;
    let run = state.with_lock(move |txn| txn.claim(task, Claim::new())).await?.id;
    state.with_lock(move |txn| txn.settle(run, Exit::new(Ok(None)).code(0))).await
}
