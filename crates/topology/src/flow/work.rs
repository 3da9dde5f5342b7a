//! What a command or prompt step hands to whoever encodes its payload.

use std::collections::BTreeMap;
use std::path::PathBuf;

use runtime::RunSpec;
use serde_json::Value;

/// What a command or prompt step is to do, with its templates filled in.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Work {
    /// The shell line or the prompt.
    pub instruction: Instruction,
    /// The folder to work in. `None` if the workflow was given none.
    pub cwd: Option<PathBuf>,
    /// True if `cwd` was defaulted to the submitter's folder.
    pub cwd_is_implied: bool,
    /// Variables that are set on top of the workflow's environment.
    pub env: BTreeMap<String, String>,
    /// A shell line that must exit 0 for a run to count.
    pub check: Option<String>,
    /// The JSON Schema that the step's output must fit.
    pub output_schema: Option<Value>,
    /// The run options that have no field above.
    other_options: RunSpec,
}

/// The shell line, prompt or call of a [`Work`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Instruction {
    /// A script for the [shell](RunSpec::shell) of [`Work::spec`], exactly as it is in the file.
    Shell(String),
    /// A prompt for the task's agent.
    Prompt(String),
    /// A call to a handler.
    #[non_exhaustive]
    Handler {
        /// The handler's name.
        name: String,
        /// What it is given.
        input: Value,
    },
}

impl Work {
    /// Copies all of the step's run options.
    pub fn spec(&self) -> RunSpec {
        RunSpec {
            cwd: self.cwd.clone().map(Into::into),
            cwd_is_implied: self.cwd_is_implied,
            env: self.env.clone(),
            check: self.check.clone(),
            ..self.other_options.clone()
        }
    }

    pub(super) fn new(instruction: Instruction, mut spec: RunSpec, schema: Option<Value>) -> Self {
        let cwd = spec.cwd.take().map(|cwd| PathBuf::from(cwd.as_os_str()));
        Self {
            instruction,
            // An empty path also means that the workflow has no folder.
            cwd: cwd.filter(|cwd| !cwd.as_os_str().is_empty()),
            cwd_is_implied: spec.cwd_is_implied,
            env: std::mem::take(&mut spec.env),
            check: spec.check.take(),
            output_schema: schema,
            other_options: spec,
        }
    }
}
