//! Where workflows meet the runtimes.

use dispatch_state::{Failure, Json, NewTask, Submitted};
use runtime::{Command, Prompt};
use topology::{CheckedWorkflow, Instruction, NewWorkflow, Work};

use crate::{DispatchError, Dispatcher};

impl Dispatcher {
    /// Checks a workflow against the settings, stores its files and adds its task, which must be of
    /// kind `workflow`. That task's priority, pool and limits are its steps' defaults.
    ///
    /// # Errors
    /// [`DispatchError::Workflow`], or as for [`submit`](Self::submit).
    pub async fn submit_workflow(
        &self,
        task: NewTask,
        workflow: NewWorkflow,
    ) -> Result<Submitted, DispatchError> {
        self.submit_checked_workflow(task, workflow.validate(&self.settings().names())?).await
    }

    /// Like [`submit_workflow`](Self::submit_workflow), for a caller that has run
    /// [`NewWorkflow::validate`] on another thread, since large files take a while.
    ///
    /// # Errors
    /// As for [`submit`](Self::submit).
    pub async fn submit_checked_workflow(
        &self,
        task: NewTask,
        workflow: CheckedWorkflow,
    ) -> Result<Submitted, DispatchError> {
        self.check(&task)?;
        workflow.pools().try_for_each(|pool| self.check_reach(&task, Some(pool)))?;
        let runtimes = self.engine.runtimes.clone();
        Ok(self.engine.write(move |txn| runtimes.workflows.submit(txn, task, workflow)).await?)
    }
}

/// A step's payload.
pub(crate) fn encode(work: Work) -> Result<Json, Failure> {
    let (cwd, env, check) = (work.cwd.map(Into::into), work.env, work.check);
    match work.instruction {
        Instruction::Shell(line) => {
            let mut command = Command::shell(line);
            (command.cwd, command.env, command.check) = (cwd, env, check);
            command.cwd_is_implied = work.cwd_is_implied;
            Ok(command.to_payload())
        }
        Instruction::Prompt(text) => {
            let mut prompt = Prompt::new(text);
            (prompt.cwd, prompt.env, prompt.check, prompt.output_schema) =
                (cwd, env, check, work.output_schema);
            prompt.cwd_is_implied = work.cwd_is_implied;
            Ok(prompt.to_payload())
        }
        _ => Err(Failure::structural("this program cannot run a step of that kind")),
    }
}
