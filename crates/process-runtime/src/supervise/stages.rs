//! The commands around a job's own: what prepares it, and what checks it.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use dispatch_state::{Failure, FailureKind, Json};
use runtime::{Command, RunSpec, ShellText, Stage};

use super::input::Input;
use super::streams::Capture;
use super::watch::Interruption;
use super::{Part, Work, output, start, succeeded};

/// How often a run asks whether another has finished the preparation that they share.
const POLL: Duration = Duration::from_millis(50);

/// How much of a failed stage's output is quoted.
const MAX_QUOTED_BYTES: usize = 2 << 10;

impl Work<'_> {
    /// Runs the stages that come before the command, unless another run has.
    pub(super) fn prepare(&mut self) -> Result<(), Failure> {
        let marker = self.job.command.before_is_done.take();
        let marker = marker.map(|path| self.take_turn(Path::new(path.as_os_str()))).transpose()?;
        if marker.as_ref().is_some_and(|file| file.metadata().is_ok_and(|it| it.len() > 0)) {
            return Ok(());
        }
        for stage in std::mem::take(&mut self.job.command.before) {
            self.run_stage(&stage, FailureKind::Structural, "was being set up")?;
        }
        marker.map_or(Ok(()), |mut file| file.write_all(b"done\n").map_err(cannot_mark))
    }

    /// Runs the stages that come after the command and then its check, and gives the job's output.
    pub(super) fn verify(
        &mut self,
        answer: Option<Json>,
        output_file: &Path,
    ) -> Result<Option<Json>, Failure> {
        let spec = self.job.command.spec();
        let check = spec.check.clone().map(|script| Stage {
            name: "the check".into(),
            command: Command::in_shell(script, ShellText::Script, RunSpec { check: None, ..spec }),
            quiet_limit: None,
        });
        for stage in std::mem::take(&mut self.job.command.after).into_iter().chain(check) {
            self.run_stage(&stage, FailureKind::CheckFailed, "was being checked")?;
        }
        // Last, since the check could have changed the file.
        let written = output::read(output_file).map_err(|error| output::unreadable(&error))??;
        Ok(answer.or(written))
    }

    /// Runs the stage that comes last, even after a failure. That failure then stands.
    pub(super) fn wind_up<T>(&mut self, mut result: Result<T, Failure>) -> Result<T, Failure> {
        if let Some((confinement, failure)) = self.confinement.as_ref().zip(result.as_mut().err()) {
            confinement.advise(failure);
        }
        let Some(stage) = self.job.command.last.take() else { return result };
        let last = self.run_stage(&stage, FailureKind::CheckFailed, "was being saved");
        result.and_then(|value| last.map(|()| value))
    }

    fn take_turn(&mut self, marker: &Path) -> Result<File, Failure> {
        let file = File::options().append(true).create(true).open(marker).map_err(cannot_mark)?;
        loop {
            match (file.try_lock(), self.watch.interruption()) {
                (_, Some(cause)) => return Err(self.interrupted(cause, "had yet to start")),
                (Ok(()), None) => return Ok(file),
                (Err(TryLockError::WouldBlock), None) => self.watch.pause(POLL),
                (Err(TryLockError::Error(error)), None) => return Err(cannot_mark(error)),
            }
        }
    }

    fn run_stage(&mut self, stage: &Stage, kind: FailureKind, fate: &str) -> Result<(), Failure> {
        if let Some(interruption) = self.watch.interruption() {
            return Err(self.interrupted(interruption, fate));
        }
        let Stage { name, command, .. } = stage;
        let input = Input::empty().map_err(start::cannot_open)?;
        self.watch.limit_quiet(stage.quiet_limit);
        let ended = self.run_to_its_end(command, Part::Stage, input, Capture::Tail(Vec::new()));
        self.watch.limit_quiet(None);
        let ended = ended?;
        let mut message = match (ended.cut_short_by, &ended.left_at_work) {
            (Some(Interruption::Quiet(limit)), _) => {
                format!("{name} made no progress for {limit:?}, and was stopped")
            }
            (Some(interruption), _) => return Err(self.interrupted(interruption, fate)),
            _ if !succeeded(ended.status) => format!("{name} {}", self.failure_of(command, &ended)),
            (None, Some(left)) => format!("{name} {left}"),
            (None, None) => return Ok(()),
        };
        if let Capture::Tail(tail) = &ended.capture
            && !tail.trim_ascii().is_empty()
        {
            let tail = self.job.secrets().mask(&String::from_utf8_lossy(tail));
            let cut = tail.ceil_char_boundary(tail.len().saturating_sub(MAX_QUOTED_BYTES));
            message = format!("{message}:\n{}", tail[cut..].trim_end());
        }
        // No success that the run has reported overrules a stage.
        self.exit.is_unfinished = true;
        Err(self.explain_memory_kill(Failure::new(kind, message), &ended))
    }
}

fn cannot_mark(error: io::Error) -> Failure {
    Failure::transient(format!("cannot note whether the set-up is done: {error}"))
}
