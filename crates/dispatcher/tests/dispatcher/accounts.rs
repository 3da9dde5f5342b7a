//! Usage limits, handovers and budgets.

use std::time::Duration;

use dispatch_state::testing::TRIAL_TIME;
use dispatch_state::{Exit, Failure, FailureKind, Pause, Recap, Run, Status, Timestamp, View};
use dispatcher::{AgentLimits, Dispatcher, Settings};
use recovery::testing::Rig;
use runtime::Probe;
use team_routing::{Router, Team};

use crate::{add, prompt, settings, start};

const HOUR: Duration = Duration::from_secs(3600);
const SECOND: Duration = Duration::from_secs(1);

/// `ada` and `al` share the account `work`, and `bo` has his own. Team `dev` prefers `ada`.
fn crew(slots: u32) -> Settings {
    let (mut settings, mut shared) = (settings(slots), AgentLimits::default());
    settings.recovery.stuck_after = None;
    shared.account = Some("work".into());
    let agents = [("ada", shared.clone()), ("al", shared), ("bo", AgentLimits::default())];
    settings.agents = agents.map(|(name, limits)| (name.to_owned(), limits)).into();
    settings.teams.insert("dev".into(), Team::new(["ada", "bo"], Router::Ordered));
    settings
}

fn limit() -> Failure {
    Failure::new(FailureKind::RateLimited, "usage limit reached")
}

fn from_now(rig: &Rig, span: Duration) -> Timestamp {
    (std::time::SystemTime::from(rig.view().now().wall) + span).into()
}

/// Ends the run of that launch, and returns once the ledger knows.
async fn end(rig: &Rig, launch: usize, exit: Exit) -> Run {
    let run = rig.runtime.launched(launch).await.run;
    rig.runtime.set(run.id, Probe::Exited(exit));
    rig.until(|view| view.run(run.id).unwrap().dead).await;
    run
}

async fn fail(rig: &Rig, launch: usize, failure: Failure) -> Run {
    end(rig, launch, Exit::new(Err(failure))).await
}

/// How many runs there have been, once the dispatcher has planned at the present time.
async fn starts(rig: &Rig, dispatcher: &Dispatcher) -> u32 {
    dispatcher.resume(Pause::Group("nothing".into())).await.unwrap();
    // Only the last section of a commit plans.
    rig.write(|txn| txn.catch_up()).await;
    dispatcher.resume(Pause::Group("nothing".into())).await.unwrap();
    let tasks = rig.view().tasks(&dispatch_state::Filter::new()).unwrap();
    tasks.iter().map(|task| task.attempts).sum()
}

#[tokio::test]
async fn limit_outlasts_a_restart_then_admits_one_probe_and_spends_no_retry() {
    let rig = Rig::new();
    let dispatcher = start(&rig, crew(4));
    let mut tasks = Vec::new();
    for agent in ["ada", "al"].repeat(10) {
        tasks.push(add(&dispatcher, prompt(agent)).await);
    }
    let reset = from_now(&rig, 3 * HOUR);
    for launch in 0..4 {
        fail(&rig, launch, limit().resetting_at(reset)).await;
    }
    dispatcher.shutdown().await;

    let rig = rig.restart();
    let dispatcher = start(&rig, crew(4));
    rig.clock.advance(3 * HOUR - SECOND);
    assert_eq!(starts(&rig, &dispatcher).await, 4);
    assert_eq!(
        dispatcher.why(tasks[19]).await.unwrap().to_string(),
        "account `work` is parked, and one run will try it in 1.0s: usage limit reached"
    );

    rig.clock.advance(SECOND);
    rig.runtime.launched(4).await;
    assert_eq!(starts(&rig, &dispatcher).await, 5);
    for launch in 4..24 {
        end(&rig, launch, Exit::new(Ok(None))).await;
    }
    for task in tasks.into_iter().map(|task| rig.task(task)) {
        assert_eq!((task.status, task.failures, task.transient_failures), (Status::Done, 0, 0));
    }
}

#[tokio::test]
async fn limit_in_unknown_words_backs_the_whole_account_off_up_to_a_cap() {
    let rig = Rig::new();
    let dispatcher = start(&rig, crew(1));
    for _ in 0..20 {
        add(&dispatcher, prompt("ada")).await;
    }

    let mut waits = Vec::new();
    for launch in 0..11 {
        fail(&rig, launch, Failure::new(FailureKind::Transient, "come back later")).await;
        let view = rig.view();
        let wait = view.park("work").unwrap().unwrap().wait(view.now());
        rig.clock.advance(wait - SECOND);
        assert_eq!(starts(&rig, &dispatcher).await as usize, launch + 1);
        rig.clock.advance(SECOND);
        waits.push(wait.as_secs());
    }

    assert_eq!(waits, [5, 10, 20, 40, 80, 160, 320, 640, 1280, 1800, 1800]);
    assert_eq!(rig.view().counts().of(Status::Blocked), 0, "the probes were shared out");
}

#[tokio::test]
async fn task_that_is_always_turned_away_is_not_always_the_probe() {
    let rig = Rig::new();
    let dispatcher = start(&rig, crew(1));
    let hopeless = add(&dispatcher, prompt("ada")).await;
    let (own_lane, other_lane) =
        (add(&dispatcher, prompt("ada")).await, add(&dispatcher, prompt("al")).await);
    for launch in 0..2 {
        assert_eq!(fail(&rig, launch, limit()).await.task, hopeless);
        rig.clock.advance(HOUR);
    }

    for (launch, task) in [(2, own_lane), (3, other_lane), (4, hopeless)] {
        assert_eq!(end(&rig, launch, Exit::new(Ok(None))).await.task, task);
    }
}

#[tokio::test]
async fn reset_that_cannot_be_right_is_not_believed_and_a_clock_jump_ends_no_back_off() {
    for reset in [Timestamp::from_millis(1), Timestamp::from_millis(u64::MAX)] {
        let rig = Rig::new();
        let dispatcher = start(&rig, crew(1));
        add(&dispatcher, prompt("ada")).await;
        fail(&rig, 0, limit().resetting_at(reset)).await;

        rig.clock.set_wall(from_now(&rig, 8 * HOUR));
        assert_eq!(starts(&rig, &dispatcher).await, 1);
        rig.clock.advance(30 * SECOND);
        rig.runtime.launched(1).await;
    }
}

#[tokio::test]
async fn cancelled_probe_is_replaced_and_a_lasting_one_frees_the_account() {
    let rig = Rig::new();
    let dispatcher = start(&rig, crew(4));
    let first = add(&dispatcher, prompt("ada")).await;
    fail(&rig, 0, limit()).await;
    for _ in 0..3 {
        add(&dispatcher, prompt("al")).await;
    }
    rig.clock.advance(HOUR);
    assert_eq!(rig.runtime.launched(1).await.run.task, first);

    dispatcher.cancel(first).await.unwrap();
    rig.runtime.launched(2).await;
    assert_eq!(starts(&rig, &dispatcher).await, 3);

    rig.clock.advance(TRIAL_TIME);
    rig.runtime.launched(4).await;
    assert_eq!(rig.view().parks().unwrap(), []);
}

#[tokio::test]
async fn probe_that_waits_for_a_subtask_on_its_own_account_does_not_hold_it_back() {
    let rig = Rig::new();
    let dispatcher = start(&rig, crew(1));
    let parent = add(&dispatcher, prompt("ada")).await;
    fail(&rig, 0, limit()).await;
    rig.clock.advance(HOUR);
    let probe = rig.runtime.launched(1).await.run;
    let child = add(&dispatcher, prompt("ada").parent(parent)).await;

    let _waiting = rig.state.waiting_for(probe.id, &[], Default::default());

    rig.until_status(child, Status::InProgress).await;
}

#[tokio::test]
async fn parked_member_hands_its_tasks_to_the_next_and_resume_ends_the_park() {
    let rig = Rig::new();
    let dispatcher = start(&rig, crew(4));
    let backing_off = add(&dispatcher, prompt("team:dev").retries(1)).await;
    let limited = add(&dispatcher, prompt("team:dev")).await;
    fail(&rig, 0, Failure::new(FailureKind::CheckFailed, "a test fails")).await;
    let turned_away = fail(&rig, 1, limit().resetting_at(from_now(&rig, HOUR))).await;

    let successor = rig.runtime.launched(2).await;
    assert_eq!((successor.run.task, successor.run.agent.as_deref()), (limited, Some("bo")));
    assert_eq!(successor.briefing.earlier, [rig.view().run(turned_away.id).unwrap()]);
    rig.clock.advance(SECOND);
    let retried = rig.runtime.launched(3).await.run;
    assert_eq!((retried.task, retried.agent.as_deref()), (backing_off, Some("bo")));

    let own = add(&dispatcher, prompt("al")).await;
    assert_eq!(dispatcher.why(own).await.unwrap().name(), "parked");
    assert_eq!(dispatcher.resume(Pause::Agent("ada".into())).await, Ok(true));
    assert_eq!(rig.runtime.launched(4).await.run.task, own);
}

#[tokio::test]
async fn agent_at_its_budget_waits_until_enough_of_its_day_has_lapsed() {
    type Limit = fn(&mut dispatcher::Budget);
    let limits: [(Limit, _); 3] = [
        (|budget| budget.runs = Some(2), "2 of 2 runs"),
        (|budget| budget.tokens = Some(150), "220 of 150 tokens"),
        (|budget| budget.cost_micros = Some(1_000_000), "$1.50 of $1.00"),
    ];
    for (set, reached) in limits {
        let (rig, mut settings, mut recap) = (Rig::new(), crew(1), Recap::default());
        set(&mut settings.agents.get_mut("ada").unwrap().budget);
        (recap.usage.input_tokens, recap.usage.output_tokens) = (100, 10);
        (recap.usage.cached_tokens, recap.usage.cost_micros) = (9000, Some(750_000));
        let dispatcher = start(&rig, settings);
        for launch in 0..2 {
            add(&dispatcher, prompt("ada")).await;
            end(&rig, launch, Exit::new(Ok(None)).recap(recap.clone())).await;
            rig.clock.advance(2 * HOUR);
        }

        let waiting = add(&dispatcher, prompt("ada")).await;
        add(&dispatcher, prompt("team:dev")).await;

        assert_eq!(end(&rig, 2, Exit::new(Ok(None))).await.agent.as_deref(), Some("bo"));
        let why = dispatcher.why(waiting).await.unwrap().to_string();
        assert!(why.contains(&format!("with {reached}; it goes on in 20h")), "{why}");
        rig.clock.advance(20 * HOUR);
        assert_eq!(rig.runtime.launched(3).await.run.task, waiting);
    }
}

#[tokio::test]
async fn usage_counts_for_every_ancestor_and_even_for_a_cancelled_run() {
    let (rig, mut recap) = (Rig::new(), Recap::default());
    recap.usage.output_tokens = 7;
    let dispatcher = start(&rig, crew(2));
    let parent = add(&dispatcher, prompt("ada")).await;
    let child = add(&dispatcher, prompt("bo").parent(parent)).await;
    rig.runtime.ignore_stop(rig.runtime.launched(1).await.run.id);
    dispatcher.cancel(child).await.unwrap();

    for launch in 0..2 {
        end(&rig, launch, Exit::new(Ok(None)).recap(recap.clone())).await;
    }

    assert_eq!([parent, child].map(|task| rig.view().usage(task).unwrap().tokens()), [14, 7]);
}
