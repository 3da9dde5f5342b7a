//! A step starts only while its workflow is under way and has room for it.
//!
//! A workflow makes its steps when their turn has come, so this matters only once they are reopened:
//! a retry puts a whole tree back in `todo` at once.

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
    let Some(parent) = task.parent.filter(|_| task.step.is_some()) else { return Ok(None) };
    let parent = view.task(parent)?;
    let is_full = match parent.policy.max_parallel {
        Some(most) => {
            let steps = view.child_counts(parent.id)?;
            steps.of(Status::InProgress) + steps.of(Status::Review) >= most.into()
        }
        None => false,
    };
    Ok((parent.kind == Kind::Workflow && (parent.status == Status::Todo || is_full))
        .then_some(parent.id))
}

impl Txn<'_> {
    /// Releases the steps that a task's change of status may have made room for.
    pub(crate) fn pass_turn(&mut self, moved: &Task, from: Status) -> Result<(), StateError> {
        if moved.kind == Kind::Workflow && from == Status::Todo {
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
