//! The watchdog in a service that runs its own work: `example-own-service LEDGER STUCK_SECONDS`.
//!
//! `POST /reports` with a number of pages starts a report, and `GET /reports/ID` tells how it
//! stands. A report that hangs is stopped and made again, and so is one that a crash cut off.

mod renderer;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use dispatch_state::{DispatchState, Json, Kind, NewTask, Refusal, StateError, TaskId, View};
use recovery::{Policy, Recovery};
use tokio::net::TcpListener;
use watchdog::Watchdog;

use crate::renderer::Renderer;

const WATCHDOG_INTERVAL: Duration = Duration::from_millis(200);

type Answer = Result<String, (StatusCode, String)>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let argument = |place| std::env::args().nth(place).ok_or("give a ledger and some seconds");
    let state = DispatchState::open(argument(1)?)?;
    let mut policy = Policy::default();
    policy.stuck_after = Some(Duration::from_secs(argument(2)?.parse()?));

    let renderer = Arc::new(Renderer::new(state.clone()));
    let recovery = Recovery::new(state.clone(), renderer.clone(), policy);
    // Neither has to finish before requests are served: each decides under the lock.
    let watching = async {
        recovery.after_restart().await.log();
        Watchdog::new(recovery).run(WATCHDOG_INTERVAL).await;
    };

    let routes = Router::new().route("/reports", post(add)).route("/reports/{id}", get(show));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("listening on {}", listener.local_addr()?);
    tokio::select! {
        served = axum::serve(listener, routes.with_state(state)) => served?,
        rendered = renderer.take_tasks() => rendered?,
        () = watching => {}
    }
    Ok(())
}

async fn add(State(state): State<DispatchState>, axum::Json(pages): axum::Json<u64>) -> Answer {
    // Not `Kind::External`, whose runs are known by their heartbeats alone, and never probed.
    let task = NewTask::new(Kind::Handler, "report").payload(Json::from_text(pages.to_string()));
    let submitted = state.with_lock(|txn| txn.submit(task)).await.map_err(refuse)?;
    Ok(submitted.id.to_string())
}

async fn show(State(state): State<DispatchState>, Path(task): Path<TaskId>) -> Answer {
    let view = state.snapshot().map_err(refuse)?;
    let task = view.task(task).map_err(refuse)?;
    let runs = view.runs(&task).map_err(refuse)?;
    let runs: Vec<_> = runs.iter().map(|run| run.status_name()).collect();
    Ok(format!("{}: {}", task.status, runs.join(", ")))
}

fn refuse(error: StateError) -> (StatusCode, String) {
    let status = match error {
        StateError::Refused(Refusal::NoSuchTask(_)) => StatusCode::NOT_FOUND,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    (status, error.to_string())
}
