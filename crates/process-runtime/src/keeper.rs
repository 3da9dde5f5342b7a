//! The keeper process: joins the supervision of one command to that run's folder.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use dispatch_state::{Exit, Failure, FailureKind};
use serde::{Deserialize, Serialize};

use crate::folder::{
    ExitRecord, FULL_DISK_RETRY, Header, LogWriter, RunFolder, StateFile, is_disk_full,
};
use crate::linux::{self, Identity, Request, Signals};
use crate::supervise::{self, Job, Observer};
use crate::survivors::{self, Lineage};

pub(crate) const NAME: &str = "dogwatch-keeper";
pub(crate) const FLAG: &str = "--keep-dogwatch-run";
/// The keeper's answer once the marker is taken.
pub(crate) const MARKED: &str = "marked";
/// Its answer when the disk is full. Any other is an error's text.
pub(crate) const NO_ROOM: &str = "no room";

const ORDERS_FORMAT: u8 = 1;
/// How long an exit record may wait for a daemon before it is synced.
const MAX_UNSYNCED: Duration = Duration::from_secs(1);

static AVAILABLE: AtomicBool = AtomicBool::new(false);

/// Serves as a run's keeper and exits, if this process was started as one. Otherwise returns at once.
///
/// Call it first in `main`, before any thread, async runtime or argument parser.
pub fn keep_if_asked() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_some_and(|flag| flag == FLAG)
        && let Some(folder) = arguments.next()
    {
        let kept = keep(&RunFolder::at(folder.into()));
        std::process::exit(i32::from(kept.is_err()));
    }
    AVAILABLE.store(true, Ordering::Relaxed);
}

pub(crate) fn is_available() -> bool {
    AVAILABLE.load(Ordering::Relaxed)
}

/// Tells a keeper that its exit record is in the ledger, and needs no sync.
pub(crate) fn dismiss(folder: &RunFolder) -> io::Result<()> {
    match folder.keeper()? {
        Some(keeper) => keeper.ask(Request::Dismiss),
        None => folder.remove_bell(),
    }
}

/// What a keeper is told. It comes over a socket, so that no environment reaches the disk.
#[derive(Serialize, Deserialize)]
pub(crate) struct Orders {
    pub(crate) boot: String,
    pub(crate) max_log_size: u64,
    pub(crate) job: Job,
}

impl Orders {
    pub(crate) fn encode(&self) -> io::Result<Vec<u8>> {
        postcard::to_extend(self, vec![ORDERS_FORMAT]).map_err(io::Error::other)
    }

    fn receive(mut line: &UnixStream) -> io::Result<Self> {
        let mut bytes = Vec::new();
        line.read_to_end(&mut bytes)?;
        match bytes.split_first() {
            Some((&ORDERS_FORMAT, orders)) => {
                postcard::from_bytes(orders).map_err(io::Error::other)
            }
            _ => Err(io::Error::other("it is of another version; install the two together")),
        }
    }
}

fn keep(folder: &RunFolder) -> io::Result<()> {
    let signals = linux::detach()?;
    let line = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let begun = begin(folder, &line);
    let bell = match &begun {
        // Without a bell the daemon has to poll, which is no reason to fail the run.
        Ok(Some(_)) => folder.hang_bell().ok(),
        _ => None,
    };
    answer(line, begun.as_ref().err());
    let Some((job, mut recorder)) = begun? else {
        return Ok(());
    };

    let exit = supervise::run(job, &folder.output(), &signals, &mut recorder);
    if let Some(exit) = exit {
        recorder.record(exit, &signals);
    }
    recorder.state.finish()?;
    drop(bell);
    let _ = folder.remove_bell();
    if !is_dismissed(&signals) {
        folder.sync(&recorder.state)?;
    }
    Ok(())
}

/// Races for the run's marker. `None` means that a stop or another keeper has it.
fn begin<'a>(folder: &'a RunFolder, line: &UnixStream) -> io::Result<Option<(Job, Recorder<'a>)>> {
    let Orders { boot, max_log_size, mut job } = Orders::receive(line)?;
    let lineage = Lineage::of_this_keeper(boot)?;
    job.environment.insert(survivors::MARK_VARIABLE.into(), lineage.mark().into());
    let header = Header::new(lineage, job.stop_grace);
    let state = folder.mark_started(&header).map_err(|error| folder.blame(&error))?;
    Ok(state.map(|state| {
        let recorder = Recorder {
            folder,
            state,
            log: folder.log_writer(max_log_size),
            answers_on_stdout: job.answers_on_stdout,
            progress: 0,
        };
        (job, recorder)
    }))
}

/// The daemon may be dead by now, which changes nothing.
fn answer(mut line: UnixStream, error: Option<&io::Error>) {
    let text = match error {
        None => MARKED.to_owned(),
        Some(error) if is_disk_full(error) => NO_ROOM.to_owned(),
        Some(error) => error.to_string(),
    };
    let _ = line.write_all(text.as_bytes());
    let _ = line.shutdown(std::net::Shutdown::Both);
}

fn is_dismissed(signals: &Signals) -> bool {
    let began = Instant::now();
    while let Some(left) = MAX_UNSYNCED.checked_sub(began.elapsed()) {
        let requests = signals.wait(left);
        if requests.dismiss || requests.abandon {
            return requests.dismiss;
        }
    }
    false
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
    fn record(&self, mut exit: Exit, signals: &Signals) {
        while let Err(error) = self.try_to_record(&exit) {
            let requests = signals.wait(FULL_DISK_RETRY);
            if requests.stop || requests.abandon || !self.folder.path().exists() {
                // The status alone fits in the room that was reserved for it.
                if exit.result.is_ok() {
                    let message = format!("its output could not be stored: {error}");
                    exit.result = Err(Failure::new(FailureKind::Transient, message));
                }
                let _ = self.try_to_record(&exit);
                return;
            }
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

    fn printed(&mut self, bytes: &[u8]) {
        self.log.append(bytes);
        self.worked();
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
