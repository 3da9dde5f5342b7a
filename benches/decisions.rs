//! What it costs to take the lock and to decide under it: a section, a scope walk, a watchdog tick,
//! restart recovery, and routing. Each runs on a real file.

#![allow(clippy::expect_used, reason = "a benchmark that cannot run has nothing to report")]

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use criterion::{BatchSize, BenchmarkId, Criterion, SamplingMode, Throughput};
use dispatch_state::{
    Assignee, Claim, DispatchState, Kind, NewTask, Run, StateError, Status, TaskId, Txn, View,
};
use recovery::{Policy, Recovery, Verdict};
use runtime::{Probe, Stop, Supervisor};
use team_routing::{Load, Resolution, Router, Team};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use watchdog::Watchdog;

const CHILDREN_PER_TASK: usize = 10;
const ROUTED_PER_SECTION: u64 = 256;

struct Ledger {
    state: DispatchState,
    runtime: Runtime,
    folder: TempDir,
}

struct AllAlive;

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(20)
        .warm_up_time(Duration::from_secs(1))
        .configure_from_args();
    for group in [lock, scope_walk, watchdog_tick, restart_recovery, routing] {
        group(&mut criterion);
    }
    criterion.final_summary();
}

/// One caller's round trip. A section that only reads needs no sync.
fn lock(criterion: &mut Criterion) {
    let (ledger, mut group) = (Ledger::new(), criterion.benchmark_group("lock"));
    group.bench_function("read", |bencher| bencher.iter(|| ledger.write(|txn| Ok(txn.counts()))));
    group.bench_function("write", |bencher| {
        bencher.iter(|| ledger.write(|txn| submit(txn, command())));
    });
}

/// Under the lock, as a decision walks it.
fn scope_walk(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("scope_walk");
    for size in [10, 1_000, 10_000] {
        let ledger = Ledger::new();
        let top = ledger.write(move |txn| {
            let mut tree = vec![submit(txn, command())?];
            for below in 0..size - 1 {
                tree.push(submit(txn, command().parent(tree[below / CHILDREN_PER_TASK]))?);
            }
            Ok(tree[0])
        });
        let walk = || ledger.write(move |txn| topology::scope(txn, top)).size();
        group.throughput(Throughput::Elements(size as u64));
        group.bench_function(BenchmarkId::new("tasks", size), |bencher| {
            bencher.iter(|| assert_eq!(walk(), size as u64));
        });
    }
}

/// The usual tick, which finds every run alive.
fn watchdog_tick(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("watchdog_tick");
    for runs in [0, 200, 2_000] {
        let ledger = Ledger::new();
        ledger.write(move |txn| (0..runs).try_for_each(|_| begin(txn)));
        let watchdog = Watchdog::new(ledger.recovery());
        group.bench_function(BenchmarkId::new("live_runs", runs), |bencher| {
            bencher.iter(|| assert_eq!(ledger.runtime.block_on(watchdog.tick()).runs.len(), runs));
        });
    }
}

/// The pass alone, without opening the file. It adopts half of the tasks, and recovers the rest.
fn restart_recovery(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("restart_recovery");
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    for pairs in [10, 500] {
        let once = |_| {
            let ledger = Ledger::new();
            ledger.write(move |txn| (0..pairs).try_for_each(|_| begin(txn).and(strand(txn))));
            let ledger = ledger.reopen();
            let started = Instant::now();
            let report = ledger.runtime.block_on(ledger.recovery().after_restart());
            let elapsed = started.elapsed();
            let recovered = report
                .verdicts
                .iter()
                .filter(|(_, verdict)| matches!(verdict, Verdict::Recover(_)));
            assert_eq!((report.runs.len(), recovered.count()), (pairs, pairs));
            elapsed
        };
        group.throughput(Throughput::Elements(2 * pairs as u64));
        group.bench_function(BenchmarkId::new("tasks", 2 * pairs), |bencher| {
            bencher.iter_custom(|iterations| (0..iterations).map(once).sum());
        });
    }
}

/// Picking the least busy member and storing the pick, for many tasks in one commit.
fn routing(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("routing");
    group.throughput(Throughput::Elements(ROUTED_PER_SECTION)).sampling_mode(SamplingMode::Flat);
    for members in [2, 32] {
        let ledger = Ledger::new();
        let team =
            Team::new((0..members).map(|member| format!("agent-{member}")), Router::LeastBusy);
        let prompt = || NewTask::new(Kind::Prompt, "fix it").assignee(Assignee::Team("dev".into()));
        let set_up = || {
            let tasks = move |txn: &mut Txn<'_>| {
                (0..ROUTED_PER_SECTION).map(|_| submit(txn, prompt())).collect()
            };
            (ledger.write(tasks), team.clone())
        };
        let route = |(tasks, team): (Vec<TaskId>, Team)| {
            ledger.write(move |txn| tasks.into_iter().try_for_each(|task| pick(txn, task, &team)));
        };
        group.bench_function(BenchmarkId::new("members", members), |bencher| {
            bencher.iter_batched(set_up, route, BatchSize::PerIteration);
        });
    }
}

fn pick(txn: &mut Txn<'_>, task: TaskId, team: &Team) -> Result<(), StateError> {
    let load = |txn: &Txn<'_>, agent: &str| Ok(Load::Free(txn.agent_runs(agent)?.len()));
    let resolution = team_routing::resolve(txn, task, Some(team), load)?;
    assert!(matches!(resolution, Resolution::Agent(_)));
    Ok(())
}

fn command() -> NewTask {
    NewTask::new(Kind::Command, "gzip -9 report.txt")
}

fn submit(txn: &mut Txn<'_>, task: NewTask) -> Result<TaskId, StateError> {
    Ok(txn.submit(task)?.id)
}

fn begin(txn: &mut Txn<'_>) -> Result<(), StateError> {
    let task = submit(txn, command())?;
    txn.claim(task, Claim::new()).map(drop)
}

fn strand(txn: &mut Txn<'_>) -> Result<(), StateError> {
    let task = submit(txn, command())?;
    txn.move_to(task, Status::InProgress).map(drop)
}

impl Ledger {
    fn new() -> Self {
        // Not the system's temporary folder, which is often in memory, where a sync is free.
        Self::open(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("a folder"))
    }

    fn open(folder: TempDir) -> Self {
        let state = DispatchState::open(folder.path().join("ledger.redb")).expect("a ledger");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
        Self { state, runtime: runtime.expect("a runtime"), folder }
    }

    fn reopen(self) -> Self {
        self.runtime.block_on(self.state.close());
        Self::open(self.folder)
    }

    fn write<T: Send + 'static>(
        &self,
        section: impl FnOnce(&mut Txn<'_>) -> Result<T, StateError> + Send + 'static,
    ) -> T {
        self.runtime.block_on(self.state.with_lock(section)).expect("a section")
    }

    fn recovery(&self) -> Recovery {
        Recovery::new(self.state.clone(), Arc::new(AllAlive), Policy::default())
    }
}

#[async_trait]
impl Supervisor for AllAlive {
    async fn probe(&self, _run: &Run) -> Probe {
        Probe::Alive { progress: 0 }
    }

    async fn stop(&self, _run: &Run) -> Stop {
        Stop::Dead(None)
    }
}
