//! What gets submitted: tasks of every kind, batches, and workflows.

use std::time::Duration;

use dispatch_state::{
    Assignee, BatchItem, Environment, Json, Kind, NewTask, OnLost, StateError, StuckAfter,
    Submitted, TaskId,
};
use dispatcher::DispatchError;
use topology::NewWorkflow;
use topology::definition::{Bundle, Names};

use crate::daemon::Daemon;
use crate::scenario::{AGENTS, GROUP, SIDE_POOL, Scenario, TEAMS};
use crate::witness::Ack;
use crate::world::{State, World};
use crate::{Fault, Path, Promise, durable};

const INNER: &str = "steps: [{ id: inner, run: work }]";
const INNER_MAP: &str = "steps: [{ id: each, map: '[1, 2]', run: work }]";
const TIDY: &str = "steps: [{ id: use, run: work }, { id: down, if: always(), run: work }]";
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
    "steps:
      - { id: use, map: '[1, 2]', on_failure: cancel, workflow: tidy.yaml }
      - { id: down, if: always(), run: work }",
];

#[derive(Clone)]
enum Shape {
    Single,
    Batch(usize),
    Workflow(&'static str),
}

/// What a client was told of its submission.
enum Answer {
    Saved(Submitted),
    /// Nothing of it was saved.
    Refused,
    /// It was refused only when it was sent again.
    Unknown,
}

pub(crate) async fn submit_for_a_while(world: World) {
    let mut longest_gap = 0;
    while world.weather(..=longest_gap).await {
        let submitter = world.clone();
        world.spawn(async move { _ = submit(&submitter, None).await });
        longest_gap += 500;
    }
}

pub(crate) async fn add_child(world: &World, parent: TaskId) -> Option<TaskId> {
    submit(world, Some(parent)).await
}

/// Gives the first task, if it is known to exist.
async fn submit(world: &World, parent: Option<TaskId>) -> Option<TaskId> {
    let (title, is_keyed, has_twin) = {
        let mut state = world.lock();
        let is_stormy = state.is_stormy();
        let Scenario { roots_left, children_left, .. } = &mut state.scenario;
        let left = if parent.is_some() { children_left } else { roots_left };
        *left = left.checked_sub(1).filter(|_| is_stormy)?;
        let is_keyed = state.one_in(3);
        let title = state.fresh_title();
        state.witness.submitting.insert(title.clone());
        (title, is_keyed, is_keyed && parent.is_none())
    };
    // Another client submits something else under the same key, at once or much later.
    let twin = async {
        let longest = if world.lock().chance.bool() { 0 } else { 4_000 };
        world.weather(..=longest).await;
        client(world, &title, parent, is_keyed).await
    };
    let first = client(world, &title, parent, is_keyed);
    let answers = match has_twin {
        true => Vec::from(<[_; 2]>::from(tokio::join!(biased; first, twin))),
        false => vec![first.await],
    };

    let mut state = world.lock();
    state.witness.submitting.remove(&title);
    if answers.iter().all(|answer| matches!(answer, Answer::Refused)) {
        state.see_refusal(title.clone());
    }
    let saved = answers.iter().filter_map(|answer| match answer {
        Answer::Saved(submitted) => Some(*submitted),
        _ => None,
    });
    let saved: Vec<_> = saved.collect();
    if let [one, other] = saved[..] {
        state.took(Path::KeyRepeated);
        if one.created && other.created {
            state.breach(Promise::P3, format_args!("the key of {title} was taken as new twice"));
        }
    }
    saved.first().map(|submitted| submitted.id)
}

/// Makes one submission, and sends it again for as long as its outcome is unknown.
async fn client(world: &World, title: &str, parent: Option<TaskId>, is_keyed: bool) -> Answer {
    let (task, shape) = draw(&mut world.lock(), title, parent);
    let request = |daemon| {
        // A command that is run again has the same key, and a request id of its own.
        let task = match is_keyed {
            true => task.clone().key(title).request_id(world.lock().fresh_title()),
            false => task.clone().request_id(title),
        };
        send(daemon, title, task, shape.clone())
    };
    let (answer, refusal) = match world.call(request).await {
        Some(Err(DispatchError::State(StateError::OutcomeUnknown(_)))) | None => {
            (world.insist(request).await, Answer::Unknown)
        }
        Some(answer) => (answer, Answer::Refused),
    };
    let mut state = world.lock();
    match answer {
        Ok(submitted) => {
            if submitted.count > 1 {
                state.took(Path::Batch);
            }
            state.see_ack(Ack::Submitted(submitted, title.into()));
            return Answer::Saved(submitted);
        }
        Err(DispatchError::State(error)) => state.note(format_args!("{title} is refused: {error}")),
        Err(error) => state.breach(Promise::Sound, format_args!("{title} is refused: {error}")),
    }
    refusal
}

async fn send(
    Daemon { dispatcher, .. }: Daemon,
    title: &str,
    task: NewTask,
    shape: Shape,
) -> Result<Submitted, DispatchError> {
    match shape {
        Shape::Single => dispatcher.submit(task).await,
        Shape::Batch(count) => {
            dispatcher.submit_batch(task, vec![BatchItem::new(title, Json::default()); count]).await
        }
        Shape::Workflow(source) => {
            let files = [
                ("root.yaml", source),
                ("inner.yaml", INNER),
                ("map.yaml", INNER_MAP),
                ("tidy.yaml", TIDY),
            ];
            let bundle = Bundle::from_sources(&files, &Names::new());
            let bundle = bundle.map_err(|problems| DispatchError::Workflow(problems.into()))?;
            dispatcher.submit_workflow(task, NewWorkflow::new(bundle)).await
        }
    }
}

fn draw(state: &mut State, title: &str, parent: Option<TaskId>) -> (NewTask, Shape) {
    let has_a_worktree = state.scenario.has_worktrees && parent.is_none() && !state.one_in(3);
    let (kind, shape) = match state.chance.u8(..if parent.is_some() { 9 } else { 12 }) {
        _ if has_a_worktree => (Kind::Command, Shape::Single),
        // A probe shows little unless other tasks wait behind it.
        _ if state.arms(Fault::UsageLimit, 3) => (Kind::Prompt, Shape::Batch(3)),
        _ if state.scenario.has_handlers && state.one_in(if parent.is_some() { 6 } else { 2 }) => {
            (Kind::Handler, Shape::Single)
        }
        0..3 => (Kind::Command, Shape::Single),
        3..5 => (Kind::Prompt, Shape::Single),
        5..7 => (Kind::External, Shape::Single),
        7 => (Kind::Command, Shape::Batch(state.chance.usize(2..=3))),
        _ => (Kind::Workflow, Shape::Workflow(WORKFLOWS[state.chance.usize(..WORKFLOWS.len())])),
    };
    let task = match kind {
        Kind::Handler => durable::task(title, state.chance.u8(..16)),
        _ => NewTask::new(kind, title),
    };
    let mut task = task
        .environment(Environment::default())
        .retries(state.chance.u32(..=1))
        .review(has_a_worktree || state.one_in(6));
    if has_a_worktree {
        task = task.workspace(Json::default());
    }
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

    let parents_pool = parent.and_then(|it| state.witness.tasks.get(&it)?.pool.clone());
    let is_aside = state.one_in(if parent.is_some() { 3 } else { 4 }) != parents_pool.is_some();
    task = parent.into_iter().fold(task, NewTask::parent);
    let tasks: Vec<_> = state.witness.tasks.keys().copied().collect();
    let dependency = state.chance.choice(tasks).filter(|_| state.one_in(4));
    task = dependency.into_iter().fold(task, NewTask::after);
    (if is_aside { task.pool(SIDE_POOL) } else { task }, shape)
}
