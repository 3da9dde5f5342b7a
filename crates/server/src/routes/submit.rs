//! Turning a submission into the ledger's new tasks.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use dispatch_state::{BatchItem, Environment, Kind, NewTask, StuckAfter, View};
use runtime::{Command, OsText};

use crate::api::{RUN_VARIABLES, Receipt, Span, Submission, Work, command_line};
use crate::caller::Caller;
use crate::context::{Api, aside};
use crate::error::ApiError;
use crate::extract::Body;

/// Room for the largest batch.
const MAX_SUBMISSION_MIB: usize = 512;
/// A check is there to catch what another try may get right.
const RETRIES_WITH_A_CHECK: u32 = 2;

pub(super) async fn submit(
    State(api): State<Api>,
    caller: Caller,
    Body(new): Body<Submission, MAX_SUBMISSION_MIB>,
) -> Result<(StatusCode, Json<Receipt>), ApiError> {
    caller.must_reach(new.parent, &api)?;
    let last_event = api.snapshot()?.last_event();
    let task = with_options(&new)?;
    let submitted = if matches!(new.work, Work::Batch(_)) {
        let items = aside(move || batch_items(&new)).await?;
        // On a task of its own: a client that hangs up must not leave a batch half staged.
        let submitting =
            tokio::spawn(async move { api.dispatcher.submit_batch(task, items).await });
        submitting.await.map_err(ApiError::internal)??
    } else {
        api.dispatcher.submit(task).await?
    };
    let (id, count, created) = (submitted.id, submitted.count, submitted.created);
    let status = if created { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, Json(Receipt { id, count, created, last_event })))
}

/// The task or, for a batch, what its tasks have in common.
fn with_options(new: &Submission) -> Result<NewTask, ApiError> {
    let retries = new.retries.unwrap_or(if new.check.is_some() { RETRIES_WITH_A_CHECK } else { 0 });
    let timeout = new.timeout.map(Span::positive).transpose();
    let timeout = timeout.map_err(|error| ApiError::bad_request(format!("timeout: {error}")))?;
    let stuck_after =
        new.stuck_after.map(|limit| limit.get().map_or(StuckAfter::Off, StuckAfter::After));

    let mut task = of_its_kind(new)?.priority(new.priority).retries(retries);
    task =
        task.on_lost(new.on_lost).review(new.review).stuck_after(stuck_after.unwrap_or_default());
    task = new.after.iter().copied().fold(task, NewTask::after);
    task = new.parent.into_iter().fold(task, NewTask::parent);
    task = new.group.iter().fold(task, NewTask::group);
    task = new.key.iter().fold(task, NewTask::key);
    task = new.request_id.iter().fold(task, NewTask::request_id);
    task = new.pool.iter().fold(task, NewTask::pool);
    task = timeout.map(Span::get).into_iter().fold(task, NewTask::timeout);
    Ok(new
        .env
        .as_deref()
        .map(environment)
        .transpose()?
        .into_iter()
        .fold(task, NewTask::environment))
}

fn of_its_kind(new: &Submission) -> Result<NewTask, ApiError> {
    let command_task = |command, line| {
        Ok(NewTask::new(Kind::Command, title(new, line)).payload(payload(new, command)?))
    };
    match &new.work {
        Work::Command(argv) => command_task(Command::new(argv.clone()), command_line(argv)),
        Work::Shell(line) => command_task(shell(line)?, lossy(line)),
        Work::Batch(_) => Ok(NewTask::new(Kind::Command, "")),
        Work::External(_) if new.check.is_some() => {
            Err(ApiError::bad_request("an external task runs nothing here, so it takes no check"))
        }
        Work::External(name) => Ok(NewTask::new(Kind::External, title(new, name.clone()))),
    }
}

fn batch_items(new: &Submission) -> Result<Vec<BatchItem>, ApiError> {
    let lines = if let Work::Batch(lines) = &new.work { lines.as_slice() } else { &[] };
    let item = |line| Ok(BatchItem::new(title(new, lossy(line)), payload(new, shell(line)?)?));
    lines.iter().map(item).collect()
}

fn shell(line: &OsText) -> Result<Command, ApiError> {
    // An unset variable in a script is the usual cause, and `sh -c ''` would pass for success.
    if line.as_bytes().trim_ascii().is_empty() {
        return Err(ApiError::bad_request("the shell line is empty"));
    }
    Ok(Command::shell(line.clone()))
}

fn payload(new: &Submission, mut command: Command) -> Result<dispatch_state::Json, ApiError> {
    (command.cwd, command.check) = (new.cwd.clone(), new.check.clone());
    let mut words = command.argv.iter().chain(&command.cwd).map(OsText::as_bytes);
    let fault = if command.argv.first().is_none_or(|program| program.as_bytes().is_empty()) {
        "the command names no program"
    } else if words.any(|word| word.contains(&0)) {
        "the command or its folder holds a NUL byte"
    } else if command.cwd.as_ref().is_some_and(|cwd| Path::new(cwd.as_os_str()).is_relative()) {
        "cwd must be an absolute path"
    } else if command.check.as_ref().is_some_and(|check| check.trim().is_empty()) {
        "the check is empty"
    } else {
        return Ok(command.to_payload());
    };
    Err(ApiError::bad_request(fault))
}

/// An error names an entry by its place, because the entry itself may be a secret.
fn environment(entries: &[OsText]) -> Result<Environment, ApiError> {
    let mut environment = Environment::default();
    for (place, entry) in entries.iter().map(OsText::as_bytes).enumerate() {
        let equals =
            entry.iter().skip(1).position(|byte| *byte == b'=').filter(|_| !entry.contains(&0));
        let malformed = || ApiError::bad_request(format!("env[{place}] is not NAME=value"));
        let (name, value) = entry.split_at(equals.ok_or_else(malformed)? + 1);
        if !RUN_VARIABLES.iter().any(|own| own.as_bytes() == name) {
            environment.set(OsStr::from_bytes(name), OsStr::from_bytes(&value[1..]));
        }
    }
    Ok(environment)
}

fn title(new: &Submission, otherwise: String) -> String {
    new.title.clone().unwrap_or(otherwise)
}

fn lossy(text: &OsText) -> String {
    text.as_os_str().to_string_lossy().into_owned()
}
