//! The JSON Schema that a step's output must fit.

use jsonschema::{PatternOptions, ValidationError, Validator};
use serde_json::Value;

use super::problems::printable;

/// Enough for an agent to mend its answer in one retry.
const MAX_FAULTS_NAMED: usize = 5;
/// A larger value is not repeated in a message; its place says enough.
const MAX_SHOWN_BYTES: usize = 80;

/// A step's `output_schema`.
#[derive(Debug)]
pub(crate) struct OutputSchema {
    schema: Value,
    validator: Validator,
}

impl OutputSchema {
    /// Fails with where and how the output is off the schema.
    pub(crate) fn check(&self, output: &Value) -> Result<(), String> {
        if self.validator.is_valid(output) {
            return Ok(());
        }
        let faults = self.validator.iter_errors(output).take(MAX_FAULTS_NAMED);
        Err(faults.map(|fault| describe(&fault)).collect::<Vec<_>>().join("; "))
    }

    /// The schema itself, to show to an agent.
    pub(crate) fn as_json(&self) -> &Value {
        &self.schema
    }

    /// Fails with a JSON pointer to the fault, and a message.
    pub(super) fn new(schema: Value) -> Result<Self, (String, String)> {
        let validator = jsonschema::options()
            .offline()
            // Outputs are checked under the lock, and this engine takes linear time.
            .with_pattern_options(PatternOptions::regex())
            .build(&schema)
            .map_err(|fault| (fault.instance_path().to_string(), describe(&fault)))?;
        Ok(Self { schema, validator })
    }
}

fn describe(fault: &ValidationError) -> String {
    let what = if fault.instance().to_string().len() > MAX_SHOWN_BYTES {
        fault.masked_with("the value").to_string()
    } else {
        fault.to_string()
    };
    printable(&match fault.instance_path().as_str() {
        "" => what,
        place => format!("at {place}: {what}"),
    })
}
