//! Turning a submission into the ledger's new tasks, with its defaults.

use dispatch_state::{
    Assignee, BatchItem, Json, Kind, Limit, MAX_TEXT_BYTES, NewTask, OnLost, StateError,
    StuckAfter, Task, Timestamp, View,
};
use runtime::{Command, OsText, Payload, Prompt, RunSpec, ShellText};
use topology::{CheckedWorkflow, NewWorkflow, RETRIES_WITH_CHECK};

use crate::environment::environment;
use crate::error::Result;
use crate::origin::Start;
use crate::{ServiceError, Submission, Work, command_line};

/// A title keeps 200 characters, so lines that share more bytes than this may be cut before they differ.
const LONG_START: usize = 140;

/// Reads the run options of a stored task. They are the defaults for a kind that has none.
pub(crate) fn spec_of(view: &impl View, task: &Task) -> Result<RunSpec, StateError> {
    let spec = match task.kind {
        Kind::Workflow => topology::spec_of(view, task.id)?,
        _ => Payload::of(view, task)?.map(|work| work.spec()),
    };
    Ok(spec.unwrap_or_default())
}

pub(crate) fn workflow_of(new: &Submission) -> Option<NewWorkflow> {
    let Work::Workflow { bundle, inputs } = &new.work else { return None };
    let mut workflow = NewWorkflow::new(bundle.clone()).with_spec(new.spec());
    for (name, value) in inputs {
        workflow = workflow.input(name, value.clone());
    }
    Some(workflow)
}

/// Builds the task or, for a batch, what its tasks have in common. Where the submission is silent,
/// the task takes the options of `inherited`.
pub(crate) fn task_of(
    new: &Submission,
    inherited: Option<&Task>,
    start: Option<Start>,
    workflow: Option<&CheckedWorkflow>,
) -> Result<NewTask> {
    let mut task = of_its_kind(new, workflow)?.review(new.review).split(new.split);
    if let Some(parent) = inherited {
        task = task.inheriting(parent);
    }
    if new.priority != 0 {
        task = task.priority(new.priority);
    }
    if new.on_lost != OnLost::default() {
        task = task.on_lost(new.on_lost);
    }
    let checks_a_run = new.check.is_some() && !matches!(new.work, Work::Workflow { .. });
    if let Some(retries) = new.retries.or(checks_a_run.then_some(RETRIES_WITH_CHECK)) {
        task = task.retries(retries);
    }
    if let Some(timeout) = new.timeout {
        let bad = |error| ServiceError::Invalid(format!("timeout: {error}"));
        task = task.timeout(timeout.positive().map_err(bad)?.get());
    }
    if let Some(limit) = new.stuck_after {
        task = task.stuck_after(limit.get().map_or(StuckAfter::Off, StuckAfter::After));
    }
    if let Some(start) = start {
        task = start.give_to(task);
    }
    for dependency in &new.after {
        task = task.after(*dependency);
    }
    if let Some(group) = &new.after_group {
        task = task.after_group(group);
    }
    if let Some(time) = new.at {
        task = task.at(ledger_time(time));
    }
    if let Some(delay) = new.delay {
        task = task.delay(delay.get());
    }
    for name in &new.locks {
        task = task.limit(Limit::lock(name));
    }
    if let Some(slots) = new.slots {
        task = task.slots(slots.get());
    }
    if let Some(share) = new.memory {
        task = task.memory(share.bytes());
    }
    if let Some(failures) = new.max_failures {
        task = task.max_failures(failures.get());
    }
    if let Some(parent) = new.parent {
        task = task.parent(parent);
    }
    if let Some(group) = &new.group {
        task = task.group(group);
    }
    if let Some(key) = &new.key {
        task = task.key(key);
    }
    if let Some(id) = &new.request_id {
        task = task.request_id(id);
    }
    if let Some(pool) = &new.pool {
        task = task.pool(pool);
    }
    // Without one of its own, a task with no parent would get the daemon's, secrets and all.
    if let Some(entries) = new.env.as_deref().or(new.parent.is_none().then_some(&[])) {
        task = task.environment(environment(entries, &new.pass_env)?);
    }
    Ok(task)
}

pub(crate) fn batch_items(new: &Submission) -> Result<Vec<BatchItem>> {
    let lines = if let Work::Batch(lines) = &new.work { lines.as_slice() } else { &[] };
    let shared = shared_start(lines);
    let item = |line: &OsText| {
        let text = lossy(line);
        let name = match shared.and_then(|shared| text.get(shared..)) {
            Some(own) => format!("{}…{own}", &text[..text.floor_char_boundary(LONG_START / 2)]),
            None => text,
        };
        Ok(BatchItem::new(title(new, name), payload(new, shell(new, line)?)?))
    };
    lines.iter().map(item).collect()
}

/// Finds where lines begin to differ, if that is so late that their titles would be cut before it.
fn shared_start(lines: &[OsText]) -> Option<usize> {
    let (first, others) = lines.split_first()?;
    let shared = |line: &OsText| {
        first.as_bytes().iter().zip(line.as_bytes()).take_while(|(a, b)| a == b).count()
    };
    let start = &first.as_bytes()[..others.iter().map(shared).min()?];
    start.iter().rposition(u8::is_ascii_whitespace).filter(|length| *length > LONG_START)
}

/// Converts a time to the ledger's form. One before 1970 becomes 1970.
pub(crate) fn ledger_time(time: jiff::Timestamp) -> Timestamp {
    Timestamp::from_millis(time.as_millisecond().try_into().unwrap_or(0))
}

fn of_its_kind(new: &Submission, workflow: Option<&CheckedWorkflow>) -> Result<NewTask> {
    let command_task = |command, line| {
        Ok(NewTask::new(Kind::Command, title(new, line)).payload(payload(new, command)?))
    };
    match &new.work {
        Work::Command(argv) => command_task(Command::new(argv.clone()), command_line(argv)),
        Work::Shell(line) => command_task(shell(new, line)?, lossy(line)),
        Work::Batch(_) => Ok(NewTask::new(Kind::Command, "")),
        Work::External(name) => Ok(NewTask::new(Kind::External, title(new, name.clone()))),
        Work::Prompt { text, agent } => {
            let payload = prompt(text)?.with_spec(new.spec()).to_payload();
            let task = NewTask::new(Kind::Prompt, title(new, title_of_prompt(text)));
            Ok(task.payload(payload).assignee(Assignee::from_address(agent)))
        }
        Work::Workflow { .. } => {
            let name = workflow.map(CheckedWorkflow::name).unwrap_or_default();
            Ok(NewTask::new(Kind::Workflow, title(new, name.into())))
        }
    }
}

pub(crate) fn prompt(text: &str) -> Result<Prompt> {
    if text.trim().is_empty() {
        return Err(ServiceError::invalid("the prompt is empty"));
    }
    if text.len() > MAX_TEXT_BYTES {
        return Err(ServiceError::TooLarge("the prompt is too large: the limit is 1 MiB".into()));
    }
    Ok(Prompt::new(text))
}

fn shell(new: &Submission, line: &OsText) -> Result<Command> {
    shell_command(line, new.spec())
}

pub(crate) fn shell_command(line: &OsText, spec: RunSpec) -> Result<Command> {
    // An unset variable in a script is the usual cause, and `sh -c ''` would pass for success.
    if line.as_bytes().trim_ascii().is_empty() {
        return Err(ServiceError::invalid("the shell line is empty"));
    }
    Ok(Command::in_shell(line.clone(), ShellText::of(line.as_bytes()), spec))
}

pub(crate) fn runnable(command: Command) -> Result<Command> {
    if command.argv.first().is_none_or(|program| program.as_bytes().is_empty()) {
        Err(ServiceError::invalid("the command names no program"))
    } else if command.argv.iter().any(|word| word.as_bytes().contains(&0)) {
        Err(ServiceError::invalid("the command holds a NUL byte"))
    } else {
        Ok(command)
    }
}

fn payload(new: &Submission, command: Command) -> Result<Json> {
    let mut command = runnable(command)?;
    (command.stdin_base64, command.attachment) = (new.stdin_base64.clone(), new.attachment.clone());
    Ok(command.with_spec(new.spec()).to_payload())
}

/// True if `title` is `text`, or what is left of it: a long title is stored cut.
pub(crate) fn is_title_of(title: &str, text: &str) -> bool {
    title == text || title.strip_suffix('…').is_some_and(|start| text.starts_with(start))
}

/// Returns a prompt's default title, which is its first line.
pub(crate) fn title_of_prompt(text: &str) -> String {
    text.trim().lines().next().unwrap_or_default().into()
}

fn title(new: &Submission, otherwise: String) -> String {
    new.title.clone().unwrap_or(otherwise)
}

fn lossy(text: &OsText) -> String {
    text.as_os_str().to_string_lossy().into_owned()
}
