//! History goes only when it is asked to, a whole finished tree at a time, and not from under other work.

use std::collections::BTreeMap;

use dispatch_state::{Event, RunId, Task, TaskId};

use super::Witness;
use crate::world::State;
use crate::{Path, Promise};

impl State {
    /// Puts back in `tasks` the last rows of those that are gone, for later checks of their runs.
    pub(super) fn see_removals(&mut self, tasks: &mut BTreeMap<TaskId, Task>) {
        let gone = self.witness.tasks.values().filter(|task| !tasks.contains_key(&task.id));
        let gone = Vec::from_iter(gone.cloned());
        for task in &gone {
            let (id, witness) = (task.id, &self.witness);
            if witness.removed.contains(&id) {
                continue;
            }
            let root = witness.line(id).last().map_or(id, |root| root.id);
            let is_spare = witness.may_be_removed.contains(&root)
                && !tasks.contains_key(&root)
                && task.status.has_ended()
                && self.at_work(|it| it.run.task == id).is_none()
                && !tasks.values().any(|it| it.after.contains(&id) || it.parent == Some(id));
            // One that lost an edge to it must not be waiting for it.
            let waits = |it: &Task| !it.status.has_ended() && it.after.contains(&id);
            let strands = |it: &Task| {
                tasks.get(&it.id).is_some_and(|now| now.version.get() == it.version.get() + 1)
            };
            if !is_spare || witness.tasks.values().any(|it| waits(it) && strands(it)) {
                self.breach(Promise::P3, format_args!("task {id} is gone, and was still needed"));
            }
            self.took(Path::Removed);
            self.note(format_args!("  ledger: task {id} is removed"));
            self.witness.removed.insert(id);
        }
        tasks.extend(gone.into_iter().map(|task| (task.id, task)));
    }

    /// False for an event that a removal may have taken.
    pub(super) fn must_keep(&self, event: &Event) -> bool {
        event.task.map_or(!self.scenario.removes_history, |it| !self.witness.removed.contains(&it))
    }
}

impl Witness {
    pub(crate) fn is_removed(&self, run: RunId) -> bool {
        self.attempts.get(&run).is_some_and(|it| self.removed.contains(&it.run.task))
    }
}
