//! Supervises one command from its start to the death of its whole tree.
//!
//! This is the keeper's core. It knows nothing of run folders: what it sees goes to an
//! [`Observer`]. It must have its process to itself, since it takes every child for the job's.

mod activity;
mod bash;
mod input;
mod job;
mod leftovers;
mod listening;
mod loops;
mod memory;
pub(crate) mod output;
mod repeats;
pub(crate) mod sandbox;
mod sigpipe;
mod stages;
mod start;
mod streams;
mod tether;
mod tree;
mod watch;

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use base64::prelude::{BASE64_STANDARD, Engine};
use dispatch_state::{Exit, Failure, FailureKind, Json};
use runtime::{Command, Ending, Listeners, ShellText, Size, Source};

use crate::attachment::{Client, LentInput};
use crate::linux::{self, Identity, Signals};
use input::Input;
pub use job::Job;
pub(crate) use listening::no_listeners;
use sandbox::Confinement;
use start::Started;
use streams::{Capture, Streams};
pub(crate) use tether::Tether;
use watch::{Ended, Interruption, Watch};

const OUTPUT_VARIABLE: &str = "DOGWATCH_OUTPUT";
const STORE_THE_INPUT: &str =
    "`--stdin` stores input with the task, and `--no-stdin` gives it none";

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
    fn printed(&mut self, source: Source, bytes: &[u8]);
    /// How many bytes have been printed so far.
    fn logged(&self) -> u64;
    /// The job has made progress.
    fn worked(&mut self);
    /// The job has printed only what it has printed before.
    fn repeated(&mut self);
    /// The job is in this loop, until it next makes progress.
    fn looping(&mut self, pattern: dispatch_state::Loop);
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
    let attempt = job.environment.get("DOGWATCH_ATTEMPT").and_then(|it| it.to_str()?.parse().ok());
    let attachment = job.command.attachment.as_ref();
    let (client, lent) =
        attachment.map(|it| Client::connect(it, attempt.unwrap_or(1))).unwrap_or_default();
    let mut watch = Watch::new(&job, stop_sources, observer, client);
    if watch.is_cut_off() {
        return None;
    }
    let failed_line = output_file.with_file_name("failed-line");
    let confinement = Confinement::of(&job.command, output_file.parent().unwrap_or(output_file));
    let mut work = Work { job, watch, confinement, failed_line, exit: Exit::new(Ok(None)) };
    let result = (work.prepare())
        .and_then(|()| work.perform(lent, listeners))
        .and_then(|answer| work.verify(answer, output_file));
    let result = work.wind_up(result);
    let Work { job, mut watch, mut exit, confinement, .. } = work;
    (exit.result, exit.notes, exit.resources) =
        (result, watch.take_notes(), Some(watch.resources()));
    if let Some(confinement) = confinement {
        confinement.remove_private_files();
    }
    if exit.result.is_err() || !exit.notes.is_empty() {
        job.secrets().mask_exit(&mut exit);
    }
    (exit.result.is_ok() || !watch.was_abandoned()).then_some(exit)
}

/// Which of a job's commands is meant.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    OwnProgram,
    /// Its set-up, a hook or its check.
    Stage,
}

/// A job under way. All but its result goes into `exit` as it is learnt.
struct Work<'a> {
    job: Job,
    watch: Watch<'a>,
    confinement: Option<Confinement>,
    failed_line: PathBuf,
    exit: Exit,
}

impl Work<'_> {
    /// Runs the command and gives its answer.
    fn perform(
        &mut self,
        lent: Option<LentInput>,
        listeners: Listeners,
    ) -> Result<Option<Json>, Failure> {
        let capture = match &self.job.command.listener {
            Some(spec) => Capture::Listener(listening::make(listeners, spec)?),
            None if self.job.command.answers_on_stdout => Capture::Answer(Vec::new()),
            None => Capture::Nothing,
        };
        let input = self.input(lent)?;
        let command = self.job.command.clone();
        let mut ended = self.run_to_its_end(&command, Part::OwnProgram, input, capture)?;
        self.exit.code = ended.status.and_then(|it| it.code());
        self.exit.signal = ended.status.and_then(|it| it.signal());
        self.exit.consumed_input = ended.consumed_input;
        let fate = describe(ended.status);
        let result = match std::mem::replace(&mut ended.capture, Capture::Nothing) {
            Capture::Listener(listener) => {
                let mut rest = Vec::new();
                let conclusion = listener.conclude(&Ending::new(self.exit.code, &fate), &mut rest);
                self.watch.log(Source::Stdout, &rest);
                conclusion.notes.into_iter().for_each(|note| self.watch.note(note));
                self.exit.recap = Some(Box::new(listening::shrink_to_fit(conclusion.recap)));
                let answer = |text: String| output::answer(text.as_bytes());
                conclusion.result.and_then(|text| text.map(answer).transpose())
            }
            _ if !succeeded(ended.status) => {
                Err(Failure::failed(self.failure_of(&command, &ended)))
            }
            Capture::Answer(stdout) => output::answer(&stdout).map(Some),
            Capture::Nothing | Capture::Tail(_) => Ok(None),
        };
        let result = result.map_err(|failure| self.explain_memory_kill(failure, &ended));
        self.exit.is_unfinished = ended.left_at_work.is_some();
        match (ended.cut_short_by, ended.left_at_work) {
            (None | Some(Interruption::Lingering), None) => result,
            (None | Some(Interruption::Lingering), Some(left)) => {
                result.and(Err(Failure::failed(left)))
            }
            (Some(interruption), _) => Err(self.interrupted(interruption, &fate)),
        }
    }

    fn input(&mut self, lent: Option<LentInput>) -> Result<(Input, OwnedFd), Failure> {
        let command = &mut self.job.command;
        let decoded =
            command.stdin_base64.take().map(|text| BASE64_STANDARD.decode(text)).transpose();
        let decoded =
            decoded.map_err(|error| Failure::structural(format!("bad `stdin_base64`: {error}")))?;
        match (decoded.or(command.stdin.take().map(String::into_bytes)), lent) {
            (Some(bytes), _) => Input::stored(bytes),
            (None, None) => Input::empty(),
            (None, Some(LentInput::Descriptor(source))) => Input::lent(Some(source)),
            (None, Some(LentInput::Gone)) => {
                self.watch.remark("the input of `dogwatch run` does not reach this run, which fails if it reads any");
                Input::lent(None)
            }
            (None, Some(LentInput::Spent)) => {
                let message = "an earlier attempt has read from the input of `dogwatch run`";
                return Err(Failure::structural(message).advising(STORE_THE_INPUT));
            }
        }
        .map_err(start::cannot_open)
    }

    fn run_to_its_end(
        &mut self,
        command: &Command,
        part: Part,
        (input, their_input): (Input, OwnedFd),
        capture: Capture,
    ) -> Result<Ended, Failure> {
        let (environment, failed_line) = (&self.job.environment, &self.failed_line);
        let mut confinement = self.confinement.as_mut().filter(|_| command.sandbox.is_some());
        let (streams, [output, error]) =
            Streams::open(capture, confinement.is_some()).map_err(start::cannot_open)?;
        let stdio = [their_input.as_fd(), output.as_fd(), error.as_fd()];
        let ((leader, remarks), init) = match &mut confinement {
            Some(it) => it
                .start(command, part, environment, stdio, failed_line)
                .map(|(started, init)| (started, Some(init)))?,
            None => (start::start(command, environment, stdio, failed_line)?, None),
        };
        drop((their_input, output, error));
        let shortfall = remarks.shortfall.filter(|_| self.exit.code.is_none());
        shortfall.into_iter().chain(remarks.note).for_each(|note| self.watch.note(note));
        let ended = self.watch.until_dead(Started { leader, init, streams }, input);
        if let Some(confinement) = confinement {
            confinement.collect(&ended.last_output);
        }
        Ok(ended)
    }

    /// Turns a failure into `OutOfMemory` if the kernel has probably killed the command. That is a
    /// guess, since only the kernel's log names the victim, and users cannot read it.
    fn explain_memory_kill(&self, failure: Failure, ended: &Ended) -> Failure {
        if !self.watch.was_killed_for_memory(ended) {
            return failure;
        }
        let message = format!(
            "the kernel ran out of memory, and has probably killed it: {}",
            failure.message
        );
        Failure::new(FailureKind::OutOfMemory, message).advising("`--memory` keeps room for a task")
    }

    /// Says how a command failed and, for a script of several lines, where.
    fn failure_of(&self, command: &Command, ended: &Ended) -> String {
        let script = command.argv.last().map(|text| text.as_bytes());
        let script = script.filter(|text| ShellText::of(text) == ShellText::Script);
        match script.and_then(|script| bash::failed_line(&self.failed_line, script)) {
            Some(place) => format!("{} {place}", describe(ended.status)),
            None => describe(ended.status),
        }
    }

    fn interrupted(&mut self, interruption: Interruption, fate: &str) -> Failure {
        // A stop is the one interruption that a run which has reported its success expects.
        self.exit.is_unfinished |= interruption != Interruption::Stop;
        match (interruption, self.job.timeout) {
            (Interruption::Timeout, Some(limit)) => {
                Failure::new(FailureKind::TimedOut, format!("timed out after {limit:?}, and {fate}"))
            }
            (Interruption::OutOfMemory(limit), _) => {
                let (peak, limit) = (Size::from(self.watch.resources().peak_memory), Size::from(limit));
                Failure::new(FailureKind::OutOfMemory, format!("held {peak} of memory, which is past its limit of {limit}, and {fate}"))
            }
            (Interruption::InputCut, _) => Failure::structural(
                "its input was cut short: the `dogwatch run` that had it has left, or is on another machine",
            )
            .advising(STORE_THE_INPUT),
            _ => Failure::new(FailureKind::Failed, format!("was stopped, and {fate}")),
        }
    }
}

fn succeeded(status: Option<ExitStatus>) -> bool {
    status.and_then(|it| it.code()) == Some(0)
}

fn describe(status: Option<ExitStatus>) -> String {
    if let Some(code) = status.and_then(|it| it.code()) {
        return format!("exited with status {code}");
    }
    match status.and_then(|it| it.signal()) {
        Some(signal) => match linux::signal_name(signal) {
            Some(name) => format!("was killed by signal {signal} ({name})"),
            None => format!("was killed by signal {signal}"),
        },
        None => "ended without a status".to_owned(),
    }
}
