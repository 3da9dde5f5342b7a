//! Checks the values given for a workflow's inputs, and fills in defaults.

use serde_json::{Map, Value};

use super::Workflow;
use super::names::suggest;
use super::problems::quoted;

/// One input of a workflow.
#[derive(Clone, Debug)]
pub(crate) struct Input {
    /// Its name.
    pub(crate) name: String,
    /// Its value when none is given. Without a default, the input is required.
    pub(crate) default: Option<Value>,
}

/// Why the inputs given to a workflow were refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InputError {
    /// The workflow takes no such input.
    #[error("unknown input {}{advice}", quoted(name))]
    #[non_exhaustive]
    Unknown {
        /// The name that was given.
        name: String,
        /// The end of the message, which suggests a known name.
        #[doc(hidden)]
        advice: String,
    },
    /// Required inputs were not given.
    #[error("no value was given for the required input `{}`", names.join("`, nor for `"))]
    #[non_exhaustive]
    Missing {
        /// The names of the missing inputs.
        names: Vec<String>,
    },
    /// A boolean input was given text other than `true` or `false`. It is refused because a
    /// template would treat any such text as true.
    #[error("input `{name}` is `true` or `false`, not {}", quoted(given))]
    #[non_exhaustive]
    NotABoolean {
        /// The input's name.
        name: String,
        /// The text that was given.
        given: String,
    },
}

impl Workflow {
    /// Checks the given inputs and fills in the defaults.
    ///
    /// A command line has only text, so text that spells a value of the default's type (a boolean,
    /// number, list or object) becomes that value. Other text stays text.
    pub(crate) fn bind_inputs(
        &self,
        mut given: Map<String, Value>,
    ) -> Result<Map<String, Value>, InputError> {
        let known = || self.inputs.iter().map(|input| input.name.as_str());
        if let Some(name) = given.keys().find(|name| known().all(|known| known != *name)) {
            let (name, advice) = (name.clone(), suggest(name, known()));
            return Err(InputError::Unknown { name, advice });
        }
        let mut bound = Map::new();
        let mut missing = Vec::new();
        for input in &self.inputs {
            let value = match given.remove(&input.name) {
                Some(Value::String(text)) => Some(input.interpret(text)?),
                other => other.or_else(|| input.default.clone()),
            };
            match value {
                Some(value) => drop(bound.insert(input.name.clone(), value)),
                None => missing.push(input.name.clone()),
            }
        }
        if !missing.is_empty() {
            return Err(InputError::Missing { names: missing });
        }
        Ok(bound)
    }
}

impl Input {
    fn interpret(&self, text: String) -> Result<Value, InputError> {
        let is_exact = |_: &Value| super::rounded_integer(&text).is_none();
        let parsed = || serde_json::from_str::<Value>(&text).ok().filter(is_exact);
        let typed = match self.default {
            Some(Value::Bool(_)) => match text.trim().to_lowercase().parse() {
                Ok(switch) => Some(Value::Bool(switch)),
                Err(_) => {
                    let name = self.name.clone();
                    return Err(InputError::NotABoolean { name, given: text });
                }
            },
            // A version such as 1.10 would lose a digit as a number.
            Some(Value::Number(_)) => parsed()
                .filter(|value| value.as_number().map(ToString::to_string).as_ref() == Some(&text)),
            Some(Value::Array(_)) => parsed().filter(Value::is_array),
            Some(Value::Object(_)) => parsed().filter(Value::is_object),
            _ => None,
        };
        Ok(typed.unwrap_or(Value::String(text)))
    }
}
