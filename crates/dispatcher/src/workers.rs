//! What workers call: claiming an external task, and reporting on any run.

use dispatch_state::{
    Claim, Failure, FailureKind, Json, Kind, Lane, Refusal, Report, Run, TaskId, Token, View,
};
use runtime::Payload;
use serde::de::IgnoredAny;

use crate::{DispatchError, Dispatcher};

impl Dispatcher {
    /// Claims this external task for a worker of your own.
    ///
    /// # Errors
    /// A [`Refusal`] if the task is not external, or cannot start now.
    pub async fn claim(&self, task: TaskId, claim: Claim) -> Result<Run, DispatchError> {
        let claimed = self.state().with_lock(move |txn| match txn.task(task)? {
            row if row.kind == Kind::External => txn.claim(task, claim),
            row => Err(row.wrong_kind("claimed by a worker").into()),
        });
        Ok(claimed.await?)
    }

    /// Claims the next external task that is ready, if there is one.
    ///
    /// # Errors
    /// A [`Refusal`] if the worker is paused, or its name is bad.
    pub async fn claim_next(&self, claim: Claim) -> Result<Option<Run>, DispatchError> {
        // Not `Txn::claim_next`: the planning loop catches up, once for all the workers.
        let claimed = self.state().with_lock(move |txn| {
            txn.next_ready(&Lane::External)?.map(|task| txn.claim(task.id, claim)).transpose()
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

    /// A run reports success. If it is a process, that counts once it has exited, or has been stopped
    /// for making no progress.
    ///
    /// # Errors
    /// As for [`heartbeat`](Self::heartbeat), [`DispatchError::Unchecked`], or
    /// [`DispatchError::BadOutput`].
    pub async fn complete(&self, token: Token, output: Option<Json>) -> Result<(), DispatchError> {
        let output = self.vet_report(token, output)?;
        let reported = self.engine.write(move |txn| match txn.run_of(token)?.kind {
            Kind::Command | Kind::Prompt => txn.complete_on_exit(token, output),
            _ => txn.complete(token, output),
        });
        accepted(token, reported.await?)
    }

    /// A run reports failure.
    ///
    /// # Errors
    /// As for [`heartbeat`](Self::heartbeat).
    pub async fn fail(&self, token: Token, failure: Failure) -> Result<(), DispatchError> {
        accepted(token, self.engine.write(move |txn| txn.fail(token, failure)).await?)
    }

    /// Validates a reported success, and returns the output to store. A task with a check is
    /// refused, since the report would end the run before the check. A snapshot is enough, because
    /// a payload cannot be edited while a run holds the claim.
    fn vet_report(
        &self,
        token: Token,
        output: Option<Json>,
    ) -> Result<Option<Json>, DispatchError> {
        let view = self.state().snapshot()?;
        let run = view.run_of(token)?;
        if run.end.is_some() || run.reported {
            return Ok(output);
        }
        if let Some(Err(error)) =
            output.as_ref().map(|it| serde_json::from_str::<IgnoredAny>(it.as_str()))
        {
            let message = format!("the output is not JSON: {error}");
            return Err(DispatchError::BadOutput(Failure::new(FailureKind::BadOutput, message)));
        }
        let task = view.task(run.task)?;
        if Payload::of(&view, &task)?.is_some_and(|work| work.check().is_some()) {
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
        Report::Late(end) => Err(Refusal::run_ended(token.run(), end).into()),
        _ => Ok(()),
    }
}
