//! Supervises one command from its start to the death of its whole tree.
//!
//! This is the keeper's core. It knows nothing of run folders: what it sees goes to an
//! [`Observer`]. It must have its process to itself, since it takes every child for the job's.

mod activity;
mod listening;
pub(crate) mod output;
mod start;
mod streams;
mod tether;
mod tree;
mod watch;

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use dispatch_state::{Environment, Exit, Failure, FailureKind, Json};
use runtime::{Command, Ending, Listeners, OsText};
use rustix::process::WaitStatus;
use serde::{Deserialize, Serialize};

use crate::linux::{self, Identity, Signals};
pub(crate) use listening::no_listeners;
use streams::Capture;
pub(crate) use tether::Tether;
use watch::{Interruption, Watch};

const OUTPUT_VARIABLE: &str = "DOGWATCH_OUTPUT";

/// A command with all that a keeper needs to run it.
#[derive(Serialize, Deserialize)]
pub struct Job {
    /// The command, whole, so that no run option is lost on its way to the keeper.
    #[serde(with = "as_json")]
    pub command: Command,
    /// The task's environment, which the command's own variables go on top of.
    pub environment: Environment,
    /// See [`runtime::Launch::timeout`].
    pub timeout: Option<Duration>,
    /// See [`runtime::Launch::stuck_after`].
    pub stuck_after: Option<Duration>,
    /// How long the processes have between TERM and KILL.
    pub stop_grace: Duration,
    /// The size in bytes past which the log is cut.
    pub max_log_size: u64,
}

impl Job {
    /// Sets one of the keeper's own variables, which the command cannot override.
    pub(crate) fn set_variable(&mut self, name: &str, value: impl Into<OsString>) {
        self.command.env.remove(name);
        self.environment.set(name, value);
    }
}

/// Carries a command through postcard, which cannot read a struct whose defaults were left out.
mod as_json {
    use runtime::Command;
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub(super) fn serialize<S: Serializer>(command: &Command, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(command.to_payload().as_str())
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Command, D::Error> {
        serde_json::from_str(<&str>::deserialize(from)?).map_err(de::Error::custom)
    }
}

/// The things that can stop a job from outside: signals, and perhaps a tether.
pub(crate) struct StopSources<'a> {
    pub(crate) signals: &'a Signals,
    pub(crate) tether: Option<Tether<'a>>,
}

/// Hears what a job does. No method may wait long, since nothing is watched meanwhile.
pub(crate) trait Observer {
    /// The command has started, or its check has.
    fn started(&mut self, leader: Identity);
    /// These bytes belong in the log. They need not be progress.
    fn printed(&mut self, bytes: &[u8]);
    /// The job has made progress.
    fn worked(&mut self);
}

/// Returns once nothing of the job is left. The job may leave its result in `output_file`.
///
/// `None` means that a shutdown or its tether cut it short. That is no failure of the job's, so
/// the run is lost.
pub(crate) fn run(
    mut job: Job,
    output_file: &Path,
    stop_sources: StopSources<'_>,
    listeners: Listeners,
    observer: &mut dyn Observer,
) -> Option<Exit> {
    job.set_variable(OUTPUT_VARIABLE, output_file);
    let mut watch = Watch::new(&job, stop_sources, observer);
    if watch.is_cut_off() {
        return None;
    }
    let mut exit = Exit::new(Ok(None));
    exit.result = perform(&mut job, listeners, &mut watch, &mut exit)
        .and_then(|answer| verify(&job, answer, output_file, &mut watch));
    (exit.result.is_ok() || !watch.was_abandoned()).then_some(exit)
}

/// Runs the command and gives its answer. Its status and recap go into `exit`.
fn perform(
    job: &mut Job,
    listeners: Listeners,
    watch: &mut Watch<'_>,
    exit: &mut Exit,
) -> Result<Option<Json>, Failure> {
    let capture = match &job.command.listener {
        Some(spec) => Capture::Listener(listening::make(listeners, spec)?),
        None if job.command.answers_on_stdout => Capture::Answer(Vec::new()),
        None => Capture::Nothing,
    };
    let stdin = job.command.stdin.take();
    let command = watch.until_dead(start::start(job, &job.command.argv, stdin, capture)?);
    exit.code = command.status.and_then(WaitStatus::exit_status);
    exit.signal = command.status.and_then(WaitStatus::terminating_signal);
    let fate = describe(command.status);
    let result = match command.capture {
        Capture::Listener(listener) => {
            let mut rest = Vec::new();
            let conclusion = listener.conclude(&Ending::new(exit.code, &fate), &mut rest);
            watch.log(&rest);
            exit.recap = Some(Box::new(listening::shrink_to_fit(conclusion.recap)));
            conclusion
                .result
                .and_then(|answer| answer.map(|text| output::answer(text.as_bytes())).transpose())
        }
        _ if !succeeded(command.status) => Err(Failure::new(FailureKind::Failed, &fate)),
        Capture::Answer(stdout) => output::answer(&stdout).map(Some),
        Capture::Nothing | Capture::Tail(_) => Ok(None),
    };
    match command.cut_short_by {
        None | Some(Interruption::Lingering) => result,
        Some(interruption) => Err(interrupted(interruption, job, &fate)),
    }
}

/// Runs the check, and gives the job's output.
fn verify(
    job: &Job,
    answer: Option<Json>,
    output_file: &Path,
    watch: &mut Watch<'_>,
) -> Result<Option<Json>, Failure> {
    if let Some(line) = &job.command.check {
        check(job, line, watch)?;
    }
    // Last, since the check could have changed the file.
    let written = output::read(output_file).map_err(|error| output::unreadable(&error))??;
    Ok(answer.or(written))
}

fn check(job: &Job, line: &str, watch: &mut Watch<'_>) -> Result<(), Failure> {
    if let Some(interruption) = watch.interruption() {
        return Err(interrupted(interruption, job, "had yet to be checked"));
    }
    let argv = [start::SHELL, "-c", line].map(OsText::from);
    let check = watch.until_dead(start::start(job, &argv, None, Capture::Tail(Vec::new()))?);
    if let Some(interruption) = check.cut_short_by {
        return Err(interrupted(interruption, job, "was being checked"));
    }
    if succeeded(check.status) {
        return Ok(());
    }
    let mut message = format!("the check {}", describe(check.status));
    if let Capture::Tail(tail) = &check.capture
        && !tail.trim_ascii().is_empty()
    {
        message = format!("{message}:\n{}", String::from_utf8_lossy(tail).trim_end());
    }
    Err(Failure::new(FailureKind::CheckFailed, message))
}

fn interrupted(interruption: Interruption, job: &Job, fate: &str) -> Failure {
    match (interruption, job.timeout) {
        (Interruption::Timeout, Some(limit)) => {
            Failure::new(FailureKind::TimedOut, format!("timed out after {limit:?}, and {fate}"))
        }
        _ => Failure::new(FailureKind::Failed, format!("was stopped, and {fate}")),
    }
}

fn succeeded(status: Option<WaitStatus>) -> bool {
    status.and_then(WaitStatus::exit_status) == Some(0)
}

fn describe(status: Option<WaitStatus>) -> String {
    if let Some(code) = status.and_then(WaitStatus::exit_status) {
        return format!("exited with status {code}");
    }
    match status.and_then(WaitStatus::terminating_signal) {
        Some(signal) => match linux::signal_name(signal) {
            Some(name) => format!("was killed by signal {signal} ({name})"),
            None => format!("was killed by signal {signal}"),
        },
        None => "ended without a status".to_owned(),
    }
}
