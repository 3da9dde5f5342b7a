//! Children that a job spawns and joins.

use dispatch_state::{Kind, NewTask, Status, TaskId, View};
use dispatcher::topology::NewWorkflow;
use dispatcher::topology::definition::{Bundle, Names};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::{Bed, DOUBLE, HOUR, MAIN, act, assert_has, plain};

const CHILD: TaskId = TaskId::new(2);

#[tokio::test]
async fn fan_out_on_one_slot_gives_results_in_order() {
    let bed = Bed::of(async |job| {
        let mut children = Vec::new();
        for number in 0..20 {
            children.push(job.spawn("item", DOUBLE.call(&(2 * number))?).await?);
        }
        Ok(json!(try_join_all(children.iter().map(|child| job.join(child))).await?))
    });

    let output = bed.run(MAIN.call(&()).unwrap()).await.unwrap();

    assert_eq!(output, json!(Vec::from_iter((0..20).map(|number| 4 * number))));
}

#[tokio::test]
async fn job_that_crashes_rejoins_a_child_that_is_still_at_work() {
    let bed = Bed::of(async |job| {
        let child = job.spawn("build", NewTask::new(Kind::External, "build")).await?;
        job.signal::<()>("claimed").await?;
        act(&job, "beside").await?;
        job.join(&child).await
    });
    let task = bed.start(plain).await;
    let run = bed.dispatcher().claim(CHILD, Default::default()).await.unwrap();

    bed.crash_at("beside");
    bed.dispatcher().signal(task, "claimed", &()).await.unwrap();
    assert_eq!(bed.why(task).await, "waits for its child, task 2");
    bed.dispatcher().complete(run.token, None).await.unwrap();

    bed.output(task).await;
    assert_eq!((bed.world.deeds(), bed.task(CHILD).await.attempts), ("beside beside".into(), 1));
}

#[tokio::test]
async fn wait_for_a_job_returns_once_the_child_that_it_joins_needs_a_person() {
    let bed = Bed::of(async |job| {
        let behind = NewTask::new(Kind::External, "deploy").after(TaskId::new(1));
        job.join(&job.spawn("deploy", behind).await?).await
    });
    let build = bed.dispatcher().submit(NewTask::new(Kind::External, "build")).await.unwrap().id;
    let task = bed.start(plain).await;
    bed.settle().await.unwrap();

    bed.dispatcher().cancel(build).await.unwrap();

    let rests = bed.dispatcher().wait(task).await.unwrap();
    assert_eq!(rests[0].held_by, Some((build, Status::Cancelled)));
}

#[tokio::test]
async fn childs_failure_is_a_value_that_the_job_can_go_past() {
    let bed = Bed::of(async |job| {
        let child = job.spawn("odd", DOUBLE.call(&1)?).await?;
        Ok(json!(job.join(&child).await.unwrap_err().message))
    });

    let task = bed.start(plain).await;

    assert_eq!(bed.output(task).await, "`odd` (task 2) failed: odd");
}

#[tokio::test]
async fn childs_failure_that_ends_the_run_is_tried_again_by_the_next() {
    let bed = Bed::of(async |job| {
        let child = job.spawn("odd", DOUBLE.call(&1)?).await?;
        job.join(&child).await.map(Value::from)
    });
    let task = bed.start(plain).await;
    assert_eq!(bed.why(task).await, "blocked: `odd` (task 2) failed: odd");

    bed.world.mend();
    bed.dispatcher().retry(task).await.unwrap();

    assert_eq!((bed.output(task).await, bed.task(CHILD).await.attempts), (json!(2), 2));
}

#[tokio::test]
async fn job_is_not_done_while_a_child_that_it_never_joined_has_failed() {
    let bed = Bed::of(async |job| job.spawn("odd", DOUBLE.call(&1)?).await.map(|_| Value::Null));
    let task = bed.start(plain).await;
    assert_has(&bed.why(task).await, "blocked: its child, task 2, has failed");

    bed.world.mend();
    bed.dispatcher().retry(task).await.unwrap();

    bed.output(task).await;
    assert_eq!(bed.task(task).await.attempts, 1);
}

#[tokio::test]
async fn children_that_were_cancelled_with_their_job_come_back_with_it() {
    let bed = Bed::of(async |job| {
        job.spawn("later", DOUBLE.call(&2)?.with(|task| task.delay(HOUR))).await?;
        let unwanted =
            job.spawn("unwanted", DOUBLE.call(&4)?.with(|task| task.delay(HOUR))).await?;
        job.cancel(&unwanted).await?;
        job.signal::<Value>("end").await
    });
    let task = bed.start(plain).await;

    bed.dispatcher().cancel(task).await.unwrap();
    bed.dispatcher().retry(task).await.unwrap();
    bed.dispatcher().signal(task, "end", &()).await.unwrap();
    bed.advance(HOUR).await.unwrap();

    bed.output(task).await;
    assert_eq!(bed.world.deeds(), "double(2)");
}

#[tokio::test]
async fn submitted_task_is_added_once_and_not_waited_for() {
    let bed = Bed::of(async |job| {
        job.submit("reminder", DOUBLE.call(&2)?.with(|task| task.delay(HOUR))).await?;
        act(&job, "last").await.map(|()| Value::Null)
    });
    bed.crash_at("last");

    bed.output(bed.start(plain).await).await;

    assert_eq!(bed.dispatcher().state().snapshot().unwrap().counts().of(Status::Todo), 1);
}

fn workflow(source: &str) -> NewWorkflow {
    NewWorkflow::new(Bundle::from_sources(&[("flow.yaml", source)], &Names::new()).unwrap())
}

#[tokio::test]
async fn workflow_that_a_job_spawns_calls_handlers() {
    const STEPS: &str = "steps:
      - { id: one, handler: double, input: 2 }
      - { id: each, map: '[steps.one.output, 10]', handler: double, input: '{{ item }}' }";
    let bed =
        Bed::of(async |job| job.join(&job.spawn_workflow("flow", workflow(STEPS)).await?).await);

    assert_eq!(bed.run(MAIN.call(&()).unwrap()).await.unwrap(), json!([8, 20]));

    let misspelt = workflow("steps: [{ id: one, handler: dubble }]");
    let refused = bed.dispatcher().submit_workflow(NewTask::new(Kind::Workflow, "flow"), misspelt);
    assert_has(&refused.await.unwrap_err().to_string(), "did you mean `double`?");
}

#[tokio::test]
async fn child_that_could_never_start_blocks_the_job_and_names_the_step() {
    let bed = Bed::of(async |job| {
        job.spawn("build", DOUBLE.call(&2)?.with(|task| task.pool("gpu")))
            .await
            .map(|_| Value::Null)
    });

    assert_has(
        &bed.why(bed.start(plain).await).await,
        "spawn `build`: pool `gpu` is not configured",
    );
}
