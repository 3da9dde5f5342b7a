//! Where workflows meet the runtimes.

use dispatch_state::{Failure, Json, NewTask, Submitted};
use runtime::{Command, Prompt, ShellText};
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
        let (runtimes, workflow) =
            (self.engine.runtimes.clone(), workflow.or_shell(&self.settings().shell));
        Ok(self.engine.write(move |txn| runtimes.workflows.submit(txn, task, workflow)).await?)
    }
}

/// Encodes a step's work as its task's payload.
pub(crate) fn encode(work: Work) -> Result<Json, Failure> {
    let spec = work.spec();
    match work.instruction {
        Instruction::Shell(script) => {
            Ok(Command::in_shell(script, ShellText::Script, spec).to_payload())
        }
        Instruction::Prompt(text) => {
            let mut prompt = Prompt::new(text).with_spec(spec);
            prompt.output_schema = work.output_schema;
            Ok(prompt.to_payload())
        }
        _ => Err(Failure::structural("this program cannot run a step of that kind")),
    }
}
