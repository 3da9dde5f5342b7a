//! Removing history.

use std::time::Duration;

use dispatch_state::testing::census;
use dispatch_state::{
    BatchItem, Environment, Json, Kind, NewTask, Pause, Refusal, Status, TaskId, Timestamp, View,
};
use dispatcher::{Dispatcher, Selection, Sweep};
use recovery::testing::Rig;

use crate::flows::{Flow, workflow};
use crate::{add, command, dispatching, settings, start};

const DAY: Duration = Duration::from_secs(24 * 3600);

fn external() -> NewTask {
    NewTask::new(Kind::External, "work")
}

fn with_secret(task: NewTask) -> NewTask {
    let mut environment = Environment::default();
    environment.set("SECRET", "1");
    task.environment(environment)
}

async fn ended(dispatcher: &Dispatcher, task: NewTask, status: Status) -> TaskId {
    let task = add(dispatcher, task).await;
    dispatcher.move_to(task, status).await.unwrap().id
}

async fn sweep_a_day_later(rig: &Rig, dispatcher: &Dispatcher) -> u64 {
    rig.clock.advance(DAY);
    dispatcher.forget_history(Sweep::older_than(DAY), |_| false).await.unwrap().count
}

fn is_kept(rig: &Rig, task: TaskId) -> bool {
    rig.view().task(task).is_ok()
}

#[tokio::test]
async fn nothing_is_left_of_forgotten_work_and_no_id_is_given_out_again() {
    let (rig, dispatcher) = dispatching(4);
    let source = "steps: [{id: each, map: '[1, 2]', run: x}, {id: last, run: y}]";
    let mut flow =
        Flow::on((rig.clone(), dispatcher.clone()), workflow(&[("main.yaml", source)])).await;
    for _ in 0..3 {
        rig.runtime.exit(flow.next().await.run.id, Ok(Some(Json::from_text("1"))));
    }
    let first = rig.until_status(TaskId::new(1), Status::Done).await.id;
    dispatcher.pause(Pause::All).await.unwrap();
    let like =
        with_secret(external()).key("k").group("g").after(first).workspace(Json::from_text("2"));
    let items = vec![BatchItem::new("item", Json::from_text("3")); 3];
    let batch = dispatcher.submit_batch(like, items).await.unwrap();
    dispatcher.cancel(Selection::group("g")).await.unwrap();
    dispatcher.resume(Pause::All).await.unwrap();

    rig.clock.advance(DAY);
    let counted = dispatcher.forget_history(Sweep::older_than(DAY).dry_run(true), |_| false).await;
    assert_eq!((counted.unwrap().count, rig.view().counts().total()), (4, 8));
    assert_eq!(sweep_a_day_later(&rig, &dispatcher).await, 4);

    rig.write(|txn| txn.erase_environments()).await;
    assert_eq!(census(&rig.view()).unwrap(), [("meta", 5)]);
    assert_eq!(add(&dispatcher, external().key("k")).await.get(), batch.id.get() + 3);
}

#[tokio::test]
async fn what_is_open_recent_dying_or_needed_by_an_open_task_stays() {
    let (rig, dispatcher) = dispatching(1);
    let open = add(&dispatcher, with_secret(external())).await;
    let same_secret = ended(&dispatcher, with_secret(external()), Status::Done).await;
    let child = ended(&dispatcher, external().parent(open), Status::Done).await;
    let needed = add(&dispatcher, external()).await;
    let part = ended(&dispatcher, external().parent(needed), Status::Done).await;
    dispatcher.move_to(needed, Status::Done).await.unwrap();
    add(&dispatcher, external().after(part)).await;
    let dying = add(&dispatcher, command()).await;
    rig.runtime.ignore_stop(rig.runtime.launched(0).await.run.id);
    dispatcher.cancel(dying).await.unwrap();
    let recent = add(&dispatcher, external()).await;
    rig.clock.advance(Duration::from_secs(1));
    dispatcher.cancel(recent).await.unwrap();

    let old = Sweep::older_than(Duration::from_secs(1));
    dispatcher.forget_history(old, |_| false).await.unwrap();

    assert!(!is_kept(&rig, same_secret));
    for task in [open, child, needed, dying, recent] {
        assert!(is_kept(&rig, task), "task {task}");
    }
    assert!(rig.view().environment(&rig.task(open)).unwrap().is_some());
}

#[tokio::test]
async fn cancelled_task_that_is_retried_waits_only_for_what_it_still_must() {
    let (rig, dispatcher) = dispatching(1);
    let done = ended(&dispatcher, external(), Status::Done).await;
    let cancelled = ended(&dispatcher, external(), Status::Cancelled).await;
    rig.clock.advance(DAY);
    let free = ended(&dispatcher, external().after(done), Status::Cancelled).await;
    let held = ended(&dispatcher, external().after(cancelled), Status::Cancelled).await;

    dispatcher.forget_history(Sweep::older_than(DAY), |_| false).await.unwrap();
    dispatcher.retry(Selection::Tasks(vec![free, held])).await.unwrap();

    assert!(!is_kept(&rig, done));
    assert_eq!(dispatcher.why(free).await.unwrap().name(), "awaiting_worker");
    assert_eq!(dispatcher.why(held).await.unwrap().name(), "dependency");
}

#[tokio::test]
async fn key_of_a_batch_lasts_as_long_as_any_of_its_tasks() {
    let (rig, dispatcher) = dispatching(1);
    let submit = || {
        dispatcher.submit_batch(external().key("k"), vec![BatchItem::new("", Json::default()); 2])
    };
    for task in submit().await.unwrap().ids() {
        assert!(!submit().await.unwrap().created);
        dispatcher.cancel(task).await.unwrap();
        assert_eq!(sweep_a_day_later(&rig, &dispatcher).await, 1);
    }
    assert!(submit().await.unwrap().created);
}

#[tokio::test]
async fn tree_that_is_half_removed_cannot_be_revived_and_is_finished_after_a_crash() {
    let rig = Rig::new();
    let root = rig.add(external()).await;
    let items = vec![BatchItem::new("", Json::default()); 600];
    rig.state.submit_batch(external().parent(root), items).await.unwrap();
    rig.write(move |txn| txn.cancel(root)).await;
    while rig.write(|txn| txn.catch_up()).await {}

    assert!(rig.write(move |txn| txn.forget(root, txn.now().wall)).await);

    assert!(is_kept(&rig, root));
    let gone = Some(Refusal::NoSuchTask(root).into());
    assert_eq!(rig.state.with_lock(move |txn| txn.retry(root)).await.err(), gone);
    assert_eq!(
        rig.state.with_lock(move |txn| txn.submit(external().after(root))).await.err(),
        gone
    );
    let rig = rig.restart();
    let _dispatcher = start(&rig, settings(1));
    rig.until(|view| view.counts().total() == 0).await;
    assert_eq!(census(&rig.view()).unwrap(), [("meta", 3)]);
}

#[tokio::test]
async fn wait_outlasts_the_history_of_what_ended_first() {
    let (rig, dispatcher) = dispatching(1);
    let (slow, quick) = (add(&dispatcher, external()).await, add(&dispatcher, external()).await);

    let (rests, ()) = tokio::join!(biased; dispatcher.wait(Selection::all()), async {
        dispatcher.move_to(quick, Status::Done).await.unwrap();
        assert_eq!(sweep_a_day_later(&rig, &dispatcher).await, 1);
        dispatcher.move_to(slow, Status::Done).await.unwrap();
    });

    assert_eq!(rests.unwrap().iter().map(|rest| rest.task).collect::<Vec<_>>(), [slow]);
}

#[tokio::test]
async fn wait_for_a_named_task_that_was_removed_is_no_success() {
    let (rig, dispatcher) = dispatching(1);
    let (slow, quick) = (add(&dispatcher, external()).await, add(&dispatcher, external()).await);

    let (rests, ()) = tokio::join!(biased; dispatcher.wait(Selection::Tasks(vec![slow, quick])), async {
        dispatcher.cancel(quick).await.unwrap();
        sweep_a_day_later(&rig, &dispatcher).await;
        dispatcher.move_to(slow, Status::Done).await.unwrap();
    });

    assert_eq!(rests, Err(Refusal::NoSuchTask(quick).into()));
}

#[tokio::test]
async fn old_child_of_an_open_task_keeps_the_dependency_that_it_would_wait_for() {
    let (rig, dispatcher) = dispatching(1);
    let (awaited, open) = (add(&dispatcher, external()).await, add(&dispatcher, external()).await);
    ended(&dispatcher, external().parent(open).after(awaited), Status::Cancelled).await;
    dispatcher.cancel(awaited).await.unwrap();

    assert_eq!(sweep_a_day_later(&rig, &dispatcher).await, 0);
}

#[tokio::test]
async fn tasks_dated_in_the_future_hold_up_no_later_ones() {
    let rig = Rig::new();
    let dispatcher = Dispatcher::builder(rig.state.clone()).start();
    let today = rig.state.now().wall;
    for (date, count) in
        [(Timestamp::from_millis(today.as_millis() + 365 * 86_400_000), 100), (today, 200)]
    {
        rig.clock.set_wall(date);
        rig.state
            .submit_batch(external(), vec![BatchItem::new("", Json::default()); count])
            .await
            .unwrap();
        dispatcher.cancel(Selection::all()).await.unwrap();
    }
    assert_eq!(sweep_a_day_later(&rig, &dispatcher).await, 200);
}
