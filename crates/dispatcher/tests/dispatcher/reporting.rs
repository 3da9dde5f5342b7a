//! What a worker may report.

use dispatch_state::{Json, Kind, NewTask, Status};
use dispatcher::DispatchError;

use crate::dispatching;

#[tokio::test]
async fn output_that_is_not_json_is_refused_and_may_be_sent_again() {
    let (rig, dispatcher) = dispatching(1);
    let run = rig.running(NewTask::new(Kind::External, "work")).await;
    let complete = |text| dispatcher.complete(run.token, Some(Json::from_text(text)));

    assert!(matches!(complete("ok").await, Err(DispatchError::BadOutput(_))));
    complete("\"ok\"").await.unwrap();
    assert_eq!(rig.task(run.task).status, Status::Done);
}
