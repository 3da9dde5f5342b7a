//! P8: a merge is either called off and has not landed, or has landed and is recorded.

use dispatch_state::{Event, EventKind, Exit, Reason, Run, RunEnd, RunId, Task};
use runtime::Probe;

use crate::world::State;
use crate::{Path, Promise};

impl State {
    /// Answers a probe of a merge as a worktree's runtime does: one that has passed its check waits
    /// for leave to land, and one that has landed is never lost.
    pub(crate) fn probe_of(&self, run: &Run) -> Probe {
        match (self.witness.landed.get(&run.id), self.machine.look(run.id)) {
            (Some(exit), _) => Probe::Exited(exit.clone()),
            (None, Probe::Exited(exit)) if run.merges && exit.result.is_ok() => Probe::Finishing,
            (None, probe) => probe,
        }
    }

    /// Lands a merge that is stopped with that intent, unless it has landed. Gives its exit.
    pub(crate) fn land(&mut self, run: &Run) -> Option<Exit> {
        if let Probe::Exited(exit) = self.machine.look(run.id)
            && run.is_landing()
            && !self.witness.landed.contains_key(&run.id)
        {
            self.took(Path::Landed);
            self.note(format_args!("run {} really lands", run.id));
            if let Some(end) = self.witness.end_of(run.id) {
                self.breach(Promise::P8, format_args!("run {} lands after it was {end:?}", run.id));
            }
            self.witness.conduct(run.id).may_succeed = true;
            self.witness.landed.insert(run.id, exit);
        }
        self.witness.landed.get(&run.id).cloned()
    }

    pub(super) fn see_end_of_a_merge(&mut self, run: RunId, end: RunEnd) {
        if self.witness.landed.contains_key(&run) != (end == RunEnd::Succeeded) {
            self.breach(Promise::P8, format_args!("merge run {run} is {end:?}, against the truth"));
        }
    }

    pub(super) fn see_merge(&mut self, task: &Task, event: &Event) {
        let witness = &self.witness;
        // The rows may be further on, and have a later merge.
        let mut earlier = witness.history.iter().rev().filter(|it| it.id < event.id);
        let latest = earlier.find_map(|it| match it.kind {
            EventKind::MergeRequested(merge) if it.task == Some(task.id) => Some(merge),
            _ => None,
        });
        let mut runs = witness.attempts.values().filter(|it| Some(it.run.task) == latest);
        let has_landed = runs.any(|it| witness.landed.contains_key(&it.run.id));
        match &event.kind {
            EventKind::TaskMerged if !has_landed => self.breach(
                Promise::P8,
                format_args!("task {} is merged, and has not landed", task.id),
            ),
            EventKind::TaskBlocked(Reason::MergeFailed(_)) => self.took(Path::MergeFailed),
            EventKind::TaskCancelled(_) if task.merges => self.took(Path::MergeCalledOff),
            _ => {}
        }
    }
}
