//! Restart recovery, and its races with the API that is already serving.

use dispatch_state::testing::damage_task;
use dispatch_state::{
    Claim, Decider, Exit, Failure, FailureKind, Kind, NewTask, Reason, RunEnd, Status, View,
};
use recovery::testing::{AGES, Rig};
use recovery::{Because, Observation, Policy, Verdict};
use runtime::Probe;

fn command() -> NewTask {
    NewTask::new(Kind::Command, "work")
}

#[tokio::test]
async fn restart_recovery_waits_behind_a_claim_in_flight_and_leaves_the_task() {
    let rig = Rig::new();
    let parent = rig.stranded(Kind::Workflow).await;
    let rig = rig.restart();
    let claiming = rig.hold(move |txn| {
        let child = txn.submit(command().parent(parent))?.id;
        txn.claim(child, Claim::new())
    });
    let claiming = claiming.await;

    let recovery = rig.recovery(Policy::default());
    let pass = tokio::spawn(async move { recovery.after_restart().await });
    rig.until_queued(1).await;
    let run = claiming.release().await;

    assert_eq!(pass.await.unwrap().verdicts, [(parent, Verdict::Leave(Because::ScopeChanged))]);
    assert_eq!(rig.task(parent).status, Status::InProgress);
    assert_eq!(rig.view().run(run.id).unwrap().end, None);
}

#[tokio::test]
async fn restart_recovery_waits_behind_a_new_attempt_and_leaves_the_task() {
    let rig = Rig::new();
    let task = rig.stranded(Kind::Command).await;
    let rig = rig.restart();
    let claiming = rig
        .hold(move |txn| {
            txn.move_to(task, Status::Todo).and_then(|_| txn.claim(task, Claim::new()))
        })
        .await;

    let recovery = rig.recovery(Policy::default());
    let pass = tokio::spawn(async move { recovery.after_restart().await });
    rig.until_queued(1).await;
    let run = claiming.release().await;

    assert_eq!(pass.await.unwrap().verdicts, [(task, Verdict::Leave(Because::RowChanged))]);
    assert_eq!((rig.task(task).live_run, rig.task(task).recoveries), (Some(run.id), 0));
}

#[tokio::test]
async fn claim_that_races_recovery_queues_behind_it_and_sees_the_recovered_row() {
    let rig = Rig::new();
    let task = rig.stranded(Kind::Command).await;
    let (candidates, _) = rig.recovery(Policy::default()).scan(Decider::RestartRecovery);
    let deciding =
        rig.hold(move |txn| recovery::decide(txn, &candidates[0], &Policy::default())).await;

    let claim = tokio::spawn(
        rig.state.with_lock(move |txn| Ok((txn.task(task)?, txn.claim(task, Claim::new())?))),
    );
    rig.until_queued(1).await;
    assert_eq!(rig.task(task).status, Status::InProgress, "nothing shows before the commit");
    assert!(matches!(deciding.release().await, Verdict::Recover(_)));

    let (seen, run) = claim.await.unwrap().unwrap();
    assert_eq!((seen.status, seen.recoveries), (Status::Todo, 1));
    assert_eq!(rig.task(task).live_run, Some(run.id));
    assert_eq!(rig.story(task), ["task_added", "task_moved", "task_recovered", "run_claimed"]);
}

#[tokio::test]
async fn each_run_of_an_earlier_start_is_treated_by_what_its_probe_says() {
    let rig = Rig::new();
    let exit = Exit::new(Err(Failure::new(FailureKind::Failed, "exited with status 7"))).code(7);
    let cases = [
        (Probe::NotStarted, Status::InProgress, None, 0),
        (Probe::Alive { progress: 3 }, Status::InProgress, None, 0),
        (Probe::Exited(exit), Status::Blocked, Some(RunEnd::Failed), 0),
        (Probe::Gone, Status::Todo, Some(RunEnd::Lost), 1),
        (Probe::CannotTell("unreachable".into()), Status::InProgress, None, 0),
    ];
    let mut runs = Vec::new();
    for (probe, ..) in &cases {
        runs.push(rig.running(command()).await);
        rig.runtime.set(runs[runs.len() - 1].id, probe.clone());
    }

    let rig = rig.restart();
    let report = rig.recovery(Policy::default()).after_restart().await;

    assert_eq!(report.errors, []);
    assert_eq!(report.runs[0], (runs[0].id, Observation::NotStarted));
    for (run, (probe, status, end, recoveries)) in runs.iter().zip(cases) {
        let (task, run) = (rig.task(run.task), rig.view().run(run.id).unwrap());
        assert_eq!((task.status, run.end, task.recoveries), (status, end, recoveries), "{probe:?}");
    }
    assert_eq!(rig.story(runs[1].task), ["task_added", "run_claimed", "run_adopted"]);
    assert_eq!(rig.view().run(runs[2].id).unwrap().exit_code, Some(7));
}

#[tokio::test]
async fn runs_of_this_start_are_not_restart_recoverys_business() {
    let rig = Rig::new();
    let run = rig.running(command()).await;
    rig.runtime.set(run.id, Probe::Gone);

    let report = rig.recovery(Policy::default()).after_restart().await;

    assert_eq!((report.runs.len(), rig.task(run.task).live_run), (0, Some(run.id)));
}

#[tokio::test]
async fn adopted_and_external_runs_get_a_fresh_stuck_after() {
    let rig = Rig::new();
    rig.running(NewTask::new(Kind::Prompt, "agent")).await;
    rig.running(NewTask::new(Kind::External, "worker")).await;
    rig.clock.advance(AGES);
    rig.add(command()).await;

    let rig = rig.restart();
    let recovery = rig.recovery(Policy::default());
    assert_eq!(recovery.after_restart().await.verdicts, []);
    assert_eq!(recovery.scan(Decider::Watchdog).0, []);

    rig.clock.advance(AGES);
    assert_eq!(recovery.scan(Decider::Watchdog).0.len(), 2);
}

#[tokio::test]
async fn recoveries_are_counted_across_restarts_and_reset_by_retry() {
    let mut rig = Rig::new();
    let task = rig.add(command()).await;
    for recoveries in [1, 2, 3, 3] {
        rig.runtime.set(rig.run(task).await.id, Probe::Gone);
        rig = rig.restart();
        rig.recovery(Policy::default()).after_restart().await;
        assert_eq!(rig.task(task).recoveries, recoveries);
    }
    assert_eq!(rig.task(task).reason, Some(Reason::RecoveriesExhausted { recoveries: 3 }));

    assert_eq!(rig.write(move |txn| txn.retry(task)).await.recoveries, 0);
}

#[tokio::test]
async fn run_fenced_just_before_the_crash_is_stopped_after_it() {
    let rig = Rig::new();
    let run = rig.running(command()).await;
    rig.write(move |txn| txn.cancel(run.task)).await;

    let rig = rig.restart();
    rig.recovery(Policy::default()).after_restart().await;

    assert!(rig.runtime.was_stopped(run.id));
    assert!(rig.view().run(run.id).unwrap().dead);
}

#[tokio::test]
async fn unreadable_descendant_leaves_its_parent_and_stops_no_other_task() {
    let rig = Rig::new();
    let (parent, other) = (rig.stranded(Kind::Workflow).await, rig.stranded(Kind::Command).await);
    let child = rig.add(command().parent(parent)).await;
    rig.write(move |txn| txn.skip(child).and_then(|_| damage_task(txn, child))).await;

    let report = rig.restart().recovery(Policy::default()).after_restart().await;

    assert_eq!(report.errors.len(), 1);
    assert!(matches!(report.verdicts[..], [(task, Verdict::Recover(_))] if task == other));
}
