//! Starts a keeper and hands it its orders.
//!
//! The daemon writes nothing to the run's folder here. Killed before the orders are whole, it
//! leaves a keeper that exits and a run that never started. Killed later, it is no longer needed.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{self, Path};
use std::process::Stdio;
use std::time::Duration;

use dispatch_state::{Failure, FailureKind};
use runtime::{Command, Launch};

use crate::builder::Limits;
use crate::folder::{RunFolder, is_disk_full};
use crate::keeper::{self, Orders};
use crate::supervise::Job;

/// How long a keeper may take to read its orders, and again to answer.
const MAX_KEEPER_DELAY: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: u64 = 4096;
/// The one variable that a keeper inherits, since it may need it to load at all.
const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

pub(crate) fn orders(launch: Launch, limits: Limits, boot: &str) -> Result<Orders, Failure> {
    let command = Command::from_payload(&launch.payload)
        .map_err(|error| structural(format!("the task's payload is not a command: {error}")))?;
    let folder = match &command.cwd {
        Some(folder) => path::absolute(folder.as_os_str()),
        None => std::env::current_dir(),
    }
    .map_err(|error| {
        structural(format!(
            "cannot find the folder to run in: {error}; give the task an absolute `cwd`"
        ))
    })?;
    Ok(Orders {
        boot: boot.to_owned(),
        max_log_size: limits.max_log_size,
        job: Job {
            environment: environment(&launch, &command, &folder),
            argv: command.argv.iter().map(|word| word.as_os_str().into()).collect(),
            folder: folder.into(),
            stdin: command.stdin,
            answers_on_stdout: command.answers_on_stdout,
            check: command.check,
            timeout: launch.timeout,
            stuck_after: launch.stuck_after,
            stop_grace: limits.stop_grace,
        },
    })
}

/// Returns once the run's marker is taken, by this keeper or by anyone else.
///
/// The outer error is a full disk, which is no fault of the run's.
pub(crate) fn start_keeper(
    program: &Path,
    folder: &RunFolder,
    orders: &Orders,
) -> io::Result<Result<(), Failure>> {
    let describe =
        |error| format!("the keeper `{}` did not start the run: {error}", program.display());
    let transient = |error| Failure::new(FailureKind::Transient, describe(error));
    let line = match spawn(program, folder) {
        Ok(line) => line,
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied
            ) =>
        {
            return Ok(Err(structural(describe(error))));
        }
        Err(error) => return Ok(Err(transient(error))),
    };
    match hand_over(&line, orders) {
        Err(error) if is_disk_full(&error) => Err(error),
        // A keeper that took the marker may have started the run, whether or not it answered.
        Err(error) if !folder.is_marked().unwrap_or(false) => Ok(Err(transient(error))),
        _ => Ok(Ok(())),
    }
}

fn environment(launch: &Launch, command: &Command, folder: &Path) -> BTreeMap<OsString, OsString> {
    let mut variables: BTreeMap<OsString, OsString> =
        launch.environment.iter().map(|(name, value)| (name.into(), value.into())).collect();
    // `make` and others believe PWD, which still names the submitter's folder.
    if let Some(stale) = variables.get_mut(&OsString::from("PWD")) {
        *stale = folder.into();
    }
    variables.extend(command.env.iter().map(|(name, value)| (name.into(), value.into())));
    variables
}

fn spawn(program: &Path, folder: &RunFolder) -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    // No `pre_exec`: it would make the standard library copy the daemon's page tables.
    let mut child = tokio::process::Command::new(program)
        .arg0(keeper::NAME)
        .arg(keeper::FLAG)
        .arg(folder.path())
        .env_clear()
        .envs(std::env::var_os(LIBRARY_PATH).map(|value| (LIBRARY_PATH, value)))
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    tokio::spawn(async move { child.wait().await });
    Ok(ours)
}

fn hand_over(mut line: &UnixStream, orders: &Orders) -> io::Result<()> {
    line.set_write_timeout(Some(MAX_KEEPER_DELAY))?;
    line.set_read_timeout(Some(MAX_KEEPER_DELAY))?;
    line.write_all(&orders.encode()?)?;
    line.shutdown(Shutdown::Write)?;
    let mut answer = String::new();
    match line.take(MAX_ANSWER_BYTES).read_to_string(&mut answer) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            Err(io::Error::other(format!("it gave no answer in {MAX_KEEPER_DELAY:?}")))
        }
        Err(error) => Err(error),
        Ok(0) => Err(io::Error::other("it exited without an answer")),
        Ok(_) if answer == keeper::MARKED => Ok(()),
        Ok(_) if answer == keeper::NO_ROOM => Err(io::ErrorKind::StorageFull.into()),
        Ok(_) => Err(io::Error::other(answer)),
    }
}

fn structural(message: String) -> Failure {
    Failure::new(FailureKind::Structural, message)
}
