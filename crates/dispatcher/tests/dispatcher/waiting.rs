//! `wait`, and the slots that it lends.

use std::pin::pin;
use std::task::{Context, Waker};

use dispatch_state::{Failure, FailureKind, Kind, NewTask, Status, StuckAfter};
use dispatcher::{DispatchError, Pool, Selection};
use recovery::testing::Rig;

use crate::{add, command, dispatching, settings, start};

fn is_pending(future: std::pin::Pin<&mut impl Future>) -> bool {
    future.poll(&mut Context::from_waker(Waker::noop())).is_pending()
}

#[tokio::test]
async fn wait_ends_when_only_a_person_can_advance_a_task_and_says_which() {
    let (rig, dispatcher) = dispatching(1);
    let failing = add(&dispatcher, command()).await;
    let mut last = failing;
    for _ in 0..3 {
        last = add(&dispatcher, command().after(last)).await;
    }
    let mut wait = pin!(dispatcher.wait(last));
    assert!(is_pending(wait.as_mut()));

    rig.runtime
        .exit(rig.runtime.launched(0).await.run.id, Err(Failure::new(FailureKind::Failed, "no")));

    let rest = wait.await.unwrap().remove(0);
    assert_eq!((rest.status, rest.held_by), (Status::Todo, Some((failing, Status::Blocked))));
}

#[tokio::test]
async fn parent_rests_only_when_every_open_child_does() {
    let (rig, dispatcher) = dispatching(1);
    let parent = add(&dispatcher, command()).await;
    let reviewed = add(&dispatcher, command().parent(parent).review(true)).await;
    let external = add(&dispatcher, NewTask::new(Kind::External, "worker").parent(parent)).await;
    for launch in 0..2 {
        rig.runtime.exit(rig.runtime.launched(launch).await.run.id, Ok(None));
    }
    rig.until_status(reviewed, Status::Review).await;
    let mut wait = pin!(dispatcher.wait(parent));
    assert!(is_pending(wait.as_mut()));

    dispatcher.move_to(external, Status::Skipped).await.unwrap();
    assert_eq!(wait.await.unwrap()[0].held_by, Some((reviewed, Status::Review)));

    dispatcher.approve(reviewed).await.unwrap();
    assert_eq!(rig.task(parent).status, Status::Done);
}

#[tokio::test]
async fn wait_for_a_cancelled_task_lasts_until_its_run_is_dead() {
    let (rig, dispatcher) = dispatching(1);
    let task = add(&dispatcher, command()).await;
    let run = rig.runtime.launched(0).await.run;
    rig.runtime.ignore_stop(run.id);
    dispatcher.cancel(task).await.unwrap();

    let mut wait = pin!(dispatcher.wait(Selection::all()));
    assert!(is_pending(wait.as_mut()));
    rig.runtime.exit(run.id, Ok(None));

    assert_eq!(wait.await.unwrap()[0].status, Status::Cancelled);
}

#[tokio::test]
async fn wait_for_all_takes_in_tasks_added_meanwhile() {
    let (rig, dispatcher) = dispatching(1);
    let first = add(&dispatcher, command()).await;
    let mut wait = pin!(dispatcher.wait(Selection::all()));
    assert!(is_pending(wait.as_mut()));
    let second = add(&dispatcher, command()).await;

    rig.runtime.exit(rig.runtime.launched(0).await.run.id, Ok(None));
    let run = rig.runtime.launched(1).await.run;
    assert!(is_pending(wait.as_mut()));
    rig.runtime.exit(run.id, Ok(None));

    assert_eq!(
        wait.await.unwrap().iter().map(|rest| rest.task).collect::<Vec<_>>(),
        [first, second]
    );
}

#[tokio::test]
async fn run_that_waits_lends_its_slot_to_its_descendants_alone_and_one_at_a_time() {
    let (rig, dispatcher) = dispatching(1);
    let parent = add(&dispatcher, command()).await;
    let stranger = add(&dispatcher, command().priority(9)).await;
    let children = [
        add(&dispatcher, command().parent(parent)).await,
        add(&dispatcher, command().parent(parent)).await,
    ];
    let token = rig.runtime.launched(0).await.run.token;
    assert_eq!(dispatcher.wait_as(token, parent).await, Err(DispatchError::WaitsForItself(parent)));

    let mut wait = pin!(dispatcher.wait_as(token, Selection::Tasks(children.to_vec())));
    assert!(is_pending(wait.as_mut()));
    for (launch, child) in (1..).zip(children) {
        let run = rig.runtime.launched(launch).await.run;
        assert_eq!(
            (run.task, run.slot, rig.runtime.launches().len()),
            (child, Some(0), launch + 1)
        );
        rig.runtime.exit(run.id, Ok(None));
    }

    assert!(wait.await.unwrap().iter().all(|rest| rest.status == Status::Done));
    assert_eq!(rig.task(stranger).status, Status::Todo);
}

#[tokio::test]
async fn cancelling_a_group_cancels_a_parent_that_only_waits_for_its_children() {
    let (rig, dispatcher) = dispatching(1);
    let parent = add(&dispatcher, command().group("g")).await;
    let child = add(&dispatcher, command().parent(parent)).await;
    rig.runtime.exit(rig.runtime.launched(0).await.run.id, Ok(None));
    rig.runtime.launched(1).await;

    let steered = dispatcher.cancel(Selection::group("g")).await.unwrap();

    assert_eq!(
        (steered.changed, rig.task(parent).status),
        (vec![parent, child], Status::Cancelled)
    );
}

#[tokio::test]
async fn wait_ends_for_a_stranded_task_that_recovery_will_never_rule_on() {
    let (_, dispatcher) = dispatching(1);
    let task =
        add(&dispatcher, NewTask::new(Kind::External, "by hand").stuck_after(StuckAfter::Off))
            .await;
    dispatcher.move_to(task, Status::InProgress).await.unwrap();

    assert!(!is_pending(pin!(dispatcher.wait(task))));
}

#[tokio::test]
async fn drain_starts_what_a_run_waits_for_in_another_pool_and_nothing_else() {
    let (rig, mut settings) = (Rig::new(), settings(1));
    settings.pools.insert("gpu".into(), Pool::of_size(1));
    let dispatcher = start(&rig, settings);
    let parent = add(&dispatcher, command()).await;
    let token = rig.runtime.launched(0).await.run.token;
    let mut drain = pin!(dispatcher.drain());
    assert!(is_pending(drain.as_mut()));
    add(&dispatcher, command().pool("gpu")).await;
    let child = add(&dispatcher, command().pool("gpu").parent(parent)).await;

    let mut wait = pin!(dispatcher.wait_as(token, child));
    assert!(is_pending(wait.as_mut()));

    assert_eq!(rig.runtime.launched(1).await.run.task, child);
}

#[tokio::test]
async fn wait_notices_a_task_that_is_queued_again_behind_one_that_needs_a_person() {
    let (rig, dispatcher) = dispatching(1);
    let first = add(&dispatcher, NewTask::new(Kind::External, "first")).await;
    let second = add(&dispatcher, NewTask::new(Kind::External, "second").after(first)).await;
    dispatcher.move_to(first, Status::Done).await.unwrap();
    rig.write(move |txn| txn.claim(second, Default::default())).await;
    dispatcher.move_to(first, Status::Blocked).await.unwrap();

    let (rests, _) =
        tokio::join!(biased; dispatcher.wait(second), dispatcher.move_to(second, Status::Todo));

    assert_eq!(rests.unwrap()[0].held_by, Some((first, Status::Blocked)));
}
