//! What can land between a scan and its decision.

use dispatch_state::{
    Claim, Exit, Kind, NewTask, Run, RunEnd, StateError, Status, Step, TaskId, Txn, View,
};
use recovery::testing::{AGES, Rig};
use recovery::{Because, Candidate, Observation, Policy, Verdict};
use runtime::Probe;
use watchdog::Watchdog;

use crate::{agent, watched};

/// A stranded task, and a scan that has found it so.
async fn scanned(kind: Kind) -> (Rig, Watchdog, TaskId, Vec<Candidate>) {
    let (rig, watchdog) = watched();
    let task = rig.stranded(kind).await;
    rig.clock.advance(AGES);
    let (candidates, _) = watchdog.scan().await;
    assert_eq!(candidates.iter().map(Candidate::task).collect::<Vec<_>>(), [task]);
    (rig, watchdog, task, candidates)
}

/// Spawns a step that has children of its own, and claims the first of those.
fn claim_below(txn: &mut Txn<'_>, parent: TaskId, leaf: Step) -> Result<Run, StateError> {
    let middle = txn
        .submit(NewTask::new(Kind::Workflow, "middle").parent(parent).step(Step::new("middle")))?
        .id;
    txn.start(middle)?;
    let leaf = txn.submit(agent().parent(middle).step(leaf))?.id;
    txn.claim(leaf, Claim::new())
}

async fn child_claimed_during_the_scan(leaf: Step) {
    let (rig, watchdog, parent, candidates) = scanned(Kind::Workflow).await;
    let before = rig.task(parent);

    rig.write(move |txn| claim_below(txn, parent, leaf)).await;
    assert_eq!(rig.task(parent), before, "no version check could see the claim");
    let report = watchdog.decide(candidates).await;

    assert_eq!(rig.task(parent), before);
    assert_eq!(report.verdicts, [(parent, Verdict::Leave(Because::ScopeChanged))]);
}

#[tokio::test]
async fn nested_child_claimed_during_the_scan_leaves_the_parent_alone() {
    child_claimed_during_the_scan(Step::new("leaf")).await;
}

#[tokio::test]
async fn map_child_claimed_during_the_scan_leaves_the_parent_alone() {
    child_claimed_during_the_scan(Step::item("middle", 0)).await;
}

#[tokio::test]
async fn watchdog_waits_behind_a_claim_in_flight_and_leaves_the_task() {
    let (rig, watchdog, parent, _) = scanned(Kind::Workflow).await;
    let claiming = rig.hold(move |txn| claim_below(txn, parent, Step::new("leaf"))).await;

    let tick = tokio::spawn(async move { watchdog.tick().await });
    rig.until_queued(1).await;
    claiming.release().await;

    assert_eq!(tick.await.unwrap().verdicts, [(parent, Verdict::Leave(Because::ScopeChanged))]);
    assert_eq!(rig.task(parent).status, Status::InProgress);
}

#[tokio::test]
async fn scope_that_changed_with_nothing_live_is_skipped_once_and_then_recovered() {
    let (rig, watchdog, parent, candidates) = scanned(Kind::Workflow).await;
    let child = rig.running(NewTask::new(Kind::External, "quick").parent(parent)).await;
    rig.write(move |txn| txn.complete(child.token, None)).await;

    assert_eq!(
        watchdog.decide(candidates).await.verdicts,
        [(parent, Verdict::Leave(Because::ScopeChanged))]
    );
    assert_eq!(rig.task(parent).status, Status::InProgress);

    watchdog.tick().await;
    assert_eq!((rig.task(parent).status, rig.task(parent).recoveries), (Status::Todo, 1));
}

#[tokio::test]
async fn task_that_moves_on_after_the_scan_is_not_written_by_recovery() {
    type Change = fn(&mut Txn<'_>, TaskId) -> Result<(), StateError>;
    let finishes: Change = |txn, task| txn.move_to(task, Status::Done).map(drop);
    let is_moved_and_back: Change = |txn, task| {
        txn.move_to(task, Status::Todo).and(txn.move_to(task, Status::InProgress)).map(drop)
    };
    let is_claimed: Change =
        |txn, task| txn.move_to(task, Status::Todo).and(txn.claim(task, Claim::new())).map(drop);
    for change in [finishes, is_moved_and_back, is_claimed] {
        let (rig, watchdog, task, candidates) = scanned(Kind::External).await;
        rig.write(move |txn| change(txn, task)).await;
        rig.clock.advance(AGES);
        let syncs = rig.disk.syncs();

        let report = watchdog.decide(candidates).await;

        assert_eq!(report.verdicts, [(task, Verdict::Leave(Because::RowChanged))]);
        assert_eq!(rig.disk.syncs(), syncs);
    }
}

#[tokio::test]
async fn stale_run_that_exits_after_the_scan_is_settled_not_superseded() {
    let (rig, watchdog) = watched();
    let run = rig.running(agent()).await;
    rig.clock.advance(AGES);
    let (candidates, _) = watchdog.scan().await;

    rig.runtime.exit(run.id, Ok(None));
    watchdog.decide(candidates).await;

    assert_eq!(rig.view().run(run.id).unwrap().end, Some(RunEnd::Succeeded));
    assert_eq!(rig.task(run.task).status, Status::Done);
}

#[tokio::test]
async fn run_that_was_nominated_for_a_deadlock_is_not_called_stale_without_a_probe() {
    let (rig, watchdog) = watched();
    let (one, other) = (rig.running(agent()).await, rig.running(agent()).await);
    let waits = [(&one, &other), (&other, &one)]
        .map(|(run, awaited)| rig.state.waiting_for(run.id, &[awaited.task], Default::default()));
    let (candidates, _) = watchdog.scan().await;

    drop(waits);
    rig.runtime.exit(one.id, Ok(None));
    rig.clock.advance(AGES);

    let left = [one.task, other.task].map(|task| (task, Verdict::Leave(Because::NotStuck)));
    assert_eq!(watchdog.decide(candidates).await.verdicts, left);
    watchdog.tick().await;
    assert_eq!(rig.task(one.task).status, Status::Done);
}

#[tokio::test]
async fn stale_run_that_stirs_after_the_scan_is_left_alone() {
    let (rig, watchdog) = watched();
    let (process, worker) =
        (rig.running(agent()).await, rig.running(NewTask::new(Kind::External, "worker")).await);
    rig.clock.advance(AGES);
    let (candidates, _) = watchdog.scan().await;

    rig.runtime.set(process.id, Probe::Alive { progress: 1 });
    rig.state.heartbeat(worker.token).await.unwrap();

    let left = [process.task, worker.task].map(|task| (task, Verdict::Leave(Because::NotStuck)));
    assert_eq!(watchdog.decide(candidates).await.verdicts, left);
}

#[tokio::test]
async fn stale_run_that_is_dead_by_the_decision_is_not_stopped_again() {
    let (rig, watchdog) = watched();
    let run = rig.running(agent()).await;
    rig.clock.advance(AGES);
    let (candidates, _) = watchdog.scan().await;

    rig.write(move |txn| txn.settle(run.id, Exit::new(Ok(None)))).await;
    let report = watchdog.decide(candidates).await;

    assert_eq!(report.runs, [(run.id, Observation::Dead)]);
    assert_eq!(report.verdicts, [(run.task, Verdict::Leave(Because::RowChanged))]);
    assert!(!rig.runtime.was_stopped(run.id));
}

#[tokio::test]
async fn policy_that_changes_after_the_scan_governs_the_decision() {
    let rig = Rig::new();
    let recovery = rig.recovery(Policy::default());
    let watchdog = Watchdog::new(recovery.clone());
    let task = rig.stranded(Kind::External).await;
    rig.clock.advance(AGES);
    let (candidates, _) = watchdog.scan().await;

    let mut alerts_only = Policy::default();
    alerts_only.auto_recover = false;
    recovery.set_policy(alerts_only);
    watchdog.decide(candidates).await;

    assert_eq!(rig.story(task).pop(), Some("alert_raised"));
    assert_eq!(rig.task(task).status, Status::InProgress);
}
