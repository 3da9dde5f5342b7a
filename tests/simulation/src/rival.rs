//! A second watchdog on the same ledger, which dawdles between its scan and its decision.
//!
//! The dispatcher's own leaves only a narrow gap there, and keeps to itself the verdicts that write
//! nothing. This one fills the gap with commands aimed at its candidate, and reads every verdict.

use dispatch_state::testing::damage_task;
use dispatch_state::{Decider, StateError, TaskId, Version, View};
use dispatcher::DispatchError;
use recovery::{Because, Candidate, Report, Verdict};
use watchdog::Watchdog;

use crate::daemon::Daemon;
use crate::world::World;
use crate::{Fault, Path, Promise, operator};

pub(crate) async fn watch(world: World) {
    while world.lock().scenario.has_rival && world.weather(..400).await {
        world.call(|daemon| pass(&world, daemon)).await;
    }
}

async fn pass(world: &World, daemon: Daemon) -> Result<(), DispatchError> {
    let strands = world.lock().one_in(10);
    if let Some(task) = strands.then(|| operator::target(world, Fault::Strand)).flatten() {
        operator::give(world, Fault::Strand, task).await;
    }
    // Restart recovery runs beside the API for as long as its probes take, and ignores age.
    let ignores_age = strands || world.lock().one_in(3);
    let by = if ignores_age { Decider::RestartRecovery } else { Decider::Watchdog };
    let (candidates, _) = daemon.recovery.scan(by);
    let Some(candidate) = world.lock().chance.choice(candidates) else { return Ok(()) };
    let task = candidate.task();
    let scanned = version(world, task);
    world.lock().note(format_args!("rival: task {task} is a candidate"));
    if world.lock().one_in(8) {
        return decide_on_a_damaged_row(world, &daemon, candidate).await;
    }

    stir(world, task);
    let command = world.lock().chance.choice([
        Fault::AddChild,
        Fault::AddChild,
        Fault::Prioritise,
        Fault::Edit,
        Fault::Move,
    ]);
    if let Some(command) = command.filter(|_| !world.lock().one_in(4)) {
        operator::give(world, command, task).await;
    }
    let longest = if world.lock().one_in(4) { 3_000 } else { 30 };
    world.weather(..longest).await;

    let has_changed = version(world, task) != scanned;
    let watchdog = Watchdog::new(daemon.recovery);
    let report = watchdog.decide(vec![candidate.clone()]).await;
    judge(world, task, &report, has_changed.then_some("was written after the scan"));
    // An alert leaves the row's version as it was, and each incident has only one.
    if let Some((_, Verdict::Alert(_))) = report.verdicts.last() {
        judge(world, task, &watchdog.decide(vec![candidate]).await, Some("has had its alert"));
    }
    Ok(())
}

/// A process that the scan found quiet may print just afterwards.
fn stir(world: &World, task: TaskId) {
    let mut state = world.lock();
    let run = state.witness.tasks.get(&task).and_then(|task| task.live_run);
    if let Some(run) = run.filter(|run| state.machine.is_running(*run) && state.chance.bool()) {
        state.note(format_args!("run {run} stirs"));
        state.see_sign(run);
        state.machine.print(run, b".");
    }
}

fn judge(world: &World, task: TaskId, report: &Report, must_be_left: Option<&str>) {
    let mut state = world.lock();
    state.note(format_args!("rival: {:?}", report.verdicts));
    // The probe before the decision may find a death, which has a verdict of its own.
    match report.verdicts.last().filter(|_| report.errors.is_empty()) {
        Some((_, Verdict::Leave(Because::RowChanged))) => state.took(Path::RowChanged),
        Some((_, Verdict::Leave(Because::ScopeChanged))) => state.took(Path::ScopeChanged),
        Some((_, Verdict::Leave(_))) => state.took(Path::LeftAlone),
        Some((_, verdict)) => {
            if let Some(why) = must_be_left {
                state.breach(Promise::P2, format_args!("task {task} {why}, and yet: {verdict:?}"));
            }
        }
        None => {}
    }
}

/// The damage is undone before the section ends, so nobody else sees it.
async fn decide_on_a_damaged_row(
    world: &World,
    daemon: &Daemon,
    candidate: Candidate,
) -> Result<(), DispatchError> {
    let (task, policy) = (candidate.task(), daemon.recovery.policy());
    let decided = daemon.recovery.state().with_lock(move |txn| {
        let victim = txn.children(task)?.pop().unwrap_or(task);
        let mut decided = None;
        let _ = txn.attempt(|txn| {
            damage_task(txn, victim)?;
            decided = Some(recovery::decide(txn, &candidate, &policy));
            Err::<(), _>(StateError::Aborted("undo the damage".into()))
        });
        Ok(decided)
    });
    match decided.await? {
        Some(Err(StateError::Damaged(_))) => world.lock().took(Path::ReadFailed),
        Some(Ok(verdict)) if !matches!(verdict, Verdict::Leave(_)) => {
            let detail =
                format!("task {task} has an unreadable row in its scope, and yet: {verdict:?}");
            world.lock().breach(Promise::P2, detail);
        }
        _ => {}
    }
    Ok(())
}

fn version(world: &World, task: TaskId) -> Option<Version> {
    world.lock().witness.tasks.get(&task).map(|task| task.version)
}
