//! The dispatcher, on a fake runtime and a manual clock.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod accounts;
mod durable;
mod faults;
mod flows;
mod handlers;
mod merges;
mod notices;
mod random_workflows;
mod remote;
mod reporting;
mod restarts;
mod retention;
mod routing;
mod schedules;
mod selecting;
mod sessions;
mod starting;
mod waiting;
mod workflows;

use std::sync::Arc;
use std::time::Duration;

use dispatch_state::{Assignee, Kind, NewTask, TaskId};
use dispatcher::{Dispatcher, Settings};
use recovery::testing::Rig;

fn settings(slots: u32) -> Settings {
    let mut settings = Settings::default();
    settings.max_concurrent = slots;
    settings.watchdog_interval = Duration::from_millis(5);
    settings
}

fn start(rig: &Rig, settings: Settings) -> Dispatcher {
    let runtime = Arc::new(rig.runtime.clone());
    let builder = Dispatcher::builder(rig.state.clone()).runtime(Kind::Command, runtime.clone());
    builder.runtime(Kind::Prompt, runtime).settings(settings).start()
}

fn dispatching(slots: u32) -> (Rig, Dispatcher) {
    let rig = Rig::new();
    let dispatcher = start(&rig, settings(slots));
    (rig, dispatcher)
}

fn command() -> NewTask {
    NewTask::new(Kind::Command, "work")
}

fn prompt(address: &str) -> NewTask {
    NewTask::new(Kind::Prompt, "prompt").assignee(Assignee::from_address(address))
}

async fn add(dispatcher: &Dispatcher, task: NewTask) -> TaskId {
    dispatcher.submit(task).await.expect("the task is accepted").id
}
