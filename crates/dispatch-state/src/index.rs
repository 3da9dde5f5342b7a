//! The index entries of a row, as a pure function of that row.
//!
//! A write removes the old row's entries and adds the new row's, and an audit recomputes them all.
//! So no rule touches an index by hand, except to drop the timer or alarm of an unreadable row.

use crate::model::task::Hold;
use crate::schema::Table;
use crate::store::key::Key;
use crate::{Assignee, Event, Kind, Lane, Pause, Run, Status, Step, Task, TaskId};

pub(crate) type Entries = Vec<(Table, Key)>;

/// The tables whose entries all come from [`of_task`] and [`of_run`].
pub(crate) const DERIVED: &[Table] = &[
    Table::ByStatus,
    Table::ByGroup,
    Table::Children,
    Table::Steps,
    Table::Ready,
    Table::Picks,
    Table::Held,
    Table::Timers,
    Table::LiveRuns,
    Table::FencedRuns,
    Table::Slots,
    Table::AgentRuns,
    Table::Holders,
    Table::Needs,
    Table::Alarms,
    Table::Unique,
];

pub(crate) fn of_task(task: &Task) -> Entries {
    let status = task.status as u8;
    let mut entries = Entries::with_capacity(4);
    let mut add =
        |(table, prefix): (Table, Key)| entries.push((table, prefix.number(task.id.get())));
    add((Table::ByStatus, Key::new().tag(status)));
    if let Some(group) = &task.group {
        add((Table::ByGroup, Key::new().name(group).tag(status)));
    }
    if let Some(parent) = task.parent {
        add((Table::Children, Key::of(parent.get()).tag(status)));
        if let Some(step) = &task.step {
            add((Table::Steps, step_key(parent, step)));
        }
    }
    if let Some(number) = task.environment.filter(|_| task.is_sealed)
        && let Some(from) = task.needs_environment_from()
    {
        add((Table::Needs, Key::of(number).number(from)));
    }
    if let Some(key) = task.unique.as_ref().filter(|_| !task.status.has_ended()) {
        add((Table::Unique, Key::new().name(key)));
    }
    let queue = queue(task);
    if let (Some((Table::Ready, _)), Some(agent), Some(_)) =
        (&queue, &task.agent, &task.pick_reason)
    {
        add((Table::Picks, Key::new().name(agent)));
    }
    queue.into_iter().for_each(add);
    if task.holds_limits_itself() {
        entries.extend(task.held_keys().map(|key| holder(key, 0, task.id)));
    }
    entries
}

pub(crate) fn of_run(run: &Run) -> Entries {
    if run.dead { Entries::new() } else { of_live_run(run) }
}

/// The entries that a run has, or had, until its death.
pub(crate) fn of_live_run(run: &Run) -> Entries {
    let mut entries = Entries::with_capacity(4);
    let mut add = |table, prefix: Key| entries.push((table, prefix.number(run.id.get())));
    add(Table::LiveRuns, Key::new());
    if run.end.is_some() {
        add(Table::FencedRuns, Key::new());
    }
    for slot in run.slots() {
        add(Table::Slots, slot_key(run.pool.as_deref(), slot));
    }
    if let Some(agent) = &run.agent {
        add(Table::AgentRuns, Key::new().name(agent));
    }
    let own = run.limits.iter().map(|key| (key, run.task));
    let above = run.limits_above.iter().map(|(key, workflow)| (key, *workflow));
    entries.extend(own.chain(above).map(|(key, task)| holder(key, run.id.get(), task)));
    entries
}

/// The entry that lists an event in its task's history.
pub(crate) fn of_event(event: &Event) -> Option<(Table, Key)> {
    event.task.map(|task| (Table::EventsByTask, Key::of(task.get()).number(event.id.get())))
}

/// The tallies that count a task, besides the one of all tasks.
pub(crate) fn tallies_of(task: &Task) -> impl Iterator<Item = Key> + use<> {
    task.group.as_deref().map(group_key).into_iter().chain(task.parent.map(task_key))
}

/// The key of a group's tally, and of the tasks that its pause holds.
pub(crate) fn group_key(group: &str) -> Key {
    Key::new().tag(0).name(group)
}

/// What the keys of all groups that begin with this text have in common.
pub(crate) fn group_keys(start: &str) -> Key {
    Key::new().tag(0).start_of_name(start)
}

/// The key of a parent's tally, and of the tasks that are held until this one is done.
pub(crate) fn task_key(task: TaskId) -> Key {
    Key::new().tag(1).number(task.get())
}

/// The key of the tasks that an agent's pause holds.
pub(crate) fn agent_key(agent: &str) -> Key {
    Key::new().tag(2).name(agent)
}

pub(crate) fn turn_key(workflow: TaskId) -> Key {
    Key::new().tag(3).number(workflow.get())
}

pub(crate) fn limit_key(key: &str) -> Key {
    Key::new().tag(4).name(key)
}

/// Where the tasks of one lane, and with one possible lender, wait for a limit.
pub(crate) fn limit_lane_key(key: &str, lender: Option<TaskId>, lane: &Lane) -> Key {
    let family = limit_key(key).number(lender.map_or(0, TaskId::get));
    Key::from(&[&family[..], &lane_key(lane)[..]].concat()[..])
}

pub(crate) fn runtime_key(kind: Kind) -> Key {
    Key::new().tag(5).tag(kind as u8)
}

/// Where the tasks of a group wait for it to have fewer blocked tasks than this.
pub(crate) fn failures_key(group: &str, failures: u64) -> Key {
    Key::new().tag(6).name(group).number(failures)
}

pub(crate) fn step_key(parent: TaskId, step: &Step) -> Key {
    let item = step.item.map_or(0, |item| u64::from(item) + 1);
    Key::of(parent.get()).name(&step.name).number(item)
}

pub(crate) fn pool_key(pool: Option<&str>) -> Key {
    Key::new().name(pool.unwrap_or_default())
}

pub(crate) fn slot_key(pool: Option<&str>, slot: u32) -> Key {
    pool_key(pool).number(slot.into())
}

pub(crate) fn pause_key(pause: &Pause) -> Key {
    match pause {
        Pause::All => Key::new().tag(0),
        Pause::Group(group) => Key::new().tag(1).name(group),
        Pause::Agent(agent) => Key::new().tag(2).name(agent),
    }
}

pub(crate) fn lane_key(lane: &Lane) -> Key {
    match lane {
        Lane::Coordinator => Key::new().tag(0),
        Lane::External => Key::new().tag(1),
        Lane::Pool { pool, assignee } => {
            let key = Key::new().tag(2).name(pool.as_deref().unwrap_or_default());
            match assignee {
                None => key.tag(0),
                Some(Assignee::Agent(agent)) => key.tag(1).name(agent),
                Some(Assignee::Team(team)) => key.tag(2).name(team),
            }
        }
    }
}

/// The lane of an entry in [`Table::Ready`].
pub(crate) fn lane_of(key: &Key) -> Option<Lane> {
    let mut parts = key.parts();
    Some(match parts.tag()? {
        0 => Lane::Coordinator,
        1 => Lane::External,
        _ => Lane::Pool {
            pool: Some(parts.name()?).filter(|pool| !pool.is_empty()),
            assignee: match parts.tag()? {
                0 => None,
                1 => Some(Assignee::Agent(parts.name()?)),
                _ => Some(Assignee::Team(parts.name()?)),
            },
        },
    })
}

fn holder(key: &str, run: u64, task: TaskId) -> (Table, Key) {
    (Table::Holders, Key::new().name(key).number(run).number(task.get()))
}

/// Orders the tasks of a lane, before their ids do.
pub(crate) fn rank(task: &Task) -> u64 {
    u64::from(i32::MAX.abs_diff(task.priority)) << 32 | u64::from(task.failed_trials)
}

/// Returns the one queue that a task waits in, if any. Whatever frees the task looks there.
fn queue(task: &Task) -> Option<(Table, Key)> {
    if let Some(timer) = task.timer {
        return Some((Table::Timers, Key::of(timer.as_millis())));
    }
    if task.status != Status::Todo || task.live_run.is_some() {
        return None;
    }
    if let Some(alarm) = task.alarm() {
        return Some((Table::Alarms, Key::of(alarm.as_millis())));
    }
    if task.is_asleep() {
        return None;
    }
    let rank = rank(task);
    Some(match task.hold {
        Some(Hold::Dependency(dependency)) => (Table::Held, task_key(dependency)),
        Some(Hold::Turn(workflow)) => (Table::Held, turn_key(workflow)),
        Some(Hold::PausedGroup) => {
            (Table::Held, group_key(task.group.as_deref().unwrap_or_default()))
        }
        Some(Hold::PausedAgent) => {
            (Table::Held, agent_key(task.agent.as_deref().unwrap_or_default()))
        }
        Some(Hold::Failures) => {
            (Table::Held, failures_key(task.group.as_ref()?, task.policy.max_failures?.into()))
        }
        Some(Hold::NoRuntime) => (Table::Held, runtime_key(task.kind)),
        Some(Hold::Limit(place, lender)) => {
            let limit = task.policy.limits.get(place)?;
            (Table::Held, limit_lane_key(&limit.key, lender, &task.lane()).number(rank))
        }
        None => (Table::Ready, lane_key(&task.lane()).number(rank)),
    })
}
