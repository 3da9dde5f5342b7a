//! Runs on other machines: their messages, and what a person may say of those out of reach.

use dispatch_state::{Decider, NewTask, Refusal, Run, StateError, TaskId, View};
use recovery::Observation;

use crate::engine::Engine;
use crate::{DispatchError, Dispatcher, Steered};

impl Dispatcher {
    /// Passes a message from a remote run to its runtime, and gives the answer. The caller has
    /// found the run by its token.
    ///
    /// # Errors
    /// [`DispatchError::Unanswered`], or a missing runtime.
    #[doc(hidden)]
    pub async fn relay(&self, run: &Run, message: Vec<u8>) -> Result<Vec<u8>, DispatchError> {
        let answer = self.engine.runtimes.of(run)?.hear(run, message).await;
        answer.map_err(|error| DispatchError::Unanswered {
            kind: error.kind(),
            message: error.to_string(),
        })
    }

    /// The tasks whose live runs are on this node.
    ///
    /// # Errors
    /// When the ledger fails.
    pub fn tasks_on(&self, node: &str) -> Result<Vec<TaskId>, DispatchError> {
        let view = self.state().snapshot()?;
        let mut tasks = Vec::new();
        for run in view.live_runs(None)? {
            let run = view.run(run)?;
            tasks.extend(run.holder().filter(|holder| holder.node == node).map(|_| run.task));
        }
        Ok(tasks)
    }

    /// Takes the caller's word that these tasks' runs, which cannot be probed, are dead. Each counts
    /// as lost. If one is in fact alive, its retry runs beside it.
    ///
    /// A task whose run can be probed is refused, with [`Refusal::NotInDoubt`].
    ///
    /// # Errors
    /// When the ledger fails.
    pub async fn declare_dead(&self, tasks: Vec<TaskId>) -> Result<Steered, DispatchError> {
        let mut steered = Steered::default();
        for task in tasks {
            match self.declare_one_dead(task).await {
                Ok(()) => steered.changed.push(task),
                Err(StateError::Refused(refusal)) => steered.refused.push((task, refusal)),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(steered)
    }

    async fn declare_one_dead(&self, task: TaskId) -> Result<(), StateError> {
        let run = {
            let view = self.state().snapshot()?;
            view.run(view.task(task)?.live_run.ok_or(Refusal::NotInDoubt(task))?)?
        };
        if !matches!(self.engine.recovery.observe(&run).await, Observation::CannotTell(_)) {
            return Err(Refusal::NotInDoubt(task).into());
        }
        let policy = self.engine.recovery.policy();
        let declaring = self.engine.write(move |txn| {
            txn.declare_dead(run.id)?;
            recovery::record(txn, &run, Observation::Dead, &policy, Decider::Dispatcher).map(drop)
        });
        declaring.await
    }
}

impl Engine {
    /// Refuses a new task that would take a worktree, its own or its parent's, to a remote pool.
    pub(crate) fn check_reach(
        &self,
        task: &NewTask,
        pool: Option<&str>,
    ) -> Result<(), DispatchError> {
        let Err(out_of_reach) = self.settings().must_be_local(pool) else { return Ok(()) };
        let view = self.state.snapshot()?;
        let parent = task.requested_parent().map(|parent| view.task(parent)).transpose()?;
        let inherits = parent.is_some_and(|parent| parent.workspace().is_some());
        if inherits || task.requests_workspace() { Err(out_of_reach) } else { Ok(()) }
    }
}
