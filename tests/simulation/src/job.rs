//! What running work does, whether it is a process on the machine or a worker somewhere else.

use std::time::Duration;

use dispatch_state::{
    Claim, Clock, Failure, FailureKind, Json, Kind, Refusal, Run, RunEnd, StateError, Status,
    Timestamp,
};
use dispatcher::{DispatchError, Selection};
use tokio::time::sleep;

use crate::scenario::PULSE;
use crate::witness::Ack;
use crate::world::World;
use crate::{Fault, Path, Promise, workload};

/// Tasks this deep add no children.
const DEEPEST_PARENT: u32 = 2;
const FATES: &[Fault] =
    &[Fault::FailedRun, Fault::HungRun, Fault::ZombieRun, Fault::VanishedRun, Fault::LingeringRun];

struct Job {
    world: World,
    run: Run,
}

/// The work of a run that the machine has just started, for as long as the machine lets it live.
pub(crate) async fn run_process(world: World, run: Run) {
    let (machine, id) = (world.lock().machine.clone(), run.id);
    let job = Job { world: world.clone(), run };
    tokio::select! {
        biased;
        () = machine.death(id) => {}
        () = job.perform() => {}
    }
    let mut state = world.lock();
    state.see_sign(id);
    state.witness.conduct(id).is_excused = true;
    state.note(format_args!("run {id} really ends"));
}

/// Stands for any number of workers.
pub(crate) async fn claim_external_tasks(world: World) {
    loop {
        sleep(PULSE).await;
        let is_wanted = {
            let mut state = world.lock();
            let mut tasks = state.witness.tasks.values();
            tasks.any(|task| task.kind == Kind::External && task.status == Status::Todo)
                && (!state.is_stormy() || state.chance.bool())
        };
        if is_wanted {
            world.spawn(work_externally(world.clone()));
        }
    }
}

async fn work_externally(world: World) {
    let claimed = world.call(async |daemon| daemon.dispatcher.claim_next(Claim::new()).await).await;
    if let Some(Ok(Some(run))) = claimed {
        world.lock().took(Path::ExternalClaim);
        world.lock().see_ack(Ack::Claimed(run.token));
        Job { world, run }.perform().await;
    }
}

impl Job {
    async fn perform(&self) {
        self.pulse().await;
        let is_exposed = self.run.kind == Kind::Prompt && !self.world.lock().one_in(4);
        if is_exposed && self.world.lock().strikes(Fault::UsageLimit, 1) {
            return self.meet_a_limit().await;
        }
        // A storm has room for few fires. Some end at once, so that a success can follow a failure.
        let is_a_quick_fire = {
            let mut state = self.world.lock();
            let task = state.witness.tasks.get(&self.run.task);
            task.is_some_and(|it| it.schedule().is_some()) && state.one_in(2)
        };
        if is_a_quick_fire && self.world.lock().strikes(Fault::FailedRun, 2) {
            return self.exit(Err(Failure::new(FailureKind::Failed, "it failed"))).await;
        } else if is_a_quick_fire {
            return self.exit(Ok(Some(Json::from_text(self.run.id.to_string())))).await;
        }
        // A merge's check has no token with which to add children or to report.
        if !self.run.merges {
            self.delegate().await;
        }
        let (span, fate) = {
            let mut state = self.world.lock();
            let longest = if state.one_in(3) { 5_000 } else { 600 };
            let fate = if state.one_in(2) { state.pick(FATES) } else { None };
            (state.span(..longest), fate)
        };
        self.work_for(span).await;
        let fate = fate.filter(|fate| self.world.lock().strikes(*fate, 1));
        let output = Ok(Some(Json::from_text(self.run.id.to_string())));
        let failure = Err(Failure::new(FailureKind::Failed, "it failed"));
        match fate {
            Some(Fault::FailedRun) => self.exit(failure).await,
            Some(Fault::HungRun) => std::future::pending().await,
            Some(Fault::ZombieRun) => {
                let quiet = self.world.lock().span(1_000..7_000);
                sleep(quiet).await;
                self.pulse().await;
                let result = if self.world.lock().one_in(3) { failure } else { output };
                self.report(result.clone()).await;
                self.exit(result).await;
            }
            Some(Fault::VanishedRun) if self.is_external() => {}
            Some(Fault::VanishedRun) => {
                self.world.lock().machine.kill_keeper(self.run.id);
                self.work_for(span).await;
                self.exit(output).await;
            }
            Some(Fault::LingeringRun) => {
                self.report(output.clone()).await;
                let lingering = self.world.lock().span(..12_000);
                sleep(lingering).await;
                self.exit(output).await;
            }
            _ => self.exit(output).await,
        }
    }

    async fn meet_a_limit(&self) {
        let span = self.world.lock().span(..300);
        self.work_for(span).await;
        let mut limit = Failure::new(FailureKind::RateLimited, "a usage limit");
        {
            let mut state = self.world.lock();
            if !state.one_in(5) {
                let reset = state.clock.wall().as_millis() + state.chance.u64(..2_000);
                limit = limit.resetting_at(Timestamp::from_millis(reset));
            }
        }
        self.exit(Err(limit)).await;
    }

    /// May add children, and may wait without a word for them, or for any other task.
    async fn delegate(&self) {
        let (count, may_wait) = {
            let mut state = self.world.lock();
            let depth = state.witness.tasks.get(&self.run.task).map_or(0, |task| task.depth);
            let delegates = depth < DEEPEST_PARENT && state.one_in(5);
            let may_wait = !state.one_in(3);
            (if delegates { state.chance.u8(1..=2) } else { 0 }, may_wait)
        };
        let mut children = Vec::new();
        for _ in 0..count {
            children.extend(workload::add_child(&self.world, self.run.task).await);
            self.pulse().await;
        }
        children.iter().for_each(|_| self.world.lock().took(Path::ChildAdded));
        {
            let mut state = self.world.lock();
            let others = Vec::from_iter(state.witness.tasks.keys().copied());
            let is_wanted = state.is_stormy() && state.one_in(3);
            children.extend(state.chance.choice(others).filter(|_| is_wanted));
        }
        if children.is_empty() || !may_wait {
            return;
        }
        self.world.lock().note(format_args!("run {} waits for {children:?}", self.run.id));
        let (children, token) = (&Selection::Tasks(children), self.run.token);
        self.world.lock().witness.conduct(self.run.id).is_excused = true;
        self.world.lock().witness.conduct(self.run.id).has_waited = true;
        self.world.lock().witness.conduct(self.run.id).is_waiting = true;
        let waiting = self.world.insist(|daemon| async move {
            daemon.dispatcher.wait_as(token, children.clone()).await
        });
        let _ = waiting.await;
        self.world.lock().witness.conduct(self.run.id).is_waiting = false;
        self.pulse().await;
        self.world.lock().witness.conduct(self.run.id).is_excused = false;
    }

    async fn work_for(&self, mut span: Duration) {
        while !span.is_zero() {
            sleep(span.min(PULSE)).await;
            span = span.saturating_sub(PULSE);
            self.pulse().await;
        }
    }

    async fn pulse(&self) {
        self.world.lock().see_sign(self.run.id);
        if !self.is_external() {
            return self.world.lock().machine.print(self.run.id, b".");
        }
        let (token, had_ended) = (self.run.token, self.has_ended());
        // A worker that is told to stop goes on regardless, but soon stops asking.
        if !had_ended || self.world.lock().one_in(4) {
            let answer = self.world.call(async |daemon| daemon.dispatcher.heartbeat(token).await);
            self.judge(answer.await, had_ended, None);
        }
    }

    async fn exit(&self, result: Result<Option<Json>, Failure>) {
        if self.is_external() {
            self.report(result).await;
        } else {
            self.world.lock().machine.exit(self.run.id, result);
        }
    }

    async fn report(&self, result: Result<Option<Json>, Failure>) {
        if self.run.merges {
            return;
        }
        let (token, had_ended) = (self.run.token, self.has_ended());
        let end = if result.is_ok() { RunEnd::Succeeded } else { RunEnd::Failed };
        {
            let mut state = self.world.lock();
            state.note(format_args!("run {} reports that it {}", self.run.id, end.name()));
            let conduct = state.witness.conduct(self.run.id);
            conduct.may_succeed |= result.is_ok();
            conduct.may_fail |= result.is_err();
        }
        let result = &result;
        let answer = self.world.insist(|daemon| async move {
            match result.clone() {
                Ok(output) => daemon.dispatcher.complete(token, output).await,
                Err(failure) => daemon.dispatcher.fail(token, failure).await,
            }
        });
        self.judge(Some(answer.await), had_ended, Some(end));
    }

    fn judge(
        &self,
        answer: Option<Result<(), DispatchError>>,
        had_ended: bool,
        end: Option<RunEnd>,
    ) {
        let (mut state, run) = (self.world.lock(), self.run.id);
        match answer {
            Some(Ok(())) if had_ended => {
                state.breach(Promise::P4, format_args!("run {run} was heard after it had ended"));
            }
            Some(Ok(())) => end.into_iter().for_each(|end| state.see_ack(Ack::Ended(run, end))),
            Some(Err(DispatchError::State(StateError::Refused(refusal)))) => match refusal {
                Refusal::RunEnded { .. } => state.see_ack(Ack::LateReport(run)),
                Refusal::BadToken if state.witness.is_removed(run) => {}
                Refusal::BadToken => {
                    state.breach(Promise::P3, format_args!("run {run} is unknown"))
                }
                _ => state.breach(Promise::P4, format_args!("run {run} is told: {refusal}")),
            },
            _ => {}
        }
    }

    fn has_ended(&self) -> bool {
        self.world.lock().witness.end_of(self.run.id).is_some()
    }

    fn is_external(&self) -> bool {
        self.run.kind == Kind::External
    }
}
