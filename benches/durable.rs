//! What durable functions cost: memory while they sleep, limits by key, replay, and syncs.

#![allow(clippy::expect_used, reason = "a benchmark that cannot run has nothing to report")]
#![allow(clippy::print_stdout, reason = "its figures are its output")]

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use dispatch_state::{
    BatchItem, DispatchState, Kind, Limit, NewTask, Observer, Pause, Status, View,
};
use dispatcher::{Call, Dispatcher, Failure, Handler, Handlers, Job, Selection, Settings};
use futures_util::future::try_join_all;
use tempfile::TempDir;

/// Records so many steps, and then waits for a signal.
const STEPS: Handler<u32> = Handler::new("steps");
const NOTHING: Handler<()> = Handler::new("nothing");
const SLEEPER: Handler<()> = Handler::new("sleeper");
const ROUNDS: usize = 5;

struct Bench {
    dispatcher: Dispatcher,
    commits: Arc<AtomicU64>,
    _folder: TempDir,
}

/// A commit is one sync, but for a checkpoint, which comes once in thousands.
struct Commits(Arc<AtomicU64>);

#[tokio::main]
async fn main() {
    // First, while the process has used no memory for anything else.
    sleepers(100_000).await;
    let (one, many) = (median(|| limited(1)).await, median(|| limited(1_000)).await);
    println!("a job: {one:.1} µs with 1 limit key, {many:.1} µs with 1,000: {:.2}x", many / one);
    let (few, many) = (median(|| replay(2_000)).await, median(|| replay(20_000)).await);
    println!("a replayed step: {few:.2} µs of 2,000, {many:.2} µs of 20,000: {:.2}x", many / few);
    serial(5_000).await;
}

async fn sleepers(count: u64) {
    let bench = Bench::new();
    let item = BatchItem::from(Call::new("sleeper", &()).expect("a call"));
    let like = NewTask::new(Kind::Handler, "");
    bench.dispatcher.submit_batch(like, vec![item; count as usize]).await.expect("a batch");
    let last = dispatch_state::TaskId::new(count);
    bench.until(|view| view.task(last).is_ok_and(|task| task.attempts > 0)).await;
    bench.until(|view| view.counts().of(Status::Todo) == count).await;
    let status = procfs::process::Process::myself().and_then(|me| me.status()).expect("/proc");
    let mebibytes = |kibibytes: Option<u64>| kibibytes.unwrap_or(0) / 1024;
    let (now, peak) = (mebibytes(status.vmrss), mebibytes(status.vmhwm));
    println!("{count} sleeping jobs: the process has {now} MiB, and had {peak} MiB at most");
}

/// The microseconds for each of 10,000 jobs that share this many locks, with one slot.
async fn limited(keys: u32) -> f64 {
    const JOBS: u32 = 10_000;
    let Bench { dispatcher, _folder, .. } = Bench::new();
    let mut settings = Settings::default();
    settings.max_concurrent = 1;
    dispatcher.reconfigure(settings);
    dispatcher.pause(Pause::All).await.expect("a pause");
    let began = Instant::now();
    let job = |number: u32| {
        let limit = Limit::lock(format!("customer {}", number / (JOBS / keys)));
        dispatcher.submit(NOTHING.call(&()).expect("a call").with(|task| task.limit(limit)))
    };
    try_join_all((0..JOBS).map(job)).await.expect("submissions");
    dispatcher.resume(Pause::All).await.expect("a resumption");
    dispatcher.wait(Selection::all()).await.expect("a wait");
    began.elapsed().as_secs_f64() * 1e6 / f64::from(JOBS)
}

/// The microseconds for each step, from the signal that wakes a job until it is done.
async fn replay(steps: u32) -> f64 {
    let bench = Bench::new();
    let task = bench.suspended_after(steps).await;
    let began = Instant::now();
    bench.dispatcher.signal(task, "end", &()).await.expect("a signal");
    bench.dispatcher.wait(task).await.expect("a wait");
    began.elapsed().as_secs_f64() * 1e6 / f64::from(steps)
}

async fn serial(steps: u32) {
    let (bench, began) = (Bench::new(), Instant::now());
    bench.suspended_after(steps).await;
    let commits = bench.commits.load(Relaxed) as f64 / f64::from(steps);
    println!("a serial step: {commits:.3} commits, {:?}", began.elapsed() / steps);
}

async fn median<Round: Future<Output = f64>>(round: impl Fn() -> Round) -> f64 {
    let mut figures = Vec::new();
    for _ in 0..ROUNDS {
        figures.push(round().await);
    }
    figures.sort_by(f64::total_cmp);
    figures[ROUNDS / 2]
}

async fn steps(job: Job, count: u32) -> Result<(), Failure> {
    for number in 0..count {
        job.step("step", async || Ok(number)).await?;
    }
    job.signal("end").await
}

impl Bench {
    fn new() -> Self {
        let (folder, commits) =
            (tempfile::tempdir().expect("a folder"), Arc::<AtomicU64>::default());
        let state = DispatchState::open(folder.path().join("ledger.redb")).expect("a ledger");
        state.observe(Commits(commits.clone()));
        let handlers = Handlers::new(())
            .on(STEPS, steps)
            .on(NOTHING, async |_, ()| Ok(()))
            .on(SLEEPER, async |job: Job, ()| {
                job.sleep("days", Duration::from_secs(3 * 86_400)).await
            });
        let mut settings = Settings::default();
        settings.max_concurrent = 64;
        let dispatcher = Dispatcher::builder(state).handlers(handlers).settings(settings).start();
        Self { dispatcher, commits, _folder: folder }
    }

    async fn suspended_after(&self, steps: u32) -> dispatch_state::TaskId {
        let task =
            self.dispatcher.submit(STEPS.call(&steps).expect("a call")).await.expect("a task").id;
        self.until(|view| view.task(task).is_ok_and(|task| task.suspension.is_some())).await;
        task
    }

    async fn until(&self, holds: impl Fn(&dispatch_state::Snapshot) -> bool) {
        while !holds(&self.dispatcher.state().snapshot().expect("a snapshot")) {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
}

impl Observer for Commits {
    fn section(&self, _: Duration, _: Duration) {}

    fn commit(&self, _: usize, _: Duration) {
        self.0.fetch_add(1, Relaxed);
    }
}
