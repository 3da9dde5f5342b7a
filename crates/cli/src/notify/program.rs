//! A notifier that runs a program.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use dispatcher::{Notice, Notifier, NotifyError};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, Command};

use super::json_line;
use crate::terminal::inert;

/// How much of the end of its standard error is kept.
const KEPT_BYTES: usize = 512;
/// How long that is read once it has failed. A child that it leaves may hold the pipe for ever.
const DRAIN_FOR: Duration = Duration::from_millis(200);

/// Gives each notice to a new process, on its standard input. Exit 0 means delivered.
pub(crate) struct ProgramNotifier {
    pub(crate) argv: Vec<OsString>,
    pub(crate) cwd: PathBuf,
    pub(crate) home: PathBuf,
}

/// Ends the program's whole process group when the call is dropped.
struct Group(Child);

#[async_trait]
impl Notifier for ProgramNotifier {
    async fn notify(&self, notice: &Notice) -> Result<(), NotifyError> {
        let input = json_line(notice)?;
        let mut group = self.spawn()?;
        let (stdin, mut stderr) = (group.0.stdin.take(), group.0.stderr.take());
        let feed = async move {
            // A program need not read the notice.
            stdin?.write_all(&input).await.ok()
        };
        let mut complaints = Vec::new();
        let streams = async {
            tokio::join!(feed, keep_tail(&mut stderr, &mut complaints));
            std::future::pending().await
        };
        let exit = tokio::select! {
            exit = group.0.wait() => exit,
            never = streams => never,
        };
        let status = exit.map_err(NotifyError::new)?;
        if status.success() {
            return Ok(());
        }
        let _ = tokio::time::timeout(DRAIN_FOR, keep_tail(&mut stderr, &mut complaints)).await;
        let complaints = String::from_utf8_lossy(&complaints);
        let last_words = complaints.trim().lines().last().map(|line| format!(": {}", inert(line)));
        let last_words = last_words.unwrap_or_default();
        Err(NotifyError::new(format_args!("the command ended with {status}{last_words}")))
    }
}

impl ProgramNotifier {
    fn spawn(&self) -> Result<Group, NotifyError> {
        let (program, arguments) =
            self.argv.split_first().ok_or_else(|| NotifyError::new("the command is empty"))?;
        let child = Command::new(program)
            .args(arguments)
            .current_dir(&self.cwd)
            .env("DOGWATCH_HOME", &self.home)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn();
        let cannot = |error| format!("cannot run `{}`: {error}", program.display());
        child.map(Group).map_err(cannot).map_err(NotifyError::new)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // The child has an id only until it is reaped, and until then its group cannot be another's.
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

/// Reads to the end, so that the program is never left blocked on a full pipe.
async fn keep_tail(stream: &mut Option<ChildStderr>, tail: &mut Vec<u8>) {
    let Some(stream) = stream else { return };
    let mut piece = [0; 4096];
    while let Ok(length @ 1..) = stream.read(&mut piece).await {
        tail.extend(&piece[..length]);
        tail.drain(..tail.len().saturating_sub(KEPT_BYTES));
    }
}
