//! Agents' caps, and teams.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use dispatch_state::testing::TRANSIENT_RETRIES;
use dispatch_state::{Kind, NewTask, Pause, Status, TaskId};
use dispatcher::{AgentLimits, Cause, Dispatcher};
use recovery::Policy;
use recovery::testing::{AGES, Rig};
use team_routing::{Answer, Pick, Question, Router, RouterError, SlowRouter, Team};
use tokio::sync::{mpsc, oneshot};
use watchdog::Watchdog;

use crate::flows::{Flow, failed, workflow};
use crate::{add, command, prompt, settings, start};

type Asked = mpsc::UnboundedReceiver<(TaskId, oneshot::Sender<Answer>)>;

/// A router that thinks until the test answers for it.
struct Oracle(mpsc::UnboundedSender<(TaskId, oneshot::Sender<Answer>)>);

#[async_trait]
impl SlowRouter for Oracle {
    async fn pick(&self, question: &Question) -> Answer {
        let (answer, answered) = oneshot::channel();
        self.0.send((question.task.id, answer)).unwrap();
        answered.await.unwrap()
    }
}

/// Team `dev` is `ada` and `bo`, who may each have one run.
fn with_team(slots: u32, router: Router) -> (Rig, Dispatcher) {
    let (rig, mut settings, mut one) = (Rig::new(), settings(slots), AgentLimits::default());
    one.max_concurrent = Some(1);
    settings.agents = ["ada", "bo"].map(|name| (name.to_owned(), one.clone())).into();
    settings.teams.insert("dev".into(), Team::new(["ada", "bo"], router));
    let dispatcher = start(&rig, settings);
    (rig, dispatcher)
}

fn with_oracle(slots: u32) -> (Rig, Dispatcher, Asked) {
    let (oracle, asked) = mpsc::unbounded_channel();
    let (rig, dispatcher) = with_team(slots, Router::Slow(Arc::new(Oracle(oracle))));
    (rig, dispatcher, asked)
}

#[tokio::test]
async fn agent_at_its_cap_holds_up_no_other() {
    let (rig, dispatcher) = with_team(4, Router::LeastBusy);
    let mut tasks = Vec::new();
    for address in ["ada", "ada", "team:dev", "team:dev"] {
        tasks.push(add(&dispatcher, prompt(address)).await);
    }

    let routed = rig.runtime.launched(1).await.run;
    assert_eq!((routed.task, routed.agent.as_deref()), (tasks[2], Some("bo")));
    assert_eq!(
        dispatcher.why(tasks[1]).await.unwrap().to_string(),
        "queued until agent `ada` is under its cap"
    );
    assert_eq!(
        dispatcher.why(tasks[3]).await.unwrap().to_string(),
        "queued until a member of team `dev` is free"
    );

    rig.runtime.exit(routed.id, Ok(None));
    assert_eq!(rig.runtime.launched(2).await.run.task, tasks[3]);
}

#[tokio::test]
async fn pick_sticks_across_attempts() {
    let (rig, dispatcher) = with_team(4, Router::Ordered);
    dispatcher.pause(Pause::Agent("ada".into())).await.unwrap();
    let task = add(&dispatcher, prompt("team:dev")).await;
    rig.runtime.exit(rig.runtime.launched(0).await.run.id, Err(failed().unwrap_err()));
    rig.until_status(task, Status::Blocked).await;

    dispatcher.resume(Pause::Agent("ada".into())).await.unwrap();
    dispatcher.retry(task).await.unwrap();

    assert_eq!(rig.runtime.launched(1).await.run.agent.as_deref(), Some("bo"));
    assert_eq!(rig.task(task).pick_reason.as_deref(), Some("first that is not parked"));
}

#[tokio::test]
async fn unknown_team_or_agent_is_refused_with_a_suggestion() {
    let (_, dispatcher) = with_team(1, Router::LeastBusy);
    for (address, told) in [
        ("team:dve", "team `dve` is not configured; did you mean `dev`?"),
        ("zed", "agent `zed` is not configured"),
    ] {
        assert_eq!(dispatcher.submit(prompt(address)).await.unwrap_err().to_string(), told);
    }
}

#[tokio::test]
async fn router_that_is_still_thinking_delays_no_dispatch_tick_or_request_and_is_asked_once() {
    let (rig, dispatcher, mut asked) = with_oracle(1);
    let task = add(&dispatcher, prompt("team:dev").priority(9)).await;
    let (_, answer) = asked.recv().await.unwrap();
    assert_eq!(dispatcher.why(task).await, Ok(Cause::Routing("dev".into())));

    let other = add(&dispatcher, command()).await;
    rig.runtime.exit(rig.runtime.launched(0).await.run.id, Ok(None));
    rig.until_status(other, Status::Done).await;
    let stranded = rig.stranded(Kind::External).await;
    rig.clock.advance(AGES);
    rig.until_status(stranded, Status::Todo).await;

    answer.send(Ok(Pick::new("bo", "knows it"))).unwrap();
    assert_eq!(rig.runtime.launched(1).await.run.agent.as_deref(), Some("bo"));
    assert!(asked.is_empty());
}

#[tokio::test]
async fn router_is_asked_only_about_a_task_that_could_start() {
    let (rig, dispatcher, mut asked) = with_oracle(1);
    add(&dispatcher, command()).await;
    let gate = add(&dispatcher, NewTask::new(Kind::External, "never")).await;
    add(&dispatcher, prompt("team:dev").after(gate)).await;
    let (next, _) =
        (add(&dispatcher, prompt("team:dev")).await, add(&dispatcher, prompt("team:dev")).await);
    add(&dispatcher, command().priority(-1)).await;
    assert!(asked.is_empty());

    rig.runtime.exit(rig.runtime.launched(0).await.run.id, Ok(None));

    assert_eq!(asked.recv().await.unwrap().0, next);
    assert!(asked.is_empty());
}

#[tokio::test]
async fn call_about_a_task_that_has_changed_is_dropped_and_made_again() {
    let (rig, dispatcher, mut asked) = with_oracle(1);
    let task = add(&dispatcher, prompt("team:dev")).await;
    let (_, mut stale) = asked.recv().await.unwrap();

    dispatcher.set_priority(task, 1).await.unwrap();
    let (_, fresh) = asked.recv().await.unwrap();
    tokio::time::timeout(Duration::from_secs(60), stale.closed())
        .await
        .expect("the call is dropped");
    fresh.send(Ok(Pick::new("bo", "fresh"))).unwrap();

    assert_eq!(rig.runtime.launched(0).await.run.agent.as_deref(), Some("bo"));
}

#[tokio::test]
async fn transient_routing_failure_is_committed_by_its_caller_and_hangs_nothing() {
    let (rig, dispatcher, mut asked) = with_oracle(2);
    let source = "steps: [{id: a, agent: 'team:dev', prompt: a}, {id: b, needs: [], agent: 'team:dev', prompt: b}]";
    let mut flow =
        Flow::on((rig.clone(), dispatcher.clone()), workflow(&[("main.yaml", source)])).await;
    let ((unlucky, fails), (_, succeeds)) =
        (asked.recv().await.unwrap(), asked.recv().await.unwrap());

    fails.send(Err(RouterError::new("it timed out"))).unwrap();
    rig.until(|_| rig.task(unlucky).transient_failures == 1).await;
    assert_eq!(
        (rig.task(unlucky).attempts, flow.step("b").transient_failures),
        (0, 0),
        "each step has its own ladder"
    );

    succeeds.send(Ok(Pick::new("ada", "free"))).unwrap();
    assert_eq!(flow.next().await.name, "b");
    let recovery = rig.recovery(Policy::default());
    assert_eq!(Watchdog::new(recovery.clone()).tick().await.errors, []);
    assert_eq!(recovery.after_restart().await.errors, []);

    for failures in 1..=TRANSIENT_RETRIES {
        rig.until(|_| rig.task(unlucky).transient_failures == failures).await;
        rig.clock.advance(Duration::from_secs(16));
        asked.recv().await.unwrap().1.send(Ok(Pick::new("zed", "who?"))).unwrap();
    }
    let reason = rig.until_status(unlucky, Status::Blocked).await.reason.unwrap();
    assert_eq!(
        reason.to_string(),
        r#"the router of team `dev` failed: it picked "zed", which is not a member"#
    );
}

#[tokio::test]
async fn pick_is_dropped_when_its_member_is_paused_and_a_router_is_not_offered_that_member() {
    let (rig, dispatcher, mut asked) = with_oracle(2);
    add(&dispatcher, prompt("ada")).await;
    let task = add(&dispatcher, prompt("team:dev")).await;
    asked.recv().await.unwrap().1.send(Ok(Pick::new("ada", "worth the wait"))).unwrap();
    rig.until(|_| rig.task(task).agent.is_some()).await;

    dispatcher.pause(Pause::Agent("ada".into())).await.unwrap();
    asked.recv().await.unwrap().1.send(Ok(Pick::new("ada", "still"))).unwrap();
    rig.until(|_| rig.task(task).transient_failures == 1).await;
    rig.clock.advance(Duration::from_secs(1));
    asked.recv().await.unwrap().1.send(Ok(Pick::new("bo", "then"))).unwrap();

    assert_eq!(rig.runtime.launched(1).await.run.agent.as_deref(), Some("bo"));
}
