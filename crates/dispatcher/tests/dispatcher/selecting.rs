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
