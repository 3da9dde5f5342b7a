//! An agent's program, and its command line for one prompt.

use runtime::{Command, OsText, Prompt};

/// A program that takes a prompt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Agent {
    argv: Vec<OsText>,
}

impl Agent {
    /// Any program that reads the prompt on standard input, and prints its answer on standard output.
    pub fn command(argv: impl IntoIterator<Item = impl Into<OsText>>) -> Self {
        Self { argv: argv.into_iter().map(Into::into).collect() }
    }

    pub(crate) fn command_for(&self, prompt: Prompt) -> Command {
        let mut command = Command::new(self.argv.iter().map(OsText::as_os_str));
        command.stdin = Some(prompt.text);
        command.answers_on_stdout = true;
        (command.cwd, command.env, command.check) = (prompt.cwd, prompt.env, prompt.check);
        command
    }
}
