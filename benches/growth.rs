//! Costs that must not grow with the queue, each at N and at 10 N.

#![allow(clippy::expect_used, reason = "a benchmark that cannot run has nothing to report")]

use std::process::Command;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion};
use dispatch_state::{
    Assignee, Claim, DispatchState, Kind, NewTask, Pause, Reason, StateError, Step, TaskId, Txn,
};
use dispatcher::{AgentLimits, Dispatcher, Settings};
use tempfile::TempDir;
use tokio::runtime::Runtime;

/// On one thread, so that whatever a commit wakes is part of its cost.
struct Bench {
    state: DispatchState,
    runtime: Runtime,
    _folder: TempDir,
}

fn main() {
    let criterion = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(300));
    let mut criterion = criterion.measurement_time(Duration::from_secs(2)).configure_from_args();
    for size in [2_000, 20_000] {
        commit_beside_a_wait(&mut criterion, "chain", size, |_, last| external().after(last));
        commit_beside_a_wait(&mut criterion, "parent", size, |first, _| external().parent(first));
    }
    [10_000, 100_000]
        .into_iter()
        .for_each(|size| first_section_of_a_large_map(&mut criterion, size));
    [100, 1_000].into_iter().for_each(|size| commit_beside_paused_agents(&mut criterion, size));
    [10_000, 100_000].into_iter().for_each(|rows| add_a_table(&mut criterion, rows));
    criterion.final_summary();
}

/// `next` makes each task from the first and the latest.
fn commit_beside_a_wait(
    criterion: &mut Criterion,
    shape: &str,
    size: u32,
    next: fn(TaskId, TaskId) -> NewTask,
) {
    let (bench, is_a_chain) = (Bench::new(), shape == "chain");
    let awaited = bench.write(move |txn| {
        let first = txn.submit(external())?.id;
        let last =
            (1..size).try_fold(first, |last, _| txn.submit(next(first, last)).map(|it| it.id))?;
        let run = txn.claim(first, Claim::new())?;
        if is_a_chain { Ok(last) } else { txn.complete(run.token, None).map(|_| first) }
    });
    let dispatcher = bench.dispatcher(Settings::default());
    bench.runtime.spawn(async move { dispatcher.wait(awaited).await });
    criterion.bench_function(&format!("commit_beside_a_wait/{shape}/{size}"), |bencher| {
        bencher.iter(|| bench.write(|txn| txn.submit(external())));
    });
}

/// The section that a cancel or a retry begins with. Each later one does as much.
fn first_section_of_a_large_map(criterion: &mut Criterion, size: u32) {
    let bench = Bench::new();
    let map = bench.write(move |txn| {
        let map = txn.submit(NewTask::new(Kind::Workflow, "map"))?.id;
        txn.start(map)?;
        for item in 0..size {
            let item = txn.submit(external().parent(map).step(Step::item("each", item)))?.id;
            txn.block(item, Reason::Operator)?;
        }
        Ok(map)
    });
    let mut group = criterion.benchmark_group("first_section_of_a_large_map");
    for (name, cancels) in [("cancel", true), ("retry", false)] {
        let once = move |txn: &mut Txn<'_>| {
            let began = Instant::now();
            let undone = txn.attempt::<()>(|txn| {
                if cancels { txn.cancel(map) } else { txn.retry(map) }?;
                Err(StateError::Aborted("so that the next round finds the same".into()))
            });
            assert!(matches!(undone, Err(StateError::Aborted(_))));
            Ok(began.elapsed())
        };
        group.bench_function(BenchmarkId::new(name, size), |bencher| {
            bencher.iter_custom(|rounds| (0..rounds).map(|_| bench.write(once)).sum());
        });
    }
}

fn commit_beside_paused_agents(criterion: &mut Criterion, size: u32) {
    let (bench, mut settings) = (Bench::new(), Settings::default());
    for agent in (0..size).map(|number| format!("agent-{number}")) {
        settings.agents.insert(agent.clone(), AgentLimits::default());
        bench.write(move |txn| {
            txn.pause(Pause::Agent(agent.clone()))?;
            txn.submit(NewTask::new(Kind::Prompt, "work").assignee(Assignee::Agent(agent)))
        });
    }
    let _dispatcher = bench.dispatcher(settings);
    criterion.bench_function(&format!("commit_beside_paused_agents/{size}"), |bencher| {
        bencher.iter(|| bench.write(|txn| txn.submit(external())));
    });
}

/// Through the binary, from the file to the sync, into a paused home that is new each time.
fn add_a_table(criterion: &mut Criterion, rows: u32) {
    let table = String::from_iter(
        (0..rows).map(|row| format!("{row},model-{},{}\n", row % 7, 1 + row % 2)),
    );
    let once = || {
        let folder = TempDir::new().expect("a temporary folder");
        std::fs::write(folder.path().join("t.csv"), format!("seed,model,cores\n{table}"))
            .expect("a file");
        let dogwatch = |words: &str| {
            let mut command = Command::new(env!("CARGO_BIN_EXE_dogwatch"));
            let ran = command
                .current_dir(&folder)
                .args(["--home", "home"])
                .args(words.split(' '))
                .output();
            assert!(ran.expect("the binary").status.success(), "{words}");
        };
        dogwatch("pause");
        let began = Instant::now();
        dogwatch("add --table t.csv --group g --key {{seed}} --slots {{cores}} -j 8 --shell true");
        let took = began.elapsed();
        dogwatch("shutdown");
        took
    };
    criterion.bench_function(&format!("add_a_table/{rows}"), |bencher| {
        bencher.iter_custom(|rounds| (0..rounds).map(|_| once()).sum());
    });
}

fn external() -> NewTask {
    NewTask::new(Kind::External, "work")
}

impl Bench {
    fn new() -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        let state = DispatchState::open(folder.path().join("ledger.redb")).expect("a new ledger");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        Self { state, runtime: runtime.expect("a runtime"), _folder: folder }
    }

    fn dispatcher(&self, settings: Settings) -> Dispatcher {
        let _inside = self.runtime.enter();
        Dispatcher::builder(self.state.clone()).settings(settings).start()
    }

    fn write<T: Send + 'static>(
        &self,
        section: impl FnOnce(&mut Txn<'_>) -> Result<T, StateError> + Send + 'static,
    ) -> T {
        self.runtime.block_on(self.state.with_lock(section)).expect("a section")
    }
}
