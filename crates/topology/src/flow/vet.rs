//! Holding a step's output to its `output_schema`.

use dispatch_state::{Failure, FailureKind, Json, Kind, StateError, Task, View};
use serde_json::Value;

use super::Workflows;
use super::frame::{Frame, from_json, to_json};
use crate::definition::OutputSchema;

impl Workflows {
    /// The output to store for a task that has succeeded, or the failure that it counts as instead.
    /// Under a schema an agent's answer is parsed as JSON. A task with no schema keeps its output.
    ///
    /// It reads only what never changes, so a snapshot will do.
    ///
    /// # Errors
    /// When the ledger fails.
    pub fn vet(
        &self,
        view: &impl View,
        task: &Task,
        output: Option<Json>,
    ) -> Result<Result<Option<Json>, Failure>, StateError> {
        let Some((parent, position)) = task.parent.zip(task.step.as_ref()) else {
            return Ok(Ok(output));
        };
        let place = match Frame::read(view, parent) {
            Ok(Frame::Steps(frame)) => frame.place,
            Ok(Frame::Map(frame)) => frame.place,
            // Its parent is driven by someone else.
            Ok(Frame::Broken(_)) | Err(StateError::Aborted(_)) => return Ok(Ok(output)),
            Err(error) => return Err(error),
        };
        let compiled = self.library.compiled(view, place)?;
        let definition = place.within(&compiled)?;
        let step = definition.step_index(&position.name).map(|index| &definition.steps[index]);
        let Some(schema) = step.and_then(|step| step.output_schema.as_ref()) else {
            return Ok(Ok(output));
        };

        let value =
            from_json("the output", &output.unwrap_or_default()).map_err(|error| error.to_string());
        Ok(match value.and_then(|value| fit(schema, value, task.kind)) {
            Ok(value) => Ok(Some(to_json(&value)?)),
            Err(fault) => Err(Failure::new(
                FailureKind::BadOutput,
                format!("the output is off its schema: {fault}"),
            )),
        })
    }
}

fn fit(schema: &OutputSchema, output: Value, kind: Kind) -> Result<Value, String> {
    let fitting = |value| schema.check(&value).map(|()| value);
    let (Value::String(answer), Kind::Prompt) = (&output, kind) else { return fitting(output) };
    let parsed = serde_json::from_str(unfenced(answer))
        .map_err(|error| format!("the answer is not JSON: {error}"));
    // A schema that asks for text takes the answer as it is.
    parsed.and_then(fitting).or_else(|fault| fitting(output).map_err(|_| fault))
}

/// The JSON in an agent's answer. Models put it in a Markdown fence, often with words around it,
/// however they are asked.
pub fn unfenced(answer: &str) -> &str {
    let is_bare = answer.trim_start().starts_with(['{', '[', '"']);
    let inside =
        answer.split_once("```").and_then(|(_, rest)| rest.split_once('\n')?.1.rsplit_once("```"));
    inside.filter(|_| !is_bare).map_or(answer, |(json, _)| json)
}
