//! Holding a step's output to its `output_schema`.

use dispatch_state::{Failure, FailureKind, Json, Kind, StateError, Task, View};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::Workflows;
use super::frame::{Frame, from_json, to_json};
use crate::definition::{OutputSchema, rounded_integer};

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

        let output = output.unwrap_or_default();
        let value = from_json("the output", &output).map_err(|error| error.to_string());
        Ok(match value.and_then(|value| fit(schema, value, task.kind)) {
            Ok(value) => Ok(Some(without_rounding(&value, output)?)),
            Err(fault) => Err(Failure::new(
                FailureKind::BadOutput,
                format!("the output is off its schema: {fault}"),
            )),
        })
    }
}

/// Spells the value that was read from `output`, or keeps its own text if that has more digits.
fn without_rounding(value: &Value, output: Json) -> Result<Json, StateError> {
    let answer =
        serde_json::from_str::<String>(output.as_str()).ok().filter(|_| !value.is_string());
    let text = answer.as_deref().map_or(output.as_str(), unfenced);
    match rounded_integer(text) {
        Some(_) => Ok(Json::from_text(text.trim())),
        None => to_json(value),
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

/// The JSON in an agent's answer. Models put it in a Markdown fence, often with words and other
/// fences around it, however they are asked. Of several that hold JSON, none is guessed at.
pub fn unfenced(answer: &str) -> &str {
    let is_json = |text: &&str| serde_json::from_str::<IgnoredAny>(text).is_ok();
    if is_json(&answer) {
        return answer;
    }
    let mut candidates = answer.split("```").skip(1).step_by(2).filter_map(body_of).filter(is_json);
    match (candidates.next(), candidates.next()) {
        (Some(only), None) => only,
        // The JSON may itself hold a fence, in a string. If it is faulty, this is the text to blame.
        _ => outermost_fence(answer).unwrap_or(answer),
    }
}

fn outermost_fence(answer: &str) -> Option<&str> {
    let is_bare = answer.trim_start().starts_with(['{', '[', '"']);
    body_of(answer.split_once("```")?.1.rsplit_once("```")?.0).filter(|_| !is_bare)
}

/// Drops a fence's first line, which names its language.
fn body_of(fence: &str) -> Option<&str> {
    fence.split_once('\n').map(|(_, body)| body)
}

#[cfg(test)]
mod tests {
    use super::unfenced;

    #[test]
    fn the_one_piece_of_json_is_found_among_words_and_other_fences() {
        for (answer, json) in [
            ("[1]", "[1]"),
            ("Here:\n```json\n[1]\n```\nBye.", "[1]"),
            ("```\r\n[1]\r\n```", "[1]"),
            ("[Done] Here:\n```json\n[1]\n```", "[1]"),
            ("I ran\n```sh\nmake\n```\nand got\n```json\n[1]\n```", "[1]"),
            ("```json\n[\"```sh\"]\n```", "[\"```sh\"]"),
            ("Here:\n```json\n[1,\n```", "[1,"),
        ] {
            assert_eq!(unfenced(answer).trim(), json, "{answer}");
        }
    }

    #[test]
    fn of_two_pieces_of_json_neither_is_taken() {
        let found = unfenced("Not\n```json\n[1]\n```\nbut\n```json\n[2]\n```");
        assert!(serde_json::from_str::<serde_json::Value>(found).is_err());
    }
}
