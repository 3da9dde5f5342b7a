//! What starts, when, and with what.

use std::time::Duration;

use dispatch_state::testing::Fault;
use dispatch_state::{
    Environment, Failure, FailureKind, Kind, NewTask, Pause, Reason, StateError, Status, View,
};
use dispatcher::{Cause, DispatchError, Pool, Selection};
use recovery::testing::{AGES, Rig};
use runtime::Command;

use crate::{add, command, dispatching, settings, start};

#[tokio::test]
async fn tasks_start_by_priority_and_then_age_within_the_cap() {
    let (rig, dispatcher) = dispatching(1);
    let mut tasks = Vec::new();
    for priority in [0, 0, 5, -1, 5] {
        tasks.push(add(&dispatcher, command().priority(priority)).await);
    }

    for (launch, expected) in [0, 2, 4, 1, 3].into_iter().enumerate() {
        let run = rig.runtime.launched(launch).await.run;
        assert_eq!(
            (run.task, rig.view().live_runs(None).unwrap()),
            (tasks[expected], vec![run.id])
        );
        rig.runtime.exit(run.id, Ok(None));
    }
}

#[tokio::test]
async fn full_pool_holds_up_no_other_and_a_run_is_told_its_slot() {
    let rig = Rig::new();
    let mut settings = settings(1);
    settings.pools.insert("gpu".into(), Pool::of_slots(["a", "b"]).variable("DEVICE"));
    let dispatcher = start(&rig, settings);
    let on_gpu =
        || command().pool("gpu").priority(9).environment(Environment::from_iter([("OWN", "1")]));
    let mut tasks = Vec::new();
    for task in [on_gpu(), on_gpu(), on_gpu(), command()] {
        tasks.push(add(&dispatcher, task).await);
    }

    assert_eq!(rig.runtime.launched(2).await.run.task, tasks[3]);
    assert_eq!(
        dispatcher.why(tasks[2]).await.unwrap().to_string(),
        "queued for a slot in pool `gpu`; 2 of 2 in use; it is next"
    );
    rig.runtime.exit(rig.runtime.launched(1).await.run.id, Ok(None));

    let launch = rig.runtime.launched(3).await;
    let values = ["DEVICE", "OWN", "DOGWATCH_TASK", "DOGWATCH_ATTEMPT"]
        .map(|name| launch.environment.get(name).unwrap());
    assert_eq!(values, ["b", "1", "3", "1"]);
}

#[tokio::test]
async fn cancelled_run_keeps_its_slot_until_it_is_dead() {
    let (rig, dispatcher) = dispatching(1);
    let (first, second) = (add(&dispatcher, command()).await, add(&dispatcher, command()).await);
    let run = rig.runtime.launched(0).await.run;
    rig.runtime.ignore_stop(run.id);

    dispatcher.cancel(first).await.unwrap();
    rig.until(|_| rig.runtime.was_stopped(run.id)).await;
    assert_eq!(rig.task(second).status, Status::Todo);

    rig.runtime.exit(run.id, Ok(None));
    assert_eq!(rig.runtime.launched(1).await.run.task, second);
    assert_eq!(rig.task(first).status, Status::Cancelled);
}

#[tokio::test]
async fn failure_is_retried_after_its_back_off_and_then_blocks() {
    let (rig, dispatcher) = dispatching(1);
    let failure = Failure::new(FailureKind::Failed, "exited with status 1");
    let task = add(&dispatcher, command().retries(1)).await;
    rig.runtime.exit(rig.runtime.launched(0).await.run.id, Err(failure.clone()));
    rig.until_status(task, Status::Todo).await;
    assert!(matches!(dispatcher.why(task).await, Ok(Cause::BackOff(_))));

    rig.clock.advance(Duration::from_secs(1));
    rig.runtime.exit(rig.runtime.launched(1).await.run.id, Err(failure.clone()));

    assert_eq!(rig.until_status(task, Status::Blocked).await.reason, Some(Reason::Failed(failure)));
}

#[tokio::test]
async fn launch_that_fails_frees_its_slot() {
    let (rig, dispatcher) = dispatching(1);
    rig.runtime.refuse_next_launch(Failure::new(FailureKind::Structural, "no such program"));
    let (first, second) =
        (add(&dispatcher, command().retries(3)).await, add(&dispatcher, command()).await);

    assert_eq!(rig.runtime.launched(0).await.run.task, second);
    assert_eq!(rig.task(first).status, Status::Blocked);
}

#[tokio::test]
async fn stuck_agent_is_started_again() {
    let (rig, dispatcher) = dispatching(1);
    add(&dispatcher, NewTask::new(Kind::Prompt, "agent")).await;
    let first = rig.runtime.launched(0).await.run;

    rig.clock.advance(AGES);

    assert_eq!(rig.runtime.launched(1).await.run.previous, Some(first.id));
    assert!(rig.view().run(first.id).unwrap().dead);
}

#[tokio::test]
async fn what_could_never_start_is_refused_or_blocked_with_what_to_change() {
    let rig = Rig::new();
    let mut with_pool = settings(1);
    with_pool.pools.insert("gpu".into(), Pool::of_size(0));
    let dispatcher = start(&rig, with_pool);
    let refusal = dispatcher.submit(command().pool("gpus")).await.unwrap_err();
    assert_eq!(refusal.to_string(), "pool `gpus` is not configured; did you mean `gpu`?");
    assert_eq!(
        dispatcher.submit(NewTask::new(Kind::Handler, "f")).await,
        Err(DispatchError::NoRuntime(Kind::Handler))
    );

    let task = add(&dispatcher, command().pool("gpu")).await;
    dispatcher.reconfigure(settings(1));

    let blocked = rig.until_status(task, Status::Blocked).await;
    assert_eq!(
        (blocked.reason.unwrap().to_string(), blocked.attempts),
        ("pool `gpu` is not configured".into(), 0)
    );
}

#[tokio::test]
async fn paused_group_holds_up_no_other_task() {
    let (rig, dispatcher) = dispatching(2);
    let pause = Pause::Group("night".into());
    dispatcher.pause(pause.clone()).await.unwrap();
    let (held, free) =
        (add(&dispatcher, command().group("night")).await, add(&dispatcher, command()).await);

    assert_eq!(rig.runtime.launched(0).await.run.task, free);
    assert_eq!(dispatcher.why(held).await, Ok(Cause::Paused(pause.clone())));
    dispatcher.resume(pause).await.unwrap();
    assert_eq!(rig.runtime.launched(1).await.run.task, held);
}

#[tokio::test]
async fn cancelling_a_group_starts_none_of_its_queued_tasks() {
    let (rig, dispatcher) = dispatching(1);
    let items = vec![dispatch_state::BatchItem::new("line", Default::default()); 600];
    dispatcher.submit_batch(command().group("big"), items).await.unwrap();
    rig.runtime.launched(0).await;

    let steered = dispatcher.cancel(Selection::group("big")).await.unwrap();
    dispatcher.wait(Selection::all()).await.unwrap();

    assert_eq!((steered.changed.len(), rig.runtime.launches().len()), (600, 1));
}

#[tokio::test]
async fn full_disk_refuses_submissions_and_dispatch_resumes_unaided() {
    let (rig, dispatcher) = dispatching(1);
    let (first, second) = (add(&dispatcher, command()).await, add(&dispatcher, command()).await);
    let run = rig.runtime.launched(0).await.run;

    rig.disk.inject(Fault::Full);
    rig.runtime.exit(run.id, Ok(None));
    let _ = dispatcher.submit(command()).await.unwrap_err();
    assert_eq!(dispatcher.submit(command()).await, Err(StateError::DiskFull.into()));
    assert_eq!(rig.runtime.launches().len(), 1, "nothing is launched before it is durable");
    rig.disk.heal();

    assert_eq!(rig.runtime.launched(1).await.run.task, second);
    assert_eq!((rig.task(first).status, rig.view().counts().total()), (Status::Done, 2));
}

#[tokio::test]
async fn report_cannot_skip_a_check() {
    let (rig, dispatcher) = dispatching(1);
    let mut checked = Command::shell("work");
    checked.check = Some("test".into());
    let task = add(&dispatcher, command().payload(checked.to_payload())).await;

    let token = rig.runtime.launched(0).await.run.token;

    assert_eq!(dispatcher.complete(token, None).await, Err(DispatchError::Unchecked(task)));
}
