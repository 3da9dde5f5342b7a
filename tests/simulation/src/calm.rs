//! P6. Once the faults have stopped, every open task must be running, or wait for a cause that is
//! true, or be settled within two ticks of its threshold. An operator sees to whatever needs a
//! person, so that what waited behind it is put to the test too.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dispatch_state::testing::TRIAL_TIME;
use dispatch_state::{Kind, Pause, Status, Task, TaskId, Version, View};
use dispatcher::Cause;
use tokio::time::sleep;

use crate::link::LONGEST_GRACE;
use crate::scenario::{AGENTS, TICK};
use crate::world::{State, World};
use crate::{Fault, Promise, durable, operator, upkeep};

const SWEEP_EVERY: Duration = Duration::from_millis(500);
/// Tokio rounds each timer up to a millisecond, and a recovery takes several.
const ROUNDING: Duration = Duration::from_millis(50);
/// How long recovery lets a run go on after its own report.
const WIND_DOWN: Duration = Duration::from_secs(10);
/// Far longer than any workload here needs, even if each account's probe waits for a parked child.
const AT_REST_WITHIN: Duration =
    Duration::from_secs(300).saturating_add(TRIAL_TIME.saturating_mul(2));
/// The operator resumes an account that is parked for longer, as after the clock has jumped back.
const LONGEST_PARK: Duration = Duration::from_secs(40);

/// What should become of a task that has some cause.
enum Prospect {
    /// It may stay so for ever.
    Rests,
    /// It waits for other work, which has a limit of its own.
    Follows,
    ChangesWithin(Duration),
    Needs(Fault),
}

/// A task stands still for as long as none of this changes.
type Standing = (Version, &'static str, Option<Duration>);

#[derive(Default)]
struct Sweeper {
    standings: BTreeMap<TaskId, (Standing, Duration)>,
    given: BTreeSet<(TaskId, Fault)>,
}

pub(crate) async fn see_everything_settle(world: World) {
    let storm = world.lock().scenario.storm;
    sleep(storm + ROUNDING).await;
    world.lock().note("the faults have stopped");
    let mut sweeper = Sweeper::default();
    loop {
        let moving = sweeper.sweep(&world).await;
        {
            let mut state = world.lock();
            if moving.is_empty() {
                return state.see_the_end();
            }
            if state.now() > storm + AT_REST_WITHIN {
                return state
                    .breach(Promise::P6, format_args!("never at rest: {}", moving.join("; ")));
            }
        }
        sleep(SWEEP_EVERY).await;
    }
}

impl Sweeper {
    /// Tells of all that is not at rest.
    async fn sweep(&mut self, world: &World) -> Vec<String> {
        let (mut moving, mut resting) = (Vec::new(), Vec::new());
        if !upkeep::remove_the_schedule(world).await {
            moving.push("there is a schedule".into());
        }
        let pauses =
            world.call(async |daemon| Ok(daemon.dispatcher.state().snapshot()?.pauses()?));
        for pause in pauses.await.and_then(Result::ok).unwrap_or_default() {
            operator::resume(world, pause).await;
        }
        let (commits, open): (_, Vec<_>) = {
            let state = world.lock();
            let open = state.witness.tasks.values().filter(|task| !task.status.has_ended());
            (state.disk.syncs(), open.map(|task| task.id).collect())
        };
        for task in open {
            match world.call(async |daemon| daemon.dispatcher.why(task).await).await {
                Some(Ok(cause)) if self.is_at_rest(world, task, &cause).await => {
                    resting.push((task, cause))
                }
                cause => moving.push(format!("task {task}: {cause:?}")),
            }
        }
        let state = world.lock();
        moving.extend(
            state.witness.undead_processes().iter().map(|run| format!("run {run} is not dead")),
        );
        let is_busy = state.daemon.as_ref().is_none_or(|it| it.dispatcher.state().queued() > 0);
        if is_busy || !state.witness.is_current || state.disk.syncs() != commits {
            moving.push("the ledger is busy or closed".into());
        }
        if !moving.is_empty() {
            moving
                .extend(resting.iter().map(|(task, cause)| format!("task {task} rests: {cause}")));
        }
        moving
    }

    async fn is_at_rest(&mut self, world: &World, id: TaskId, cause: &Cause) -> bool {
        if let Cause::Parked { park, now, .. } = cause
            && park.wait(*now) > LONGEST_PARK
        {
            let agent = AGENTS.into_iter().find(|it| *it == park.account).unwrap_or(AGENTS[0]);
            let resumer = world.clone();
            world
                .spawn(async move { operator::resume(&resumer, Pause::Agent(agent.into())).await });
        }
        if let Cause::Suspended { wake, .. } = cause
            && !wake.signals.is_empty()
        {
            let sender = world.clone();
            world.spawn(async move { durable::signal(&sender, id).await });
        }
        let command = {
            let mut state = world.lock();
            let Some(task) = state.witness.tasks.get(&id).cloned() else { return false };
            if !state.witness.is_current {
                return false;
            }
            if !state.is_true_of(&task, cause) {
                state
                    .breach(Promise::P6, format_args!("of task {id} it is not true that: {cause}"));
                return false;
            }
            if let Cause::OverBudget(_) = cause {
                state.wait_out_the_budget();
                // All that waited for the budget now queues afresh.
                self.standings.clear();
                return false;
            }
            let still_for = self.still_for(&state, &task, cause);
            match prospect(&state, &task, cause) {
                Prospect::Rests => return true,
                Prospect::ChangesWithin(limit) if still_for > limit + ROUNDING => {
                    state
                        .breach(Promise::P6, format_args!("for {still_for:?}, task {id}: {cause}"));
                    return false;
                }
                Prospect::ChangesWithin(_) => return false,
                // Time behind a full pool does not count against it once a slot is free.
                Prospect::Follows => {
                    self.standings.remove(&id);
                    return false;
                }
                Prospect::Needs(command) => command,
            }
        };
        // What fails again after a retry is meant to, and a task with open children cannot be approved.
        if !self.given.insert((id, command)) && !matches!(command, Fault::Cancel | Fault::Answer) {
            return true;
        }
        operator::give(world, command, id).await;
        false
    }

    fn still_for(&mut self, state: &State, task: &Task, cause: &Cause) -> Duration {
        let now = state.now();
        // Recovery must wait for a run that really works. For a live descendant it must at least alert.
        let is_spared = task.live_run.is_none() && state.witness.has_undead_descendant(task.id);
        let sign = task.live_run.map(|run| state.witness.last_sign(run, now));
        let standing = (task.version, cause.name(), if is_spared { Some(now) } else { sign });
        let (before, since) = self.standings.entry(task.id).or_insert((standing, now));
        if *before != standing {
            (*before, *since) = (standing, now);
        }
        now - *since
    }
}

/// The cause is known to be true.
fn prospect(state: &State, task: &Task, cause: &Cause) -> Prospect {
    let status = |task| state.witness.tasks.get(task).map(|task| task.status);
    let threshold = state.threshold(task);
    match cause {
        Cause::Running { run, .. } if state.witness.has_reported(*run) => Prospect::ChangesWithin(
            threshold.map_or(WIND_DOWN, |limit| limit.min(WIND_DOWN)) + LONGEST_GRACE + 2 * TICK,
        ),
        Cause::Running { .. } if task.kind == Kind::Handler => Prospect::ChangesWithin(2 * TICK),
        Cause::Running { run, .. } if threshold.is_none() => {
            let quiet = state.now() - state.witness.last_sign(*run, state.now());
            if quiet > TICK { Prospect::Needs(Fault::Cancel) } else { Prospect::Follows }
        }
        Cause::Stranded { left: None, .. } | Cause::Alert(_) => Prospect::Needs(Fault::Cancel),
        Cause::Running { .. } | Cause::Stranded { .. } => {
            Prospect::ChangesWithin(threshold.unwrap_or_default() + 2 * TICK)
        }
        // Only a rejection rewinds a workflow. The gate that comes after it is approved.
        Cause::Review if task.kind == Kind::Gate && !state.witness.has_seen_rejection() => {
            Prospect::Needs(Fault::Reject)
        }
        Cause::Question => Prospect::Needs(Fault::Answer),
        // The clock has jumped back.
        Cause::Suspended { wake, now, .. }
            if wake.at.is_some_and(|at| at.since(*now) > LONGEST_PARK) =>
        {
            Prospect::Needs(Fault::Cancel)
        }
        Cause::Suspended { wake, now, .. } if wake.at.is_some_and(|at| at > *now) => {
            Prospect::Follows
        }
        Cause::Suspended { wake, .. } if wake.at.is_none() && wake.signals.is_empty() => {
            Prospect::Rests
        }
        Cause::Review => Prospect::Needs(Fault::Approve),
        Cause::Blocked(_) => Prospect::Needs(Fault::Retry),
        Cause::Stopping(_) => Prospect::ChangesWithin(WIND_DOWN + LONGEST_GRACE + 2 * TICK),
        Cause::Dependency { .. } | Cause::Child { .. } => Prospect::Rests,
        // The steps that are ahead of it have prospects of their own.
        Cause::Turn(workflow)
            if state.witness.tasks.values().any(|step| {
                step.parent == Some(*workflow)
                    && matches!(step.status, Status::InProgress | Status::Review)
            }) || status(workflow) == Some(Status::Todo) =>
        {
            Prospect::Rests
        }
        // The step that it waits for needs the turn of one that may be waiting for a person.
        Cause::Waiting { task: Some(awaited), .. } if is_behind_an_idle_step(state, *awaited) => {
            Prospect::Needs(Fault::Cancel)
        }
        // What it waits for has a prospect of its own. If that is this very wait, nothing ever comes to rest.
        Cause::Waiting { .. } => Prospect::Follows,
        // No run that waits may keep a slot of the default pool.
        Cause::Queued { pool: None, slots, .. }
            if state.witness.working_slots() < *slots as usize =>
        {
            Prospect::ChangesWithin(2 * TICK)
        }
        Cause::Queued { busy, slots, .. } if busy >= slots && task.kind.has_runs() => {
            Prospect::Follows
        }
        Cause::BackOff(left) if !left.is_zero() => Prospect::Follows,
        Cause::AwaitingWorker | Cause::Parked { .. } | Cause::Limit { .. } => Prospect::Follows,
        Cause::AgentBusy(_) if state.witness.has_undead_agent() => Prospect::Follows,
        // No other cause can be true for long now.
        _ => Prospect::ChangesWithin(2 * TICK),
    }
}

fn is_behind_an_idle_step(state: &State, step: TaskId) -> bool {
    let tasks = &state.witness.tasks;
    let queued = tasks.get(&step).filter(|it| it.status == Status::Todo && it.step.is_some());
    let is_idle = |it: &Task| it.status == Status::InProgress && it.live_run.is_none();
    queued.is_some_and(|step| tasks.values().any(|it| it.parent == step.parent && is_idle(it)))
}
