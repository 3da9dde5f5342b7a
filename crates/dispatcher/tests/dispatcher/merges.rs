//! Workspaces, and approvals that are carried out by a merge.

use dispatch_state::{Failure, FailureKind, Json, Reason, Refusal, Status, TaskId, View};
use dispatcher::Dispatcher;
use recovery::testing::Rig;

use crate::{add, command, dispatching, settings, start};

async fn in_review(rig: &Rig, dispatcher: &Dispatcher) -> TaskId {
    let launch = rig.runtime.launches().len();
    let task = add(dispatcher, command().review(true).workspace(Json::from_text("1"))).await;
    rig.runtime.exit(rig.runtime.launched(launch).await.run.id, Ok(None));
    rig.until_status(task, Status::Review).await.id
}

#[tokio::test]
async fn descendants_share_their_ancestors_workspace_even_if_they_ask_for_their_own() {
    let (rig, dispatcher) = dispatching(3);
    let owner = add(&dispatcher, command().workspace(Json::from_text("1"))).await;
    let child = add(&dispatcher, command().parent(owner)).await;
    add(&dispatcher, command().parent(child).workspace(Json::from_text("2"))).await;

    for launch in 0..3 {
        let workspace = rig.runtime.launched(launch).await.workspace.unwrap();
        assert_eq!((workspace.owner, workspace.description.as_str()), (owner, "1"));
    }
}

#[tokio::test]
async fn merges_run_one_at_a_time_and_outlast_a_restart() {
    let (rig, dispatcher) = dispatching(4);
    let tasks = [in_review(&rig, &dispatcher).await, in_review(&rig, &dispatcher).await];
    for task in tasks {
        dispatcher.merge(task, command()).await.unwrap();
    }
    rig.runtime.launched(2).await;
    dispatcher.shutdown().await;
    let rig = rig.restart();
    let _dispatcher = start(&rig, settings(4));

    for (launch, task) in (2..).zip(tasks) {
        let run = rig.runtime.launched(launch).await.run;
        assert_eq!((run.merges, run.workspace), (true, Some(task)));
        assert_eq!(rig.view().live_runs(None).unwrap(), [run.id]);
        rig.runtime.exit(run.id, Ok(None));
        rig.until_status(task, Status::Done).await;
        assert_eq!(rig.story(task).last(), Some(&"task_merged"));
    }
}

#[tokio::test]
async fn failed_merge_blocks_its_task_which_can_be_merged_again_or_sent_back_with_the_reason() {
    let (rig, dispatcher) = dispatching(1);
    let task = in_review(&rig, &dispatcher).await;
    let failure = Failure::new(FailureKind::MergeConflict, "a.rs conflicts").advising("rebase it");
    let conflict = Reason::MergeFailed(failure.clone());
    for _ in 0..2 {
        rig.runtime.refuse_next_launch(failure.clone());
        let merge = dispatcher.merge(task, command()).await.unwrap();
        assert_eq!(rig.until_status(task, Status::Blocked).await.reason, Some(conflict.clone()));
        let retried = dispatcher.retry(merge).await.unwrap();
        assert_eq!(retried.refused, [(merge, Refusal::MergeCalledOff(merge))]);
    }

    dispatcher.retry(task).await.unwrap();

    let again = rig.runtime.launched(1).await;
    assert_eq!((again.run.task, again.briefing.feedback), (task, Some(conflict)));
    rig.runtime.exit(again.run.id, Ok(None));
    assert_eq!(rig.until_status(task, Status::Review).await.feedback, None);
}

#[tokio::test]
async fn merge_that_is_cancelled_or_no_longer_awaited_merges_nothing() {
    let (rig, dispatcher) = dispatching(1);
    let task = in_review(&rig, &dispatcher).await;
    let merge = dispatcher.merge(task, command()).await.unwrap();
    dispatcher.cancel(merge).await.unwrap();
    assert_eq!(rig.task(task).status, Status::Review);

    let merge = dispatcher.merge(task, command()).await.unwrap();
    dispatcher.move_to(task, Status::Todo).await.unwrap();
    assert_eq!(rig.view().task(merge).unwrap().status, Status::Cancelled);
}

#[tokio::test]
async fn rejection_is_told_to_the_next_run() {
    let (rig, dispatcher) = dispatching(1);
    let task = in_review(&rig, &dispatcher).await;
    dispatcher.reject(task, "add a test").await.unwrap();
    assert!(dispatcher.merge(task, command()).await.is_err());
    dispatcher.retry(task).await.unwrap();

    let again = rig.runtime.launched(1).await;
    assert_eq!(again.briefing.feedback, Some(Reason::Rejected { comment: "add a test".into() }));
    assert!(again.environment.iter().any(|(_, value)| value == "add a test"));
}
