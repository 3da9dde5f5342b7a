//! What a delay in the ledger's own work must not make of healthy tasks.

use dispatch_state::{Decider, Json, Kind, NewTask, Status};
use recovery::Policy;
use recovery::testing::Rig;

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
