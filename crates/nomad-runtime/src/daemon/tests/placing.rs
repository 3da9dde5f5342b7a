//! From the launch to the relay's first word, and the purge at the end.

use axum::http::Method;
use dispatch_state::{Claim, Failure, FailureKind, Kind, NewTask};
use runtime::{Delay, Probe, Runtime};
use serde_json::{Value, json};

use super::rig::{MINUTE, Rig, allocation};

fn failure(probe: Probe) -> Failure {
    let Probe::Exited(exit) = probe else { panic!("{probe:?} is no exit") };
    exit.result.unwrap_err()
}

fn is_exit(probe: &Probe) -> bool {
    matches!(probe, Probe::Exited(_))
}

#[tokio::test]
async fn job_holds_nothing_of_the_task_and_is_never_replaced() {
    let rig = Rig::launched(|cluster| cluster.image = Some("tools:1".into())).await;
    rig.after_a_look().await;

    let (method, target, body) = rig.nomad.borrow().calls[0].clone();
    assert_eq!((method, target.as_str()), (Method::POST, "/v1/jobs?namespace=a+b"));
    assert!(!body.contains("secret"), "{body}");
    let group = &serde_json::from_str::<Value>(&body).unwrap()["Job"]["TaskGroups"][0];
    assert_eq!(
        (&group["Disconnect"]["Replace"], &group["ReschedulePolicy"]["Attempts"]),
        (&json!(false), &json!(0))
    );
    let config =
        json!({"command": "dogwatch", "args": ["--relay-dogwatch-run"], "image": "tools:1"});
    let environment = json!({
        "DOGWATCH_URL": "http://127.0.0.1:1",
        "DOGWATCH_RUN_TOKEN": rig.run.token.reveal(),
        "DOGWATCH_NODE": "${node.unique.name}",
    });
    assert_eq!((&group["Tasks"][0]["Config"], &group["Tasks"][0]["Env"]), (&config, &environment));
}

#[tokio::test]
async fn lack_of_room_is_named_and_fails_nothing() {
    let rig = Rig::launched(|_| {}).await;
    let lacks =
        json!({"DimensionExhausted": {"memory": 2}, "ConstraintFiltered": {"missing drivers": 1}});
    rig.nomad_says(
        "evaluations",
        200,
        json!([{"Status": "blocked", "FailedTGAllocs": {"run": lacks}}]),
    );
    rig.after_a_look().await;
    rig.pass(600 * MINUTE);

    let why = "too little memory on 2 nodes; `missing drivers` rules out 1 node";
    assert_eq!(rig.after_a_look().await, Probe::Delayed(Delay::NoRoom(why.into())));
}

#[tokio::test]
async fn nomad_that_is_away_delays_the_run_however_long() {
    let rig = Rig::claimed(|_| {}).await;
    rig.nomad_says("jobs", 500, "No cluster leader");
    rig.launch().await;
    rig.after_a_look().await;
    rig.pass(600 * MINUTE);

    let probe = rig.after_a_look().await;
    assert!(
        matches!(&probe, Probe::Delayed(Delay::Starting(why)) if why.contains("No cluster leader")),
        "{probe:?}"
    );
}

#[tokio::test]
async fn refusal_blocks_the_task_only_once_it_has_lasted() {
    let invalid = "1 error occurred:\n\t* job \"b\" is in nonexistent namespace \"a b\"\n\n";
    for (status, body, message) in [
        (403, "Permission denied", "NOMAD_TOKEN needs"),
        (500, invalid, "refuses: job \"b\" is in nonexistent namespace"),
        (200, "<html>", "does not answer as Nomad does"),
    ] {
        let rig = Rig::claimed(|_| {}).await;
        rig.nomad_says("jobs", status, body);
        rig.launch().await;
        assert!(matches!(rig.after_a_look().await, Probe::Delayed(_)));

        rig.pass(MINUTE);
        let failure = failure(rig.until(is_exit).await);
        assert!(
            failure.kind == FailureKind::Structural && failure.message.contains(message),
            "{failure:?}"
        );
    }
}

#[tokio::test]
async fn copy_that_never_asked_is_given_up_and_cannot_start_later() {
    for (copies, message) in [
        (
            allocation("run", "failed", Some(("dead", "binary not found"))),
            "failed (binary not found)",
        ),
        (allocation("run", "unknown", Some(("running", "started"))), "it is unknown"),
    ] {
        let rig = Rig::launched(|_| {}).await;
        rig.nomad_says("allocations", 200, copies);
        let failure = failure(rig.until(is_exit).await);
        assert!(
            failure.kind == FailureKind::Transient && failure.message.contains(message),
            "{failure:?}"
        );
        assert_eq!(rig.ask("late", "a1").await, "leave");
    }
}

#[tokio::test]
async fn job_that_nomad_has_forgotten_is_registered_again() {
    let rig = Rig::launched(|_| {}).await;
    rig.until(|_| rig.calls(Method::POST).len() > 1).await;
    assert!(rig.ask("first", "a1").await["start"].is_object());
}

#[tokio::test]
async fn later_daemon_does_not_register_a_job_that_is_under_way() {
    let mut rig = Rig::claimed(|_| {}).await;
    rig.nomad_says("allocations", 200, allocation("run", "pending", None));
    rig.reopen().await;
    rig.launch().await;
    rig.after_a_look().await;
    assert_eq!(rig.calls(Method::POST), [""; 0]);
}

#[tokio::test]
async fn dead_run_has_its_job_purged_where_it_is_and_is_let_go() {
    let rig = Rig::launched(|_| {}).await;
    rig.after_a_look().await;
    let (run, mut moved) = (rig.run.id, rig.cluster.clone());
    moved.access.namespace = Some("other".into());
    rig.runtime.reconfigure([("big".to_owned(), moved)]).unwrap();
    rig.state.with_lock(move |txn| txn.confirm_dead(run)).await.unwrap();
    rig.runtime.forget(&rig.run).await;

    eventually(|| rig.runtime.0.shared.remotes().is_empty()).await;
    let purge = format!("/v1/job/dogwatch-{}?purge=true&namespace=a+b", rig.run.key());
    assert_eq!(rig.calls(Method::DELETE), [purge]);
}

#[tokio::test]
async fn later_daemon_purges_the_jobs_of_its_own_dead_runs_alone() {
    let mut rig = Rig::claimed(|_| {}).await;
    let dying = rig.state.with_lock(|txn| {
        let task = txn.submit(NewTask::new(Kind::Command, "gone"))?.id;
        let run = txn.claim(task, Claim::new().remote(true))?;
        txn.confirm_dead(run.id).map(|()| run)
    });
    let dead = dying.await.unwrap();
    let keys = [rig.run.key(), format!("{}-other", dead.id), "99-0".into(), "x".into(), dead.key()];
    rig.nomad_says("listing", 200, json!(keys.map(|key| json!({"ID": format!("dogwatch-{key}")}))));
    rig.restart();

    eventually(|| !rig.calls(Method::DELETE).is_empty()).await;
    assert!(rig.calls(Method::DELETE).iter().all(|target| target.contains(&dead.key())));
}

async fn eventually(holds: impl Fn() -> bool) {
    let polling = async {
        while !holds() {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(MINUTE, polling).await.unwrap();
}
