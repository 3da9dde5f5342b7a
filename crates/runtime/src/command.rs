//! The payload of a command task, which every runtime that runs programs reads.

use dispatch_state::{Json, OsText};
use serde::{Deserialize, Serialize};

use crate::ListenerSpec;
use crate::spec::with_run_options;

with_run_options! {
    /// A program to run, with the options of a [`RunSpec`](crate::RunSpec).
    #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    #[serde(deny_unknown_fields)]
    #[non_exhaustive]
    pub struct Command {
        /// The program, then its arguments. No shell sees them.
        pub argv: Vec<OsText>,
        /// Text for the program's standard input, which is closed after it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub stdin: Option<String>,
        /// True if standard output becomes the task's output, as a JSON string.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub answers_on_stdout: bool,
        /// The listener that judges the run by its output. Its answer, if any, becomes the task's output.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub listener: Option<ListenerSpec>,
    }
}

impl Command {
    /// The variable in a task's environment that holds its umask, in octal. A runtime applies it,
    /// and does not pass it on to the program.
    pub const UMASK_VARIABLE: &str = "DOGWATCH_UMASK";

    /// Makes a command from a program and its arguments, which are passed as they are.
    pub fn new(argv: impl IntoIterator<Item = impl Into<OsText>>) -> Self {
        Self { argv: argv.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Makes a command that runs a line with `sh -c`.
    pub fn shell(line: impl Into<OsText>) -> Self {
        Self::new(["sh".into(), "-c".into(), line.into()] as [OsText; 3])
    }

    /// Sets the folder to run in.
    #[must_use]
    pub fn cwd(mut self, folder: impl Into<OsText>) -> Self {
        self.cwd = Some(folder.into());
        self
    }

    /// Encodes the command as a task's payload.
    pub fn to_payload(&self) -> Json {
        // Strings, lists and string-keyed maps always serialise.
        Json::from_text(serde_json::to_string(self).unwrap_or_default())
    }

    /// Decodes a task's payload.
    ///
    /// # Errors
    /// When the payload is not a command, or has an option that this release does not know.
    pub fn from_payload(payload: &Json) -> Result<Self, serde_json::Error> {
        serde_json::from_str(payload.as_str())
    }
}
