//! Sleeps, signals and questions.

use dispatch_state::{Limit, Status, TaskId, View};
use dispatcher::{Failure, Question};
use serde_json::{Value, json};

use super::{Bed, DOUBLE, HOUR, act, assert_has, plain};

const QUESTION: TaskId = TaskId::new(2);

#[tokio::test]
async fn sleeping_job_has_no_run_and_wakes_by_the_calendar_after_a_restart() {
    let mut bed = Bed::of(async |job| job.sleep("soak", 72 * HOUR).await.map(|()| json!("woken")));
    let task = bed.start(plain).await;
    assert_eq!(bed.why(task).await, "sleeps, and wakes in 3days");
    assert_eq!(bed.run(DOUBLE.call(&2).unwrap()).await, Ok(4), "it holds the only slot");

    bed.bed.restart().await.unwrap();
    let now = bed.dispatcher().state().now().wall;
    bed.clock().set_wall(now + 71 * HOUR);
    assert_eq!(bed.why(task).await, "sleeps, and wakes in 1h");
    bed.clock().set_wall(now + 72 * HOUR);

    assert_eq!(bed.output(task).await, "woken");
}

#[tokio::test]
async fn signals_are_kept_until_they_are_asked_for_and_taken_in_order() {
    let bed = Bed::of(async |job| {
        job.sleep("late", HOUR).await?;
        let mut taken = Vec::new();
        for _ in 0..3 {
            taken.push(job.signal::<u32>("item").await?);
        }
        Ok(json!(taken))
    });
    let task = bed.start(plain).await;
    for (name, number) in [("item", 1), ("other", 9), ("item", 2)] {
        bed.dispatcher().signal(task, name, &number).await.unwrap();
    }

    bed.advance(HOUR).await.unwrap();
    assert_eq!(bed.why(task).await, "waits for the signal `item`");
    bed.dispatcher().signal(task, "item", &3).await.unwrap();

    assert_eq!(bed.output(task).await, json!([1, 2, 3]));
    assert!(bed.dispatcher().signal(task, "item", &4).await.is_err());
}

#[tokio::test]
async fn race_is_won_by_the_same_call_in_a_replay_and_the_losers_signal_is_kept() {
    let bed = Bed::of(async |job| {
        let winner = tokio::select! {
            biased;
            signal = job.signal::<String>("paid") => signal?,
            slept = job.sleep("patience", HOUR) => slept.map(|()| "nobody".to_owned())?,
        };
        act(&job, &winner).await?;
        job.sleep("rest", HOUR).await?;
        Ok(json!([winner, job.signal::<String>("paid").await?]))
    });
    let task = bed.start(plain).await;
    assert_eq!(bed.why(task).await, "waits for the signal `paid`, or wakes in 1h");

    bed.advance(HOUR).await.unwrap();
    bed.dispatcher().signal(task, "paid", &"Ada").await.unwrap();
    bed.advance(HOUR).await.unwrap();

    assert_eq!(bed.output(task).await, json!(["nobody", "Ada"]));
    assert_eq!(bed.world.deeds(), "nobody");
}

#[tokio::test]
async fn signal_with_other_data_fails_once_and_makes_way_for_the_next() {
    let bed = Bed::of(async |job| Ok(json!(job.signal::<u32>("count").await?)));
    let task = bed.start(plain).await;

    bed.dispatcher().signal(task, "count", &"seven").await.unwrap();
    assert_has(&bed.why(task).await, "blocked: signal `count` has other data than expected");
    bed.dispatcher().signal(task, "count", &7).await.unwrap();
    bed.dispatcher().retry(task).await.unwrap();

    assert_eq!(bed.output(task).await, 7);
}

#[tokio::test]
async fn job_is_not_suspended_under_a_step_or_work_of_its_own() {
    let bed = Bed::of(async |job| {
        let pause = || tokio::time::sleep(std::time::Duration::from_millis(20));
        let slow = async {
            pause().await;
            let step = job.step("slow", async || {
                job.state().did("begun");
                pause().await;
                Ok(())
            });
            step.await
        };
        tokio::try_join!(job.signal::<()>("go"), slow).map(|_| Value::Null)
    });

    let task = bed.start(plain).await;
    let mut changes = bed.dispatcher().state().changes();
    while bed.task(task).await.status != Status::Todo {
        changes.changed().await.unwrap();
    }

    assert_eq!(bed.dispatcher().state().snapshot().unwrap().recorded(task).unwrap().steps, 1);
    assert_eq!(bed.world.deeds(), "begun");
}

#[tokio::test]
async fn person_is_asked_once_whatever_crashes() {
    let bed = Bed::of(async |job| {
        let answer = job.ask("ship", Question::new("Ship it?").choices(["Yes", "No"])).await?;
        act(&job, "ship").await.map(|()| json!(answer))
    });
    let task = bed.start(plain).await;
    assert_eq!(bed.why(task).await, "waits for the answer to task 2");
    let refusal =
        async |text| bed.dispatcher().answer(QUESTION, text).await.unwrap_err().to_string();
    assert_eq!(refusal("maybe").await, "the answer must be one of: Yes, No");
    assert_has(&bed.dispatcher().approve(QUESTION).await.unwrap_err().to_string(), "is a question");

    bed.crash_at("ship");
    bed.dispatcher().answer(QUESTION, " yes").await.unwrap();

    assert_eq!(bed.output(task).await, "Yes");
    assert!(bed.has_crashed());
    assert_eq!(bed.dispatcher().state().snapshot().unwrap().children(task).unwrap(), [QUESTION]);
    assert_has(&refusal("No").await, "is done");
}

#[tokio::test]
async fn rejected_question_is_a_failure_and_an_abandoned_one_is_withdrawn() {
    let bed = Bed::of(async |job| {
        let rejected: Failure = job.ask("first", "May I?").await.unwrap_err();
        tokio::select! {
            answer = job.ask("second", "Please?") => answer.map(Value::from),
            slept = job.sleep("patience", HOUR) => slept.map(|()| json!(rejected.message)),
        }
    });
    let task = bed.start(plain).await;

    bed.dispatcher().reject(QUESTION, "no").await.unwrap();
    bed.advance(HOUR).await.unwrap();

    assert_eq!(bed.output(task).await, "`first` (task 2) was rejected: no");
    assert_eq!(bed.task(TaskId::new(3)).await.status, Status::Cancelled);
}

#[tokio::test]
async fn waiting_job_keeps_its_lock_through_a_crash_and_lends_it_to_its_children() {
    fn locked(task: dispatcher::NewTask) -> dispatcher::NewTask {
        task.limit(Limit::lock("prod"))
    }
    let bed = Bed::of(async |job| {
        job.sleep("before", HOUR).await?;
        let first = job.spawn("first", DOUBLE.call(&2)?.with(locked)).await?;
        let second = job.spawn("second", DOUBLE.call(&4)?.with(locked)).await?;
        let sum = job.join(&first).await? + job.join(&second).await?;
        act(&job, "last").await.map(|()| json!(sum))
    });
    let task = bed.start(locked).await;
    let stranger = DOUBLE.call(&100).unwrap().with(|task| locked(task).priority(9));
    let stranger = bed.dispatcher().submit(stranger).await.unwrap().id;
    assert_eq!(bed.why(stranger).await, "waits for `prod`, which task 1 holds");

    bed.crash_at("last");
    bed.advance(HOUR).await.unwrap();

    assert_eq!(bed.output(task).await, 12);
    assert_eq!(bed.world.deeds(), "double(2) double(4) last last double(100)");
}

#[tokio::test]
async fn jobs_whose_children_need_each_others_locks_are_not_left_to_wait_for_ever() {
    let bed = Bed::of(async |job| {
        job.sleep("until both hold theirs", HOUR).await?;
        let other = Limit::lock(if job.run().limits == ["a"] { "b" } else { "a" });
        let child = job.spawn("child", DOUBLE.call(&2)?.with(|task| task.limit(other))).await?;
        job.join(&child).await.map(Value::from)
    });
    let first = bed.start(|task| task.limit(Limit::lock("a"))).await;
    let second = bed.start(|task| task.limit(Limit::lock("b"))).await;

    bed.advance(HOUR).await.unwrap();

    assert_has(&bed.why(second).await, "blocked: its wait could never end");
    assert_eq!(bed.output(first).await, 4);
}
