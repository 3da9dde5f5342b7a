//! A person who gives commands, sensible or not, and remembers which were acknowledged.

use dispatch_state::{Kind, Limit, NewTask, Pause, StateError, Status, Task, TaskId, View};
use dispatcher::DispatchError;

use crate::scenario::{AGENTS, GROUP};
use crate::witness::{Ack, Order};
use crate::world::World;
use crate::{Fault, Path, edits, workload};

const COMMANDS: &[Fault] = &[
    Fault::Cancel,
    Fault::Retry,
    Fault::Move,
    Fault::Strand,
    Fault::Pause,
    Fault::Prioritise,
    Fault::Edit,
    Fault::Edit,
    Fault::Approve,
    Fault::Reject,
    Fault::Answer,
    Fault::AddChild,
    Fault::Merge,
    Fault::Merge,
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

/// Gives a command to tasks in review as they come to suit it, since [`meddle`] comes too seldom to meet one.
pub(crate) async fn attend(world: World, command: Fault, longest_gap: u64) {
    while world.weather(..longest_gap).await {
        let ready = {
            let state = world.lock();
            let mut tasks = state.witness.tasks.values();
            tasks.find(|it| it.status == Status::Review && suits(command, it)).map(|it| it.id)
        };
        if let Some(task) = ready {
            give(&world, command, task).await;
        }
    }
}

/// A task to give this command for, usually one that it makes sense for.
pub(crate) fn target(world: &World, command: Fault) -> Option<TaskId> {
    let mut state = world.lock();
    let is_blind = state.one_in(5);
    let tasks = state.witness.tasks.values().filter(|task| is_blind || suits(command, task));
    let workflows = tasks.clone().filter(|task| task.kind == Kind::Workflow);
    let workflows: Vec<_> = workflows.map(|task| task.id).collect();
    let tasks: Vec<_> = tasks.map(|task| task.id).collect();
    // Nothing else strands a workflow.
    if command == Fault::Strand && !workflows.is_empty() && state.chance.bool() {
        return state.chance.choice(workflows);
    }
    state.chance.choice(tasks)
}

/// Gives one of the [`COMMANDS`]. It counts as a fault if it comes in the storm, and is carried out.
pub(crate) async fn give(world: &World, command: Fault, task: TaskId) {
    let is_stormy = world.lock().is_stormy();
    world.lock().note(format_args!("operator: {command:?} task {task}"));
    let was_carried_out = match command {
        Fault::Pause => pause_for_a_while(world).await,
        Fault::AddChild => workload::add_child(world, task).await.is_some(),
        Fault::Edit => edit(world, task).await,
        _ => steer(world, command, task).await,
    };
    if is_stormy && was_carried_out {
        world.lock().struck(command);
    }
}

pub(crate) async fn resume(world: &World, pause: Pause) {
    let (since, order) = {
        let state = world.lock();
        let account = match &pause {
            Pause::Agent(agent) => Some(state.scenario.account_of(agent).into()),
            _ => None,
        };
        (state.witness.history.len(), Order::Resume(pause.clone(), account))
    };
    let resumed = world.call(async |daemon| {
        world.lock().see_order(order.clone());
        daemon.dispatcher.resume(pause).await
    });
    if let Some(Ok(is_news)) = resumed.await {
        let mut state = world.lock();
        state.see_order_answered(&order);
        if is_news {
            state.see_ack(Ack::Event(since, order));
        }
    }
}

async fn steer(world: &World, command: Fault, task: TaskId) -> bool {
    let (since, was_cancelled, status, priority) = {
        let mut state = world.lock();
        let any = Status::ALL[state.chance.usize(..Status::ALL.len())];
        let status = if command == Fault::Strand { Status::InProgress } else { any };
        let was_cancelled = (state.witness.tasks.get(&task))
            .is_some_and(|task| task.status == Status::Cancelled || task.is_tearing_down());
        (state.witness.history.len(), was_cancelled, status, state.chance.i32(-1..=1))
    };
    let order = match command {
        Fault::Cancel => Some(Order::Cancel(task)),
        Fault::Retry => Some(Order::Retry(task)),
        Fault::Move | Fault::Strand => Some(Order::Move(task, status)),
        // A task that is done goes back to review for its merge.
        Fault::Merge => Some(Order::Move(task, Status::Review)),
        _ => None,
    };
    let answer = world.call(async |daemon| {
        order.iter().for_each(|order| world.lock().see_order(order.clone()));
        let dispatcher = daemon.dispatcher;
        let row = match command {
            Fault::Cancel => {
                let changed = dispatcher.cancel(task).await?.changed;
                let is_news = !changed.is_empty() && !was_cancelled;
                return Ok(is_news.then_some(Ack::Event(since, Order::Cancel(task))));
            }
            Fault::Retry => {
                let changed = dispatcher.retry(task).await?.changed;
                return Ok(changed.first().map(|_| Ack::Event(since, Order::Retry(task))));
            }
            Fault::Move | Fault::Strand => dispatcher.move_to(task, status).await?,
            Fault::Merge => {
                let merge = NewTask::new(Kind::Command, "merge").limit(Limit::lock("repository"));
                dispatcher
                    .write(move |txn| txn.merge(task, merge).and_then(|_| txn.task(task)))
                    .await?
            }
            Fault::Approve => dispatcher.approve(task).await?,
            Fault::Answer => dispatcher.answer(task, format!("after event {since}")).await?,
            Fault::Reject => dispatcher.reject(task, "not like that").await?,
            _ => dispatcher.set_priority(task, priority).await?,
        };
        Ok(Some(Ack::Row(row.id, row.version)))
    });
    let answer = match answer.await {
        None | Some(Err(DispatchError::State(StateError::OutcomeUnknown(_)))) => return false,
        Some(answer) => answer,
    };
    let mut state = world.lock();
    order.iter().for_each(|order| state.see_order_answered(order));
    answer.ok().flatten().map(|ack| state.see_ack(ack)).is_some()
}

async fn edit(world: &World, task: TaskId) -> bool {
    if !world.lock().witness.tasks.get(&task).is_some_and(edits::suits) {
        return false;
    }
    let edition = world.lock().chance.u64(..1_000);
    let answer =
        world.call(async |daemon| edits::edit(&daemon.dispatcher, task, edition).await).await;
    if let Some(Ok(false)) = answer {
        world.lock().took(Path::EditRefused);
    }
    matches!(answer, Some(Ok(true)))
}

async fn pause_for_a_while(world: &World) -> bool {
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
    let is_news = matches!(paused, Some(Ok(true)));
    if is_news {
        world.lock().see_ack(Ack::Event(since, Order::Pause(pause.clone())));
    }
    if world.weather(..3_000).await {
        resume(world, pause).await;
    }
    is_news
}

fn suits(command: Fault, task: &Task) -> bool {
    match command {
        Fault::Approve | Fault::Reject => task.status == Status::Review,
        Fault::Answer => task.status == Status::Review && task.is_question,
        Fault::Retry => matches!(task.status, Status::Blocked | Status::Cancelled),
        Fault::Edit => edits::suits(task),
        Fault::Merge => task.workspace() == Some(task.id) && task.can_be_merged(),
        Fault::Move => true,
        Fault::Strand => task.status != Status::InProgress,
        _ => !task.status.has_ended(),
    }
}
