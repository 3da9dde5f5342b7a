//! Watched time: back-off, external timeouts and signs of life.

use std::time::Duration;

use dispatch_state::testing::Disk;
use dispatch_state::*;

use crate::rig::*;

const MILLISECOND: Duration = Duration::from_millis(1);

#[test]
fn a_back_off_ends_on_its_millisecond() {
    let mut rig = Rig::new();
    let task = rig.add(command().retries(1));
    rig.fail(task, FailureKind::Failed);
    let delay = rig.view().next_timer().unwrap().unwrap().since(rig.state.now().watched);

    rig.pass(delay - MILLISECOND);
    assert_eq!(rig.refusal(move |txn| txn.claim(task, Claim::new())), Refusal::BackingOff(task));
    assert_eq!(rig.ready(), []);
    rig.pass(MILLISECOND);

    assert_eq!((rig.ready(), rig.view().next_timer()), (vec![task], Ok(None)));
}

#[test]
fn an_external_run_times_out_and_any_other_is_left_to_its_runtime() {
    let mut rig = Rig::new();
    let [slow, quick, endless, local] = [
        external().timeout(HOUR),
        external().timeout(HOUR),
        external().timeout(Duration::MAX),
        command().timeout(HOUR),
    ]
    .map(|new| rig.add(new));
    let [late, prompt, ..] = [slow, quick, endless, local].map(|task| rig.claim(task));
    rig.pass(HOUR - MILLISECOND);
    assert_eq!(rig.status(slow), Status::InProgress);
    rig.write(move |txn| txn.complete(prompt.token, None));

    rig.pass(MILLISECOND);

    assert_eq!(rig.task(slow).reason.unwrap().name(), "timed_out");
    let others = [quick, endless, local].map(|task| rig.status(task));
    assert_eq!(others, [Status::Done, Status::InProgress, Status::InProgress]);
    assert_eq!(rig.write(move |txn| txn.complete(late.token, None)), Report::Late(RunEnd::Failed));
}

#[test]
fn many_timers_that_are_due_together_all_fire() {
    let mut rig = Rig::new();
    rig.write(|txn| {
        (0..300).try_for_each(|_| {
            let task = txn.submit(command())?.id;
            txn.fail_to_start(task, failure(FailureKind::Transient)).map(drop)
        })
    });

    rig.pass(HOUR);

    assert_eq!(rig.ready().len(), 300);
}

#[test]
fn neither_a_wall_clock_jump_nor_time_spent_closed_moves_a_timer() {
    let mut rig = Rig::new();
    let (timed, backing_off) = (rig.add(external().timeout(SECOND)), rig.add(command().retries(1)));
    let run = rig.claim(timed).id;
    rig.fail(backing_off, FailureKind::Failed);
    let (start, rows) = (rig.state.now(), [timed, backing_off].map(|task| rig.task(task)));

    for jump in [8 * 3_600_000, -8 * 3_600_000] {
        rig.clock
            .set_wall(Timestamp::from_millis(start.wall.as_millis().wrapping_add_signed(jump)));
        rig.pass(Duration::ZERO);
    }
    rig.disk.crash();
    rig.clock.advance(8 * HOUR);
    rig.reopen();
    rig.pass(Duration::ZERO);

    assert_eq!([timed, backing_off].map(|task| rig.task(task)), rows);
    assert_eq!([rig.state.now().watched, rig.view().last_progress(run)], [start.watched; 2]);
    rig.pass(SECOND);
    assert_eq!((rig.status(timed), rig.ready()), (Status::Blocked, vec![backing_off]));
}

#[test]
fn watched_time_and_start_ids_carry_on_from_a_clean_close_with_no_write() {
    let (disk, clock) = (Disk::new(), ManualClock::new());
    for start in 1..=3 {
        let state = disk.open(DispatchState::builder().clock(clock.clone())).unwrap();
        clock.advance(HOUR);

        assert_eq!(state.start_id(), StartId::new(start.into()));
        assert_eq!(state.now().watched, Watched::default() + HOUR * start);
        drop(state);
        clock.advance(8 * HOUR);
    }
}

#[test]
fn a_heartbeat_writes_nothing_and_a_queued_section_sees_it() {
    let mut rig = Rig::new();
    let task = rig.add(external());
    let run = rig.claim(task);
    let (state, syncs) = (rig.state.clone(), rig.disk.syncs());
    let queued = rig.queue(move |txn| Ok(txn.last_progress(run.id)));
    rig.clock.advance(HOUR);

    assert_eq!(rig.drive(state.heartbeat(run.token)), Ok(Report::Accepted));
    rig.step();

    assert_eq!((queued.answer(), rig.disk.syncs()), (Ok(state.now().watched), syncs));
}

#[test]
fn only_a_new_mark_is_progress_and_a_restart_gives_a_fresh_start() {
    let mut rig = Rig::new();
    let task = rig.add(command());
    let run = rig.claim(task).id;
    let quiet = |rig: &Rig| rig.state.now().watched.since(rig.view().last_progress(run));

    for (mark, expected) in [(0, HOUR), (7, Duration::ZERO), (7, HOUR)] {
        rig.clock.advance(HOUR);
        rig.state.note_progress(run, mark);
        assert_eq!(quiet(&rig), expected);
    }
    rig.write(move |txn| txn.adopt(run));
    rig.reopen();

    assert_eq!(quiet(&rig), Duration::ZERO);
    rig.clock.advance(HOUR);
    assert_eq!(quiet(&rig), HOUR);
}

#[test]
fn a_run_is_not_quiet_until_its_last_wait_has_ended() {
    let mut rig = Rig::new();
    let task = rig.add(command());
    let run = rig.claim(task).id;
    let quiet = || rig.state.now().watched.since(rig.view().last_progress(run));
    let (first, second) = (
        rig.state.waiting_for(run, &[], Default::default()),
        rig.state.waiting_for(run, &[], Default::default()),
    );

    drop(first);
    rig.clock.advance(HOUR);
    assert_eq!((quiet(), rig.view().waiting_runs()), (Duration::ZERO, vec![run]));
    drop(second);
    rig.clock.advance(SECOND);

    assert_eq!((quiet(), rig.view().waiting_runs()), (SECOND, vec![]));
}

#[test]
fn a_note_is_kept_though_the_clock_has_gone_back_since_its_task_was_added() {
    let mut rig = Rig::new();
    let task = rig.add(command());
    rig.clock.set_wall(rig.state.now().wall - HOUR);

    rig.write(move |txn| txn.leave_note(task, "mind the gap"));

    assert_eq!(rig.view().notes(&rig.task(task)).unwrap(), ["mind the gap"]);
}

#[test]
fn a_long_answer_reaches_a_later_run_of_its_asker_whole() {
    let mut rig = Rig::new();
    let asker = rig.add(NewTask::new(Kind::Prompt, "asks"));
    let asked = NewTask::new(Kind::Gate, "Which log?").parent(asker);
    let question = rig.write(move |txn| txn.ask(asked, &Question::new("Which log?"))).id;
    rig.pass(HOUR);
    rig.claim(asker);

    rig.write(move |txn| txn.answer(question, &"x".repeat(20_000), |_| Json::default()));

    assert!(rig.view().notes(&rig.task(asker)).unwrap()[0].ends_with(&"x".repeat(20_000)));
}
