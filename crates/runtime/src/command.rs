//! The payload of a command task, which every runtime that runs programs reads.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use dispatch_state::Json;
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

/// An argument, path or variable. In JSON it is a string, or an array of bytes if it is not UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "Encoded", into = "Encoded")]
pub struct OsText(OsString);

impl OsText {
    /// The text as the operating system takes it.
    pub fn as_os_str(&self) -> &OsStr {
        &self.0
    }

    /// Its bytes.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl<T: Into<OsString>> From<T> for OsText {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "a string or an array of bytes")]
enum Encoded {
    Text(String),
    Bytes(Vec<u8>),
}

impl From<Encoded> for OsString {
    fn from(encoded: Encoded) -> Self {
        match encoded {
            Encoded::Text(text) => text.into(),
            Encoded::Bytes(bytes) => Self::from_vec(bytes),
        }
    }
}

impl From<OsText> for Encoded {
    fn from(text: OsText) -> Self {
        text.0.into_string().map_or_else(|raw| Self::Bytes(raw.into_vec()), Self::Text)
    }
}
