//! Where workflows meet the runtimes.

use dispatch_state::{Json, NewTask, Submitted};
use runtime::{Command, Prompt};
use topology::{Instruction, NewWorkflow, Work};

use crate::{DispatchError, Dispatcher};

impl Dispatcher {
    /// Checks a workflow against the settings, stores its files and adds its task, which is of kind
    /// `workflow`. That task's priority, pool and limits are its steps' defaults.
    ///
    /// # Errors
    /// [`DispatchError::Workflow`], or as for [`submit`](Self::submit).
    pub async fn submit_workflow(
        &self,
        task: NewTask,
        workflow: NewWorkflow,
    ) -> Result<Submitted, DispatchError> {
        self.check(&task)?;
        let workflow = workflow.validate(&self.settings().names())?;
        workflow.pools().try_for_each(|pool| self.check_reach(&task, Some(pool)))?;
        let runtimes = self.engine.runtimes.clone();
        Ok(self.engine.write(move |txn| runtimes.workflows.submit(txn, task, workflow)).await?)
    }
}

/// A step's payload.
pub(crate) fn encode(work: Work) -> Option<Json> {
    let (cwd, env, check) = (work.cwd.map(Into::into), work.env, work.check);
    match work.instruction {
        Instruction::Shell(line) => {
            let mut command = Command::shell(line);
            (command.cwd, command.env, command.check) = (cwd, env, check);
            command.cwd_is_implied = work.cwd_is_implied;
            Some(command.to_payload())
        }
        Instruction::Prompt(text) => {
            let mut prompt = Prompt::new(text);
            (prompt.cwd, prompt.env, prompt.check, prompt.output_schema) =
                (cwd, env, check, work.output_schema);
            prompt.cwd_is_implied = work.cwd_is_implied;
            Some(prompt.to_payload())
        }
        _ => None,
    }
}
