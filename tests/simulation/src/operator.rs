//! A person who gives commands, sensible or not, and remembers which were acknowledged.

use dispatch_state::{Pause, Status, Task, TaskId};

use crate::scenario::{AGENTS, GROUP};
use crate::witness::Ack;
use crate::world::World;
use crate::{Fault, workload};

const COMMANDS: &[Fault] = &[
    Fault::Cancel,
    Fault::Retry,
    Fault::Move,
    Fault::Strand,
    Fault::Pause,
    Fault::Prioritise,
    Fault::Approve,
    Fault::Reject,
    Fault::AddChild,
];

/// Gives commands until the storm ends, without waiting for one before the next.
pub(crate) async fn meddle(world: World) {
    while world.weather(..1_200).await {
        let command = world.lock().pick(COMMANDS);
        let Some((command, task)) = command.and_then(|it| Some((it, target(&world, it)?))) else {
            continue;
        };
        let operator = world.clone();
        world.spawn(async move { give(&operator, command, task).await });
    }
}

/// A task to give this command for, usually one that it makes sense for.
pub(crate) fn target(world: &World, command: Fault) -> Option<TaskId> {
    let mut state = world.lock();
    let is_blind = state.one_in(5);
    let tasks = state.witness.tasks.values().filter(|task| is_blind || suits(command, task));
    let tasks: Vec<_> = tasks.map(|task| task.id).collect();
    state.chance.choice(tasks).inspect(|_| state.struck(command))
}

/// Gives one of the [`COMMANDS`].
pub(crate) async fn give(world: &World, command: Fault, task: TaskId) {
    let (since, before, status, priority) = {
        let mut state = world.lock();
        let any = Status::ALL[state.chance.usize(..Status::ALL.len())];
        let status = if command == Fault::Strand { Status::InProgress } else { any };
        state.note(format_args!("operator: {command:?} task {task}"));
        let before = state.witness.tasks.get(&task).map(|task| task.status);
        (state.witness.history.len(), before, status, state.chance.i32(-1..=1))
    };
    match command {
        Fault::Pause => return pause_for_a_while(world).await,
        Fault::AddChild => {
            workload::add_child(world, task).await;
            return;
        }
        _ => {}
    }
    let answer = world.call(async |daemon| {
        let dispatcher = daemon.dispatcher;
        let row = match command {
            Fault::Cancel => {
                let changed = dispatcher.cancel(task.into()).await?.changed;
                let is_news = !changed.is_empty() && before != Some(Status::Cancelled);
                return Ok(is_news.then_some(Ack::Event(since, &["task_cancelled", "task_moved"])));
            }
            Fault::Retry => {
                let changed = dispatcher.retry(task.into()).await?.changed;
                return Ok(changed.first().map(|_| Ack::Event(since, &["task_retried"])));
            }
            Fault::Move | Fault::Strand => dispatcher.move_to(task, status).await?,
            Fault::Approve => dispatcher.approve(task).await?,
            Fault::Reject => dispatcher.reject(task, "not like that".into()).await?,
            _ => dispatcher.set_priority(task, priority).await?,
        };
        Ok(Some(Ack::Row(row.id, row.version)))
    });
    if let Some(Ok(Some(ack))) = answer.await {
        world.lock().see_ack(ack);
    }
}

pub(crate) async fn resume(world: &World, pause: Pause) {
    let since = world.lock().witness.history.len();
    if let Some(Ok(true)) = world.call(async |daemon| daemon.dispatcher.resume(pause).await).await {
        world.lock().see_ack(Ack::Event(since, &["resumed"]));
    }
}

async fn pause_for_a_while(world: &World) {
    let (since, pause) = {
        let mut state = world.lock();
        let pause = match state.chance.u8(..3) {
            0 => Pause::All,
            1 => Pause::Group(GROUP.into()),
            _ => Pause::Agent(AGENTS[0].into()),
        };
        (state.witness.history.len(), pause)
    };
    let paused = world.call(async |daemon| daemon.dispatcher.pause(pause.clone()).await).await;
    if let Some(Ok(true)) = paused {
        world.lock().see_ack(Ack::Event(since, &["paused"]));
    }
    if world.weather(..3_000).await {
        resume(world, pause).await;
    }
}

fn suits(command: Fault, task: &Task) -> bool {
    match command {
        Fault::Approve | Fault::Reject => task.status == Status::Review,
        Fault::Retry => matches!(task.status, Status::Blocked | Status::Cancelled),
        Fault::Move => true,
        Fault::Strand => task.status != Status::InProgress,
        _ => !task.status.has_ended(),
    }
}
