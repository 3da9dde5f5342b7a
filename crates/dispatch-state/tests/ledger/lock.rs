//! The lock: order, groups, atomic sections, re-entry, durability and closing.

use std::pin::pin;
use std::sync::{Arc, Barrier, mpsc};
use std::task::Poll;

use dispatch_state::testing::Disk;
use dispatch_state::*;
use futures_util::future::join_all;

use crate::rig::*;

fn threaded(disk: &Disk) -> DispatchState {
    disk.open(DispatchState::builder().clock(ManualClock::new())).unwrap()
}

/// Submits a task titled `held`, and keeps the lock until the barrier is waited on.
fn hold_the_lock(state: &DispatchState) -> Arc<Barrier> {
    let barrier = Arc::new(Barrier::new(2));
    let inside = barrier.clone();
    let section = state.with_lock(move |txn| {
        txn.submit(titled("held"))?;
        inside.wait();
        inside.wait();
        Ok(())
    });
    assert!(poll(pin!(section)).is_pending());
    barrier.wait();
    barrier
}

fn abort<T>() -> Result<T, StateError> {
    Err(StateError::Aborted("changed my mind".into()))
}

#[test]
fn sections_run_in_the_order_of_their_first_poll_even_past_a_full_queue() {
    let mut rig = Rig::new();
    let (sender, order) = mpsc::channel();
    let mut futures: Vec<_> = (0..5000)
        .map(|number| {
            let sender = sender.clone();
            Box::pin(rig.state.with_lock(move |_| sender.send(number).or_else(|_| abort())))
        })
        .collect();
    futures.iter_mut().rev().for_each(|future| assert!(poll(future.as_mut()).is_pending()));
    assert!(rig.state.queued() < 5000, "the queue is bounded");

    for future in futures.into_iter().rev() {
        rig.drive(future).unwrap();
    }

    assert!(order.try_iter().eq((0..5000).rev()));
}

#[test]
fn a_group_commits_once_and_a_group_that_only_reads_not_at_all() {
    let mut rig = Rig::new();
    rig.grow_the_file();
    let syncs = rig.disk.syncs();
    let queued: Vec<_> = (0..64).map(|_| rig.queue(|txn| txn.submit(command()))).collect();

    rig.step();

    assert!(queued.into_iter().map(|queued| queued.answer().unwrap().id.get()).eq(1..=64));
    assert_eq!(rig.write(|txn| Ok(txn.counts().total())), 64);
    assert_eq!(rig.disk.syncs(), syncs + 1);
}

#[test]
fn an_error_or_a_panic_undoes_its_own_section_and_no_other() {
    let mut rig = Rig::new();
    let first = TaskId::new(1);
    let meddle = move |txn: &mut Txn<'_>| {
        txn.submit(titled("undone").key("key").group("group").parent(first))?;
        let run = txn.claim(first, Claim::new().slot(0))?;
        txn.settle(run.id, Exit::new(Ok(Some(text(8)))))?;
        txn.pause(Pause::All)
    };
    let before = rig.queue(|txn| txn.submit(titled("before")));
    let failing = rig.queue(move |txn| meddle(txn).and_then(|_| abort::<()>()));
    let panicking = rig.queue::<()>(move |txn| meddle(txn).map(|_| panic!("out of {}", "cheese")));
    let after = rig.queue(|txn| txn.submit(titled("after").key("key")));

    rig.step();

    assert_eq!(failing.answer(), abort());
    assert_eq!(panicking.answer(), Err(StateError::Panicked("out of cheese".into())));
    assert_eq!((before.answer().unwrap().id, after.answer().unwrap().id.get()), (first, 2));
    assert_eq!(titles(&rig.state), ["before", "after"]);
    let view = rig.view();
    assert_eq!((view.counts().of(Status::Todo), view.last_event().get()), (2, 2));
    assert_eq!((view.output(first).unwrap(), view.pauses().unwrap()), (None, vec![]));
    assert_eq!(rig.claim(first).id, RunId::new(1));
}

#[tokio::test]
async fn the_writer_outlives_a_panic_in_a_section_or_in_dropping_its_result() {
    struct Grenade;
    impl Drop for Grenade {
        fn drop(&mut self) {
            panic!("dropped");
        }
    }
    let state = threaded(&Disk::new());
    let held = hold_the_lock(&state);
    assert!(poll(pin!(state.with_lock(|_| Ok(Grenade)))).is_pending());
    held.wait();

    let panicked = state.with_lock::<(), _>(|_| panic!("no")).await;
    state.with_lock(|txn| txn.submit(titled("later"))).await.unwrap();

    assert_eq!(panicked, Err(StateError::Panicked("no".into())));
    assert_eq!(titles(&state), ["held", "later"]);
}

#[test]
fn a_failed_attempt_undoes_only_its_part_of_the_section() {
    let mut rig = Rig::new();

    rig.write(|txn| {
        txn.submit(titled("outer"))?;
        txn.attempt(|txn| {
            txn.submit(titled("kept"))?;
            let failed =
                txn.attempt(|txn| txn.submit(titled("failed")).and_then(|_| abort::<()>()));
            assert_eq!(failed, abort());
            let panicked = txn.attempt::<()>(|txn| txn.submit(titled("lost")).map(|_| panic!()));
            assert!(matches!(panicked, Err(StateError::Panicked(_))));
            Ok(())
        })?;
        txn.submit(titled("last"))
    });
    let undone = rig.attempt(|txn| txn.attempt(|txn| txn.submit(command())).and(abort::<()>()));

    assert_eq!(undone, abort());
    assert_eq!(titles(&rig.state), ["outer", "kept", "last"]);
}

#[test]
fn a_death_that_is_undone_leaves_the_run_watched() {
    let mut rig = Rig::new();
    let task = rig.add(command());
    let run = rig.claim(task);
    let undone = rig.queue(move |txn| txn.confirm_dead(run.id).and(abort::<()>()));
    let _neighbour = rig.queue(|txn| txn.submit(command()));
    rig.step();

    rig.clock.advance(HOUR);

    assert_eq!(undone.answer(), abort());
    assert_eq!(rig.view().last_progress(run.id), run.claimed.watched);
}

#[test]
fn asking_for_the_lock_inside_a_section_is_an_error_wherever_it_is_awaited() {
    let mut rig = Rig::new();
    let state = rig.state.clone();

    let made_inside = rig.write(move |_| Ok(state.with_lock(|txn| txn.submit(command()))));

    assert_eq!(rig.drive(made_inside), Err(StateError::Reentered));
}

#[test]
fn awaiting_the_lock_inside_a_section_is_an_error_not_a_hang() {
    let mut rig = Rig::new();
    let made_outside = rig.state.with_lock(|txn| txn.submit(command()));

    let polled_inside = rig.write(move |_| Ok(poll(pin!(made_outside))));

    assert_eq!(polled_inside, Poll::Ready(Err(StateError::Reentered)));
    assert_eq!(rig.add(command()), TaskId::new(1));
}

#[test]
fn a_dropped_future_runs_whole_or_not_at_all() {
    let mut rig = Rig::new();
    drop(rig.state.with_lock(|txn| txn.submit(titled("never polled"))));
    drop(rig.queue(|txn| {
        let task = txn.submit(titled("queued"))?.id;
        txn.claim(task, Claim::new())
    }));

    rig.step();

    assert_eq!(titles(&rig.state), ["queued"]);
    assert_eq!(rig.status(TaskId::new(1)), Status::InProgress);
}

#[tokio::test]
async fn nothing_is_answered_or_seen_before_it_is_durable() {
    let disk = Disk::new();
    let state = threaded(&disk);
    let (changes, held) = (state.changes(), hold_the_lock(&state));
    let mut writer = pin!(state.with_lock(|txn| txn.submit(command())));
    let mut reader = pin!(state.with_lock(|txn| Ok(txn.counts().total())));
    assert!(poll(writer.as_mut()).is_pending() && poll(reader.as_mut()).is_pending());
    let (syncing, in_sync) = mpsc::channel();
    let (finish_sync, finished) = mpsc::channel::<()>();
    disk.before_next_sync(move || {
        syncing.send(()).unwrap();
        let _ = finished.recv();
    });

    held.wait();
    in_sync.recv().unwrap();

    assert!(poll(writer.as_mut()).is_pending() && poll(reader.as_mut()).is_pending());
    assert!(titles(&state).is_empty() && !changes.has_changed().unwrap());
    drop(finish_sync);
    assert_eq!((writer.await.unwrap().count, reader.await), (1, Ok(2)));
    assert!(titles(&state).len() == 2 && changes.has_changed().unwrap());
}

#[tokio::test]
async fn a_snapshot_does_not_wait_for_the_lock_and_stays_as_it_was() {
    let state = threaded(&Disk::new());
    state.with_lock(|txn| txn.submit(titled("first"))).await.unwrap();
    let held = hold_the_lock(&state);

    let snapshot = state.snapshot();
    held.wait();
    state.with_lock(|txn| txn.cancel(TaskId::new(1))).await.unwrap();

    let seen = snapshot.unwrap().tasks(&Filter::new()).unwrap();
    assert_eq!(seen.iter().map(|task| task.status).collect::<Vec<_>>(), [Status::Todo]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn of_many_racing_claims_one_wins() {
    let state = threaded(&Disk::new());
    let task = state.with_lock(|txn| txn.submit(command())).await.unwrap().id;

    let claim = |_| tokio::spawn(state.with_lock(move |txn| txn.claim(task, Claim::new())));
    let claims = join_all((0..32).map(claim)).await;

    assert_eq!(claims.into_iter().flatten().flatten().count(), 1);
    assert_sound(&state);
}

#[tokio::test]
async fn close_finishes_the_queue_and_then_refuses_every_clone() {
    let disk = Disk::new();
    let state = threaded(&disk);
    let (clone, held) = (state.clone(), hold_the_lock(&state));
    let mut queued = pin!(state.with_lock(|txn| txn.submit(titled("queued"))));
    let mut closing = pin!(state.close());
    assert!(poll(queued.as_mut()).is_pending() && poll(closing.as_mut()).is_pending());

    held.wait();
    closing.await;

    assert!(queued.await.is_ok());
    assert_eq!(clone.with_lock(|_| Ok(())).await, Err(StateError::Closed));
    assert_eq!(clone.snapshot().err(), Some(StateError::Closed));
    assert_eq!(titles(&threaded(&disk)), ["held", "queued"]);
}

#[test]
fn a_second_close_also_waits_until_the_file_is_closed() {
    let mut rig = Rig::new();
    let state = rig.state.clone();
    let (mut first, mut second) = (pin!(state.close()), pin!(state.close()));
    assert!(poll(first.as_mut()).is_pending());
    rig.step();

    assert!(poll(second.as_mut()).is_pending());
    rig.abandon();

    assert!(poll(first).is_ready() && poll(second).is_ready());
}

#[tokio::test]
async fn a_section_may_own_the_last_handle() {
    let state = threaded(&Disk::new());
    let (mut changes, held) = (state.changes(), hold_the_lock(&state));
    let last = state.clone();
    assert!(poll(pin!(state.with_lock(move |_| Ok(last.start_id())))).is_pending());
    drop(state);

    held.wait();

    // The channel ends when the writer has gone.
    while changes.changed().await.is_ok() {}
    assert!(changes.has_changed().is_err());
}
