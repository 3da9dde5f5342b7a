//! A step starts only while its workflow has room for it, and while every workflow above it is under way.
//!
//! A workflow makes its steps when their turn has come, so this matters mostly once they are reopened:
//! a retry puts a whole tree back in `todo` at once, and a step may be retried by itself.

use crate::index;
use crate::model::task::Hold;
use crate::rows::Sealed;
use crate::schema::Table;
use crate::store::key::KeyRange;
use crate::{Kind, StateError, Status, Task, TaskId, Txn, View};

/// Returns the workflow in which a step must wait for its turn, if it must.
pub(crate) fn awaited_by<V: View + ?Sized>(
    view: &V,
    task: &Task,
) -> Result<Option<TaskId>, StateError> {
    let Some((parent, step)) = task.parent.zip(task.step.as_ref()) else { return Ok(None) };
    let mut workflow = view.task(parent)?;
    if workflow.kind != Kind::Workflow {
        return Ok(None);
    }
    let is_full = match workflow.policy.max_parallel {
        Some(most) => {
            let steps = view.child_counts(parent)?;
            steps.of(Status::InProgress) + steps.of(Status::Review) >= most.into()
        }
        None => false,
    };
    let is_unwanted =
        step.item.is_some() && workflow.cancelling.is_some() && task.cancelling.is_none();
    if is_full || is_unwanted {
        return Ok(Some(parent));
    }
    loop {
        // A blocked workflow has let go of its locks, so its steps must not run.
        let lacks_its_locks =
            workflow.status == Status::Blocked && workflow.held_keys().next().is_some();
        if workflow.status == Status::Todo || lacks_its_locks {
            return Ok(Some(workflow.id));
        }
        match workflow.parent.filter(|_| workflow.step.is_some()) {
            Some(outer) => workflow = view.task(outer)?,
            None => return Ok(None),
        }
    }
}

impl Txn<'_> {
    /// Releases the steps that a task's change of status may have made room for.
    pub(crate) fn pass_turn(&mut self, moved: &Task) -> Result<(), StateError> {
        if moved.kind == Kind::Workflow && !moved.status.has_ended() {
            self.release(index::turn_key(moved.id))?;
        }
        let takes_room = matches!(moved.status, Status::InProgress | Status::Review);
        let Some(workflow) = moved.parent.filter(|_| !takes_room) else { return Ok(()) };
        // One step makes room for one. Releasing all would file the rest again for every item.
        while let Some(next) =
            self.rows().first_key(Table::Held, KeyRange::under(index::turn_key(workflow)))?
        {
            let Some(next) = self.readable(TaskId::new(next.last_number()))? else { break };
            let hold = self.hold_on(&next)?;
            if hold == Some(Hold::Turn(workflow)) {
                break;
            }
            self.refile(next.into())?;
            if hold.is_none() {
                break;
            }
        }
        Ok(())
    }
}
