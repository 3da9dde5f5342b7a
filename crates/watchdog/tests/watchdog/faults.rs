//! The watchdog when the disk, the clock or the runtime misbehaves.

use std::time::Duration;

use dispatch_state::testing::{Fault, damage_task};
use dispatch_state::{Failure, FailureKind, Kind, NewTask, Status, Timestamp, View};
use recovery::testing::AGES;
use recovery::{Because, Observation, Verdict};
use runtime::Probe;

use crate::{agent, watched};

#[tokio::test]
async fn unreadable_candidate_and_failed_write_stop_no_other_and_the_write_is_made_later() {
    let (rig, watchdog) = watched();
    let mut tasks = Vec::new();
    for _ in 0..10 {
        tasks.push(rig.stranded(Kind::External).await);
    }
    rig.clock.advance(AGES);
    let (mut candidates, _) = watchdog.scan().await;
    let (unlucky, unreadable) = (tasks.remove(0), tasks.remove(4));
    rig.write(move |txn| damage_task(txn, unreadable)).await;

    rig.disk.inject(Fault::Write);
    let rest = candidates.split_off(1);
    let report = watchdog.decide(candidates).await.and(watchdog.decide(rest).await);

    assert_eq!((report.errors.len(), report.verdicts.len()), (2, 8));
    assert!(tasks.iter().all(|task| rig.task(*task).status == Status::Todo));
    assert_eq!(rig.task(unlucky).status, Status::InProgress);

    assert_eq!(watchdog.tick().await.errors.len(), 1);
    assert_eq!((rig.task(unlucky).status, rig.task(unlucky).recoveries), (Status::Todo, 1));
}

#[tokio::test]
async fn wall_clock_jump_either_way_recovers_nothing_times_nothing_out_and_keeps_back_off() {
    let (rig, watchdog) = watched();
    let process = rig.running(agent()).await;
    let worker =
        rig.running(NewTask::new(Kind::External, "worker").timeout(Duration::from_secs(60))).await;
    let failed = rig.running(NewTask::new(Kind::External, "flaky").retries(1)).await;
    rig.write(move |txn| txn.fail(failed.token, Failure::new(FailureKind::Failed, "no"))).await;
    let tasks = [process.task, worker.task, failed.task, rig.stranded(Kind::External).await];
    let before = tasks.map(|task| rig.task(task));

    let (now, eight_hours) = (rig.state.now().wall.as_millis(), 8 * 3_600_000);
    for wall in [now + eight_hours, now - eight_hours] {
        rig.clock.set_wall(Timestamp::from_millis(wall));
        rig.write(|txn| txn.catch_up()).await;
        assert_eq!(watchdog.tick().await.verdicts, []);
        assert_eq!(tasks.map(|task| rig.task(task)), before);
    }

    rig.clock.advance(Duration::from_secs(1));
    assert_eq!(
        rig.view().obstacle(&rig.task(failed.task)),
        Ok(None),
        "its back-off is no longer either"
    );
}

#[tokio::test]
async fn run_that_cannot_be_probed_is_never_superseded() {
    let (rig, watchdog) = watched();
    let run = rig.running(agent()).await;
    rig.runtime.set(run.id, Probe::CannotTell("unreachable".into()));
    rig.clock.advance(AGES);

    assert_eq!(watchdog.tick().await.verdicts, [(run.task, Verdict::Leave(Because::CannotTell))]);
    assert_eq!(rig.view().run(run.id).unwrap().end, None);
}

#[tokio::test(start_paused = true)]
async fn probe_that_hangs_cannot_tell() {
    let rig = recovery::testing::Rig::new();
    rig.runtime.hold_probes(true);

    let seen = rig.recovery(Default::default()).observe(&dispatch_state::testing::run(1)).await;

    assert_eq!(seen, Observation::CannotTell("its runtime does not answer".into()));
}

#[tokio::test]
async fn stale_run_that_cannot_be_read_again_is_left_with_the_error() {
    let (rig, watchdog) = watched();
    let run = rig.running(agent()).await;
    rig.clock.advance(AGES);
    let (candidates, _) = watchdog.scan().await;

    rig.disk.crash();
    rig.state.with_lock(|txn| txn.submit(agent())).await.unwrap_err();
    let report = watchdog.decide(candidates).await;

    assert_eq!(report.verdicts, [(run.task, Verdict::Leave(Because::CannotTell))]);
    assert_eq!((report.errors.len(), rig.runtime.was_stopped(run.id)), (1, false));
}

#[tokio::test]
async fn scope_of_a_workflow_that_waits_for_a_child_is_not_walked() {
    let (rig, watchdog) = watched();
    let parent = rig.stranded(Kind::Workflow).await;
    rig.add(agent().parent(parent)).await;
    let finished = rig.add(agent().parent(parent)).await;
    // A walk would trip over this row.
    rig.write(move |txn| txn.skip(finished).and_then(|_| damage_task(txn, finished))).await;
    rig.clock.advance(AGES);

    assert_eq!(watchdog.tick().await, Default::default());
}
