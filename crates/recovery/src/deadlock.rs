//! Finding waits that can never end, as cycles in the graph of what waits for what.
//!
//! A task is *stuck* if it needs any one task that is stuck, or needs one of several slots and all
//! their holders are. Start by taking every task for stuck, and acquit those for which that is not
//! so. What is left leads into a cycle.

use std::collections::btree_map::{BTreeMap, Entry};

use dispatch_state::{Filter, Refusal, RunId, StateError, Status, Task, TaskId, View, Wake};

use crate::Policy;

/// How many tasks one search reads. Those beyond count as moving.
const MAX_VISITED: usize = 1024;
/// How many of the tasks that one task needs are followed.
const MAX_FOLLOWED: usize = 64;

/// What must move before a task can.
enum Needs {
    All(Vec<TaskId>),
    AnyOf(Vec<TaskId>),
}

const NOTHING: Needs = Needs::All(Vec::new());

/// Returns the cycle that a waiting run's task is in, starting with that task. A task that only
/// waits behind another waiter's cycle has none, so that one incident is not told of many times.
pub(crate) fn cycle_of(
    view: &impl View,
    start: TaskId,
    policy: &Policy,
) -> Result<Option<Vec<TaskId>>, StateError> {
    let (mut stuck, mut pending) = (BTreeMap::new(), vec![start]);
    while let Some(id) = pending.pop().filter(|_| stuck.len() < MAX_VISITED) {
        if let Entry::Vacant(place) = stuck.entry(id) {
            let needs =
                view.task_if_kept(id)?.map_or(Ok(NOTHING), |it| needs_of(view, &it, policy))?;
            pending.extend(needs.tasks());
            place.insert(needs);
        }
    }
    loop {
        let is_moving = |needs: &Needs| match needs {
            Needs::All(tasks) => !tasks.iter().any(|task| stuck.contains_key(task)),
            Needs::AnyOf(tasks) => {
                tasks.is_empty() || !tasks.iter().all(|it| stuck.contains_key(it))
            }
        };
        let moving: Vec<_> = stuck.iter().filter(|it| is_moving(it.1)).map(|it| *it.0).collect();
        if moving.is_empty() {
            break;
        }
        moving.iter().for_each(|task| _ = stuck.remove(task));
    }

    let mut path = vec![start];
    while let Some(needs) = path.last().and_then(|last| stuck.get(last)) {
        let Some(&next) = needs.tasks().iter().find(|task| stuck.contains_key(task)) else { break };
        if let Some(place) = path.iter().position(|task| *task == next) {
            let has_a_run = |task: &TaskId| view.task(*task).is_ok_and(|it| it.live_run.is_some());
            return Ok((place == 0 || !path[place..].iter().any(has_a_run)).then_some(path));
        }
        path.push(next);
    }
    Ok(None)
}

impl Needs {
    fn tasks(&self) -> &[TaskId] {
        let (Self::All(tasks) | Self::AnyOf(tasks)) = self;
        &tasks[..tasks.len().min(if matches!(self, Self::All(_)) {
            MAX_FOLLOWED
        } else {
            usize::MAX
        })]
    }
}

fn needs_of(view: &impl View, task: &Task, policy: &Policy) -> Result<Needs, StateError> {
    let children = |parent, statuses: &[Status]| {
        view.task_ids(&Filter::new().parent(parent).statuses(statuses).limit(MAX_FOLLOWED))
    };
    let tasks_of = |runs: Vec<RunId>| -> Result<Vec<_>, StateError> {
        runs.into_iter().map(|run| Ok(view.run(run)?.task)).collect()
    };
    Ok(match (task.status, task.live_run) {
        (Status::InProgress, Some(run)) if view.run(run)?.end.is_none() => {
            Needs::All(view.awaited_by(run)?.unwrap_or_default())
        }
        (Status::InProgress, None) => {
            Needs::All(children(task.id, &[Status::Todo, Status::InProgress])?)
        }
        (Status::Todo, None) => match view.obstacle(task)? {
            Some(Refusal::DependencyUnmet { dependency, .. }) => {
                let is_unmet =
                    |other: &TaskId| view.task(*other).is_ok_and(|it| !task.can_follow(&it));
                let others = task.after.iter().copied().filter(|it| *it != dependency);
                Needs::All([dependency].into_iter().chain(others.filter(is_unmet)).collect())
            }
            Some(Refusal::AwaitsTurn { workflow, .. })
                if view.task(workflow)?.status != Status::InProgress =>
            {
                Needs::All(vec![workflow])
            }
            Some(Refusal::AwaitsTurn { workflow, .. }) => {
                Needs::AnyOf(children(workflow, &[Status::InProgress, Status::Review])?)
            }
            Some(Refusal::Suspended(_)) => {
                let children = task.suspension.as_deref().and_then(Wake::only_children);
                children.map_or(NOTHING, |children| Needs::AnyOf(children.to_vec()))
            }
            Some(Refusal::LimitReached { key, .. }) => Needs::AnyOf(view.holders(&key)?),
            Some(_) => NOTHING,
            None => match tasks_of(slot_holders(view, task, policy)?)? {
                holders if holders.is_empty() => Needs::AnyOf(memory_holders(view, task, policy)?),
                holders => Needs::AnyOf(holders),
            },
        },
        _ => NOTHING,
    })
}

/// The runs that keep a ready task from its slots. There are none if enough are free or can be lent to it,
/// and none in the default pool, where a run that waits gives up its slot.
fn slot_holders(view: &impl View, task: &Task, policy: &Policy) -> Result<Vec<RunId>, StateError> {
    let takes_a_slot = matches!(task.lane(), dispatch_state::Lane::Pool { .. });
    let size =
        task.pool.as_ref().filter(|_| takes_a_slot).and_then(|pool| policy.pool_sizes.get(pool));
    let Some(size) = size else { return Ok(Vec::new()) };
    // A slot that was lent is its latest run's.
    let holders: Vec<_> =
        BTreeMap::from_iter(view.slots(task.pool.as_deref())?).into_values().collect();
    let mut others = Vec::new();
    for holder in holders {
        if !view.descends_from(task.id, view.run(holder)?.task)? {
            others.push(holder);
        }
    }
    Ok(if others.len() + task.slots() as usize <= *size as usize { Vec::new() } else { others })
}

/// The tasks that keep a ready task from its share of memory. There are none if enough is free.
fn memory_holders(
    view: &impl View,
    task: &Task,
    policy: &Policy,
) -> Result<Vec<TaskId>, StateError> {
    let Some((needs, budget)) = task.policy.memory.zip(policy.memory) else {
        return Ok(Vec::new());
    };
    let (holders, shares): (Vec<_>, Vec<_>) = view.memory_shares(task.id)?.into_iter().unzip();
    Ok(if shares.into_iter().fold(needs, u64::saturating_add) <= budget {
        Vec::new()
    } else {
        holders
    })
}
