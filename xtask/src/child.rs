//! Running another program apart from the user's settings, and never waiting on it for ever.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::Result;

const MAX_WAIT: Duration = Duration::from_secs(600);
const POLL: Duration = Duration::from_micros(200);

/// A command that keeps its files in `folder`, and sees none of the user's settings.
pub(crate) fn confined(program: impl AsRef<OsStr>, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .current_dir(folder)
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .envs([("HOME", folder), ("TMPDIR", folder)])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// Runs a command that must succeed. It is killed if it takes too long.
pub(crate) fn finish(command: &mut Command) -> Result<Output> {
    let child = command.spawn()?;
    let pidfd = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
    let (_waiting, ended) = mpsc::channel::<()>();
    std::thread::spawn(move || {
        if ended.recv_timeout(MAX_WAIT) == Err(RecvTimeoutError::Timeout) {
            let _ = pidfd_send_signal(pidfd, Signal::KILL);
        }
    });
    let output = child.wait_with_output()?;
    if !output.status.success() {
        let arguments: Vec<_> = command.get_args().collect();
        let said = if output.stderr.is_empty() { &output.stdout } else { &output.stderr };
        let said = String::from_utf8_lossy(said);
        let program = command.get_program().display();
        return Err(format!("{program} {arguments:?}: {}: {}", output.status, said.trim()).into());
    }
    Ok(output)
}

/// What a command that must succeed prints.
pub(crate) fn read(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&finish(command)?.stdout).trim().to_owned())
}

pub(crate) fn until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result {
    let started = Instant::now();
    while !holds()? {
        if started.elapsed() > MAX_WAIT {
            return Err(format!("waited in vain until {what}").into());
        }
        std::thread::sleep(POLL);
    }
    Ok(())
}
