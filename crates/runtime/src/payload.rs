//! What the payloads of commands and prompts have in common.

use dispatch_state::{Kind, StateError, Task, View};

use crate::{Command, OsText, Prompt};

/// The work of a task that runs a program.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Payload {
    /// That of a task of kind `command`.
    Command(Command),
    /// That of a task of kind `prompt`.
    Prompt(Prompt),
}

impl Payload {
    /// A task's payload. `None` for a task of another kind, or one whose payload does not fit its kind.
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

    /// The folder that it works in.
    pub fn cwd(&self) -> Option<&OsText> {
        let (Self::Command(Command { cwd, .. }) | Self::Prompt(Prompt { cwd, .. })) = self;
        cwd.as_ref()
    }

    /// Whether that is only where it was submitted from.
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

    /// A command that runs nothing but its check, in the same place. `None` if it has no check.
    pub fn into_check(self) -> Option<Command> {
        let (Self::Command(Command { check, cwd, cwd_is_implied, env, .. })
        | Self::Prompt(Prompt { check, cwd, cwd_is_implied, env, .. })) = self;
        // Not as the command itself, whose failure would not quote what it printed.
        Some(Command { check: Some(check?), cwd, cwd_is_implied, env, ..Command::new(["true"]) })
    }
}
