//! What an agent means for the sandbox of a prompt that it gets.

use dispatch_state::{Assignee, Kind, StateError, Task, Txn, View};
use runtime::{Prompt, Sandbox};

use crate::DispatchError;
use crate::plan::Planner;

impl Planner {
    /// Stores an agent's sandbox in its task, where the task's children, checks and merge find it.
    /// The inner error means that the task may not have this agent.
    pub(crate) fn confine(
        &self,
        txn: &mut Txn<'_>,
        task: &Task,
        agent: &str,
    ) -> Result<Result<(), DispatchError>, StateError> {
        let payload = (task.kind == Kind::Prompt).then(|| txn.payload(task.id)).transpose()?;
        let Some(Ok(mut prompt)) = payload.as_ref().map(Prompt::from_payload) else {
            return Ok(Ok(()));
        };
        let before = prompt.sandbox.clone();
        if let Some(Err(error)) = before
            .as_ref()
            .zip(task.assignee.as_ref())
            .map(|(it, assignee)| must_allow(it, assignee))
        {
            return Ok(Err(error));
        }
        if let Some(agents) =
            self.settings.agents.get(agent).and_then(|limits| limits.sandbox.as_ref())
        {
            prompt.sandbox.get_or_insert_default().join(agents);
        }
        if prompt.sandbox != before {
            txn.replace_payload(task.id, &prompt.to_payload())?;
        }
        Ok(Ok(()))
    }
}

/// Refuses an agent or team that a confined run may not choose. Each agent gets its own sign-in, so
/// choosing another would reach that.
#[doc(hidden)]
pub fn must_allow(sandbox: &Sandbox, assignee: &Assignee) -> Result<(), DispatchError> {
    let address = assignee.to_string();
    match !sandbox.is_from_a_run() || sandbox.allow_agent.contains(&address) {
        true => Ok(()),
        false => Err(DispatchError::AgentNotAllowed(address)),
    }
}
