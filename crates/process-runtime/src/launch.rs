//! From a launch to a keeper's orders.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{self, Path};

use dispatch_state::{Failure, FailureKind};
use runtime::{Command, Launch};

use crate::builder::Limits;
use crate::line::Orders;
use crate::supervise::Job;

pub(crate) fn orders(launch: Launch, limits: Limits) -> Result<Orders, Failure> {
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
        key: launch.run.key(),
        max_log_size: limits.max_log_size,
        job: Job {
            environment: environment(&launch, &command, &folder),
            argv: command.argv.iter().map(|word| word.as_os_str().into()).collect(),
            folder: folder.into(),
            stdin: command.stdin,
            answers_on_stdout: command.answers_on_stdout || command.listener.is_some(),
            listener: command.listener,
            check: command.check,
            timeout: launch.timeout,
            stuck_after: launch.stuck_after,
            stop_grace: limits.stop_grace,
        },
    })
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

fn structural(message: String) -> Failure {
    Failure::new(FailureKind::Structural, message)
}
