//! A durable function, and the client that signals it. The function tells the witness of all that it
//! really does and is given.

use std::time::Duration;

use dispatch_state::{Environment, Failure, Json, Kind, NewTask, RunId, TaskId};
use dispatcher::Job;
use tokio::time::sleep;

use crate::daemon::Life;
use crate::scenario::PULSE;
use crate::world::World;
use crate::{Fault, Path};

pub(crate) const HANDLER: &str = "saga";
const SIGNAL: &str = "item";

/// The bits of the handler's input, each of which adds a part to what it does.
const JOINS: u8 = 1;
const SLEEPS: u8 = 2;
const TAKES_SIGNALS: u8 = 4;
const ASKS: u8 = 8;

/// One run of the function. It counts as running on the machine until it is dropped.
struct Saga {
    job: Job,
    world: World,
    life: Life,
}

pub(crate) fn task(title: &str, parts: u8) -> NewTask {
    let payload = format!(r#"{{"handler":"{HANDLER}","input":{parts}}}"#);
    NewTask::new(Kind::Handler, title).payload(Json::from_text(payload))
}

pub(crate) async fn run(world: World, life: Life, job: Job, parts: u8) -> Result<RunId, Failure> {
    let saga = Saga { job, world, life };
    saga.while_alive().await;
    saga.world.lock().see_handler_start(saga.job.run());
    let result = saga.perform(parts).await;
    let mut state = saga.world.lock();
    let conduct = state.witness.conduct(saga.job.run().id);
    (conduct.may_succeed, conduct.may_fail) = (result.is_ok(), result.is_err());
    result.map(|()| saga.job.run().id)
}

/// Sends signals to handlers until the storm ends, some before they are asked for.
pub(crate) async fn send_signals(world: World) {
    while world.weather(..1_500).await {
        let task = {
            let mut state = world.lock();
            let handlers = state.witness.tasks.values().filter(|task| task.kind == Kind::Handler);
            let handlers: Vec<_> = handlers.map(|task| task.id).collect();
            state.chance.choice(handlers)
        };
        if let Some(task) = task {
            signal(&world, task).await;
        }
    }
}

/// Each signal's data is a number that no other has.
pub(crate) async fn signal(world: &World, task: TaskId) {
    let number = world.lock().witness.steps.begin_signal();
    let sent = world.call(async |daemon| daemon.dispatcher.signal(task, SIGNAL, &number).await);
    if let Some(Ok(())) = sent.await {
        world.lock().witness.steps.acknowledge_signal(task, number);
    }
}

impl Saga {
    async fn perform(&self, parts: u8) -> Result<(), Failure> {
        let (job, task) = (&self.job, self.job.run().task);
        self.step("first").await?;
        if parts & JOINS != 0 {
            let child = NewTask::new(Kind::Command, "child").environment(Environment::default());
            let child = job.spawn("child", child).await?;
            self.given("child", child.id());
            let (beside, joined) = tokio::join!(biased; self.step("beside"), job.join(&child));
            beside?;
            self.world.lock().took(if joined.is_ok() {
                Path::ChildJoined
            } else {
                Path::ChildFailureHandled
            });
        }
        if parts & SLEEPS != 0 {
            job.sleep("nap", Duration::from_millis(600 + 100 * u64::from(parts))).await?;
        }
        for turn in (0..2).filter(|_| parts & TAKES_SIGNALS != 0) {
            let raced = tokio::select! {
                biased;
                slept = job.sleep("patience", 2 * PULSE) => slept.map(|()| None)?,
                signal = job.signal::<u32>(SIGNAL) => Some(signal?),
            };
            let signal = match raced {
                Some(signal) => signal,
                None => job.signal(SIGNAL).await?,
            };
            self.step(&format!("after signal {turn}")).await?;
            self.given(&format!("race {turn}"), format_args!("{raced:?} {signal}"));
            self.world.lock().see_signal_taken(task, turn, signal);
        }
        if parts & ASKS != 0 {
            let answer = job.ask("question", "Go on?").await?;
            self.world.lock().see_answer_given(task, &answer);
        }
        self.step("last").await
    }

    /// A step whose result differs each time that it really runs.
    async fn step(&self, name: &str) -> Result<(), Failure> {
        let run = self.job.run();
        let step = self.job.step(name, async || {
            self.while_alive().await;
            let (work, fails) = {
                let mut state = self.world.lock();
                state.see_step_run(run, name);
                let longest = if state.strikes(Fault::HungRun, 10) { 6_000 } else { 300 };
                (state.stormy_span(..longest), state.strikes(Fault::FailedRun, 8))
            };
            sleep(work).await;
            if fails { Err(Failure::failed("as drawn")) } else { Ok(run.id) }
        });
        step.await.map(|result| self.given(name, result))
    }

    fn given(&self, name: &str, value: impl std::fmt::Display) {
        if !self.life.is_over() {
            self.world.lock().see_value_given(self.job.run(), name, value.to_string());
        }
    }

    /// A killed daemon's tasks are dropped only a little later, and must do nothing meanwhile.
    async fn while_alive(&self) {
        if self.life.is_over() || self.world.lock().doom.is_some() {
            std::future::pending::<()>().await;
        }
    }
}

impl Drop for Saga {
    fn drop(&mut self) {
        self.world.lock().machine.cut_power(self.job.run().id, false);
    }
}
