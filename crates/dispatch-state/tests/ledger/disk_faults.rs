//! A disk that fails, fills or loses power.

use dispatch_state::testing::Fault;
use dispatch_state::*;

use crate::rig::*;

fn with_one_task() -> Rig {
    let mut rig = Rig::new();
    rig.add(titled("acknowledged"));
    rig.grow_the_file();
    rig
}

fn submit(rig: &mut Rig, title: &'static str) -> Result<TaskId, StateError> {
    rig.attempt(move |txn| Ok(txn.submit(titled(title))?.id))
}

#[test]
fn a_failed_write_fails_its_whole_group_and_the_next_one_works() {
    let mut rig = with_one_task();
    let writer = rig.queue(|txn| txn.submit(titled("lost")));
    let reader = rig.queue(|txn| Ok(txn.counts().total()));
    rig.disk.inject(Fault::Write);

    rig.step();

    assert_eq!(writer.answer(), Err(StateError::Storage("the write failed".into())));
    assert!(reader.answer().is_err(), "it saw a task that never came to be");
    assert_eq!(titles(&rig.state), ["acknowledged"]);
    assert_eq!(submit(&mut rig, "next"), Ok(TaskId::new(2)));
}

#[test]
fn a_failed_sync_is_an_unknown_outcome_that_a_reread_settles() {
    let mut rig = with_one_task();
    let changes = rig.state.changes();
    rig.disk.inject(Fault::Sync);

    let claimed = rig.attempt(|txn| txn.claim(TaskId::new(1), Claim::new()));

    assert!(matches!(claimed, Err(StateError::OutcomeUnknown(_))), "{claimed:?}");
    assert!(changes.has_changed().unwrap());
    let run = rig.view().run(RunId::new(1)).unwrap();
    rig.clock.advance(HOUR);
    assert_eq!(rig.view().last_progress(run.id), run.claimed.watched, "the run is watched");
}

#[test]
fn what_is_seen_after_a_failed_sync_survives_a_power_loss() {
    let mut rig = with_one_task();
    rig.disk.inject(Fault::Sync);
    submit(&mut rig, "doubtful").unwrap_err();
    assert_eq!(titles(&rig.state), ["acknowledged", "doubtful"]);

    rig.disk.lose_power(|| false);
    rig.reopen();

    assert_eq!(titles(&rig.state), ["acknowledged", "doubtful"]);
}

#[test]
fn a_full_disk_refuses_writes_serves_reads_and_resumes_unaided() {
    let mut rig = with_one_task();
    rig.disk.inject(Fault::Full);

    assert_eq!(submit(&mut rig, "refused"), Err(StateError::DiskFull));
    let snapshot = rig.view();
    assert_eq!(submit(&mut rig, "refused again"), Err(StateError::DiskFull));

    assert_eq!(snapshot.tasks(&Filter::new()).unwrap().len(), 1, "later refusals spare readers");
    assert_eq!(rig.attempt(|txn| Ok(txn.counts().total())), Ok(1));
    rig.disk.heal();
    assert_eq!(submit(&mut rig, "resumed"), Ok(TaskId::new(2)));
    rig.disk.lose_power(|| false);
    rig.reopen();
    assert_eq!(titles(&rig.state), ["acknowledged", "resumed"]);
}

#[test]
fn a_full_disk_fails_a_section_that_wrote_inside_an_attempt() {
    let mut rig = with_one_task();
    rig.disk.inject(Fault::Full);

    for _ in 0..2 {
        let answer = rig.attempt(|txn| Ok(txn.attempt(|txn| txn.submit(command())).is_ok()));
        assert_eq!(answer, Err(StateError::DiskFull));
    }
}

#[test]
fn a_disk_that_fills_in_the_middle_of_a_section_is_reported_as_full() {
    let mut rig = with_one_task();
    rig.disk.inject(Fault::Full);

    // More than redb will keep in memory until the commit.
    let answer = rig.attempt(|txn| {
        (0..40).try_for_each(|_| txn.submit(command().payload(text(1 << 20))).map(drop))
    });

    assert_eq!(answer, Err(StateError::DiskFull));
    assert_eq!(titles(&rig.state), ["acknowledged"]);
}

#[test]
fn a_ledger_opens_on_a_full_disk_however_it_was_left() {
    for crashed in [false, true] {
        let mut rig = with_one_task();
        if crashed {
            rig.disk.crash();
        }
        rig.disk.inject(Fault::Full);

        rig.reopen();

        assert_eq!(titles(&rig.state), ["acknowledged"]);
        assert_eq!(submit(&mut rig, "refused"), Err(StateError::DiskFull));
        rig.disk.heal();
        assert_eq!(submit(&mut rig, "resumed"), Ok(TaskId::new(2)));
        rig.reopen();
        assert_eq!(titles(&rig.state), ["acknowledged", "resumed"]);
    }
}

#[test]
fn what_was_acknowledged_survives_a_crash_and_a_power_loss() {
    let mut rig = with_one_task();
    rig.disk.crash();
    assert!(submit(&mut rig, "too late").is_err());
    rig.reopen();
    rig.add(titled("second"));

    rig.disk.lose_power(|| false);
    rig.reopen();

    assert_eq!(titles(&rig.state), ["acknowledged", "second"]);
}

#[test]
fn power_lost_during_a_commit_keeps_all_of_it_or_none() {
    let mut rig = with_one_task();
    let mut landed = Vec::new();
    // One sector in every `period` is lost; with the longest period, none is.
    for period in (1..24).chain([usize::MAX]) {
        let (disk, before) = (rig.disk.clone(), titles(&rig.state).len());
        let mut sectors = 1..;
        rig.disk.before_next_sync(move || {
            disk.lose_power(|| {
                sectors.next().is_some_and(|sector: usize| !sector.is_multiple_of(period))
            });
        });

        let answer = rig.attempt(|txn| txn.submit(command()).and_then(|_| txn.submit(command())));
        rig.reopen();

        assert!(matches!(answer, Err(StateError::OutcomeUnknown(_))), "{answer:?}");
        landed.push(titles(&rig.state).len() - before);
    }
    landed.sort();
    landed.dedup();
    assert_eq!(landed, [0, 2]);
}

#[test]
fn what_is_seen_after_a_crash_in_a_commit_survives_a_power_loss() {
    let mut rig = with_one_task();
    let disk = rig.disk.clone();
    rig.disk.before_next_sync(move || disk.crash());
    submit(&mut rig, "unsynced").unwrap_err();
    rig.disk.inject(Fault::Full);
    rig.reopen();
    assert_eq!(titles(&rig.state), ["acknowledged", "unsynced"]);

    rig.disk.lose_power(|| false);
    rig.reopen();

    assert_eq!(titles(&rig.state), ["acknowledged", "unsynced"]);
}

#[test]
fn a_commit_whose_sync_failed_in_an_earlier_process_is_made_durable_before_it_is_built_on() {
    // The first goes to the journal, and the second is too large for that.
    for payload_bytes in [10, 20 << 10] {
        for operations in 0.. {
            let mut rig = with_one_task();
            let disk = rig.disk.clone();
            rig.disk.after_operations(operations, move || disk.crash());
            if rig.attempt(move |txn| txn.submit(command().payload(text(payload_bytes)))).is_ok() {
                break;
            }
            rig.disk.inject(Fault::Sync);
            rig.disk.open_stepped(DispatchState::builder()).err().unwrap();
            rig.reopen();
            rig.add(titled("later"));
            let seen = titles(&rig.state);

            rig.disk.lose_power(|| false);
            rig.reopen();

            assert_eq!(titles(&rig.state), seen, "killed after {operations} operations");
        }
    }
}

#[test]
fn a_closing_checkpoint_whose_sync_failed_is_made_durable_before_the_journal_is_reused() {
    for operations in 0..64 {
        let mut rig = with_one_task();
        rig.add(titled("in the journal"));
        let disk = rig.disk.clone();
        rig.disk.after_operations(operations, move || disk.inject(Fault::Sync));
        rig.close();
        rig.disk.after_operations(usize::MAX, || {});
        rig.disk.heal();
        rig.reopen();
        rig.add(titled("later"));

        rig.disk.lose_power(|| false);
        rig.reopen();

        assert_eq!(titles(&rig.state), ["acknowledged", "in the journal", "later"]);
    }
}

#[test]
fn a_damaged_row_is_reported_and_holds_up_no_other() {
    let mut rig = Rig::new();
    let (queued, timed) = (rig.add(command()), rig.add(command().retries(1)));
    let sound = rig.add(command());
    rig.fail(timed, FailureKind::Failed);
    rig.write(move |txn| testing::damage_task(txn, queued).and(testing::damage_task(txn, timed)));

    rig.pass(HOUR);

    assert!(matches!(rig.view().task(queued), Err(StateError::Damaged(_))));
    assert_eq!(rig.next_ready(POOL), Some(sound));
    assert_eq!(rig.view().next_timer(), Ok(None), "a timer that stays due is a busy loop");
    assert!(audit(&rig.view()).unwrap()[0].to_string().contains("row 1 of `tasks`"));
    rig.abandon();
}

#[test]
fn a_task_that_comes_after_a_damaged_one_holds_up_no_other() {
    let mut rig = Rig::new();
    let first = rig.add(external());
    let run = rig.claim(first);
    rig.write(move |txn| txn.complete(run.token, None));
    rig.add(command().after(first));
    let sound = rig.add(command());

    rig.write(move |txn| testing::damage_task(txn, first));

    assert_eq!(rig.next_ready(POOL), Some(sound));
    rig.abandon();
}

#[test]
fn time_in_which_the_file_could_not_be_read_is_not_a_runs_silence() {
    let mut rig = Rig::new();
    rig.grow_the_file();
    let task = rig.add(command());
    let run = rig.write(move |txn| txn.claim(task, Claim::new()));
    // The sync fails, and there is then no room to write its sectors again.
    let disk = rig.disk.clone();
    rig.disk.inject(Fault::Sync);
    rig.disk.before_next_sync(move || {
        disk.clone().after_operations(0, move || disk.inject(Fault::Full));
    });
    assert!(rig.attempt(|txn| txn.submit(command())).is_err());
    assert!(rig.state.snapshot().is_err());

    rig.clock.advance(HOUR);
    rig.disk.heal();
    rig.add(command());

    assert_eq!(rig.view().last_progress(run.id), rig.view().now().watched);
}
