//! Writes a run's log, progress and exit record into its folder.

use std::io::{self, Write};
use std::path::Path;

use dispatch_state::{Exit, Failure, FailureKind};
use runtime::{Mark, Source};

use crate::folder::{ExitRecord, FULL_DISK_RETRY, LogWriter, RunFolder, StateFile};
use crate::linux::{Identity, Signals};
use crate::socket::{FinishReport, plain_success};
use crate::supervise::{Job, Observer};

/// Puts what the supervision sees into the run's folder.
pub(super) struct Recorder<'a> {
    folder: &'a RunFolder,
    pub(super) state: StateFile,
    log: LogWriter<'a>,
    answers_on_stdout: bool,
    mark: Mark,
    is_mid_line: bool,
    /// How many bytes the disk would not take: of standard output, and of the rest.
    lost: [u64; 2],
}

impl<'a> Recorder<'a> {
    pub(super) fn new(folder: &'a RunFolder, state: StateFile, job: &Job) -> Self {
        Self {
            folder,
            state,
            log: folder.log_writer(job.max_log_size),
            answers_on_stdout: job.command.answers_on_stdout || job.command.listener.is_some(),
            mark: Mark::default(),
            is_mid_line: false,
            lost: [0; 2],
        }
    }

    /// Stores the exit record, and returns `None` if that failed. On a full disk it keeps trying, so
    /// the run stays alive until its result is stored or it is told to stop.
    pub(super) fn record(&self, mut exit: Exit, signals: &Signals) -> Option<FinishReport> {
        self.report_lost_log_bytes(&mut exit);
        while let Err(error) = self.try_to_record(&exit) {
            let requests = signals.wait(FULL_DISK_RETRY);
            if requests.stop || requests.abandon || !self.folder.path().exists() {
                // The status alone fits in the room that was reserved for it.
                if exit.result.is_ok() {
                    let message = format!("its output could not be stored: {error}");
                    exit.cut_off(Failure::new(FailureKind::Transient, message));
                }
                return self.try_to_record(&exit).ok().map(|()| FinishReport::SeeFolder);
            }
        }
        let plain = exit.resources.filter(|used| exit == plain_success(*used));
        Some(plain.map_or(FinishReport::SeeFolder, FinishReport::PlainSuccess))
    }

    /// A command's standard output is its work, so losing any fails it, as it would in a shell.
    fn report_lost_log_bytes(&self, exit: &mut Exit) {
        let [output, rest] = self.lost;
        let loss = format!(
            "{} bytes of its log were lost, since the disk would not take them",
            output + rest
        );
        if output > 0 && !self.answers_on_stdout && exit.result.is_ok() {
            exit.cut_off(Failure::failed(loss));
        } else if output + rest > 0 {
            exit.notes.push(loss);
        }
    }

    fn try_to_record(&self, exit: &Exit) -> io::Result<()> {
        if let (true, Ok(Some(answer))) = (self.answers_on_stdout, &exit.result) {
            replace(&self.folder.output(), answer.as_str())?;
        }
        self.state.set_exit(ExitRecord::new(exit, self.log.length()))
    }
}

impl Observer for Recorder<'_> {
    fn started(&mut self, leader: Identity) {
        let _ = self.state.set_leader(leader);
    }

    fn printed(&mut self, source: Source, bytes: &[u8]) {
        let Some(last) = bytes.last() else { return };
        let mut lost = 0;
        if source == Source::Note && self.is_mid_line {
            lost += self.log.append(source, b"\n");
        }
        self.lost[usize::from(source != Source::Stdout)] += lost + self.log.append(source, bytes);
        self.is_mid_line = *last != b'\n';
    }

    fn logged(&self) -> u64 {
        self.log.length()
    }

    fn worked(&mut self) {
        self.mark = Mark { progress: self.mark.progress + 1, ..Mark::default() };
        let _ = self.state.set_progress(self.mark.into());
    }

    fn looping(&mut self, pattern: dispatch_state::Loop) {
        if self.mark.looping != Some(pattern) {
            self.mark =
                Mark { progress: self.mark.progress + 1, repeats: 0, looping: Some(pattern) };
            let _ = self.state.set_progress(self.mark.into());
        }
    }

    fn repeated(&mut self) {
        self.mark.repeats += 1;
        let _ = self.state.set_progress(self.mark.into());
    }
}

/// Never writes through a link that the task left at `path`.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let _ = std::fs::remove_file(path);
    std::fs::File::create_new(path)?.write_all(text.as_bytes())
}
