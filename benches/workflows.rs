//! What an item of a map costs, in a short list and a long one, and what a deep nest costs.
//!
//! A real dispatcher runs on a real file. Its runs succeed at once, so only the ledger and the joins
//! are measured.

#![allow(clippy::expect_used, reason = "a benchmark that cannot run has nothing to report")]

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use dispatch_state::{DispatchState, Exit, Failure, Json, Kind, NewTask, Run, Status};
use dispatcher::{Dispatcher, Settings};
use runtime::{Launch, LogChunk, Probe, Runtime, Stop, Supervisor};
use topology::NewWorkflow;
use topology::definition::{Bundle, Names};

const SLOTS: u32 = 16;
const MAP: &str =
    "{inputs: {list: }, steps: [{map: inputs.list, run: work, env: {ITEM: '{{ item }}'}}]}";

/// Runs nothing, and says that it went well.
struct Instantly;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().build().expect("a runtime");
    let mut group = criterion.benchmark_group("workflows");
    group.sampling_mode(SamplingMode::Flat).sample_size(10).warm_up_time(Duration::from_secs(1));
    let cases =
        [("map", 1_000, map_of(1_000)), ("map", 10_000, map_of(10_000)), ("nest", 32, nest_of(32))];
    for (name, size, workflow) in cases {
        group.throughput(Throughput::Elements(size));
        group.bench_function(BenchmarkId::new(name, size), |bencher| {
            bencher.iter_custom(|iterations| {
                (0..iterations).map(|_| runtime.block_on(time(workflow.clone()))).sum()
            });
        });
    }
    group.finish();
    criterion.final_summary();
}

fn map_of(items: u64) -> NewWorkflow {
    let list: Vec<_> = (0..items).map(|item| format!("crates/number-{item}")).collect();
    NewWorkflow::new(Bundle::from_source("map.yaml", MAP)).input("list", list)
}

fn nest_of(depth: u32) -> NewWorkflow {
    let step = |level| {
        if level == depth {
            "run: work".to_owned()
        } else {
            format!("workflow: {}.yaml", level + 1)
        }
    };
    let files: Vec<_> = (1..=depth)
        .map(|level| (format!("{level}.yaml"), format!("steps: [{}]", step(level))))
        .collect();
    let files: Vec<_> =
        files.iter().map(|(name, source)| (name.as_str(), source.as_str())).collect();
    NewWorkflow::new(Bundle::from_sources(&files, &Names::new()).expect("valid files"))
}

/// How long a workflow takes from its submission to `done`, on a new ledger.
async fn time(workflow: NewWorkflow) -> Duration {
    // Not the system's temporary folder, which is often in memory, where a sync is free.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("a folder");
    let state = DispatchState::open(folder.path().join("ledger.redb")).expect("a ledger");
    let mut settings = Settings::default();
    settings.max_concurrent = SLOTS;
    let dispatcher = Dispatcher::builder(state)
        .runtime(Kind::Command, Arc::new(Instantly))
        .settings(settings)
        .start();

    let started = Instant::now();
    let task = dispatcher
        .submit_workflow(NewTask::new(Kind::Workflow, "bench"), workflow)
        .await
        .expect("accepted");
    let rests = dispatcher.wait(task.id).await.expect("an end");
    let elapsed = started.elapsed();

    assert_eq!(rests[0].status, Status::Done);
    dispatcher.shutdown().await;
    elapsed
}

#[async_trait]
impl Supervisor for Instantly {
    async fn probe(&self, run: &Run) -> Probe {
        Probe::Exited(Exit::new(Ok(Some(Json::from_text(run.task.to_string())))))
    }

    async fn stop(&self, _run: &Run) -> Stop {
        Stop::Dead(None)
    }
}

#[async_trait]
impl Runtime for Instantly {
    async fn launch(&self, _launch: Launch) -> Result<(), Failure> {
        Ok(())
    }

    async fn changed(&self, _run: &Run) {}

    async fn log(&self, _run: &Run, _offset: u64, _limit: usize) -> std::io::Result<LogChunk> {
        Ok(LogChunk::default())
    }
}
