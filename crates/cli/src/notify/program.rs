//! A notifier that runs a program.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Stdio;

use async_trait::async_trait;
use dispatcher::{Notice, Notifier, NotifyError};
use process_group::{Options, describe_exit};
use tokio::process::Command;

use super::json_line;
use crate::terminal::inert;

/// How much of the end of its standard error is kept.
const KEPT_BYTES: usize = 512;

/// Gives each notice to a new process, on its standard input. Exit 0 means delivered.
pub(crate) struct ProgramNotifier {
    pub(crate) argv: Vec<OsString>,
    pub(crate) cwd: PathBuf,
    pub(crate) home: PathBuf,
}

#[async_trait]
impl Notifier for ProgramNotifier {
    async fn notify(&self, notice: &Notice) -> Result<(), NotifyError> {
        let input = json_line(notice)?;
        let (program, arguments) =
            self.argv.split_first().ok_or_else(|| NotifyError::new("the command is empty"))?;
        let mut command = Command::new(program);
        command.args(arguments).current_dir(&self.cwd).env("DOGWATCH_HOME", &self.home);
        command.stdin(Stdio::piped()).stderr(Stdio::piped());
        let options = Options { input: &input, stderr_tail: KEPT_BYTES, ..Options::default() };
        let output = process_group::run(&mut command, options).await.map_err(NotifyError::new)?;
        if output.status.success() {
            return Ok(());
        }
        Err(NotifyError::new(format!("the command ended with {}", inert(&describe_exit(&output)))))
    }
}
