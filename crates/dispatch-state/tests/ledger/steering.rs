//! Cancel, retry, move, approve and reject.

use dispatch_state::*;

use crate::rig::*;

#[test]
fn cancel_goes_down_the_tree_and_spares_what_has_ended_or_is_beside_it() {
    let mut rig = Rig::new();
    let root = rig.add(command());
    let [target, sibling] = [(); 2].map(|()| rig.add(command().parent(root)));
    let [done, child] = [(); 2].map(|()| rig.add(command().parent(target)));
    let grandchild = rig.add(command().parent(child));
    rig.succeed(done);
    let run = rig.claim(grandchild).id;

    let row = rig.write(move |txn| txn.cancel(target));

    let reasons =
        [root, sibling, target, done, child, grandchild].map(|task| rig.task(task).reason);
    let by = |by| Some(Reason::Abandoned { by });
    assert_eq!(reasons, [None, None, Some(Reason::Operator), None, by(target), by(child)]);
    assert_eq!(rig.view().fenced_runs(), Ok(vec![run]));
    assert_eq!(rig.write(move |txn| txn.cancel(target)), row, "repeating it changes nothing");
    assert!(matches!(rig.refusal(move |txn| txn.cancel(done)), Refusal::WrongStatus { .. }));
}

#[test]
fn retry_resets_every_count() {
    let mut rig = Rig::new();
    let task = rig.add(command());
    let run = rig.claim(task).id;
    rig.write(move |txn| txn.confirm_dead(run).and(txn.recover(task, runless())));
    rig.fail(task, FailureKind::Transient);
    rig.pass(HOUR);
    rig.fail(task, FailureKind::Failed);

    let row = rig.write(move |txn| txn.retry(task));

    assert_eq!((row.failures, row.transient_failures, row.recoveries), (0, 0, 0));
    assert_eq!((row.reason, row.attempts, rig.ready()), (None, 3, vec![task]));
}

#[test]
fn retry_ends_a_back_off_and_is_refused_where_there_is_nothing_to_retry() {
    let mut rig = Rig::new();
    let task = rig.add(command().retries(1));
    let retry = move |txn: &mut Txn<'_>| txn.retry(task);
    rig.fail(task, FailureKind::Failed);

    rig.write(retry);

    assert_eq!(rig.ready(), [task]);
    for status in [Status::Todo, Status::InProgress, Status::Review, Status::Done] {
        rig.write(move |txn| txn.move_to(task, status));
        let refusal = rig.refusal(retry).to_string();
        assert_eq!(refusal, format!("task {task} is {status}, so it cannot be retried"));
    }
}

#[test]
fn retrying_a_workflow_reruns_only_its_blocked_and_abandoned_steps() {
    let mut rig = Rig::new();
    let flow = rig.add(workflow());
    rig.write(move |txn| txn.start(flow));
    let [done, blocked, unwanted, replaced, current] =
        ["a", "b", "c", "d", "d"].map(|step| rig.add(command().parent(flow).step(Step::new(step))));
    rig.succeed(done);
    rig.fail(blocked, FailureKind::Failed);
    rig.write(move |txn| {
        txn.cancel(unwanted)?;
        txn.call_off(replaced, Reason::Abandoned { by: flow })?;
        txn.call_off(current, Reason::Abandoned { by: flow })?;
        txn.block(flow, Reason::StepFailed { task: blocked, step: Step::new("b") })
    });

    rig.write(move |txn| txn.retry(flow));

    assert_eq!(
        (rig.status(flow), rig.ready()),
        (Status::Todo, vec![]),
        "steps wait for their workflow"
    );
    rig.write(move |txn| txn.start(flow));
    assert_eq!(rig.ready(), [blocked, current]);
}

#[test]
fn retrying_a_parent_repeats_no_success_and_reopens_every_sibling() {
    let mut rig = Rig::new();
    let parent = rig.add(command());
    let [finished, unfinished] = [(); 2].map(|()| rig.add(command().parent(parent)));
    rig.succeed(parent);
    rig.succeed(finished);
    rig.write(move |txn| txn.move_to(finished, Status::Blocked).and(txn.cancel(parent)));

    rig.write(move |txn| txn.retry(parent));

    let statuses = [parent, finished, unfinished].map(|task| rig.status(task));
    assert_eq!(statuses, [Status::InProgress, Status::Done, Status::Todo]);
}

#[test]
fn a_move_fences_the_run_and_starts_nothing() {
    let mut rig = Rig::new();
    let task = rig.add(external());
    let run = rig.claim(task);

    rig.write(move |txn| txn.move_to(task, Status::Todo));
    let row = rig.write(move |txn| txn.move_to(task, Status::InProgress));

    assert_eq!((row.status, row.live_run, row.attempts), (Status::InProgress, None, 1));
    let report = rig.write(move |txn| txn.complete(run.token, None));
    assert_eq!(report, Report::Late(RunEnd::Cancelled));
}

#[test]
fn a_rejected_task_does_its_work_again_and_an_approved_one_is_done() {
    let mut rig = Rig::new();
    let task = rig.add(command().review(true));
    let next = rig.add(command().after(task));
    let approve = move |txn: &mut Txn<'_>| txn.approve(task);
    assert!(matches!(rig.refusal(approve), Refusal::WrongStatus { .. }));
    rig.succeed(task);

    let rejected = rig.write(move |txn| txn.reject(task, "too slow"));
    assert_eq!(rejected.reason, Some(Reason::Rejected { comment: "too slow".into() }));
    rig.write(move |txn| txn.retry(task));
    rig.succeed(task);
    let child = rig.add(command().parent(task));
    assert!(matches!(rig.refusal(approve), Refusal::OpenChildren { open: 1, .. }));
    rig.succeed(child);

    assert_eq!((rig.write(approve).status, rig.ready()), (Status::Done, vec![next]));
}

#[test]
fn a_gate_is_passed_only_by_approval() {
    let mut rig = Rig::new();
    let gate = rig.add(NewTask::new(Kind::Gate, "merge?"));
    let refusal = rig.refusal(move |txn| txn.claim(gate, Claim::new()));
    assert!(matches!(refusal, Refusal::WrongKind { .. }));

    assert_eq!(rig.write(move |txn| txn.start(gate)).status, Status::Review);

    rig.write(move |txn| txn.move_to(gate, Status::InProgress));
    assert!(matches!(rig.refusal(move |txn| txn.finish(gate, None)), Refusal::WrongKind { .. }));
}

#[test]
fn a_workflow_resumed_from_review_waits_for_its_coordinator_again() {
    let mut rig = Rig::new();
    let flow = rig.add(workflow().review(true));
    rig.write(move |txn| {
        txn.start(flow)?;
        txn.finish(flow, None)?;
        txn.block(flow, Reason::Operator)
    });

    assert!(!rig.write(move |txn| txn.start(flow)).succeeded);
}

#[test]
fn a_finished_workflow_that_waits_for_a_late_child_ends_with_it() {
    let mut rig = Rig::new();
    let flow = rig.add(workflow().review(true));
    rig.write(move |txn| txn.start(flow).and(txn.finish(flow, None)));
    let child = rig.add(command().parent(flow));
    rig.write(move |txn| txn.cancel(flow).and(txn.retry(flow)));

    rig.succeed(child);

    assert_eq!(rig.status(flow), Status::Review);
}

#[test]
fn a_merge_cannot_be_put_in_review_where_an_approval_would_call_it_landed() {
    let mut rig = Rig::new();
    let task = rig.add(command().review(true).workspace(Json::default()));
    rig.succeed(task);
    let merge = rig.write(move |txn| txn.merge(task, command()));

    rig.refusal(move |txn| txn.move_to(merge, Status::Review));

    assert_eq!((rig.status(merge), rig.task(task).landed), (Status::Todo, false));
}

#[test]
fn the_merge_of_an_earlier_approval_cannot_be_retried_beside_a_later_one() {
    let mut rig = Rig::new();
    let task = rig.add(command().review(true).workspace(Json::default()));
    rig.succeed(task);
    let earlier = rig.write(move |txn| txn.merge(task, command()));
    rig.write(move |txn| txn.cancel(earlier));
    rig.write(move |txn| txn.merge(task, command()));

    assert_eq!(rig.refusal(move |txn| txn.retry(earlier)), Refusal::MergeCalledOff(earlier));
}
