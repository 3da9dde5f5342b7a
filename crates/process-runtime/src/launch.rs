//! From a launch to a keeper's job.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{self, Path};
use std::time::Duration;

use dispatch_state::{Environment, Failure};
use runtime::{Command, Launch};

use crate::builder::Limits;
use crate::line::Orders;
use crate::supervise::Job;

pub(crate) fn orders(launch: Launch, limits: Limits) -> Result<Orders, Failure> {
    let command = Command::from_payload(&launch.payload).map_err(|error| {
        Failure::structural(format!("the task's payload is not a command: {error}"))
    })?;
    let mut job = job(command, &launch.environment, limits.stop_grace)?;
    (job.timeout, job.stuck_after) = (launch.timeout, launch.stuck_after);
    Ok(Orders {
        key: launch.run.key(),
        max_log_size: limits.max_log_size,
        job,
        tethered_until: None,
    })
}

/// A job with no time limits.
pub(crate) fn job(
    command: Command,
    inherited: &Environment,
    stop_grace: Duration,
) -> Result<Job, Failure> {
    let folder = match &command.cwd {
        Some(folder) => path::absolute(folder.as_os_str()),
        None => std::env::current_dir(),
    }
    .map_err(|error| {
        Failure::structural(format!(
            "cannot find the folder to run in: {error}; give the task an absolute `cwd`"
        ))
    })?;
    Ok(Job {
        environment: environment(inherited, &command, &folder),
        argv: command.argv.iter().map(|word| word.as_os_str().into()).collect(),
        folder: folder.into(),
        stdin: command.stdin,
        answers_on_stdout: command.answers_on_stdout || command.listener.is_some(),
        listener: command.listener,
        check: command.check,
        timeout: None,
        stuck_after: None,
        stop_grace,
    })
}

fn environment(
    inherited: &Environment,
    command: &Command,
    folder: &Path,
) -> BTreeMap<OsString, OsString> {
    let mut variables: BTreeMap<OsString, OsString> =
        inherited.iter().map(|(name, value)| (name.into(), value.into())).collect();
    // `make` and others believe PWD, which still names the submitter's folder.
    if let Some(stale) = variables.get_mut(&OsString::from("PWD")) {
        *stale = folder.into();
    }
    variables.extend(command.env.iter().map(|(name, value)| (name.into(), value.into())));
    variables
}
