//! The payload of a command task, which every runtime that runs programs reads.

use dispatch_state::{Json, OsText};
use serde::{Deserialize, Serialize};

use crate::spec::with_run_options;
use crate::{ListenerSpec, RunSpec, ShellText, shell};

with_run_options! {
    /// A program to run, with the options of a [`RunSpec`](crate::RunSpec).
    #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    #[non_exhaustive]
    pub struct Command {
        /// The program, then its arguments. No shell sees them.
        pub argv: Vec<OsText>,
        /// Text for the program's standard input, which is closed after it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub stdin: Option<String>,
        /// Bytes for the program's standard input, in base64, in place of `stdin`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub stdin_base64: Option<String>,
        /// Set if the last argument is text for the shell that the others start.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub shell_text: Option<ShellText>,
        /// The client that waits for this command on the same machine.
        #[doc(hidden)]
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub attachment: Option<Attachment>,
        /// True if standard output becomes the task's output, as a JSON string.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub answers_on_stdout: bool,
        /// The listener that judges the run by its output. Its answer, if any, becomes the task's output.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub listener: Option<ListenerSpec>,
        /// What must succeed before the program starts. A failure blocks the task.
        #[doc(hidden)]
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub before: Vec<Stage>,
        /// A file that says that `before` has been done. Runs that name the same file take turns.
        #[doc(hidden)]
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub before_is_done: Option<OsText>,
        /// What must succeed after the program, and before its check. A failure counts as the check's.
        #[doc(hidden)]
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub after: Vec<Stage>,
        /// What is run at the end, however the rest has gone, unless the run is being stopped.
        #[doc(hidden)]
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub last: Option<Box<Stage>>,
        /// What its sandbox has besides what that names, if it has one.
        #[doc(hidden)]
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub mounts: Option<Box<crate::Mounts>>,
    }
}

/// A command that is part of another's run, such as a worktree's set-up. It prints to standard error.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[doc(hidden)]
pub struct Stage {
    /// How a failure names it, as in `the set-up`.
    pub name: String,
    pub command: Command,
    /// It fails after this long without progress.
    pub quiet_limit: Option<std::time::Duration>,
}

/// How a command's keeper finds the client that waits for it, and what that client wants.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[doc(hidden)]
pub struct Attachment {
    /// The name of the abstract Unix socket that the client listens on.
    pub socket: String,
    /// True if the command is to read the client's standard input.
    pub lends_input: bool,
    /// True if the command must wait rather than have output cut that the client has yet to read.
    pub reads_log: bool,
}

impl Command {
    /// The variable in a task's environment that holds its submitter's niceness, CPUs and resource
    /// limits. A runtime applies them, and does not pass the variable on.
    #[doc(hidden)]
    pub const LIMITS_VARIABLE: &str = "DOGWATCH_LIMITS";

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

    /// Makes a command that runs text in the [shell](RunSpec::shell) of these options.
    pub fn in_shell(text: impl Into<OsText>, form: ShellText, spec: RunSpec) -> Self {
        let words = shell::words(spec.shell.as_deref(), form).chain(["-c"]);
        let mut command = Self::new(words.map(OsText::from).chain([text.into()]));
        command.shell_text = spec.shell.is_some().then_some(form);
        command.with_spec(spec)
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
    /// When the payload is not a command.
    pub fn from_payload(payload: &Json) -> Result<Self, serde_json::Error> {
        serde_json::from_str(payload.as_str())
    }
}
