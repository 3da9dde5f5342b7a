//! Batches: all or none, whatever happens between their sections.

use std::pin::{Pin, pin};

use dispatch_state::testing::Fault;
use dispatch_state::*;

use crate::rig::*;

/// Payloads so large that two fill a chunk keep these batches short: three chunks, five tasks.
const PAYLOAD_BYTES: usize = 520 << 10;
const TASKS: u64 = 5;

/// One section begins such a batch, three stage it, and the next publishes it.
const SECTIONS_TO_PUBLISH: usize = 5;
const SECTIONS: usize = SECTIONS_TO_PUBLISH + 3;

type Submission = Pin<Box<dyn Future<Output = Result<Submitted, StateError>>>>;

fn items(count: u64, payload_bytes: usize) -> Vec<BatchItem> {
    (1..=count).map(|number| BatchItem::new(number.to_string(), text(payload_bytes))).collect()
}

/// A batch of three chunks, of which this many sections have run.
fn submitted_up_to(rig: &mut Rig, like: NewTask, sections: usize) -> Submission {
    let state = rig.state.clone();
    let mut batch: Submission =
        Box::pin(async move { state.submit_batch(like, items(TASKS, PAYLOAD_BYTES)).await });
    for _ in 0..sections {
        assert!(poll(batch.as_mut()).is_pending() && rig.step());
    }
    batch
}

fn submit_whole(rig: &mut Rig, like: NewTask) -> Result<Submitted, StateError> {
    let batch = submitted_up_to(rig, like, 0);
    rig.drive(batch)
}

#[test]
fn a_batch_of_any_size_gets_consecutive_ids_and_its_own_titles() {
    for count in [1, 1024, 1025] {
        let mut rig = Rig::new();
        rig.add(titled("0"));
        let state = rig.state.clone();

        let batch = rig.drive(state.submit_batch(command().group("g"), items(count, 4))).unwrap();

        assert!(batch.ids().map(TaskId::get).eq(2..=count + 1));
        assert!(titles(&state).into_iter().eq((0..=count).map(|number| number.to_string())));
        assert_eq!(rig.view().payload(TaskId::new(count + 1)), Ok(text(4)));
        assert_eq!(rig.view().group_counts("g").unwrap().open(), count);
    }
}

#[test]
fn a_power_loss_at_any_stage_leaves_all_or_none_and_the_key_finishes_the_job() {
    for sections in 1..=SECTIONS {
        let mut rig = Rig::new();
        let _cut_off = submitted_up_to(&mut rig, command().key("k"), sections);

        rig.disk.lose_power(|| false);
        rig.reopen();
        rig.pass(SECOND);

        let published = sections >= SECTIONS_TO_PUBLISH;
        assert_eq!(titles(&rig.state).len() as u64, if published { TASKS } else { 0 });
        let again = submit_whole(&mut rig, command().key("k")).unwrap();
        assert_eq!((again.id.get(), again.count, again.created), (1, TASKS, !published));
        assert_eq!(titles(&rig.state), ["1", "2", "3", "4", "5"]);
    }
}

#[test]
fn a_failed_commit_at_any_stage_is_answered_truly() {
    for sections in 0..SECTIONS {
        let mut rig = Rig::new();
        let batch = submitted_up_to(&mut rig, command(), sections);
        rig.disk.inject(Fault::Write);

        let answer = rig.drive(batch);
        rig.pass(SECOND);

        assert_eq!(answer.is_ok(), sections >= SECTIONS_TO_PUBLISH);
        assert_eq!(titles(&rig.state).len() as u64, answer.map_or(0, |batch| batch.count));
    }
}

#[test]
fn a_submitter_that_gives_up_leaves_all_or_none_and_no_chunks() {
    for sections in 1..SECTIONS - 1 {
        let mut rig = Rig::new();
        let mut batch = submitted_up_to(&mut rig, command(), sections);
        // Catching up comes between the submitter's going and its last section.
        let _ahead = rig.queue(|txn| txn.catch_up());
        assert!(poll(batch.as_mut()).is_pending());

        drop(batch);
        rig.step();

        assert!(rig.write(|txn| txn.catch_up()), "what is left is dealt with in this start");
        rig.pass(SECOND);
        let published = sections + 1 >= SECTIONS_TO_PUBLISH;
        assert_eq!(titles(&rig.state).len() as u64, if published { TASKS } else { 0 });
    }
}

#[test]
fn a_batch_that_is_never_published_leaves_no_environment() {
    let mut rig = Rig::new();
    let secrets = Environment::from_iter([("KEY", "secret")]);
    let before = testing::census(&rig.view());
    drop(submitted_up_to(&mut rig, command().environment(secrets), 1));
    rig.pass(SECOND);
    assert_eq!(testing::census(&rig.view()), before);
}

#[test]
fn other_sections_run_between_chunks_and_see_no_staged_task() {
    let mut rig = Rig::new();
    let batch = submitted_up_to(&mut rig, command(), SECTIONS_TO_PUBLISH - 1);

    rig.pass(SECOND);
    assert_eq!(rig.view().counts().total(), 0);
    rig.add(titled("between"));

    rig.drive(batch).unwrap();
    assert_eq!(titles(&rig.state), ["between", "1", "2", "3", "4", "5"]);
}

#[test]
fn two_submitters_of_one_key_get_one_batch() {
    let mut rig = Rig::new();
    let slow = submitted_up_to(&mut rig, command().key("k"), 2);
    let quick = submit_whole(&mut rig, command().key("k")).unwrap();

    let slow = rig.drive(slow).unwrap();
    rig.pass(SECOND);

    assert_eq!((quick.created, slow.created, slow.id), (true, false, quick.id));
    assert_eq!(titles(&rig.state).len() as u64, TASKS);
}

#[test]
fn a_replay_or_a_refusal_is_answered_before_anything_is_staged() {
    let mut rig = Rig::new();
    submit_whole(&mut rig, command().key("k")).unwrap();
    let (syncs, missing) = (rig.disk.syncs(), TaskId::new(99));

    assert!(!submit_whole(&mut rig, command().key("k")).unwrap().created);
    let refused = submit_whole(&mut rig, command().after(missing));

    assert_eq!((refused, rig.disk.syncs()), (Err(Refusal::NoSuchTask(missing).into()), syncs));
}

#[test]
fn a_parent_cancelled_midway_is_left_with_no_open_child() {
    for sections in 1..SECTIONS {
        let mut rig = Rig::new();
        let parent = rig.add(command());
        let batch = submitted_up_to(&mut rig, command().parent(parent), sections);

        rig.write(move |txn| txn.cancel(parent));
        let answer = rig.drive(batch);

        let children = rig.view().child_counts(parent).unwrap();
        assert_eq!(children.open(), 0);
        if sections < SECTIONS_TO_PUBLISH {
            let Err(StateError::Refused(refusal)) = answer else { panic!("{answer:?}") };
            assert!(
                matches!(refusal, Refusal::ParentEnded { parent: ended, status: Status::Cancelled, .. } if ended == parent)
            );
        } else {
            assert_eq!(children.of(Status::Cancelled), TASKS);
        }
    }
}

#[test]
fn children_that_have_no_rows_yet_are_waited_for_and_close_no_cycle() {
    let mut rig = Rig::new();
    let (parent, first) = (rig.add(command()), rig.add(command()));
    let like = command().parent(parent).after(first);
    let _batch = submitted_up_to(&mut rig, like, SECTIONS_TO_PUBLISH);

    rig.succeed(parent);
    let refusal = rig.refusal(move |txn| txn.submit(command().parent(first).after(parent)));

    assert_eq!(rig.status(parent), Status::InProgress);
    assert!(
        matches!(refusal, Refusal::Cycle { dependency, parent: above, .. } if (dependency, above) == (parent, first))
    );
}

#[test]
fn an_empty_or_oversized_batch_is_refused_without_the_lock() {
    let rig = Rig::new();
    let refusal = |items| match poll(pin!(rig.state.submit_batch(command(), items))) {
        std::task::Poll::Ready(Err(StateError::Refused(refusal))) => refusal,
        other => panic!("{other:?}"),
    };
    let too_many = vec![BatchItem::new("", Json::from_text("")); MAX_BATCH_TASKS + 1];
    let one_too_large = [items(2, 4), items(1, (8 << 20) + 1)].concat();

    assert_eq!(refusal(vec![]), Refusal::EmptyBatch);
    assert!(matches!(refusal(too_many), Refusal::OverLimit { limit: MAX_BATCH_TASKS, .. }));
    assert!(matches!(refusal(one_too_large), Refusal::OverLimit { .. }));
}
