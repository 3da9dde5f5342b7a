//! The ledger alone, under workers of your own: `example-own-workers LEDGER`.
//!
//! It keeps the order of tasks, gives each to one worker, retries failures, and refuses the report
//! of a worker that has lost its claim. No dispatcher runs, and no watchdog: a timeout is what
//! frees the task of a worker that has died.

use std::time::Duration;

use dispatch_state::{
    Claim, DispatchState, EventId, Failure, Json, Kind, Lane, NewTask, Report, Run, StateError,
    Status, TaskId, Txn, View,
};

/// A back-off ends without a commit, so an idle worker also looks this often.
const POLL: Duration = Duration::from_millis(100);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let state = DispatchState::open(std::env::args().nth(1).ok_or("give a ledger's path")?)?;
    let tasks = state.with_lock(plan).await?;

    tokio::try_join!(work(&state, "ada"), work(&state, "bo"))?;

    let view = state.snapshot()?;
    for task in tasks {
        let (row, output) = (view.task(task)?, view.output(task)?.unwrap_or_default());
        println!("{}: {} with {}", row.title, row.status, output.as_str());
        for event in view.events(Some(task), EventId::new(0), 100)? {
            println!("  {}", event.kind.name());
        }
    }
    Ok(())
}

/// One section, so both tasks are added or neither. With their keys, a second start adds nothing.
fn plan(txn: &mut Txn<'_>) -> Result<[TaskId; 2], StateError> {
    let task = |name: &str| {
        NewTask::new(Kind::External, name).key(name).timeout(Duration::from_secs(60)).retries(2)
    };
    let fetch = txn.submit(task("fetch"))?.id;
    let resize = txn.submit(task("resize").after(fetch))?.id;
    Ok([fetch, resize])
}

async fn work(state: &DispatchState, name: &'static str) -> Result<(), StateError> {
    let mut changes = state.changes();
    while has_work(&state.snapshot()?) {
        let claim = Claim::new().agent(name);
        let claimed = state.with_lock(|txn| txn.claim_next(&Lane::External, claim));
        let Some(run) = claimed.await? else {
            let _ = tokio::time::timeout(POLL, changes.changed()).await;
            continue;
        };
        // The claim is durable, and the lock is free: the work may take as long as it needs.
        let result = carry_out(&run).await;
        let reported = state.with_lock(move |txn| match result {
            Ok(output) => txn.complete(run.token, Some(output)),
            Err(failure) => txn.fail(run.token, failure),
        });
        if let Report::Late(end) = reported.await? {
            println!("{name} was too late: its run had {}", end.name());
        }
    }
    Ok(())
}

fn has_work(view: &impl View) -> bool {
    let count = |status| view.counts().of(status);
    // A task that comes after a blocked one would stay in `todo` for ever.
    count(Status::Todo) + count(Status::InProgress) > 0 && count(Status::Blocked) == 0
}

/// Stands for your work. The very first run fails.
async fn carry_out(run: &Run) -> Result<Json, Failure> {
    tokio::time::sleep(Duration::from_millis(10)).await;
    match run.id.get() {
        1 => Err(Failure::failed("the connection was reset")),
        _ => Ok(Json::from_text(format!(r#"{{"attempt":{}}}"#, run.attempt))),
    }
}
