//! A check is about a task's whole work, and its subtasks may go on after its run has been checked.

use dispatch_state::{Filter, Kind, MAX_DEPENDENCIES, NewTask, StateError, Status, Task, View};
use runtime::Payload;

/// A last child that runs the check again, for a task whose run has ended with children open.
pub(crate) fn after_children(view: &impl View, task: &Task) -> Result<Option<NewTask>, StateError> {
    if task.kind == Kind::Handler || view.child_counts(task.id)?.open() == 0 {
        return Ok(None);
    }
    let Some(check) = Payload::of(view, task)?.and_then(Payload::into_check) else {
        return Ok(None);
    };
    let open = Filter::new().parent(task.id).statuses(Status::OPEN).newest_first();
    let awaited = view.task_ids(&open.limit(MAX_DEPENDENCIES))?;
    let again = NewTask::new(Kind::Command, format!("check of task {}", task.id)).inheriting(task);
    Ok(Some(awaited.into_iter().fold(again.payload(check.to_payload()), NewTask::after)))
}
