//! Turning a submission into the ledger's new tasks.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use axum::http::StatusCode;
use dispatch_state::{Assignee, BatchItem, Environment, Kind, MAX_TEXT_BYTES, NewTask, StuckAfter};
use dispatcher::DispatchError;
use runtime::{Command, OsText, Prompt};
use topology::{CheckedWorkflow, NewWorkflow, RETRIES_WITH_CHECK};
use worktrees::Origin;

use crate::api::{RUN_VARIABLES, Span, Submission, Work, command_line};
use crate::context::{Api, aside};
use crate::error::ApiError;

pub(crate) fn workflow_of(new: &Submission) -> Option<NewWorkflow> {
    let Work::Workflow { bundle, inputs } = &new.work else { return None };
    let mut workflow = NewWorkflow::new(bundle.clone());
    workflow =
        inputs.iter().fold(workflow, |workflow, (name, value)| workflow.input(name, value.clone()));
    workflow = new.cwd.iter().map(OsText::as_os_str).fold(workflow, NewWorkflow::cwd);
    workflow = workflow.cwd_is_implied(new.cwd_is_implied);
    Some(new.check.iter().fold(workflow, NewWorkflow::final_check))
}

/// Compiling large files takes long, and must not hold up the threads that dispatch.
pub(crate) async fn checked_workflow(
    new: &Submission,
    api: &Api,
) -> Result<Option<CheckedWorkflow>, ApiError> {
    let Some(workflow) = workflow_of(new) else { return Ok(None) };
    let names = api.dispatcher.settings().names();
    aside(move || Ok(Some(workflow.validate(&names).map_err(DispatchError::from)?))).await
}

/// The task or, for a batch, what its tasks have in common.
pub(crate) fn task_of(
    new: &Submission,
    origin: Option<Origin>,
    workflow: Option<&CheckedWorkflow>,
) -> Result<NewTask, ApiError> {
    let checks_a_run = new.check.is_some() && !matches!(new.work, Work::Workflow { .. });
    let retries = new.retries.or(checks_a_run.then_some(RETRIES_WITH_CHECK));
    let timeout = new.timeout.map(Span::positive).transpose();
    let timeout = timeout.map_err(|error| ApiError::bad_request(format!("timeout: {error}")))?;
    let stuck_after =
        new.stuck_after.map(|limit| limit.get().map_or(StuckAfter::Off, StuckAfter::After));

    let mut task = of_its_kind(new, workflow)?.priority(new.priority);
    task = retries.into_iter().fold(task, NewTask::retries);
    task =
        task.on_lost(new.on_lost).review(new.review).stuck_after(stuck_after.unwrap_or_default());
    task =
        origin.iter().map(Origin::to_description).fold(task.split(new.split), NewTask::workspace);
    task = new.after.iter().copied().fold(task, NewTask::after);
    task = new.parent.into_iter().fold(task, NewTask::parent);
    task = new.group.iter().fold(task, NewTask::group);
    task = new.key.iter().fold(task, NewTask::key);
    task = new.request_id.iter().fold(task, NewTask::request_id);
    task = new.pool.iter().fold(task, NewTask::pool);
    task = timeout.map(Span::get).into_iter().fold(task, NewTask::timeout);
    // Without one of its own, a task with no parent would get the daemon's, secrets and all.
    let entries = new.env.as_deref().or(new.parent.is_none().then_some(&[]));
    let environment = entries.map(|entries| environment(entries, &new.pass_env));
    Ok(environment.transpose()?.into_iter().fold(task, NewTask::environment))
}

fn of_its_kind(new: &Submission, workflow: Option<&CheckedWorkflow>) -> Result<NewTask, ApiError> {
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
        Work::Prompt { text, agent } => {
            let payload = prompt(new, text)?.to_payload();
            let first_line = text.trim().lines().next().unwrap_or_default();
            let task = NewTask::new(Kind::Prompt, title(new, first_line.into()));
            Ok(task.payload(payload).assignee(Assignee::from_address(agent)))
        }
        Work::Workflow { .. } => {
            let name = workflow.map(CheckedWorkflow::name).unwrap_or_default();
            Ok(NewTask::new(Kind::Workflow, title(new, name.into())))
        }
    }
}

fn prompt(new: &Submission, text: &str) -> Result<Prompt, ApiError> {
    if text.trim().is_empty() {
        return Err(ApiError::bad_request("the prompt is empty"));
    }
    if text.len() > MAX_TEXT_BYTES {
        let message = "the prompt is too large: the limit is 1 MiB";
        return Err(ApiError::new(StatusCode::BAD_REQUEST, "over_limit", message));
    }
    let mut prompt = Prompt::new(text);
    (prompt.cwd, prompt.check) = (new.cwd.clone(), new.check.clone());
    prompt.cwd_is_implied = new.cwd_is_implied;
    Ok(prompt)
}

pub(crate) fn batch_items(new: &Submission) -> Result<Vec<BatchItem>, ApiError> {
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
    command.cwd_is_implied = new.cwd_is_implied;
    let fault = if command.argv.first().is_none_or(|program| program.as_bytes().is_empty()) {
        "the command names no program"
    } else if command.argv.iter().any(|word| word.as_bytes().contains(&0)) {
        "the command holds a NUL byte"
    } else {
        return Ok(command.to_payload());
    };
    Err(ApiError::bad_request(fault))
}

pub(crate) fn check_setting(new: &Submission) -> Result<(), ApiError> {
    let fault = if new.cwd.as_ref().is_some_and(|cwd| cwd.as_bytes().contains(&0)) {
        "the folder holds a NUL byte"
    } else if new.cwd.as_ref().is_some_and(|cwd| Path::new(cwd.as_os_str()).is_relative()) {
        "cwd must be an absolute path"
    } else if new.check.as_ref().is_some_and(|check| check.trim().is_empty()) {
        "the check is empty"
    } else if new.env.is_none() && !new.pass_env.is_empty() {
        "`pass_env` names variables of `env`, and there is none"
    } else if new.split && !matches!(new.work, Work::Prompt { .. }) {
        "only a prompt can be split"
    } else if new.worktree && matches!(new.work, Work::External(_)) {
        "an external task runs nothing here, so it takes no worktree"
    } else {
        return Ok(());
    };
    Err(ApiError::bad_request(fault))
}

/// An error names an entry by its place, because the entry itself may be a secret.
fn environment(entries: &[OsText], passed: &[OsText]) -> Result<Environment, ApiError> {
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
    passed.iter().for_each(|name| environment.pass(name.as_os_str()));
    Ok(environment)
}

fn title(new: &Submission, otherwise: String) -> String {
    new.title.clone().unwrap_or(otherwise)
}

fn lossy(text: &OsText) -> String {
    text.as_os_str().to_string_lossy().into_owned()
}
