//! Running a task's check again, as its child: after subtasks that outlast its run, or once the
//! check has been edited.

use dispatch_state::{Filter, Kind, NewTask, Reason, StateError, Status, Task, Txn, View};
use runtime::{Command, Payload, RunSpec};

/// A last child that runs the check again, for a task whose run has ended with children open.
pub(crate) fn after_children(view: &impl View, task: &Task) -> Result<Option<NewTask>, StateError> {
    if task.kind == Kind::Handler || view.child_counts(task.id)?.open() == 0 {
        return Ok(None);
    }
    let Some(check) = Payload::of(view, task)?.and_then(Payload::into_check) else {
        return Ok(None);
    };
    Ok(Some(child(task, &check, &open_children(view, task)?)))
}

/// Voids the pass of a task whose check has changed: work that has succeeded must pass the new one.
pub(crate) fn after_an_edit(
    txn: &mut Txn<'_>,
    task: &Task,
    spec: &RunSpec,
) -> Result<(), StateError> {
    if !task.succeeded && task.status != Status::Review {
        return Ok(());
    }
    let (checks, others): (Vec<_>, Vec<_>) =
        open_children(txn, task)?.into_iter().partition(|it| it.title == title(task));
    // Add the new check before the old ones are cancelled, or the task would be done in between.
    if let Some(check) = Command::only_the_check(spec) {
        txn.check_again(task.id, child(task, &check, &others))?;
    }
    checks
        .iter()
        .try_for_each(|old| txn.call_off(old.id, Reason::Withdrawn { by: task.id }).map(drop))
}

fn open_children(view: &impl View, task: &Task) -> Result<Vec<Task>, StateError> {
    view.tasks(&Filter::new().parent(task.id).statuses(Status::OPEN).newest_first())
}

fn child(task: &Task, check: &Command, awaited: &[Task]) -> NewTask {
    NewTask::new(Kind::Command, title(task))
        .inheriting(task)
        .payload(check.to_payload())
        .after_siblings(awaited.iter().map(|other| other.id))
}

fn title(task: &Task) -> String {
    format!("check of task {}", task.id)
}
