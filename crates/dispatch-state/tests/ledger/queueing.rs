//! Priorities, lanes, pauses and slots.

use dispatch_state::*;

use crate::rig::*;

fn agent(name: &str) -> Assignee {
    Assignee::Agent(name.into())
}

#[test]
fn a_lane_goes_by_priority_and_then_by_age() {
    let mut rig = Rig::new();
    let [old, least, high, young, most, low] =
        [0, i32::MIN, 1, 0, i32::MAX, -1].map(|priority| rig.add(command().priority(priority)));
    assert_eq!(rig.ready(), [most, high, old, young, low, least]);

    rig.write(move |txn| txn.set_priority(least, 1));
    rig.claim(most);

    assert_eq!(rig.ready(), [least, high, old, young, low]);
    assert_eq!(rig.next_ready(POOL), Some(least));
}

#[test]
fn tasks_that_need_different_things_wait_in_different_lanes() {
    let mut rig = Rig::new();
    let tasks = [
        workflow(),
        external(),
        command(),
        command().assignee(agent("a")),
        command().assignee(agent("ab")),
        command().assignee(Assignee::Team("a".into())),
        command().pool("gpu"),
    ]
    .map(|new| rig.add(new));

    let lanes = rig.view().lanes().unwrap();

    assert_eq!(lanes, tasks.map(|task| rig.task(task).lane()));
    assert!(lanes.into_iter().map(|lane| rig.next_ready(lane)).eq(tasks.map(Some)));
}

#[test]
fn a_pick_is_dropped_however_many_tasks_of_the_agent_s_own_are_ahead_of_it() {
    let mut rig = Rig::new();
    let own = command().assignee(agent("a"));
    rig.write(move |txn| (0..300).try_for_each(|_| txn.submit(own.clone()).map(drop)));
    let picked = ["a", "ab"].map(|member| {
        let task = rig.add(command().assignee(Assignee::Team("dev".into())));
        assert!(rig.write(move |txn| txn.assign(task, member, "it was free")));
        task
    });

    rig.write(|txn| txn.drop_picks_of("a"));

    assert_eq!(picked.map(|task| rig.task(task).agent), [None, Some("ab".into())]);
    assert_eq!(rig.task(TaskId::new(1)).agent.as_deref(), Some("a"));
}

#[test]
fn claiming_the_next_task_ends_a_back_off_that_is_due() {
    let mut rig = Rig::new();
    let task = rig.add(external().retries(1));
    rig.fail(task, FailureKind::Failed);
    let next = |txn: &mut Txn<'_>| txn.claim_next(&Lane::External, Claim::new());
    assert_eq!(rig.write(next), None);

    rig.clock.advance(std::time::Duration::from_secs(1));

    assert_eq!(rig.write(next).map(|run| (run.task, run.attempt)), Some((task, 2)));
}

#[test]
fn each_pause_holds_what_it_covers_until_that_very_pause_is_lifted() {
    let mut rig = Rig::new();
    let task = rig.add(command().group("g").assignee(agent("a")));
    let lane = rig.task(task).lane();
    let pauses = [Pause::All, Pause::Group("g".into()), Pause::Agent("a".into())];
    for pause in pauses.clone() {
        let twice = move |txn: &mut Txn<'_>| Ok([txn.pause(pause.clone())?, txn.pause(pause)?]);
        assert_eq!(rig.write(twice), [true, false]);
    }
    rig.reopen();

    for pause in pauses {
        assert_eq!(rig.next_ready(lane.clone()), None);
        let refusal = rig.refusal(move |txn| txn.claim(task, Claim::new()));
        assert_eq!(refusal, Refusal::Paused(pause.clone()));
        let twice = move |txn: &mut Txn<'_>| Ok([txn.resume(pause.clone())?, txn.resume(pause)?]);
        assert_eq!(rig.write(twice), [true, false]);
    }

    assert_eq!(rig.next_ready(lane), Some(task));
}

#[test]
fn a_large_paused_group_holds_up_nobody_and_comes_back_in_order() {
    let mut rig = Rig::new();
    rig.write(|txn| (0..300).try_for_each(|_| txn.submit(command().group("g")).map(drop)));
    let other = rig.add(command());
    let queue = rig.ready();
    rig.write(|txn| txn.pause(Pause::Group("g".into())));

    assert_eq!((0..3).find_map(|_| rig.next_ready(POOL)), Some(other));
    rig.write(|txn| txn.resume(Pause::Group("g".into())));
    rig.pass(SECOND);

    assert_eq!(rig.ready(), queue);
}

#[test]
fn a_paused_agent_holds_up_nobody_in_a_lane_that_agents_share() {
    for (new, lane) in [(external(), Lane::External), (workflow(), Lane::Coordinator)] {
        let mut rig = Rig::new();
        let (held, free) = (rig.add(new.clone().assignee(agent("a"))), rig.add(new));
        rig.write(|txn| txn.pause(Pause::Agent("a".into())));

        assert_eq!(rig.next_ready(lane.clone()), Some(free));
        rig.write(|txn| txn.resume(Pause::Agent("a".into())));

        assert_eq!(rig.next_ready(lane), Some(held));
    }
}

#[test]
fn a_paused_agent_cannot_claim_a_task_that_was_not_addressed_to_it() {
    let mut rig = Rig::new();
    let task = rig.add(command().assignee(Assignee::Team("dev".into())));
    rig.write(|txn| txn.pause(Pause::Agent("a".into())));

    let refusal = rig.refusal(move |txn| txn.claim(task, Claim::new().agent("a")));
    let run = rig.write(move |txn| txn.claim(task, Claim::new().agent("b")));

    assert_eq!(refusal, Refusal::Paused(Pause::Agent("a".into())));
    assert_eq!(rig.view().agent_runs("b"), Ok(vec![run.id]));
}

#[test]
fn a_slot_is_occupied_until_its_run_is_dead_not_merely_ended() {
    let mut rig = Rig::new();
    let [first, second, elsewhere] =
        [command(), command(), command().pool("gpu")].map(|new| rig.add(new));
    let take = |task| move |txn: &mut Txn<'_>| txn.claim(task, Claim::new().slot(0));
    let run = rig.write(take(first)).id;
    rig.write(take(elsewhere));
    rig.write(move |txn| txn.cancel(first));

    assert_eq!(rig.refusal(take(second)), Refusal::SlotTaken(run));
    rig.write(move |txn| txn.confirm_dead(run));

    let next = rig.write(take(second)).id;
    assert_eq!(rig.view().slots(None), Ok(vec![(0, next)]));
}

#[test]
fn a_slot_is_lent_down_the_tree_to_one_borrower_at_a_time() {
    let mut rig = Rig::new();
    let parent = rig.add(command());
    let [child, sibling] = [(); 2].map(|()| rig.add(command().parent(parent)));
    let grandchild = rig.add(command().parent(child));
    let borrow = |task, lender: &Run| {
        let claim = Claim::new().borrowing_from(lender);
        move |txn: &mut Txn<'_>| txn.claim(task, claim)
    };
    let lender = rig.write(move |txn| txn.claim(parent, Claim::new().slot(3)));

    let borrower = rig.write(borrow(child, &lender));
    assert_eq!(rig.refusal(borrow(sibling, &lender)), Refusal::SlotTaken(borrower.id));
    let last = rig.write(borrow(grandchild, &borrower));

    assert_eq!(rig.view().slots(None), Ok(vec![(3, lender.id), (3, borrower.id), (3, last.id)]));
    rig.write(move |txn| txn.confirm_dead(last.id).and(txn.confirm_dead(borrower.id)));
    assert_eq!(rig.write(borrow(sibling, &lender)).slot, Some(3));
}

#[test]
fn a_slot_is_not_lent_to_a_stranger_or_into_another_pool() {
    let mut rig = Rig::new();
    let parent = rig.add(command());
    let lender = rig.write(move |txn| txn.claim(parent, Claim::new().slot(3)));

    for new in [command(), command().parent(parent).pool("gpu")] {
        let (task, claim) = (rig.add(new), Claim::new().borrowing_from(&lender));
        assert_eq!(rig.refusal(move |txn| txn.claim(task, claim)), Refusal::SlotTaken(lender.id));
    }
}
