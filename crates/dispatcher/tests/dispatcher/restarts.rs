//! A dispatcher that takes over from one that was killed.

use dispatch_state::{Claim, Status, View};
use recovery::testing::Rig;

use crate::{add, command, dispatching, settings, start};

#[tokio::test]
async fn run_claimed_and_never_launched_starts_once_with_no_recovery_spent() {
    let mut rig = Rig::new();
    let task = rig.add(command()).await;
    let claimed = rig.write(move |txn| txn.claim(task, Claim::new().slot(0))).await;
    for _ in 0..5 {
        rig = rig.restart();
        rig.recovery(Default::default()).after_restart().await;
    }

    let _dispatcher = start(&rig, settings(1));
    assert_eq!(rig.runtime.launched(0).await.run.id, claimed.id);
    rig.runtime.exit(claimed.id, Ok(None));

    let done = rig.until_status(task, Status::Done).await;
    assert_eq!((done.attempts, done.recoveries, rig.runtime.launches().len()), (1, 0, 1));
}

#[tokio::test]
async fn task_submitted_while_restart_recovery_is_held_starts_once() {
    let rig = Rig::new();
    let inherited = rig.running(command()).await;
    let rig = rig.restart();
    rig.runtime.hold_probes(true);
    let dispatcher = start(&rig, settings(2));

    let task = add(&dispatcher, command()).await;
    let run = rig.runtime.launched(0).await.run;
    assert!(!rig.story(inherited.task).contains(&"run_adopted"));
    rig.runtime.hold_probes(false);
    rig.until(|_| rig.story(inherited.task).contains(&"run_adopted")).await;
    rig.runtime.exit(run.id, Ok(None));

    rig.until_status(task, Status::Done).await;
    assert_eq!(rig.story(task), ["task_added", "run_claimed", "run_succeeded", "task_done"]);
}

#[tokio::test]
async fn drain_waits_for_running_work_and_leaves_the_queue_for_the_next_start() {
    let (rig, dispatcher) = dispatching(1);
    let (first, second) = (add(&dispatcher, command()).await, add(&dispatcher, command()).await);
    let run = rig.runtime.launched(0).await.run;

    let (drained, ()) =
        tokio::join!(biased; dispatcher.drain(), async { rig.runtime.exit(run.id, Ok(None)) });
    drained.unwrap();
    assert_eq!([first, second].map(|task| rig.task(task).status), [Status::Done, Status::Todo]);
    dispatcher.shutdown().await;

    let rig = rig.restart();
    let _dispatcher = start(&rig, settings(1));
    assert_eq!(rig.runtime.launched(1).await.run.task, second);
    assert_eq!(rig.view().live_runs(None).unwrap().len(), 1);
}
