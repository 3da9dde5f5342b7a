//! What gets submitted: tasks of every kind, batches, and workflows.

use std::time::Duration;

use dispatch_state::{
    Assignee, BatchItem, Environment, Json, Kind, NewTask, OnLost, StateError, StuckAfter, TaskId,
};
use dispatcher::DispatchError;
use topology::NewWorkflow;
use topology::definition::{Bundle, Names};

use crate::daemon::Daemon;
use crate::scenario::{AGENTS, GROUP, SIDE_POOL, Scenario, TEAMS};
use crate::witness::Ack;
use crate::world::{State, World};
use crate::{Path, Promise};

const INNER: &str = "steps: [{ id: inner, run: work }]";
const INNER_MAP: &str = "steps: [{ id: each, map: '[1, 2]', run: work }]";
const WORKFLOWS: &[&str] = &[
    "steps: [{ id: first, run: work, retries: 1 }, { id: nest, workflow: inner.yaml }]",
    "steps: [{ id: left, run: work }, { id: right, needs: [], agent: 'team:asked', prompt: work }]",
    "steps: [{ id: each, map: '[1, 2, 3]', max_parallel: 2, on_failure: continue, run: work }]",
    "steps: [{ id: each, map: '[1, 2]', on_failure: cancel, workflow: inner.yaml }]",
    "steps: [{ id: outer, map: '[1]', workflow: map.yaml }, { id: none, map: '[]', run: work }]",
    "steps: [{ id: ask, gate: Go }, { id: never, if: 'false', run: work }, { id: last, run: work }]",
    "steps:
      - { id: draft, workflow: inner.yaml }
      - { id: ask, gate: Good, on_reject: { goto: draft, max: 2 } }",
    "steps:
      - { id: draft, run: work }
      - { id: beside, agent: 'team:least-busy', prompt: work }
      - { id: ask, needs: [draft], gate: Good, on_reject: { goto: draft, max: 1 } }",
];

#[derive(Clone)]
enum Shape {
    Single,
    Batch(usize),
    Workflow(&'static str),
}

pub(crate) async fn submit_for_a_while(world: World) {
    let mut longest_gap = 0;
    while world.weather(..=longest_gap).await {
        let submitter = world.clone();
        world.spawn(async move { _ = submit(&submitter, None).await });
        longest_gap += 1_000;
    }
}

pub(crate) async fn add_child(world: &World, parent: TaskId) -> Option<TaskId> {
    submit(world, Some(parent)).await
}

/// Gives the first task, if it is known to exist.
async fn submit(world: &World, parent: Option<TaskId>) -> Option<TaskId> {
    let (title, task, shape) = {
        let mut state = world.lock();
        let is_stormy = state.is_stormy();
        let Scenario { roots_left, children_left, .. } = &mut state.scenario;
        let left = if parent.is_some() { children_left } else { roots_left };
        *left = left.checked_sub(1).filter(|_| is_stormy)?;
        let title = state.fresh_title();
        let (task, shape) = draw(&mut state, &title, parent);
        (title, task, shape)
    };
    let request = |daemon| send(daemon, &title, task.clone(), shape.clone());
    let answer = match world.call(request).await {
        Some(Err(DispatchError::State(StateError::OutcomeUnknown(_)))) | None => {
            world.insist(request).await
        }
        Some(answer) => {
            if matches!(answer, Err(DispatchError::State(_))) {
                world.lock().see_refusal(title.clone());
            }
            answer
        }
    };
    let mut state = world.lock();
    match answer {
        Ok(submitted) => {
            if submitted.count > 1 {
                state.took(Path::Batch);
            }
            state.see_ack(Ack::Submitted(submitted, title));
            return Some(submitted.id);
        }
        Err(DispatchError::State(error)) => state.note(format_args!("{title} is refused: {error}")),
        Err(error) => state.breach(Promise::Sound, format_args!("{title} is refused: {error}")),
    }
    None
}

async fn send(
    Daemon { dispatcher, .. }: Daemon,
    title: &str,
    task: NewTask,
    shape: Shape,
) -> Result<dispatch_state::Submitted, DispatchError> {
    match shape {
        Shape::Single => dispatcher.submit(task).await,
        Shape::Batch(count) => {
            dispatcher.submit_batch(task, vec![BatchItem::new(title, Json::default()); count]).await
        }
        Shape::Workflow(source) => {
            let files = [("root.yaml", source), ("inner.yaml", INNER), ("map.yaml", INNER_MAP)];
            let bundle = Bundle::from_sources(&files, &Names::new());
            let bundle = bundle.map_err(|problems| DispatchError::Workflow(problems.into()))?;
            dispatcher.submit_workflow(task, NewWorkflow::new(bundle)).await
        }
    }
}

fn draw(state: &mut State, title: &str, parent: Option<TaskId>) -> (NewTask, Shape) {
    let (kind, shape) = match state.chance.u8(..if parent.is_some() { 9 } else { 12 }) {
        0..3 => (Kind::Command, Shape::Single),
        3..5 => (Kind::Prompt, Shape::Single),
        5..7 => (Kind::External, Shape::Single),
        7 => (Kind::Command, Shape::Batch(state.chance.usize(2..=3))),
        _ => (Kind::Workflow, Shape::Workflow(WORKFLOWS[state.chance.usize(..WORKFLOWS.len())])),
    };
    let mut task = NewTask::new(kind, title)
        .request_id(title)
        .environment(Environment::default())
        .retries(state.chance.u32(..=1))
        .review(state.one_in(6));
    if kind == Kind::Prompt {
        task = task.assignee(match state.chance.usize(..=TEAMS.len() + 1) {
            0 => Assignee::Agent(AGENTS[0].into()),
            team => Assignee::Team(TEAMS[(team - 1).min(TEAMS.len() - 1)].into()),
        });
    }
    task = match state.chance.u8(..10) {
        0 => task.stuck_after(StuckAfter::Off),
        1 => task.stuck_after(StuckAfter::After(Duration::from_millis(1_500))),
        2 => task.timeout(state.span(200..4_000)),
        3 | 4 => task.on_lost(OnLost::Block),
        5 => task.group(GROUP),
        _ => task,
    };

    // A slot is lent only within its pool, and only to descendants. So a child stays in its
    // parent's pool and waits for no stranger, or parents could hold every slot for ever.
    if let Some(parent) = parent {
        let pool = state.witness.tasks.get(&parent).and_then(|parent| parent.pool.clone());
        return (pool.into_iter().fold(task.parent(parent), NewTask::pool), shape);
    }
    let tasks: Vec<_> = state.witness.tasks.keys().copied().collect();
    let dependency = state.chance.choice(tasks).filter(|_| state.one_in(4));
    task = dependency.into_iter().fold(task, NewTask::after);
    (if state.one_in(6) { task.pool(SIDE_POOL) } else { task }, shape)
}
