//! What the payloads of commands and prompts have in common.

use dispatch_state::{Kind, StateError, Task, View};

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
            Kind::Command => Command::from_payload(&view.payload(task.id)?).ok().map(Self::Command),
            Kind::Prompt => Prompt::from_payload(&view.payload(task.id)?).ok().map(Self::Prompt),
            _ => None,
        })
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
        let parent = self.spec();
        // The line stays a check, since a failed command would not quote what it printed.
        let own = RunSpec { check: Some(parent.check.clone()?), ..RunSpec::default() };
        Some(Command::new(["true"]).with_spec(own.inheriting(&parent)))
    }
}
