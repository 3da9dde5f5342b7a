//! What workers call: claiming an external task, and reporting on any run.

use dispatch_state::{
    Claim, Failure, FailureKind, Json, Kind, Lane, Refusal, Report, Run, TaskId, Token, View,
};

use crate::{DispatchError, Dispatcher, recheck};

impl Dispatcher {
    /// Claims that external task, or else the next ready one, for the worker with this name.
    /// `None` if no task was named and none is ready.
    ///
    /// # Errors
    /// A [`Refusal`] if the task named is not external, or cannot start now.
    pub async fn claim(
        &self,
        task: Option<TaskId>,
        worker: Option<String>,
    ) -> Result<Option<Run>, DispatchError> {
        let claim = worker.map_or_else(Claim::new, |worker| Claim::new().agent(worker));
        let claimed = self.state().with_lock(move |txn| {
            let task = match task {
                Some(task) => Some(txn.task(task)?),
                None => txn.next_ready(&Lane::External)?,
            };
            match task {
                Some(task) if task.kind == Kind::External => txn.claim(task.id, claim).map(Some),
                Some(task) => Err(Refusal::WrongKind {
                    task: task.id,
                    kind: task.kind,
                    action: "claimed by a worker",
                }
                .into()),
                None => Ok(None),
            }
        });
        Ok(claimed.await?)
    }

    /// A sign of life from a run.
    ///
    /// # Errors
    /// [`Refusal::RunEnded`] if the run has lost its claim and should stop, or [`Refusal::BadToken`].
    pub async fn heartbeat(&self, token: Token) -> Result<(), DispatchError> {
        accepted(token, self.state().heartbeat(token).await?)
    }

    /// A run reports success. If it is a process, it has a moment to exit before it is stopped.
    ///
    /// # Errors
    /// As for [`heartbeat`](Self::heartbeat), [`DispatchError::Unchecked`], or
    /// [`DispatchError::BadOutput`].
    pub async fn complete(&self, token: Token, output: Option<Json>) -> Result<(), DispatchError> {
        let output = self.vet_report(token, output)?;
        accepted(token, self.engine.write(move |txn| txn.complete(&token, output)).await?)
    }

    /// A run reports failure.
    ///
    /// # Errors
    /// As for [`heartbeat`](Self::heartbeat).
    pub async fn fail(&self, token: Token, failure: Failure) -> Result<(), DispatchError> {
        accepted(token, self.engine.write(move |txn| txn.fail(&token, failure)).await?)
    }

    /// A report ends the run, so a check would never have its say, and a schema has it here.
    /// Payloads never change, so a snapshot is enough.
    fn vet_report(
        &self,
        token: Token,
        output: Option<Json>,
    ) -> Result<Option<Json>, DispatchError> {
        let view = self.state().snapshot()?;
        let run = view.run_of(&token)?;
        if run.end.is_some() {
            return Ok(output);
        }
        let task = view.task(run.task)?;
        if recheck::check_of(&view, &task)?.is_some() {
            return Err(DispatchError::Unchecked(run.task));
        }
        if task.is_splitting() {
            let message = "only a split is wanted now; give the subtasks as your answer";
            return Err(DispatchError::BadOutput(Failure::new(FailureKind::BadOutput, message)));
        }
        self.engine.runtimes.vet(&run, output)?.map_err(DispatchError::BadOutput)
    }
}

/// A late report is committed as an event first, and only then refused.
fn accepted(token: Token, report: Report) -> Result<(), DispatchError> {
    match report {
        Report::Late(end) => Err(Refusal::RunEnded(token.run(), end).into()),
        _ => Ok(()),
    }
}
