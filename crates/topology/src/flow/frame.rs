//! What a workflow task's payload holds. This JSON is part of the stored format.

use std::collections::BTreeMap;

use dispatch_state::{Json, StateError, TaskId, View};
use runtime::RunSpec;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::definition::{Bindings, Workflow, rounded_integer};

/// The payload of a task of kind `workflow`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "a frame is read, used and dropped")]
pub(super) enum Frame {
    /// One workflow file, at work.
    Steps(StepsFrame),
    /// A map step, whose children are its items.
    Map(MapFrame),
    /// Stands for a step or item that could not be made, for this reason, and blocks with it.
    Broken(String),
}

/// A workflow file, within a stored bundle.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Place {
    pub(super) bundle: u64,
    pub(super) workflow: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StepsFrame {
    pub(super) place: Place,
    pub(super) inputs: Map<String, Value>,
    pub(super) setting: Setting,
    /// Runs once every step is over.
    pub(super) check: Option<String>,
}

/// The frame of a map step. It is read for every item, so anything large is kept in a document.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct MapFrame {
    pub(super) place: Place,
    pub(super) step: usize,
    /// The number of a stored [`Context`].
    pub(super) context: u64,
}

/// What a step takes from the workflow around it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Setting {
    #[serde(flatten)]
    pub(super) spec: RunSpec,
    /// Why a gate sent the work back.
    pub(super) rejection: Option<String>,
    /// Whether a file that ends in a gate has the output of an earlier step. In format 1 it had none.
    #[serde(default)]
    pub(super) looks_past_gates: bool,
}

/// All that one step's templates can see, fixed when the step's turn comes.
#[derive(Serialize, Deserialize)]
pub(super) struct Context {
    pub(super) inputs: Map<String, Value>,
    /// Each step's status and output, by id.
    pub(super) steps: BTreeMap<String, (String, Value)>,
    pub(super) setting: Setting,
}

impl Frame {
    pub(super) fn read(view: &impl View, task: TaskId) -> Result<Self, StateError> {
        from_json("this workflow's definition", &view.payload(task)?)
    }
}

impl StepsFrame {
    /// Makes the frame of a workflow. The check among its options is for the whole, and for no step.
    pub(super) fn new(
        place: Place,
        file: &Workflow,
        inputs: Map<String, Value>,
        mut setting: Setting,
    ) -> Result<Self, StateError> {
        let bindings = Bindings::new(&inputs);
        for (name, value) in &file.env {
            setting.spec.env.insert(name.clone(), value.render(&bindings).map_err(abort)?);
        }
        setting.spec.shell = file.shell.clone().or(setting.spec.shell);
        Ok(Self { place, inputs, check: setting.spec.check.take(), setting })
    }
}

impl Context {
    pub(super) fn bindings(&self) -> Bindings {
        let bindings =
            Bindings::new(&self.inputs).with_rejection(self.setting.rejection.as_deref());
        self.steps.iter().fold(bindings, |bindings, (id, (status, output))| {
            bindings.with_step(id, status, output)
        })
    }
}

/// Reads the run options that a workflow's steps inherit. A map has none of its own.
///
/// # Errors
/// When the ledger fails.
pub fn spec_of(view: &impl View, workflow: TaskId) -> Result<Option<RunSpec>, StateError> {
    match Frame::read(view, workflow) {
        Ok(Frame::Steps(frame)) => Ok(Some(frame.setting.spec)),
        Ok(_) | Err(StateError::Aborted(_)) => Ok(None),
        Err(error) => Err(error),
    }
}

pub(super) fn to_json(value: &impl Serialize) -> Result<Json, StateError> {
    serde_json::to_string(value).map(Json::from_text).map_err(abort)
}

pub(super) fn from_json<T: DeserializeOwned>(what: &str, json: &Json) -> Result<T, StateError> {
    serde_json::from_str(json.as_str())
        .map_err(|error| abort(format!("cannot read {what}: {error}")))
}

/// Reads an output for a template, which must not be given a rounded number.
pub(super) fn exact_value(step: &str, output: &Json) -> Result<Value, StateError> {
    match rounded_integer(output.as_str()) {
        Some(number) => Err(abort(format!(
            "the output of step `{step}` holds the integer {number}, which does not fit in 64 bits; write it as a string"
        ))),
        None => from_json("a step's output", output),
    }
}

/// An error that blocks the workflow or step in hand, with this message.
pub(super) fn abort(error: impl ToString) -> StateError {
    StateError::Aborted(error.to_string())
}
