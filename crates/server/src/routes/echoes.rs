//! Tasks that need a person only because another one does. One incident then has one card.

use dispatch_state::{Filter, Finding, Reason, Snapshot, StateError, Status, Task, View};

use crate::api::Echoes;

/// How many blocked tasks a count looks at.
const MAX_COUNTED: usize = 2000;

/// True if another task tells of this one's trouble, and is the place to mend it.
pub(super) fn is_an_echo(view: &Snapshot, task: &Task) -> Result<bool, StateError> {
    let is_blocked = |id| Ok(view.task_if_kept(id)?.is_some_and(|it| it.status == Status::Blocked));
    match (task.status, &task.reason) {
        (Status::Blocked, Some(Reason::StepFailed { task, .. } | Reason::ChildFailed { task })) => {
            is_blocked(*task)
        }
        (Status::Blocked, _) => task.parent.filter(|_| task.merges).map_or(Ok(false), is_blocked),
        (Status::InProgress, _) => echoes_a_deadlock(view, task),
        _ => Ok(false),
    }
}

/// True if an older task has an alert for the same deadlock. The oldest stands for all.
fn echoes_a_deadlock(view: &Snapshot, task: &Task) -> Result<bool, StateError> {
    let circle_of = |task: &Task| {
        Ok::<_, StateError>(match view.alert(task)?.map(|alert| alert.evidence.finding) {
            Some(Finding::Deadlock { cycle, .. } | Finding::CrossedLocks { cycle }) => cycle,
            _ => Vec::new(),
        })
    };
    for older in circle_of(task)?.into_iter().filter(|other| *other < task.id) {
        let circle = view.task_if_kept(older)?.map(|it| circle_of(&it)).transpose()?;
        if circle.is_some_and(|circle| circle.contains(&task.id)) {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(super) fn count(view: &Snapshot, group: Option<&String>) -> Result<Echoes, StateError> {
    let blocked = Filter::new().statuses(&[Status::Blocked]).limit(MAX_COUNTED);
    let mut echoes = Echoes::default();
    for task in view.tasks(&group.into_iter().fold(blocked, Filter::group))? {
        echoes.blocked += u64::from(is_an_echo(view, &task)?);
    }
    for alert in view.alerts()? {
        echoes.alerts += u64::from(echoes_a_deadlock(view, &view.task(alert.task)?)?);
    }
    Ok(echoes)
}
