//! What a delay in the ledger's own work must not make of healthy tasks.

use dispatch_state::{Decider, Json, Kind, NewTask, Status};
use recovery::testing::{AGES, Rig};
use recovery::{Because, Policy, Verdict};
use runtime::Probe;

#[tokio::test]
async fn workflow_whose_last_step_recovery_has_just_settled_is_left_to_be_advanced() {
    let rig = Rig::new();
    let defined = NewTask::new(Kind::Workflow, "flow").payload(Json::from_text("{}"));
    let workflow = rig.add(defined).await;
    rig.write(move |txn| txn.start(workflow)).await;
    let step = rig.running(NewTask::new(Kind::Command, "step").parent(workflow)).await;
    let rig = rig.restart();
    rig.runtime.exit(step.id, Ok(None));

    let recovery = rig.recovery(Policy::default());
    assert_eq!(recovery.after_restart().await.verdicts, []);
    assert_eq!(rig.task(step.task).status, Status::Done);

    // Only one that has had its news, and still has nothing to do, is stranded.
    rig.write(|txn| txn.take_join()).await;
    recovery.decide_all(recovery.scan(Decider::RestartRecovery).0).await;
    assert_eq!(rig.task(workflow).status, Status::Todo);
}

#[tokio::test]
async fn run_that_stirred_after_the_scan_is_left_however_long_the_decision_waits_for_the_lock() {
    let rig = Rig::new();
    let recovery = rig.recovery(Policy::default());
    let run = rig.running(NewTask::new(Kind::Prompt, "work")).await;
    rig.clock.advance(AGES);
    let (candidates, _) = recovery.scan(Decider::Watchdog);
    rig.runtime.set(run.id, Probe::Alive { progress: 1 });

    let held = rig.hold(|_| Ok(())).await;
    let decided = tokio::spawn(async move { recovery.decide_all(candidates).await });
    rig.until_queued(1).await;
    rig.clock.advance(AGES);
    held.release().await;

    assert_eq!(decided.await.unwrap().verdicts, [(run.task, Verdict::Leave(Because::NotStuck))]);
}
