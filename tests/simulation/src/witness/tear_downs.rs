//! A workflow that is cancelled under way tears down first, and its cancel is never forgotten.

use dispatch_state::{EventKind, Reason, Status, Task};

use crate::world::State;
use crate::{Path, Promise};

impl State {
    /// Call this before the event has changed the task's standing.
    pub(super) fn see_tear_down(&mut self, task: &Task, event: &EventKind) {
        let (id, witness) = (task.id, &mut self.witness);
        match event {
            EventKind::CancelBegun(reason) => _ = witness.cancelling.insert(id, reason.clone()),
            EventKind::TaskCancelled(reason) => self.see_workflow_cancelled(task, reason),
            EventKind::TaskMoved { .. } => _ = witness.cancelling.remove(&id),
            // One that was only interrupted goes on, unless its parent is still being cancelled.
            EventKind::TaskRetried => {
                if let Some(Reason::Abandoned { by }) = witness.cancelling.get(&id)
                    && !witness.cancelling.contains_key(by)
                {
                    witness.cancelling.remove(&id);
                }
            }
            EventKind::TaskDone | EventKind::ReviewRequested
                if witness.cancelling.contains_key(&id) =>
            {
                self.breach(Promise::P3, format_args!("task {id} was cancelled, and now: {event}"));
            }
            _ => {}
        }
    }

    fn see_workflow_cancelled(&mut self, workflow: &Task, reason: &Reason) {
        let (id, witness) = (workflow.id, &mut self.witness);
        let was_deferred = witness.cancelling.remove(&id).is_some();
        let status = |task| witness.standings.get(&task).map(|it| it.0);
        let has_step = |name| {
            let mut children = witness.tasks.values().filter(|it| it.parent == Some(id));
            children.any(|it| is_named(it, name) && status(it.id).is_some())
        };
        let is_swept = matches!(reason, Reason::Abandoned { by } if status(*by).is_some_and(Status::has_ended));
        if !has_step("use") || status(id) != Some(Status::InProgress) || is_swept {
            return;
        }
        if !has_step("down") {
            self.breach(Promise::Sound, format_args!("task {id} is cancelled with no tear-down"));
        } else if was_deferred {
            self.took(Path::TornDown);
        }
    }
}

/// True for the step of this name, and not for an item of it.
pub(super) fn is_named(task: &Task, name: &str) -> bool {
    task.step.as_ref().is_some_and(|step| step.name == name && step.item.is_none())
}
