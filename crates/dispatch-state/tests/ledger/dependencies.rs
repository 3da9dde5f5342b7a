//! What waits for what: dependencies, cycles, children and joins.

use dispatch_state::*;

use crate::rig::*;

#[test]
fn a_task_starts_once_all_that_it_comes_after_is_done_or_skipped() {
    let mut rig = Rig::new();
    let (first, second) = (rig.add(command()), rig.add(command()));
    let task = rig.add(command().after(first).after(second));

    rig.succeed(first);
    assert_eq!(rig.ready(), [second]);
    let refusal = rig.refusal(move |txn| txn.claim(task, Claim::new()));
    assert!(matches!(refusal, Refusal::DependencyUnmet { dependency, .. } if dependency == second));
    rig.write(move |txn| txn.skip(second));

    assert_eq!(rig.ready(), [task]);
}

#[test]
fn a_blocked_cancelled_or_unapproved_dependency_does_not_count() {
    for status in [Status::Blocked, Status::Cancelled, Status::Review] {
        let mut rig = Rig::new();
        let dependency = rig.add(command());
        rig.add(command().after(dependency));

        rig.write(move |txn| txn.move_to(dependency, status));

        assert_eq!(rig.next_ready(POOL), None);
    }
}

#[test]
fn a_large_release_is_bounded_and_finishes_after_a_crash() {
    for dependents in [256, 257, 600] {
        let mut rig = Rig::new();
        let first = rig.add(command());
        rig.write(move |txn| {
            (0..dependents).try_for_each(|_| txn.submit(command().after(first)).map(drop))
        });

        rig.succeed(first);
        assert_eq!(rig.ready().len(), 256);
        rig.disk.crash();
        rig.reopen();
        rig.pass(SECOND);

        assert_eq!(rig.ready().len(), dependents);
    }
}

#[test]
fn a_dependency_reopened_midway_through_its_release_holds_all_again() {
    let mut rig = Rig::new();
    let first = rig.add(command().priority(-1));
    rig.write(move |txn| (0..300).try_for_each(|_| txn.submit(command().after(first)).map(drop)));
    rig.succeed(first);
    let released = rig.ready()[0];

    rig.write(move |txn| txn.move_to(first, Status::Todo));
    rig.pass(SECOND);

    let refusal = rig.refusal(move |txn| txn.claim(released, Claim::new()));
    assert!(matches!(refusal, Refusal::DependencyUnmet { dependency, .. } if dependency == first));
    assert_eq!((0..3).find_map(|_| rig.next_ready(POOL)), Some(first));
    rig.succeed(first);
    rig.pass(SECOND);
    assert_eq!(rig.ready().len(), 300);
}

#[test]
fn a_task_cannot_name_one_that_does_not_exist_yet_even_itself() {
    let mut rig = Rig::new();
    let itself = TaskId::new(1);
    for new in [command().after(itself), command().parent(itself)] {
        assert_eq!(rig.refusal(|txn| txn.submit(new)), Refusal::NoSuchTask(itself));
    }
}

#[test]
fn a_child_cannot_come_after_anything_that_waits_for_its_parent() {
    let mut rig = Rig::new();
    let grandparent = rig.add(command());
    let parent = rig.add(command().parent(grandparent));
    let dependent = rig.add(command().after(parent));
    let dependents_dependent = rig.add(command().after(dependent));
    let stranger = rig.add(command());
    rig.add(command().parent(stranger).after(grandparent));

    for waiter in [parent, grandparent, dependent, dependents_dependent, stranger] {
        let new = command().parent(parent).after(waiter);
        let refusal = rig.refusal(|txn| txn.submit(new));
        assert!(matches!(refusal, Refusal::Cycle { dependency, .. } if dependency == waiter));
    }
    let (sibling, uncle) =
        (rig.add(command().parent(parent)), rig.add(command().parent(grandparent)));
    rig.add(command().parent(parent).after(sibling).after(uncle));
}

#[test]
fn a_parent_that_succeeded_waits_for_its_children_and_ends_with_the_last() {
    let mut rig = Rig::new();
    let root = rig.add(command().review(true));
    let parent = rig.add(command().parent(root));
    let (first, last) = (rig.add(command().parent(parent)), rig.add(command().parent(parent)));
    [root, parent, first].into_iter().for_each(|task| rig.succeed(task));
    rig.fail(last, FailureKind::Failed);
    assert_eq!([root, parent].map(|task| rig.status(task)), [Status::InProgress; 2]);
    let refusal = rig.refusal(move |txn| txn.recover(parent, runless()));
    assert!(matches!(refusal, Refusal::OpenChildren { open: 1, .. }), "it never runs again");

    rig.write(move |txn| txn.retry(last));
    rig.succeed(last);

    assert_eq!([root, parent].map(|task| rig.status(task)), [Status::Review, Status::Done]);
}

#[test]
fn a_parent_that_is_still_running_does_not_end_with_its_children() {
    let mut rig = Rig::new();
    let parent = rig.add(command());
    rig.claim(parent);
    let (row, child) = (rig.task(parent), rig.add(command().parent(parent)));

    rig.succeed(child);

    assert_eq!(rig.task(parent), row);
}

#[test]
fn an_ended_task_gets_no_open_child() {
    let mut rig = Rig::new();
    let parent = rig.add(command());
    let child = rig.add(command().parent(parent));
    rig.write(move |txn| txn.move_to(parent, Status::Done));
    let ended = format!("the parent, task {parent}, is done; reopen it first");

    assert_eq!(rig.refusal(move |txn| txn.submit(command().parent(parent))).to_string(), ended);
    assert_eq!(rig.refusal(move |txn| txn.retry(child)).to_string(), ended);
    assert_eq!(rig.refusal(move |txn| txn.move_to(child, Status::Todo)).to_string(), ended);
}

#[test]
fn a_workflow_hears_of_each_child_at_rest_once_youngest_first_and_after_a_crash() {
    let mut rig = Rig::new();
    let outer = rig.add(workflow());
    let inner = rig.add(workflow().parent(outer).step(Step::new("inner")));
    rig.write(move |txn| txn.start(outer).and_then(|_| txn.start(inner)));
    let beside = rig.add(command().parent(outer));
    let [done, blocked, running] =
        [0, 1, 2].map(|item| rig.add(command().parent(inner).step(Step::item("map", item))));
    rig.succeed(beside);
    rig.succeed(done);
    rig.fail(blocked, FailureKind::Failed);
    rig.claim(running);
    rig.disk.crash();
    rig.reopen();

    let joins = [(); 3].map(|()| rig.write(|txn| txn.take_join()));

    assert_eq!(joins, [Some((inner, vec![done, blocked])), Some((outer, vec![beside])), None]);
    rig.write(move |txn| txn.retry(blocked));
    assert_eq!(rig.write(|txn| txn.take_join()), Some((inner, vec![blocked])));
    assert_eq!(rig.view().step(inner, &Step::item("map", 1)), Ok(Some(blocked)));
}

#[test]
fn only_a_started_workflow_with_no_open_child_can_be_finished() {
    let mut rig = Rig::new();
    let task = rig.add(workflow().review(true));
    let finish = move |txn: &mut Txn<'_>| txn.finish(task, Some(text(4)));
    assert!(matches!(rig.refusal(finish), Refusal::WrongStatus { .. }));
    rig.write(move |txn| txn.start(task));
    let child = rig.add(command().parent(task));
    assert!(matches!(rig.refusal(finish), Refusal::OpenChildren { open: 1, .. }));
    rig.succeed(child);

    rig.write(finish);

    assert_eq!((rig.status(task), rig.view().output(task)), (Status::Review, Ok(Some(text(4)))));
}
