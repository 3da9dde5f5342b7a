//! Keeping a run from judging its own work.
//!
//! A request that comes from inside a run has that run as its *actor*. Its events name the actor,
//! and the tasks and schedules that it adds remember the actor's task.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Kind, Refusal, Run, RunId, StateError, Status, TaskId, Txn, View};

tokio::task_local! {
    static ACTOR: Actor;
}

/// The run that a request came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Actor {
    /// The run.
    pub run: RunId,
    /// Its task.
    pub task: TaskId,
}

impl Actor {
    /// Awaits `request`, and makes `run` the actor of every section that it asks for.
    #[doc(hidden)]
    pub fn scope<F: Future>(run: &Run, request: F) -> impl Future<Output = F::Output> + use<F> {
        ACTOR.scope(Self { run: run.id, task: run.task }, request)
    }

    pub(crate) fn current() -> Option<Self> {
        ACTOR.try_with(|actor| *actor).ok()
    }
}

impl Txn<'_> {
    /// Clears the actor, so that the rest of this section is not attributed to any run.
    #[doc(hidden)]
    pub fn drop_actor(&mut self) {
        (self.actor, self.maker) = (None, None);
    }

    /// Refuses an actor that has an interest in a task: the task is its own, or one that made or
    /// contains its own, or a gate below any of those.
    pub(crate) fn must_have_no_interest(&self, task: TaskId) -> Result<(), StateError> {
        let Some(actor) = self.actor else { return Ok(()) };
        let (mut line, mut pending) = (BTreeSet::new(), vec![actor.task]);
        while let Some(next) = pending.pop() {
            if let Some(row) = self.task_if_kept(next)?.filter(|_| line.insert(next)) {
                pending.extend(row.parent.into_iter().chain(row.made_by));
            }
        }
        let mut row = self.task(task)?;
        let is_a_gate = row.kind == Kind::Gate
            || row.merges
            || (row.step.is_some() && row.status == Status::Review);
        while !line.contains(&row.id) {
            match row.parent.filter(|_| is_a_gate) {
                Some(parent) => row = self.task(parent)?,
                None => return Ok(()),
            }
        }
        Err(Refusal::OwnWork { task, by: actor.task }.into())
    }
}
