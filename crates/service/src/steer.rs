//! Cancelling, retrying and waiting for a selection of tasks, within the caller's reach.

use dispatch_state::{Token, View};
use dispatcher::{Rest, Selection, Steered};
use runtime::OsText;

use crate::environment::environment;
use crate::error::Result;
use crate::{Caller, Service, ServiceError};

#[doc(hidden)]
impl Service {
    pub async fn cancel_as(&self, caller: &Caller, tasks: Selection) -> Result<Steered> {
        self.must_reach_all(caller, &tasks)?;
        let by = caller.acting_run().filter(|run| run.end.is_none()).map(|run| run.task);
        Ok(self.dispatcher.cancel_as(tasks, by).await?)
    }

    pub async fn retry_as(
        &self,
        caller: &Caller,
        tasks: Selection,
        afresh: bool,
        note: Option<String>,
    ) -> Result<Steered> {
        self.must_reach_all(caller, &tasks)?;
        if note.as_ref().is_some_and(|note| note.trim().is_empty()) {
            return Err(ServiceError::invalid("the note is empty"));
        }
        Ok(self.dispatcher.retry_on_terms(tasks, afresh, note).await?)
    }

    /// Gives tasks this environment, as `NAME=value`.
    pub async fn refresh_environment(&self, tasks: Selection, env: &[OsText]) -> Result<Steered> {
        Ok(self.dispatcher.refresh_environment(tasks, environment(env, &[])?).await?)
    }

    /// Waits for tasks. `enclosing` is the token of the run that the caller says it is inside.
    pub async fn wait_as(
        &self,
        caller: &Caller,
        tasks: Selection,
        enclosing: Option<&str>,
        is_timed: bool,
    ) -> Result<Vec<Rest>> {
        self.must_reach_all(caller, &tasks)?;
        if let Selection::Matching { group: Some(group), .. } = &tasks {
            self.must_have_group(group)?;
        }
        // A run of one home may wait for tasks of another, where it has nothing to lend.
        let is_ours = |token: &Token| self.snapshot().is_ok_and(|view| view.run_of(*token).is_ok());
        let own = caller.acting_run().map(|run| run.token);
        Ok(match own.or_else(|| enclosing?.parse().ok().filter(is_ours)) {
            Some(token) if is_timed => self.dispatcher.wait_for_a_while_as(token, tasks).await?,
            Some(token) => self.dispatcher.wait_as(token, tasks).await?,
            None => self.dispatcher.wait(tasks).await?,
        })
    }

    pub(crate) fn must_reach_all(&self, caller: &Caller, tasks: &Selection) -> Result<()> {
        match tasks {
            Selection::Tasks(ids) => {
                ids.iter().try_for_each(|id| self.must_reach(caller, Some(*id)))
            }
            _ => self.must_reach(caller, None),
        }
    }
}
