//! The keeper process: joins the supervision of a command to that run's folder, one run after another.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use dispatch_state::{Exit, Failure, FailureKind};
use runtime::Listeners;

use crate::folder::{ExitRecord, FULL_DISK_RETRY, Header, LogWriter, RunFolder, StateFile};
use crate::line::{Answer, Finish, KeepersEnd, Orders, plain_success};
use crate::linux::{self, Identity, Signals};
use crate::supervise::{self, Observer, Reins, Tether};
use crate::survivors::{self, Lineage};

pub(crate) const NAME: &str = "dogwatch-keeper";
pub(crate) const FLAG: &str = "--keep-dogwatch-run";

/// How long an exit record may wait for a daemon before it is synced.
const MAX_UNSYNCED: Duration = Duration::from_secs(1);
/// The memory that a larger run needed would stay with its keeper.
const MAX_BYTES_FOR_REUSE: u64 = 128 << 10;

static AVAILABLE: AtomicBool = AtomicBool::new(false);

/// Serves as a keeper and exits, if this process was started as one. Otherwise returns at once.
///
/// Call it first in `main`, before any thread, async runtime or argument parser.
pub fn keep_if_asked() {
    keep_if_asked_with(supervise::no_listeners);
}

/// As [`keep_if_asked`], for a keeper that can also run commands that name a listener.
pub fn keep_if_asked_with(listeners: Listeners) {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_some_and(|flag| flag == FLAG)
        && let Some(runs) = arguments.next()
    {
        let kept = keep(runs.as_ref(), listeners);
        std::process::exit(i32::from(kept.is_err()));
    }
    AVAILABLE.store(true, Ordering::Relaxed);
}

pub(crate) fn is_available() -> bool {
    AVAILABLE.load(Ordering::Relaxed)
}

/// What a keeper has from its start to its end.
struct Post {
    line: KeepersEnd,
    signals: Signals,
    lineage: Lineage,
    listeners: Listeners,
}

fn keep(runs: &Path, listeners: Listeners) -> io::Result<()> {
    let signals = linux::detach()?;
    let line = KeepersEnd::of_standard_input()?;
    let lineage = Lineage::of_this_keeper().inspect_err(|error| line.answer(Err(error)))?;
    let post = Post { line, signals, lineage, listeners };
    let bequest = linux::bequest();
    while let Some(orders) = post.next_orders()? {
        let is_free = post.keep_run(&RunFolder::at(runs.join(&orders.key)), orders)?;
        if !is_free || linux::bequest() != bequest {
            break;
        }
        // The run's working folder may be on a disk that someone wants to unmount.
        std::env::set_current_dir("/")?;
    }
    Ok(())
}

impl Post {
    /// The wait drops any stop that was meant for the last run. None can be meant for the next,
    /// since only a run's state file leads to its keeper.
    fn next_orders(&self) -> io::Result<Option<Orders>> {
        if !self.signals.await_input(self.line.as_fd(), Duration::MAX) {
            return Ok(None);
        }
        self.line.orders().inspect_err(|error| self.line.answer(Err(error)))
    }

    /// Whether this keeper is free for another run afterwards.
    fn keep_run(&self, folder: &RunFolder, orders: Orders) -> io::Result<bool> {
        let Orders { mut job, tethered_until, .. } = orders;
        // After a long freeze the run may be over, and the folder that held its marker removed.
        if self.line.has_news() {
            return Ok(false);
        }
        let marked = self.lineage.with_new_mark().and_then(|lineage| {
            job.set_variable(survivors::MARK_VARIABLE, lineage.mark());
            folder.mark_started(&Header::new(lineage, job.stop_grace))
        });
        let marked = marked.map_err(|error| folder.blame(&error));
        let Some(state) = marked.inspect_err(|error| self.line.answer(Err(error)))? else {
            self.line.answer(Ok(Answer::Beaten));
            return Ok(false);
        };
        if self.line.are_orders_withdrawn() {
            return Ok(false);
        }
        self.line.answer(Ok(Answer::Marked));

        let given = job.command.stdin.as_ref().map_or(0, String::len);
        let answers_on_stdout = job.command.answers_on_stdout || job.command.listener.is_some();
        let log = folder.log_writer(job.max_log_size);
        let mut recorder = Recorder { folder, state, log, answers_on_stdout, progress: 0 };
        let tether = tethered_until.map(|until| Tether::new(self.line.as_fd(), until));
        let reins = Reins { signals: &self.signals, tether };
        let exit = supervise::run(job, &folder.output(), reins, self.listeners, &mut recorder);
        let output = exit.as_ref().and_then(|exit| exit.result.as_ref().ok()?.as_ref());
        let handled = given + output.map_or(0, |output| output.as_str().len());
        let is_lean = handled as u64 + recorder.log.length() <= MAX_BYTES_FOR_REUSE;
        let finish = exit.and_then(|exit| recorder.record(exit, &self.signals));
        recorder.state.finish()?;
        self.line.report(finish.unwrap_or(Finish::SeeFolder));

        if tethered_until.is_none()
            && self.signals.await_input(self.line.as_fd(), MAX_UNSYNCED)
            && self.line.is_dismissed()
        {
            // A run with no record is searched for survivors, and this session would pass for its.
            return Ok(finish.is_some() && is_lean && recorder.state.leave()?);
        }
        folder.sync(&recorder.state).map(|()| false)
    }
}

/// Puts what the supervision sees into the run's folder.
struct Recorder<'a> {
    folder: &'a RunFolder,
    state: StateFile,
    log: LogWriter<'a>,
    answers_on_stdout: bool,
    progress: u64,
}

impl Recorder<'_> {
    /// Outlasts a full disk: the run stays alive until its result is stored, or is not wanted.
    /// `None` if nothing was stored.
    fn record(&self, mut exit: Exit, signals: &Signals) -> Option<Finish> {
        while let Err(error) = self.try_to_record(&exit) {
            let requests = signals.wait(FULL_DISK_RETRY);
            if requests.stop || requests.abandon || !self.folder.path().exists() {
                // The status alone fits in the room that was reserved for it.
                if exit.result.is_ok() {
                    let message = format!("its output could not be stored: {error}");
                    exit.result = Err(Failure::new(FailureKind::Transient, message));
                }
                return self.try_to_record(&exit).ok().map(|()| Finish::SeeFolder);
            }
        }
        Some(if exit == plain_success() { Finish::PlainSuccess } else { Finish::SeeFolder })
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

    fn printed(&mut self, bytes: &[u8]) {
        self.log.append(bytes);
    }

    fn worked(&mut self) {
        self.progress += 1;
        let _ = self.state.set_progress(self.progress);
    }
}

/// Never writes through a link that the task left at `path`.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let _ = std::fs::remove_file(path);
    std::fs::File::create_new(path)?.write_all(text.as_bytes())
}
