//! Commands for tasks that are picked by their status.

use dispatch_state::{Claim, Kind, NewTask, Status};
use dispatcher::Selection;

use crate::{add, dispatching};

#[tokio::test]
async fn task_that_starts_after_it_was_picked_as_queued_is_not_cancelled() {
    let (rig, dispatcher) = dispatching(1);
    let starting = add(&dispatcher, NewTask::new(Kind::External, "first")).await;
    let queued = add(&dispatcher, NewTask::new(Kind::External, "second")).await;
    let claiming = rig.hold(move |txn| txn.claim(starting, Claim::new())).await;

    let cancelling = dispatcher.cancel(Selection::matching(None, &[Status::Todo]));
    let (steered, _) = tokio::join!(biased; cancelling, claiming.release());
    assert_eq!(steered.unwrap().changed, [queued]);
    assert_eq!(rig.task(starting).status, Status::InProgress);
}

#[tokio::test]
async fn task_that_is_retried_after_it_was_picked_as_blocked_is_not_skipped() {
    let (rig, dispatcher) = dispatching(1);
    let task = add(&dispatcher, NewTask::new(Kind::External, "work")).await;
    dispatcher.move_to(task, Status::Blocked).await.unwrap();
    let retrying = rig.hold(move |txn| txn.retry(task)).await;

    let skipping = dispatcher.skip(Selection::matching(None, &[Status::Blocked]));
    let (steered, _) = tokio::join!(biased; skipping, retrying.release());
    assert_eq!((steered.unwrap().changed, rig.task(task).status), (vec![], Status::Todo));
}
