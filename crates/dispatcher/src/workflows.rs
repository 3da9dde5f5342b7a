//! Where workflows meet the runtimes.

use dispatch_state::{Failure, Json, Kind, NewTask, Submitted};
use runtime::{Command, Prompt, ShellText};
use topology::{CheckedWorkflow, Instruction, NewWorkflow, Work};

use crate::engine::Engine;
use crate::{Call, DispatchError, Dispatcher};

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
        let workflow = self.engine.admit_workflow(&task, workflow)?;
        let runtimes = self.engine.runtimes.clone();
        Ok(self.engine.write(move |txn| runtimes.workflows.submit(txn, task, workflow)).await?)
    }
}

impl Engine {
    /// Refuses a workflow with a step that could never start here, and gives it its default shell.
    pub(crate) fn admit_workflow(
        &self,
        task: &NewTask,
        workflow: CheckedWorkflow,
    ) -> Result<CheckedWorkflow, DispatchError> {
        self.check(task)?;
        workflow.pools().try_for_each(|pool| self.check_reach(task, Some(pool)))?;
        for name in workflow.handlers() {
            match &self.handlers {
                Some(handlers) => handlers.registry.must_have(name)?,
                None => _ = self.runtimes.for_kind(Kind::Handler, false)?,
            }
        }
        Ok(workflow.or_shell(&self.settings().shell))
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
        Instruction::Handler { .. } if spec.sandbox.is_some() => {
            Err(Failure::structural("a handler is no process, so no sandbox can confine it"))
        }
        Instruction::Handler { name, input, .. } => {
            Call::new(name, &input).map(Call::into_payload).map_err(Failure::structural)
        }
        _ => Err(Failure::structural("this program cannot run a step of that kind")),
    }
}
