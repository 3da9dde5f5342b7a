//! What the payloads of commands and prompts have in common.

use dispatch_state::{Json, Kind, StateError, Task, View};

use crate::{Command, OsText, Prompt, RunSpec};

/// The decoded payload of a task that runs a program.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Payload {
    /// The payload of a task of kind `command`.
    Command(Command),
    /// The payload of a task of kind `prompt`.
    Prompt(Prompt),
}

impl Payload {
    /// Reads a task's payload. Gives `None` for a task of another kind, or one whose payload does not fit its kind.
    ///
    /// # Errors
    /// When the ledger fails.
    pub fn of(view: &impl View, task: &Task) -> Result<Option<Self>, StateError> {
        Ok(match task.kind {
            Kind::Command | Kind::Prompt => Self::decode(task.kind, &view.payload(task.id)?),
            _ => None,
        })
    }

    /// Decodes the payload of a task of this kind, if that is a command or a prompt.
    pub fn decode(kind: Kind, payload: &dispatch_state::Json) -> Option<Self> {
        match kind {
            Kind::Command => Command::from_payload(payload).ok().map(Self::Command),
            Kind::Prompt => Prompt::from_payload(payload).ok().map(Self::Prompt),
            _ => None,
        }
    }

    /// Copies all of its run options.
    pub fn spec(&self) -> RunSpec {
        match self {
            Self::Command(command) => command.spec(),
            Self::Prompt(prompt) => prompt.spec(),
        }
    }

    /// The folder to run in.
    pub fn cwd(&self) -> Option<&OsText> {
        let (Self::Command(Command { cwd, .. }) | Self::Prompt(Prompt { cwd, .. })) = self;
        cwd.as_ref()
    }

    /// True if the folder was defaulted to the submitter's.
    pub fn cwd_is_implied(&self) -> bool {
        let (Self::Command(Command { cwd_is_implied, .. })
        | Self::Prompt(Prompt { cwd_is_implied, .. })) = self;
        *cwd_is_implied
    }

    /// The shell line that must exit 0 for a run to count.
    pub fn check(&self) -> Option<&str> {
        let (Self::Command(Command { check, .. }) | Self::Prompt(Prompt { check, .. })) = self;
        check.as_deref()
    }

    /// Makes a command that runs only the check, with the same options. `None` if there is no check.
    pub fn into_check(self) -> Option<Command> {
        Command::only_the_check(&self.spec())
    }

    /// Replaces all of its run options.
    #[must_use]
    pub fn with_spec(self, spec: RunSpec) -> Self {
        match self {
            Self::Command(command) => Self::Command(command.with_spec(spec)),
            Self::Prompt(prompt) => Self::Prompt(prompt.with_spec(spec)),
        }
    }

    /// Encodes it as a task's payload.
    pub fn to_payload(&self) -> Json {
        match self {
            Self::Command(command) => command.to_payload(),
            Self::Prompt(prompt) => prompt.to_payload(),
        }
    }
}

impl Command {
    /// Makes a command that runs only the check of these options, if they have one.
    #[doc(hidden)]
    pub fn only_the_check(parent: &RunSpec) -> Option<Self> {
        // The line stays a check, since a failed command would not quote what it printed.
        let own = RunSpec { check: Some(parent.check.clone()?), ..RunSpec::default() };
        Some(Self::new(["true"]).with_spec(own.inheriting(parent)))
    }
}
