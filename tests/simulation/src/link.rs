//! One daemon's way to the machine and the router: slow, sometimes blind, and watched by the witness.

use std::time::Duration;

use async_trait::async_trait;
use dispatch_state::{Failure, FailureKind, Run};
use runtime::{Launch, LogChunk, Probe, Runtime, Stop, Supervisor};
use team_routing::{Answer, Pick, Question, RouterError, SlowRouter};
use tokio::time::sleep;

use crate::daemon::Life;
use crate::world::World;
use crate::{Fault, Machine, Path, job};

/// The longest that a run takes to die once it is told to.
pub(crate) const LONGEST_GRACE: Duration = Duration::from_secs(4);

pub(crate) struct Link {
    pub(crate) world: World,
    pub(crate) machine: Machine,
    pub(crate) life: Life,
}

impl Link {
    /// A dead daemon's tasks may be polled once more before tokio drops them. They get no further.
    async fn travel(&self) {
        self.world.jitter().await;
        if self.life.is_over() || !self.world.lock().step() {
            std::future::pending::<()>().await;
        }
    }

    /// What is asked may have changed by the time that its answer arrives.
    async fn ask<T>(&self, run: &Run, question: impl Future<Output = T>) -> Option<T> {
        self.travel().await;
        // Only the rival asks, and only their own dispatcher can reach them.
        if run.kind == dispatch_state::Kind::Handler {
            return None;
        }
        let is_dark = {
            let mut state = self.world.lock();
            let is_dark = state.now() < state.dark_until || state.arms(Fault::CannotTell, 20);
            if is_dark {
                state.struck(Fault::CannotTell);
                if state.witness.inherited.remove(&run.id) {
                    state.took(Path::RestartCannotTell);
                }
            }
            is_dark
        };
        let answer = if is_dark { None } else { Some(question.await) };
        if self.world.lock().strikes(Fault::SlowProbe, 15) {
            self.world.weather(..12_000).await;
        }
        self.travel().await;
        answer
    }
}

#[async_trait]
impl Supervisor for Link {
    async fn probe(&self, run: &Run) -> Probe {
        let looking = async {
            let state = self.world.lock();
            (state.probe_of(run), state.look_at(run.id))
        };
        let Some((answer, look)) = self.ask(run, looking).await else {
            return Probe::CannotTell("unreachable".into());
        };
        if matches!(answer, Probe::Alive { .. } | Probe::NotStarted) {
            self.world.lock().see_answer(run.id, look);
        }
        answer
    }

    async fn stop(&self, run: &Run) -> Stop {
        let stopping = async {
            self.world.lock().see_stop(run);
            if let Some(exit) = self.world.lock().land(run) {
                return Stop::Dead(Some(exit));
            }
            if self.machine.would_stop_slowly(run.id) {
                self.world.lock().struck(Fault::SlowStop);
            }
            self.machine.stop(run).await
        };
        self.ask(run, stopping).await.unwrap_or_else(|| Stop::CannotTell("unreachable".into()))
    }
}

#[async_trait]
impl Runtime for Link {
    async fn launch(&self, launch: Launch) -> Result<(), Failure> {
        self.travel().await;
        let delay = {
            let mut state = self.world.lock();
            state.see_launch(&launch.run);
            state.see_edition(&launch);
            if state.strikes(Fault::FailedLaunch, 6) {
                state.witness.conduct(launch.run.id).may_fail = true;
                let kind =
                    if state.one_in(4) { FailureKind::Structural } else { FailureKind::Transient };
                return Err(Failure::new(kind, "cannot launch"));
            }
            if state.arms(Fault::SlowStop, 2) {
                let grace = state.span(..LONGEST_GRACE.as_millis() as u64);
                self.machine.slow_to_stop(launch.run.id, grace);
            }
            let is_slow = state.strikes(Fault::SlowLaunch, 4);
            if is_slow { state.stormy_span(..5_000) } else { Duration::ZERO }
        };
        // A keeper that is on its way arrives even if its daemon has died.
        let (world, machine) = (self.world.clone(), self.machine.clone());
        let keeper = tokio::spawn(async move {
            sleep(delay).await;
            if machine.start(&launch) {
                world.lock().see_start(&launch.run);
                world.spawn(job::run_process(world.clone(), launch.run));
            }
        });
        let _ = keeper.await;
        self.travel().await;
        Ok(())
    }

    async fn changed(&self, run: &Run) {
        self.machine.changed(run).await;
        self.travel().await;
    }

    async fn forget(&self, run: &Run) {
        self.travel().await;
        self.world.lock().see_forget(run);
    }

    async fn log(&self, run: &Run, offset: u64, limit: usize) -> std::io::Result<LogChunk> {
        self.machine.log(run, offset, limit).await
    }
}

#[async_trait]
impl SlowRouter for Link {
    async fn pick(&self, question: &Question) -> Answer {
        self.travel().await;
        if self.world.lock().strikes(Fault::SlowRouter, 2) {
            self.world.weather(..3_000).await;
        }
        let mut state = self.world.lock();
        let member = match state.strikes(Fault::RouterFailure, 2) {
            true => state.chance.bool().then_some("a stranger"),
            false => state.chance.choice(&question.members).map(String::as_str),
        };
        member
            .map(|agent| Pick::new(agent, "by chance"))
            .ok_or_else(|| RouterError::new("it broke"))
    }
}
