//! Agent sessions that die or overflow: the corrective retry, and the split.

use std::time::Duration;

use dispatch_state::{
    BatchItem, Failure, FailureKind, Filter, Json, Kind, NewTask, Status, TaskId, View,
};
use dispatcher::{AgentLimits, Dispatcher};
use recovery::testing::Rig;
use runtime::{Launch, Prompt};

use crate::{add, prompt, settings, start};

/// A checked prompt whose session has died, and then overflowed.
async fn after_two_failures(split: bool) -> (Rig, Dispatcher, TaskId) {
    let (rig, mut settings, mut work) = (Rig::new(), settings(2), Prompt::new("Port it all."));
    settings.agents.insert("ada".into(), AgentLimits::default());
    work.check = Some("make test".into());
    let dispatcher = start(&rig, settings);
    let task = add(&dispatcher, prompt("ada").payload(work.to_payload()).split(split)).await;
    for (launch, kind) in
        [FailureKind::SessionDied, FailureKind::ContextOverflow].iter().enumerate()
    {
        let launch = rig.runtime.launched(launch).await;
        assert_eq!((prompt_of(&launch), launch.briefing.split), (work.clone(), false));
        rig.runtime.exit(launch.run.id, Err(Failure::new(*kind, "it broke")));
        rig.until(|view| view.run(launch.run.id).unwrap().dead).await;
        rig.clock.advance(Duration::from_secs(2));
    }
    (rig, dispatcher, task)
}

fn prompt_of(launch: &Launch) -> Prompt {
    Prompt::from_payload(&launch.payload).unwrap()
}

fn answer(text: &str) -> Result<Option<Json>, Failure> {
    Ok(Some(Json::from_text(serde_json::to_string(text).unwrap())))
}

#[tokio::test]
async fn session_that_fails_twice_blocks_unless_a_split_is_allowed() {
    let (rig, _dispatcher, task) = after_two_failures(false).await;
    assert_eq!(rig.task(task).reason.unwrap().name(), "context_overflow");
}

#[tokio::test]
async fn split_runs_its_subtasks_in_order_and_checks_the_last() {
    let (rig, dispatcher, task) = after_two_failures(true).await;
    let planning = rig.runtime.launched(2).await;
    assert!(planning.briefing.split && prompt_of(&planning).text.ends_with("Port it all."));
    assert_eq!(prompt_of(&planning).check, None);
    assert!(dispatcher.complete(planning.run.token, None).await.is_err());

    let plan = r#"{"subtasks": [{"title": "a", "prompt": "Port a."}, {"title": "b", "prompt": "Port b."}]}"#;
    rig.runtime.exit(planning.run.id, answer(&format!("Here:\n```json\n{plan}\n```")));

    for (launch, text, check) in [(3, "Port a.", None), (4, "Port b.", Some("make test"))] {
        let launch = rig.runtime.launched(launch).await;
        let work = prompt_of(&launch);
        assert_eq!((&*work.text, work.check.as_deref()), (text, check));
        assert_eq!(rig.view().live_runs(None).unwrap(), [launch.run.id]);
        assert_eq!(rig.task(task).status, Status::InProgress);
        rig.runtime.exit(launch.run.id, answer("done"));
    }
    rig.until_status(task, Status::Done).await;
}

#[tokio::test]
async fn answer_that_is_no_plan_is_not_taken_for_the_work() {
    for (said, fault) in [("I did it all.", "not the JSON"), (r#"{"subtasks": []}"#, "0 subtasks")]
    {
        let (rig, _dispatcher, task) = after_two_failures(true).await;
        rig.runtime.exit(rig.runtime.launched(2).await.run.id, answer(said));

        let reason = rig.until_status(task, Status::Blocked).await.reason.unwrap().to_string();
        assert!(reason.contains(fault), "{reason}");
        assert_eq!(rig.view().children(task).unwrap(), []);
    }
}

#[tokio::test]
async fn check_runs_again_after_the_subtasks_that_outlast_their_parents_run() {
    let (rig, mut settings, mut work) = (Rig::new(), settings(3), Prompt::new("Delegate."));
    settings.agents.insert("ada".into(), AgentLimits::default());
    work.check = Some("make test".into());
    let dispatcher = start(&rig, settings);
    let task = add(&dispatcher, prompt("ada").payload(work.to_payload()).review(true)).await;
    let own = rig.runtime.launched(0).await.run;
    add(&dispatcher, prompt("ada").parent(task)).await;
    rig.runtime.exit(own.id, answer("Delegated."));
    rig.until(|view| view.run(own.id).unwrap().dead).await;
    assert_eq!(rig.view().live_runs(None).unwrap().len(), 1);

    rig.runtime.exit(rig.runtime.launched(1).await.run.id, answer("Broke it."));

    assert_eq!(rig.view().children(task).unwrap().len(), 2);
    let again = rig.runtime.launched(2).await;
    assert_eq!(runtime::Command::from_payload(&again.payload).unwrap().check, work.check);
    rig.runtime.exit(again.run.id, Err(Failure::new(FailureKind::CheckFailed, "a test fails")));
    rig.until_status(again.run.task, Status::Blocked).await;
    assert_eq!(rig.task(task).status, Status::InProgress);
}

#[tokio::test]
async fn check_waits_for_more_subtasks_than_a_user_may_name_as_dependencies() {
    const SUBTASKS: usize = 10_001;
    let (rig, mut settings, mut work) = (Rig::new(), settings(1), Prompt::new("Delegate."));
    settings.agents.insert("ada".into(), AgentLimits::default());
    work.check = Some("make test".into());
    let dispatcher = start(&rig, settings);
    let task = add(&dispatcher, prompt("ada").payload(work.to_payload())).await;
    let own = rig.runtime.launched(0).await.run;
    let like = NewTask::new(Kind::External, "part").parent(task);
    let items = vec![BatchItem::new("part", Json::from_text("0")); SUBTASKS];
    dispatcher.submit_batch(like, items).await.unwrap();

    rig.runtime.exit(own.id, answer("Delegated."));
    rig.until(|view| view.run(own.id).unwrap().dead).await;

    let newest = Filter::new().parent(task).newest_first().limit(1);
    let check = rig.view().tasks(&newest).unwrap().remove(0);
    assert_eq!((check.kind, check.after.len()), (Kind::Command, SUBTASKS));
}
