//! Claims and reports that come from other processes, and so may be sent twice.

use dispatch_state::{
    Claim, Failure, Json, Refusal, Run, RunEnd, Snapshot, StateError, TaskId, View,
};
use dispatcher::DispatchError;
use serde_json::Value;

use crate::caller::not_on_a_cluster;
use crate::error::Result;
use crate::{Caller, Service};

#[doc(hidden)]
impl Service {
    /// Claims this external task, or else the next that is ready, if there is one.
    pub async fn claim_as(
        &self,
        caller: &Caller,
        task: Option<TaskId>,
        claim: Claim,
    ) -> Result<Option<Run>> {
        self.must_reach(caller, task)?;
        // A claim would give it the token of a run that is not confined to the cluster.
        if caller.remote_run().is_some() {
            return Err(not_on_a_cluster("claim a task"));
        }
        Ok(match task {
            Some(task) => Some(self.dispatcher.claim(task, claim).await?),
            None => self.dispatcher.claim_next(claim).await?,
        })
    }

    /// Reports a run's success. The same report may be repeated.
    pub async fn complete(&self, run: &Run, output: Option<Json>) -> Result<()> {
        let answer = self.dispatcher.complete(run.token, output.clone()).await;
        self.unless_resent(answer, run, |view, ended| {
            // Under a schema it is stored in another spelling.
            let value = |json: Option<Json>| {
                serde_json::from_str::<Value>(json.unwrap_or_default().as_str()).ok()
            };
            if ended.reported && ended.end.is_none() {
                return Ok(value(view.reported_output(ended.id)?) == value(output));
            }
            Ok(ended.end == Some(RunEnd::Succeeded)
                && view.task(ended.task)?.last_run == Some(ended.id)
                && value(view.output(ended.task)?) == value(output))
        })
    }

    /// Reports a run's failure. The same report may be repeated.
    pub async fn fail(&self, run: &Run, mut failure: Failure) -> Result<()> {
        let answer = self.dispatcher.fail(run.token, failure.clone()).await;
        self.unless_resent(answer, run, |view, ended| {
            // It was stored with its secrets masked.
            view.secrets(&ended).unwrap_or_default().mask_failure(&mut failure);
            Ok(ended.failure == Some(failure))
        })
    }

    /// Accepts a report that was refused as late, if the run has ended just as the report says. A
    /// worker whose answer was lost sends its report again.
    fn unless_resent(
        &self,
        answer: Result<(), DispatchError>,
        run: &Run,
        has_ended_so: impl FnOnce(&Snapshot, Run) -> Result<bool, StateError>,
    ) -> Result<()> {
        if let Err(DispatchError::State(StateError::Refused(Refusal::RunEnded { .. }))) = answer {
            let view = self.snapshot()?;
            if has_ended_so(&view, view.run(run.id)?)? {
                return Ok(());
            }
        }
        Ok(answer?)
    }
}
