//! A notifier that runs a program.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Stdio;

use dispatcher::{Notice, Notifier, NotifyError, async_trait};
use process_group::{Options, describe_exit};
use tokio::process::Command;

use super::json_line;
use crate::inert;

/// How much of the end of its standard error is kept.
const KEPT_BYTES: usize = 512;

/// Gives each notice to a new process, on its standard input. Exit 0 means delivered.
#[derive(Clone)]
#[must_use]
pub struct ProgramNotifier {
    argv: Vec<OsString>,
    cwd: PathBuf,
    variables: Vec<(OsString, OsString)>,
}

impl ProgramNotifier {
    /// Runs this program, with these arguments, in the folder `cwd`.
    pub fn new(
        argv: impl IntoIterator<Item = impl Into<OsString>>,
        cwd: impl Into<PathBuf>,
    ) -> Self {
        let argv = argv.into_iter().map(Into::into).collect();
        Self { argv, cwd: cwd.into(), variables: Vec::new() }
    }

    /// Sets a variable on top of this process's environment.
    pub fn variable(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }
}

#[async_trait]
impl Notifier for ProgramNotifier {
    async fn notify(&self, notice: &Notice) -> Result<(), NotifyError> {
        let input = json_line(notice)?;
        let (program, arguments) =
            self.argv.split_first().ok_or_else(|| NotifyError::new("the command is empty"))?;
        let mut command = Command::new(program);
        command.args(arguments).current_dir(&self.cwd).envs(self.variables.iter().cloned());
        command.stdin(Stdio::piped()).stderr(Stdio::piped());
        let options = Options { input: &input, stderr_tail: KEPT_BYTES, ..Options::default() };
        let output = process_group::run(&mut command, options).await.map_err(NotifyError::new)?;
        if output.status.success() {
            return Ok(());
        }
        Err(NotifyError::new(format!("the command ended with {}", inert(&describe_exit(&output)))))
    }
}
