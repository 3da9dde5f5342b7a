//! How a task's sandbox follows its agent's, and its parent's.

use dispatch_state::{Assignee, Filter, Kind, StateError, Status, Task, TaskId, Txn, View};
use runtime::{Prompt, Sandbox};

use crate::plan::Planner;
use crate::{DispatchError, Draft, EditTerms};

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

    /// Lets a task's confined children reach what its sandbox has come to allow. A child that cannot
    /// be edited just now keeps what it has.
    pub(crate) fn hand_down(
        &self,
        txn: &mut Txn<'_>,
        parent: TaskId,
        new: &Sandbox,
    ) -> Result<(), StateError> {
        let follow = |_: &Task, child: &mut Draft| {
            if let Some(own) = child
                .spec
                .as_mut()
                .and_then(|spec| spec.sandbox.as_mut())
                .filter(|it| it.handed_down.is_some())
            {
                let handed_down = own.handed_down.take();
                own.join(new);
                own.handed_down = handed_down;
            }
            Ok(())
        };
        let children = txn.tasks(&Filter::new().parent(parent).statuses(Status::OPEN))?;
        // A workflow makes its steps anew.
        for child in children.iter().filter(|child| child.step.is_none()) {
            match txn.attempt(|txn| self.edit(txn, child.id, &EditTerms::default(), &follow)) {
                Ok(_) | Err(StateError::Refused(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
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
