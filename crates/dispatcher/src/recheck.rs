//! A check is about a task's whole work, and its subtasks may go on after its run has been checked.

use dispatch_state::{Filter, Kind, NewTask, StateError, Status, Task, View};
use runtime::{Command, Prompt};

/// As many dependencies as a task may have.
const MAX_AWAITED: usize = 10_000;

/// A task's check, as a command of its own in the same place.
pub(crate) fn check_of(view: &impl View, task: &Task) -> Result<Option<Command>, StateError> {
    let work = match task.kind {
        Kind::Command => Command::from_payload(&view.payload(task.id)?)
            .map(|work| (work.check, work.cwd, work.cwd_is_implied, work.env))
            .ok(),
        Kind::Prompt => Prompt::from_payload(&view.payload(task.id)?)
            .map(|work| (work.check, work.cwd, work.cwd_is_implied, work.env))
            .ok(),
        _ => None,
    };
    let Some((check @ Some(_), cwd, is_implied, env)) = work else { return Ok(None) };
    // Not as the command itself, whose failure would not quote what it printed.
    let mut command = Command::new(["true"]);
    (command.check, command.cwd, command.env) = (check, cwd, env);
    command.cwd_is_implied = is_implied;
    Ok(Some(command))
}

/// A last child that runs the check again, for a task whose run has ended with children open.
pub(crate) fn after_children(view: &impl View, task: &Task) -> Result<Option<NewTask>, StateError> {
    if task.kind == Kind::Handler || view.child_counts(task.id)?.open() == 0 {
        return Ok(None);
    }
    let Some(check) = check_of(view, task)? else { return Ok(None) };
    let open = Filter::new().parent(task.id).statuses(Status::OPEN).newest_first();
    let again = NewTask::new(Kind::Command, format!("check: {}", task.title));
    let again = again.payload(check.to_payload()).priority(task.priority);
    let again = task.policy.timeout.into_iter().fold(again, NewTask::timeout);
    let again = task.pool.iter().fold(again, NewTask::pool);
    Ok(Some(view.task_ids(&open.limit(MAX_AWAITED))?.into_iter().fold(again, NewTask::after)))
}
