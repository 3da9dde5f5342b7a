//! Every route. Each handler names who may call it among its arguments: an `Operator`, a `Worker`,
//! or a `Caller` whose reach is checked, as `Addressed` does for the task in the path.

mod backup;
mod board;
mod card_search;
mod cards;
mod clean;
mod daemon;
mod durable;
mod echoes;
mod events;
mod health;
mod in_use;
mod listen;
mod log;
mod metrics;
mod remote;
mod schedules;
mod standing;
mod steer;
mod submit;
mod tasks;
mod tree;
mod wait;
mod workers;
mod worktrees;

use axum::http::{Method, StatusCode, Uri};
use axum::{Json, Router, middleware};
use serde_json::Value;

use crate::api::{MAX_PAGE, Page};
use crate::caller::Caller;
use crate::context::Api;
use crate::error::ApiError;
use crate::guard;
use crate::openapi::{self, Routes};

const DEFAULT_PAGE: usize = 100;

pub(crate) fn router(api: &Api) -> Router {
    let guarded = guarded().into_router().method_not_allowed_fallback(wrong_method);
    let guarded = guarded.fallback(no_such_route);
    let guarded = guarded.layer(middleware::from_fn_with_state(api.clone(), guard::admit));
    let open =
        open().into_router().merge(board::router()).method_not_allowed_fallback(wrong_method);
    guarded.merge(open).layer(middleware::from_fn(guard::screen)).with_state(api.clone())
}

/// These hold no data, and need no token.
fn open() -> Routes {
    Routes::new().get("/healthz", health::check, "check_health", "Whether the daemon is sound")
}

/// Each has its path, its handler, its name in generated clients, and its summary.
#[rustfmt::skip]
fn guarded() -> Routes {
    Routes::new()
        .post("/v1/tasks", submit::submit, "submit", "Add a task, a batch or a workflow")
        .get("/v1/tasks", tasks::list, "list_tasks", "A page of tasks")
        .get("/v1/summaries", tasks::summaries, "list_summaries", "A page of tasks as short rows")
        .get("/v1/cards", cards::list, "list_cards", "Tasks with their causes, as on the board")
        .get("/v1/groups", in_use::groups, "list_groups", "The first groups, by name")
        .get("/v1/folders", in_use::folders, "list_folders", "The folders of the latest tasks")
        .get("/v1/tasks/{id}", tasks::show, "get_task", "A task, with its runs and output")
        .patch("/v1/tasks/{id}", steer::change, "change_task", "Change a task's work or options")
        .get("/v1/tasks/{id}/card", cards::show, "get_card", "A task with its cause and ancestors")
        .get("/v1/tasks/{id}/why", standing::why, "explain", "What a task is doing or waiting for")
        .get("/v1/tasks/{id}/tree", tree::tree, "get_tree", "A task's steps and waiting gates")
        .get("/v1/tasks/{id}/log", log::read, "read_log", "A piece of one attempt's log")
        .get("/v1/tasks/{id}/diff", worktrees::diff, "get_diff", "The changes in its worktree")
        .get("/v1/tasks/{id}/steps", durable::steps, "list_steps", "A page of a handler's recorded steps")
        .post("/v1/tasks/{id}/signal", durable::signal, "signal", "Send a handler a signal")
        .post("/v1/tasks/{id}/tell", durable::tell, "tell", "Give its agent a message")
        .post("/v1/tasks/{id}/answer", durable::answer, "answer", "Answer it, or the one question below it")
        .post("/v1/tasks/{id}/move", steer::move_to, "move_task", "Override a task's status")
        .post("/v1/tasks/{id}/approve", steer::approve, "approve", "Accept it, or its waiting gate")
        .post("/v1/tasks/{id}/reject", steer::reject, "reject", "Turn it, or its waiting gate, down")
        .post("/v1/tasks/{id}/discard", worktrees::discard, "discard", "Cancel it, and delete its worktree")
        .post("/v1/wait", wait::wait, "wait", "Wait until each task has ended or needs a person")
        .post("/v1/cancel", steer::cancel, "cancel", "Call tasks off, and stop their runs")
        .post("/v1/retry", steer::retry, "retry", "Give blocked or cancelled tasks a fresh start")
        .post("/v1/edit", steer::edit, "edit", "Change the work or options of many tasks")
        .post("/v1/skip", steer::skip, "skip", "Give up on tasks, or on a map's failed items")
        .post("/v1/refresh-env", steer::refresh, "refresh_env", "Give tasks a new environment")
        .post("/v1/declare-dead", remote::declare_dead, "declare_dead", "Give up runs that are out of reach")
        .post("/v1/pause", steer::pause, "pause", "Start nothing more")
        .post("/v1/resume", steer::resume, "resume", "Lift a pause")
        .post("/v1/clean", clean::clean, "clean", "Remove what ended tasks have left behind")
        .post("/v1/schedules", schedules::add, "add_schedule", "Add or replace a schedule")
        .get("/v1/schedules", schedules::list, "list_schedules", "Every schedule, on one page")
        .get("/v1/schedules/{name}", schedules::show, "get_schedule", "A schedule")
        .delete("/v1/schedules/{name}", schedules::remove, "remove_schedule", "Remove a schedule")
        .post("/v1/schedules/{name}/run", schedules::run, "run_schedule", "Add its task now")
        .post("/v1/schedules/{name}/pause", schedules::pause, "pause_schedule", "Have it fire no more")
        .post("/v1/schedules/{name}/resume", schedules::resume, "resume_schedule", "Have it fire again")
        .post("/v1/apply-schedules", schedules::apply, "apply_schedules", "Make the schedules match a set")
        .post("/v1/backup", backup::back_up, "back_up", "Copy the ledger to a file on its machine")
        .post("/v1/claim", workers::claim, "claim", "Take an external task, and get a run's token")
        .post("/v1/run/heartbeat", workers::heartbeat, "heartbeat", "Say that a run still works")
        .post("/v1/run/complete", workers::complete, "complete", "Report that a run has succeeded")
        .post("/v1/run/fail", workers::fail, "fail", "Report that a run has failed")
        .post("/v1/run/ask", durable::ask, "ask", "Ask a person, and wait for the answer")
        .post("/v1/run/inbox", durable::inbox, "read_inbox", "Wait for messages for a run's agent")
        .post("/v1/run/relay", remote::relay, "relay", "A message from Dogwatch itself on a node")
        .get("/v1/events", events::list, "list_events", "A page of events")
        .get("/v1/events/stream", events::stream, "stream_events", "Events, as they happen")
        .get("/v1/status", daemon::overview, "get_status", "Counts, pools, agents, pauses, alerts")
        .get("/v1/doctor", daemon::doctor, "diagnose", "Check the whole ledger")
        .get("/v1/daemon", daemon::identify, "get_daemon", "The process that answers")
        .post("/v1/slots", daemon::resize, "set_slots", "Change how many slots a pool has")
        .post("/v1/reload", daemon::reload, "reload", "Read the config again")
        .post("/v1/shutdown", daemon::shutdown, "shut_down", "End the daemon; runs go on")
        .post("/v1/listen", listen::listen, "listen", "Listen on loopback, if not on TCP yet")
        .get("/v1/openapi.json", describe, "get_openapi", "This document")
        .get("/metrics", metrics::scrape, "get_metrics", "Figures for Prometheus")
}

async fn describe(_: Caller) -> Json<Value> {
    Json(openapi::document([guarded(), open()]))
}

async fn no_such_route(uri: Uri) -> ApiError {
    let message = format!("there is no route {}", uri.path());
    ApiError::new(StatusCode::NOT_FOUND, "no_such_route", message)
}

async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    let message = format!("{} does not take {method}", uri.path());
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "wrong_method", message)
}

fn page_size(asked: Option<usize>) -> usize {
    asked.unwrap_or(DEFAULT_PAGE).min(MAX_PAGE)
}

/// `found` holds one more than `size` if there are more.
fn page<T>(mut found: Vec<T>, size: usize) -> Page<T> {
    let more = found.len() > size;
    found.truncate(size);
    Page { items: found, more }
}
