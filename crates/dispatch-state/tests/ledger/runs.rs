//! Claims, reports, the retry ladders, and the writes of recovery.

use dispatch_state::testing::TRANSIENT_RETRIES;
use dispatch_state::*;

use crate::rig::*;

#[test]
fn an_exit_records_the_run_the_output_and_the_events() {
    let mut rig = Rig::new();
    let task = rig.add(command().payload(text(3)));
    let run = rig.claim(task).id;

    rig.write(move |txn| txn.settle(run, Exit::new(Ok(Some(text(4)))).code(0)));
    rig.write(move |txn| txn.settle(run, Exit::new(Err(failure(FailureKind::Failed))).code(7)));

    let (view, run) = (rig.view(), rig.view().run(run).unwrap());
    assert_eq!((run.end, run.dead, run.exit_code), (Some(RunEnd::Succeeded), true, Some(0)));
    assert_eq!((view.payload(task), view.output(task)), (Ok(text(3)), Ok(Some(text(4)))));
    assert_eq!(rig.history(task), ["task_added", "run_claimed", "run_succeeded", "task_done"]);
}

#[test]
fn no_attempt_starts_until_the_last_is_confirmed_dead() {
    let mut rig = Rig::new();
    let task = rig.add(command().retries(1));
    let run = rig.claim(task);
    rig.write(move |txn| txn.fail(run.token, failure(FailureKind::Failed)));
    rig.pass(HOUR);

    assert_eq!((rig.status(task), rig.ready()), (Status::Todo, vec![]));
    assert_eq!(rig.view().fenced_runs(), Ok(vec![run.id]));
    let refusal = rig.refusal(move |txn| txn.claim(task, Claim::new()));
    assert!(matches!(refusal, Refusal::StillLive { run: live, .. } if live == run.id));
    rig.write(move |txn| txn.confirm_dead(run.id));

    assert_eq!(rig.ready(), [task]);
    let next = rig.claim(task);
    assert_eq!((next.attempt, next.previous), (2, Some(run.id)));
}

#[test]
fn a_retry_is_open_to_any_worker_whoever_failed_it() {
    for (new, lane) in [(external(), Lane::External), (command(), Lane::DEFAULT_POOL)] {
        let mut rig = Rig::new();
        let task = rig.add(new.retries(1));
        let run = rig.write(move |txn| txn.claim(task, Claim::new().agent("faulty")));
        rig.write(move |txn| txn.settle(run.id, Exit::new(Err(failure(FailureKind::Failed)))));
        rig.write(|txn| txn.pause(Pause::Agent("faulty".into())));
        rig.pass(HOUR);

        let next = rig.write(move |txn| txn.claim_next(&lane, Claim::new()));

        assert_eq!(next.map(|run| (run.task, run.agent)), Some((task, None)));
    }
}

#[test]
fn a_failure_is_stored_small_however_it_was_made() {
    let mut rig = Rig::new();
    let (ran, unstarted) = (rig.add(external()), rig.add(external()));
    let (run, long) = (rig.claim(ran), "€".repeat(1 << 18));
    let mut huge = Failure::structural("");
    (huge.message, huge.advice) = (long.clone(), Some(long.clone()));

    rig.write(move |txn| txn.fail(run.token, huge.clone()).and(txn.fail_to_start(unstarted, huge)));

    let small = Some(Reason::Failed(Failure::structural(&long).advising(long)));
    assert!(rig.task(ran).reason == small && rig.task(unstarted).reason == small);
}

#[test]
fn a_late_report_is_recorded_and_changes_nothing() {
    let mut rig = Rig::new();
    let task = rig.add(external());
    let old = rig.claim(task);
    rig.write(move |txn| txn.supersede(old.id, runless()).and(txn.recover(task, runless())));
    let current = rig.claim(task);
    let rows = |rig: &Rig| (rig.task(task), rig.view().runs(&rig.task(task)));
    let before = rows(&rig);
    rig.clock.advance(HOUR);
    let state = rig.state.clone();

    let reports = [
        rig.write(move |txn| txn.complete(old.token, Some(text(4)))),
        rig.write(move |txn| txn.fail(old.token, failure(FailureKind::Failed))),
        rig.drive(state.heartbeat(old.token)).unwrap(),
    ];

    assert_eq!(reports, [Report::Late(RunEnd::Superseded); 3]);
    assert_eq!((rows(&rig), rig.view().output(task)), (before, Ok(None)));
    assert_eq!(rig.view().last_progress(current.id), current.claimed.watched);
    assert!(rig.history(task).ends_with(&["report_refused"; 3]));
}

#[test]
fn the_exit_of_a_fenced_run_frees_its_task_and_does_not_count() {
    let mut rig = Rig::new();
    let task = rig.add(command());
    let run = rig.claim(task).id;
    assert!(rig.write(move |txn| txn.supersede(run, runless())));
    let recover = move |txn: &mut Txn<'_>| txn.recover(task, runless());
    assert!(matches!(rig.refusal(recover), Refusal::StillLive { run: live, .. } if live == run));

    rig.write(move |txn| txn.settle(run, Exit::new(Ok(Some(text(4)))).signal(15)));

    let (row, run) = (rig.task(task), rig.view().run(run).unwrap());
    assert_eq!((row.status, row.interrupted, row.live_run), (Status::InProgress, true, None));
    assert_eq!((run.end, run.signal), (Some(RunEnd::Superseded), Some(15)));
    assert_eq!(rig.view().output(task), Ok(None));
    let row = rig.write(recover);
    assert_eq!((row.status, row.interrupted, row.recoveries), (Status::Todo, false, 1));
}

#[test]
fn only_the_token_that_was_issued_can_report() {
    let mut rig = Rig::new();
    let task = rig.add(external());
    let token = rig.claim(task).token;
    assert_eq!(token.reveal().parse(), Ok(token));
    assert!(!format!("{token:?}").contains(&token.reveal()[2..]));

    for wrong in [format!("1-{:032x}", 0), format!("2{}", &token.reveal()[1..])] {
        let wrong: Token = wrong.parse().unwrap();
        assert_eq!(rig.refusal(move |txn| txn.complete(wrong, None)), Refusal::BadToken);
    }
}

#[test]
fn an_output_past_the_limit_is_refused_from_a_worker_and_fails_an_exited_run() {
    let mut rig = Rig::new();
    let task = rig.add(command());
    let run = rig.claim(task);
    let output = || Some(text(MAX_TEXT_BYTES + 1));

    let refusal = rig.refusal(move |txn| txn.complete(run.token, output()));
    rig.write(move |txn| txn.settle(run.id, Exit::new(Ok(output()))));

    assert!(matches!(refusal, Refusal::OverLimit { limit: MAX_TEXT_BYTES, .. }));
    assert_eq!(rig.task(task).reason.unwrap().name(), "bad_output");
}

#[test]
fn each_kind_of_failure_has_its_number_of_attempts() {
    use FailureKind::*;
    let ordinary = [Failed, TimedOut, CheckFailed, BadOutput].map(|kind| (kind, 3));
    for (kind, attempts) in
        [(Transient, TRANSIENT_RETRIES + 1), (Structural, 1)].into_iter().chain(ordinary)
    {
        let mut rig = Rig::new();
        let task = rig.add(command().retries(2));

        for _ in 0..attempts {
            rig.fail(task, kind);
            rig.pass(HOUR);
        }

        assert_eq!(rig.task(task).reason, Some(Reason::Failed(failure(kind))));
    }
}

#[test]
fn the_ladders_are_apart_and_failing_to_start_spends_no_attempt() {
    let mut rig = Rig::new();
    let task = rig.add(command().retries(1));

    for _ in 0..TRANSIENT_RETRIES {
        rig.write(move |txn| txn.fail_to_start(task, failure(FailureKind::Transient)));
        rig.pass(HOUR);
    }
    rig.fail(task, FailureKind::Failed);

    let row = rig.task(task);
    assert_eq!((row.status, row.attempts), (Status::Todo, 1));
    assert_eq!((row.failures, row.transient_failures), (1, TRANSIENT_RETRIES));
}

#[test]
fn a_stale_run_gets_one_alert_until_it_makes_progress() {
    let mut rig = Rig::new();
    let task = rig.add(command());
    let run = rig.claim(task).id;
    let row = rig.task(task);
    let alert_later = |rig: &mut Rig| {
        rig.clock.advance(HOUR);
        rig.write(move |txn| txn.raise_alert(task, evidence(Finding::Stale { run, quiet: HOUR })))
    };

    assert_eq!([(); 2].map(|()| alert_later(&mut rig)), [true, false]);
    assert_eq!((rig.view().alerts().unwrap().len(), rig.task(task)), (1, row));
    rig.state.note_progress(run, 1);
    assert_eq!(rig.view().alerts(), Ok(vec![]));
    assert_eq!([(); 2].map(|()| alert_later(&mut rig)), [true, false]);

    rig.write(move |txn| txn.settle(run, Exit::new(Ok(None))));
    assert_eq!((alert_later(&mut rig), rig.view().alerts()), (false, Ok(vec![])));
}

#[test]
fn a_runless_task_gets_one_alert_until_its_row_changes_even_across_a_restart() {
    let mut rig = Rig::new();
    let task = rig.add(external());
    let alert = move |txn: &mut Txn<'_>| txn.raise_alert(task, runless());
    rig.write(move |txn| txn.move_to(task, Status::InProgress));

    assert!(rig.write(alert));
    rig.reopen();
    assert!(!rig.write(alert));
    rig.write(move |txn| {
        txn.move_to(task, Status::Todo).and(txn.move_to(task, Status::InProgress))
    });

    assert!(rig.write(alert));
}

#[test]
fn finishing_is_stored_once_and_touches_only_the_row_of_its_run() {
    let mut rig = Rig::new();
    let task = rig.add(command());
    let run = rig.claim(task).id;
    let (row, history) = (rig.task(task), rig.history(task));
    assert!(!rig.view().run(run).unwrap().finishing);

    assert!(rig.write(move |txn| txn.begin_finishing(run)));

    let syncs = rig.disk.syncs();
    assert!(rig.write(move |txn| txn.begin_finishing(run)));
    assert_eq!(rig.disk.syncs(), syncs, "repeating it commits nothing");
    rig.reopen();
    assert!(rig.view().run(run).unwrap().finishing);
    assert_eq!((rig.task(task), rig.history(task)), (row, history));
}

#[test]
fn a_run_that_has_ended_cannot_begin_finishing() {
    for had_begun in [false, true] {
        let mut rig = Rig::new();
        let task = rig.add(command());
        let run = rig.claim(task).id;
        if had_begun {
            rig.write(move |txn| txn.begin_finishing(run));
        }
        rig.write(move |txn| txn.cancel(task));

        assert!(!rig.write(move |txn| txn.begin_finishing(run)));

        assert_eq!(rig.view().run(run).unwrap().finishing, had_begun);
    }
}
