//! Each row of the verdict table.

use std::time::Duration;

use dispatch_state::{
    Claim, Finding, Kind, NewTask, OnLost, Reason, Refusal, Report, RunEnd, StateError, Status,
    Step, StuckAfter, View,
};
use recovery::testing::AGES;
use recovery::{Observation, QuietCommands};
use runtime::Probe;

use crate::{agent, watched, watched_with};

const MOMENT: Duration = Duration::from_millis(1);

#[tokio::test]
async fn runless_task_is_recovered_once_its_row_is_old_enough_with_an_event_that_says_why() {
    let limit = Duration::from_millis(1500);
    let (rig, watchdog) = watched_with(|policy| policy.stuck_after = Some(limit));
    let task = rig.stranded(Kind::External).await;

    rig.clock.advance(limit - MOMENT);
    assert_eq!(watchdog.tick().await.verdicts, []);
    rig.clock.advance(MOMENT);
    watchdog.tick().await;

    assert_eq!(rig.task(task).status, Status::Todo);
    let told = rig.events(task).pop().unwrap().to_string();
    assert_eq!(
        told,
        "back in todo, recovery 1: in progress with no live run for 1.5s (seen by watchdog)"
    );
}

#[tokio::test]
async fn run_is_stale_only_after_stuck_after_without_progress() {
    let (rig, watchdog) = watched_with(|policy| policy.stuck_after = Some(AGES));
    let run = rig.running(agent()).await;
    for progress in [1, 2, 3] {
        rig.runtime.set(run.id, Probe::Alive { progress });
        watchdog.tick().await;
        rig.clock.advance(AGES - MOMENT);
        assert_eq!(watchdog.tick().await.verdicts, []);
    }

    rig.clock.advance(MOMENT);
    watchdog.tick().await;

    assert_eq!(rig.story(run.task)[2..], ["run_superseded", "run_stopped", "task_recovered"]);
    let found: Vec<_> = rig
        .events(run.task)
        .into_iter()
        .filter_map(|event| Some(event.evidence?.finding))
        .collect();
    assert_eq!(
        found,
        [Finding::Stale { run: run.id, quiet: AGES }, Finding::Superseded { run: run.id }]
    );
}

#[tokio::test]
async fn superseded_run_keeps_its_task_until_it_is_dead_and_its_late_report_is_refused() {
    let (rig, watchdog) = watched();
    let run = rig.running(agent()).await;
    let (task, token) = (run.task, run.token);
    rig.runtime.ignore_stop(run.id);
    for _ in 0..3 {
        rig.clock.advance(AGES);
        watchdog.tick().await;
    }

    assert_eq!(
        rig.write(move |txn| txn.complete(token, None)).await,
        Report::Late(RunEnd::Superseded)
    );
    assert_eq!((rig.task(task).status, rig.task(task).recoveries), (Status::InProgress, 0));
    rig.write(move |txn| txn.move_to(task, Status::Todo)).await;
    let claim = rig.state.with_lock(move |txn| txn.claim(task, Claim::new())).await;
    let Err(StateError::Refused(refusal)) = claim else { panic!("{claim:?}") };
    assert!(matches!(refusal, Refusal::StillLive { run: live, .. } if live == run.id));

    rig.runtime.exit(run.id, Ok(None));
    watchdog.tick().await;
    assert_eq!(rig.run(task).await.attempt, 2);
}

#[tokio::test]
async fn parent_is_left_alone_while_a_finished_childs_run_winds_down() {
    let (rig, watchdog) = watched();
    let parent = rig.stranded(Kind::Workflow).await;
    let child = rig.running(agent().parent(parent)).await;
    rig.runtime.ignore_stop(child.id);
    rig.write(move |txn| txn.complete(child.token, None)).await;
    rig.clock.advance(AGES);

    assert_eq!(watchdog.tick().await.verdicts, []);
    assert_eq!(
        (rig.task(child.task).status, rig.task(parent).status),
        (Status::Done, Status::InProgress)
    );

    rig.runtime.exit(child.id, Ok(None));
    watchdog.tick().await;
    assert_eq!(rig.task(parent).status, Status::Todo);
}

#[tokio::test]
async fn run_that_reported_its_own_result_has_a_moment_to_exit() {
    let (rig, watchdog) = watched();
    let run = rig.running(agent()).await;
    rig.write(move |txn| txn.complete(run.token, None)).await;

    rig.clock.advance(Duration::from_secs(10) - MOMENT);
    watchdog.tick().await;
    assert!(!rig.runtime.was_stopped(run.id));

    rig.clock.advance(MOMENT);
    watchdog.tick().await;
    assert_eq!(rig.story(run.task)[2..], ["run_succeeded", "task_done", "run_stopped"]);
}

#[tokio::test]
async fn only_the_stale_one_of_two_parallel_steps_is_superseded_and_no_ancestor_spends_a_recovery()
{
    let (rig, watchdog) = watched();
    let top = rig.stranded(Kind::Workflow).await;
    let middle = rig.add(NewTask::new(Kind::Workflow, "middle").parent(top)).await;
    rig.write(move |txn| txn.start(middle)).await;
    let stale = rig.running(agent().parent(middle).step(Step::new("stale"))).await;
    let busy = rig.running(agent().parent(middle).step(Step::new("busy"))).await;
    let before = [top, middle, busy.task].map(|task| rig.task(task));

    rig.clock.advance(AGES);
    rig.runtime.set(busy.id, Probe::Alive { progress: 1 });
    watchdog.tick().await;
    watchdog.tick().await;

    assert_eq!(rig.view().run(stale.id).unwrap().end, Some(RunEnd::Superseded));
    assert_eq!((rig.task(stale.task).status, rig.task(stale.task).recoveries), (Status::Todo, 1));
    assert_eq!([top, middle, busy.task].map(|task| rig.task(task)), before);
    assert!(!rig.runtime.was_stopped(busy.id));
}

#[tokio::test]
async fn quiet_parent_gets_only_an_alert_while_a_descendant_runs_and_none_while_it_waits() {
    let (rig, watchdog) = watched();
    let (above_a_run, waiting) = (rig.running(agent()).await, rig.running(agent()).await);
    rig.running(agent().parent(above_a_run.task).stuck_after(StuckAfter::Off)).await;
    let wait = rig.state.waiting_for(waiting.id, &[], Default::default());

    rig.clock.advance(AGES);
    let verdicts = watchdog.tick().await.verdicts;
    assert!(
        matches!(verdicts[..], [(task, recovery::Verdict::Alert(_))] if task == above_a_run.task)
    );
    drop(wait);
    assert_eq!(watchdog.tick().await.verdicts, [], "its quiet starts when its wait ends");
}

#[tokio::test]
async fn lost_parent_is_recovered_only_once_its_children_have_ended() {
    let (rig, watchdog) = watched();
    let parent = rig.running(agent()).await;
    let child = rig.add(agent().parent(parent.task)).await;
    rig.runtime.set(parent.id, Probe::Gone);

    assert_eq!(watchdog.tick().await.verdicts, []);
    rig.write(move |txn| txn.cancel(child)).await;
    watchdog.tick().await;

    assert_eq!(rig.task(parent.task).status, Status::Todo);
}

#[tokio::test]
async fn alert_only_mode_raises_one_alert_an_incident_and_moves_nothing() {
    let (rig, watchdog) = watched_with(|policy| policy.auto_recover = false);
    let (stale, lost) = (
        rig.running(agent().stuck_after(StuckAfter::After(AGES))).await,
        rig.running(agent()).await,
    );
    let tasks = [stale.task, lost.task, rig.stranded(Kind::External).await];
    rig.runtime.set(lost.id, Probe::Gone);
    let alerts = |task| rig.story(task).iter().filter(|name| **name == "alert_raised").count();

    for _ in 0..3 {
        rig.clock.advance(AGES);
        watchdog.tick().await;
    }
    assert_eq!(tasks.map(alerts), [1, 1, 1]);
    assert_eq!(
        tasks.map(|task| (rig.task(task).status, rig.task(task).recoveries)),
        [(Status::InProgress, 0); 3]
    );
    assert!(!rig.runtime.was_stopped(stale.id));

    rig.runtime.set(stale.id, Probe::Alive { progress: 1 });
    watchdog.tick().await;
    assert_eq!(rig.view().alerts().unwrap().len(), 2, "progress ends an incident");
    rig.clock.advance(AGES);
    watchdog.tick().await;
    assert_eq!(tasks.map(alerts), [2, 1, 1]);
}

#[tokio::test]
async fn quiet_command_is_recovered_only_if_its_task_or_the_policy_asks() {
    for (quiet_commands, own, told) in [
        (QuietCommands::Alert, StuckAfter::Default, "alert_raised"),
        (QuietCommands::Alert, StuckAfter::After(AGES), "task_recovered"),
        (QuietCommands::Recover, StuckAfter::Default, "task_recovered"),
        (QuietCommands::Recover, StuckAfter::Off, "run_claimed"),
    ] {
        let (rig, watchdog) = watched_with(|policy| policy.quiet_commands = quiet_commands);
        let run = rig.running(NewTask::new(Kind::Command, "ssh").stuck_after(own)).await;
        rig.clock.advance(AGES);
        watchdog.tick().await;
        assert_eq!(rig.story(run.task).pop(), Some(told), "{quiet_commands:?}, {own:?}");
    }
}

#[tokio::test]
async fn silent_external_run_is_superseded_and_recovered_in_one_section() {
    let (rig, watchdog) = watched();
    let run = rig.running(NewTask::new(Kind::External, "worker")).await;
    rig.clock.advance(AGES);
    let syncs = rig.disk.syncs();

    watchdog.tick().await;

    assert_eq!((rig.task(run.task).status, rig.disk.syncs()), (Status::Todo, syncs + 1));
    assert_eq!(rig.state.heartbeat(run.token).await, Ok(Report::Late(RunEnd::Superseded)));
}

#[tokio::test]
async fn lost_run_blocks_a_task_that_must_not_repeat() {
    let (rig, watchdog) = watched();
    let run = rig.running(agent().on_lost(OnLost::Block)).await;
    rig.runtime.set(run.id, Probe::Gone);

    watchdog.tick().await;

    assert_eq!(
        (rig.task(run.task).status, rig.task(run.task).reason),
        (Status::Blocked, Some(Reason::Lost))
    );
}

#[tokio::test]
async fn lost_run_is_named_in_the_evidence_as_lost() {
    let (rig, watchdog) = watched();
    let run = rig.running(agent()).await;
    rig.runtime.set(run.id, Probe::Gone);

    watchdog.tick().await;

    let evidence = rig.events(run.task).pop().unwrap().evidence.unwrap();
    assert_eq!(evidence.finding, Finding::Lost { run: run.id });
}

#[tokio::test]
async fn tasks_own_stuck_after_wins_whether_it_is_shorter_or_longer() {
    for own in [AGES / 2, AGES * 2] {
        let (rig, watchdog) = watched_with(|policy| policy.stuck_after = Some(AGES));
        let run = rig.running(agent().stuck_after(StuckAfter::After(own))).await;

        rig.clock.advance(own - MOMENT);
        assert_eq!(watchdog.tick().await.verdicts, [], "{own:?}");
        rig.clock.advance(MOMENT);
        watchdog.tick().await;

        assert_eq!(rig.task(run.task).status, Status::Todo, "{own:?}");
    }
}

#[tokio::test]
async fn external_run_is_judged_by_its_heartbeats_and_never_by_a_probe() {
    let (rig, watchdog) = watched();
    let run = rig.running(NewTask::new(Kind::External, "worker")).await;
    rig.runtime.set(run.id, Probe::Gone);

    assert_eq!(watchdog.tick().await.runs, [(run.id, Observation::Alive)]);
    assert_eq!(rig.view().run(run.id).unwrap().end, None);
}

#[tokio::test]
async fn task_whose_run_is_being_stopped_gets_no_verdict() {
    let (rig, watchdog) = watched();
    let run = rig.running(agent()).await;
    rig.runtime.ignore_stop(run.id);
    rig.clock.advance(AGES);
    watchdog.tick().await;

    rig.clock.advance(AGES);
    let report = watchdog.tick().await;

    assert_eq!(report.runs, [(run.id, Observation::Dying)]);
    assert_eq!((report.verdicts, report.errors), (vec![], vec![]));
}

#[tokio::test]
async fn running_watchdog_ticks_again_and_again() {
    let (rig, watchdog) = watched();
    let two_recoveries = async {
        for _ in 0..2 {
            let task = rig.stranded(Kind::External).await;
            rig.clock.advance(AGES);
            rig.until_status(task, Status::Todo).await;
        }
    };

    let has_stopped = tokio::select! {
        () = watchdog.run(MOMENT) => true,
        () = two_recoveries => false,
    };

    assert!(!has_stopped);
}
