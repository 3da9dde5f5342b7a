//! Submitting a workflow: checked outside the lock, and stored whole under it.

use std::path::PathBuf;
use std::sync::Arc;

use dispatch_state::{Kind, NewTask, StateError, Submitted, TaskId, Txn, View};
use runtime::RunSpec;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Workflows;
use super::frame::{Frame, Place, Setting, StepsFrame, abort, to_json};
use super::library::document;
use crate::definition::{Action, Body, Bundle, Compiled, InputError, Names, Problems, Step};

/// A workflow to submit. Its JSON is part of the stored format, since a schedule keeps one.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use]
pub struct NewWorkflow {
    bundle: Bundle,
    inputs: Map<String, Value>,
    /// The options that its steps inherit. The check runs once, after every step.
    #[serde(flatten)]
    spec: RunSpec,
    #[serde(default)]
    looks_past_gates: bool,
}

/// A [`NewWorkflow`] whose files and inputs are in order.
#[derive(Clone, Debug)]
pub struct CheckedWorkflow {
    new: NewWorkflow,
    compiled: Arc<Compiled>,
}

/// Why a workflow cannot be submitted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WorkflowError {
    /// The workflow's files are wrong.
    #[error(transparent)]
    Definition(#[from] Problems),
    /// The given inputs do not fit the workflow.
    #[error(transparent)]
    Input(#[from] InputError),
}

impl NewWorkflow {
    /// Prepares the root workflow of this bundle, with no inputs given.
    pub fn new(bundle: Bundle) -> Self {
        Self { bundle, inputs: Map::new(), spec: RunSpec::default(), looks_past_gates: true }
    }

    /// Sets all run options at once. The steps inherit them, and the check becomes the
    /// [final check](Self::final_check).
    pub fn with_spec(self, spec: RunSpec) -> Self {
        Self { spec, ..self }
    }

    /// Sets the shell, unless its options name one.
    #[doc(hidden)]
    pub fn or_shell(mut self, shell: &str) -> Self {
        self.spec.shell.get_or_insert_with(|| shell.into());
        self
    }

    /// Gives an input its value.
    pub fn input(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.inputs.insert(name.into(), value.into());
        self
    }

    /// Sets the folder that its steps run in, and that their own `cwd` starts from.
    pub fn cwd(mut self, folder: impl Into<PathBuf>) -> Self {
        self.spec.cwd = Some(folder.into().into());
        self
    }

    /// Says whether the folder was defaulted to the submitter's. A remote runtime ignores such a folder.
    pub fn cwd_is_implied(mut self, is_implied: bool) -> Self {
        self.spec.cwd_is_implied = is_implied;
        self
    }

    /// Sets a shell line that runs once all steps are over, and must exit 0 for the workflow to be done.
    pub fn final_check(mut self, line: impl Into<String>) -> Self {
        self.spec.check = Some(line.into());
        self
    }

    /// Checks the files and inputs. This may take a while, so do it outside the lock.
    ///
    /// # Errors
    /// Every problem in the files, or else the first with the inputs.
    pub fn validate(self, names: &Names) -> Result<CheckedWorkflow, WorkflowError> {
        let compiled = self.bundle.compile(names)?;
        self.checked(compiled)
    }

    /// Like [`validate`](Self::validate), for one that was stored, perhaps by an earlier release.
    #[doc(hidden)]
    pub fn validate_stored(self, names: &Names) -> Result<CheckedWorkflow, WorkflowError> {
        let compiled = self.bundle.compile_stored(names)?;
        self.checked(compiled)
    }

    fn checked(mut self, compiled: Compiled) -> Result<CheckedWorkflow, WorkflowError> {
        self.inputs = compiled.root().bind_inputs(self.inputs)?;
        Ok(CheckedWorkflow { new: self, compiled: Arc::new(compiled) })
    }
}

impl CheckedWorkflow {
    /// The workflow's `name`, or else the name of its file.
    pub fn name(&self) -> &str {
        self.compiled.name()
    }

    /// See [`NewWorkflow::or_shell`].
    #[doc(hidden)]
    pub fn or_shell(self, shell: &str) -> Self {
        Self { new: self.new.or_shell(shell), ..self }
    }

    /// True if this task was submitted with the same files, inputs and check.
    #[doc(hidden)]
    pub fn is_stored_as(&self, view: &impl View, task: TaskId) -> Result<bool, StateError> {
        let Frame::Steps(frame) = Frame::read(view, task)? else { return Ok(false) };
        Ok((&frame.inputs, &frame.check) == (&self.new.inputs, &self.new.spec.check)
            && document::<Bundle>(view, frame.place.bundle)?.has_sources_of(&self.new.bundle))
    }

    /// The pool of each step that names one, in every file.
    #[doc(hidden)]
    pub fn pools(&self) -> impl Iterator<Item = &str> {
        self.steps().filter_map(|step| step.pool.as_deref())
    }

    /// The handler of each step that calls one, in every file.
    #[doc(hidden)]
    pub fn handlers(&self) -> impl Iterator<Item = &str> {
        self.steps().filter_map(|step| match &step.body {
            Body::Single(Action::Handler { name, .. })
            | Body::Map { action: Action::Handler { name, .. }, .. } => Some(name.as_str()),
            _ => None,
        })
    }

    fn steps(&self) -> impl Iterator<Item = &Step> {
        (0..).map_while(|index| self.compiled.workflow(index)).flat_map(|file| &file.steps)
    }
}

impl Workflows {
    /// Stores a workflow's files and adds its task, so that a later edit changes nothing that runs.
    /// `task` is of kind `workflow`; its priority, pool and limits are its steps' defaults.
    ///
    /// # Errors
    /// [`StateError::Aborted`] for a task of another kind, or as for [`Txn::submit`].
    pub fn submit(
        &self,
        txn: &mut Txn<'_>,
        task: NewTask,
        workflow: CheckedWorkflow,
    ) -> Result<Submitted, StateError> {
        if task.kind() != Kind::Workflow {
            return Err(abort(format!(
                "a workflow's task must be of kind `workflow`, not `{}`",
                task.kind()
            )));
        }
        let NewWorkflow { bundle, inputs, spec, looks_past_gates } = workflow.new;
        let place =
            Place { bundle: txn.store_document(&to_json(&bundle)?)?, workflow: Compiled::ROOT };
        let setting = Setting { spec, rejection: None, looks_past_gates };
        let frame = StepsFrame::new(place, workflow.compiled.root(), inputs, setting)?;
        self.library.bundles.put(place.bundle, workflow.compiled);
        txn.submit(task.holding(place.bundle).payload(to_json(&Frame::Steps(frame))?))
    }
}
