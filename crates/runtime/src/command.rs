//! The payload of a command task, which every runtime that runs programs reads.

use std::collections::BTreeMap;

use dispatch_state::{Json, OsText};
use serde::{Deserialize, Serialize};

use crate::ListenerSpec;

/// A program to run, and where.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Command {
    /// The program, then its arguments. No shell sees them.
    pub argv: Vec<OsText>,
    /// The folder to run in; the runtime's own when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cwd: Option<OsText>,
    /// Whether that is only where it was submitted from, which another machine need not have.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cwd_is_implied: bool,
    /// Variables laid over the task's environment.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// Written to the program's standard input, which is then closed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stdin: Option<String>,
    /// Whether standard output is the task's output, as a JSON string.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub answers_on_stdout: bool,
    /// What judges the program by its output. Its answer, if it gives one, is the task's output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listener: Option<ListenerSpec>,
    /// A shell line that runs after the program succeeds, and must exit 0 for the run to count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
}

impl Command {
    /// The variable in a task's environment that holds its umask, in octal. A runtime applies it,
    /// and does not pass it on to the program.
    pub const UMASK_VARIABLE: &str = "DOGWATCH_UMASK";

    /// A program and its arguments, passed as they are.
    pub fn new(argv: impl IntoIterator<Item = impl Into<OsText>>) -> Self {
        Self { argv: argv.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// A line for `sh -c`.
    pub fn shell(line: impl Into<OsText>) -> Self {
        Self::new(["sh".into(), "-c".into(), line.into()] as [OsText; 3])
    }

    /// Runs in this folder.
    #[must_use]
    pub fn cwd(mut self, folder: impl Into<OsText>) -> Self {
        self.cwd = Some(folder.into());
        self
    }

    /// This command as a task's payload.
    pub fn to_payload(&self) -> Json {
        // Strings, lists and string-keyed maps always serialise.
        Json::from_text(serde_json::to_string(self).unwrap_or_default())
    }

    /// The command that a task's payload holds.
    ///
    /// # Errors
    /// When the payload is not a command.
    pub fn from_payload(payload: &Json) -> Result<Self, serde_json::Error> {
        serde_json::from_str(payload.as_str())
    }
}
