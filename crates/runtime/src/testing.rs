//! A runtime in memory, whose runs do what a test says. Nothing here is promised to stay.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use dispatch_state::{Exit, Failure, Run, RunId};
use tokio::sync::watch;

use crate::{Launch, LogChunk, Probe, Runtime, Stop, Supervisor};

/// A [`Runtime`] that runs nothing. Its clones are the same runtime, so it can outlive a daemon.
#[derive(Clone, Default)]
pub struct FakeRuntime(Arc<watch::Sender<World>>);

#[derive(Default)]
struct World {
    runs: BTreeMap<RunId, FakeRun>,
    launches: Vec<Launch>,
    refusal: Option<Failure>,
    probes_held: bool,
}

#[derive(Clone, PartialEq)]
struct FakeRun {
    probe: Probe,
    ignores_stop: bool,
    told_to_stop: bool,
}

impl FakeRuntime {
    /// A runtime that has started nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes a run look like this from now on.
    pub fn set(&self, run: RunId, probe: Probe) {
        self.0.send_modify(|world| world.run(run).probe = probe);
    }

    /// Ends a run with this result.
    pub fn exit(&self, run: RunId, result: Result<Option<dispatch_state::Json>, Failure>) {
        self.set(run, Probe::Exited(Exit::new(result)));
    }

    /// Makes a run stay alive when it is told to stop, until [`set`](Self::set) ends it.
    pub fn ignore_stop(&self, run: RunId) {
        self.0.send_modify(|world| world.run(run).ignores_stop = true);
    }

    /// Makes the next launch fail.
    pub fn refuse_next_launch(&self, failure: Failure) {
        self.0.send_modify(|world| world.refusal = Some(failure));
    }

    /// While this is set, probes wait.
    pub fn hold_probes(&self, held: bool) {
        self.0.send_modify(|world| world.probes_held = held);
    }

    /// Every launch that started work, in order.
    pub fn launches(&self) -> Vec<Launch> {
        self.0.borrow().launches.clone()
    }

    /// Waits for the launch with this number, from 0.
    pub async fn launched(&self, number: usize) -> Launch {
        self.until(|world| world.launches.len() > number).await;
        self.0.borrow().launches[number].clone()
    }

    /// Whether a run has been told to stop.
    pub fn was_stopped(&self, run: RunId) -> bool {
        self.0.borrow().runs.get(&run).is_some_and(|run| run.told_to_stop)
    }

    async fn until(&self, holds: impl FnMut(&World) -> bool) {
        // The sender is in `self`, so the channel cannot close.
        let _ = self.0.subscribe().wait_for(holds).await;
    }
}

impl World {
    fn run(&mut self, run: RunId) -> &mut FakeRun {
        self.runs.entry(run).or_insert(FakeRun {
            probe: Probe::NotStarted,
            ignores_stop: false,
            told_to_stop: false,
        })
    }

    fn probe(&self, run: RunId) -> Probe {
        self.runs.get(&run).map_or(Probe::NotStarted, |run| run.probe.clone())
    }
}

#[async_trait]
impl Supervisor for FakeRuntime {
    async fn probe(&self, run: &Run) -> Probe {
        self.until(|world| !world.probes_held).await;
        self.0.borrow().probe(run.id)
    }

    async fn stop(&self, run: &Run) -> Stop {
        self.0.send_modify(|world| {
            let run = world.run(run.id);
            run.told_to_stop = true;
            if run.probe == Probe::NotStarted
                || (matches!(run.probe, Probe::Alive { .. }) && !run.ignores_stop)
            {
                run.probe = Probe::Gone;
            }
        });
        match self.0.borrow().probe(run.id) {
            Probe::Alive { .. } | Probe::Delayed(_) => Stop::Dying,
            Probe::Exited(exit) => Stop::Dead(Some(exit)),
            Probe::CannotTell(why) => Stop::CannotTell(why),
            Probe::NotStarted | Probe::Finishing | Probe::Gone => Stop::Dead(None),
        }
    }
}

#[async_trait]
impl Runtime for FakeRuntime {
    async fn launch(&self, launch: Launch) -> Result<(), Failure> {
        let mut refusal = None;
        self.0.send_modify(|world| {
            refusal = world.refusal.take();
            if refusal.is_none() && world.probe(launch.run.id) == Probe::NotStarted {
                world.run(launch.run.id).probe = Probe::Alive { progress: 0 };
                world.launches.push(launch);
            }
        });
        refusal.map_or(Ok(()), Err)
    }

    async fn changed(&self, run: &Run) {
        self.until(|world| !matches!(world.probe(run.id), Probe::Alive { .. })).await;
    }

    async fn log(&self, _run: &Run, offset: u64, _limit: usize) -> std::io::Result<LogChunk> {
        Ok(LogChunk::new(Vec::new(), offset))
    }
}
