//! The keeper process: joins the supervision of a command to that run's folder, one run after another.

mod recorder;

use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use runtime::Listeners;

use crate::folder::{Header, RunFolder};
use crate::linux::{self, Signals};
use crate::socket::{Answer, FinishReport, Orders, SocketToDaemon};
use crate::supervise::{self, Observer, StopSources, Tether};
use crate::survivors::{self, Lineage};
use recorder::Recorder;

pub(crate) const NAME: &str = "dogwatch-keeper";
pub(crate) const FLAG: &str = "--keep-dogwatch-run";

/// How long an exit record may wait for a daemon before it is synced.
const MAX_UNSYNCED: Duration = Duration::from_secs(1);
/// A keeper exits after a run with more input, output and log than this, since it would otherwise
/// keep the memory that the run needed.
const MAX_BYTES_FOR_REUSE: u64 = 128 << 10;

static AVAILABLE: AtomicBool = AtomicBool::new(false);

/// Serves as a keeper and exits, if this process was started as one. Otherwise returns at once.
///
/// Call it first in `main`, before any thread, async runtime or argument parser.
pub fn keep_if_asked() {
    keep_if_asked_with(supervise::no_listeners);
}

/// Works as [`keep_if_asked`] does, and can also run commands that name a listener, which
/// `listeners` creates.
pub fn keep_if_asked_with(listeners: Listeners) {
    let mut arguments = std::env::args_os().skip(1);
    let served = match (arguments.next(), arguments.next()) {
        (Some(flag), Some(runs)) if flag == FLAG => Some(keep(runs.as_ref(), listeners)),
        (Some(flag), None) if flag == supervise::sandbox::INIT_FLAG => {
            Some(supervise::sandbox::serve_as_init())
        }
        _ => None,
    };
    if let Some(served) = served {
        std::process::exit(i32::from(served.is_err()));
    }
    AVAILABLE.store(true, Ordering::Relaxed);
}

pub(crate) fn is_available() -> bool {
    AVAILABLE.load(Ordering::Relaxed)
}

/// The state that a keeper process holds across all of its runs.
struct KeeperState {
    socket: SocketToDaemon,
    signals: Signals,
    lineage: Lineage,
    listeners: Listeners,
}

fn keep(runs: &Path, listeners: Listeners) -> io::Result<()> {
    let signals = linux::detach()?;
    let socket = SocketToDaemon::of_standard_input()?;
    let lineage = Lineage::of_this_keeper().inspect_err(|error| socket.answer(Err(error)))?;
    let keeper = KeeperState { socket, signals, lineage, listeners };
    let inherited_limits = linux::inherited_limits();
    let is_unchanged = || linux::inherited_limits() == inherited_limits;
    while let Some(orders) = keeper.next_orders()?
        && keeper.keep_run(&RunFolder::at(runs.join(&orders.key)), orders, is_unchanged)?
    {}
    Ok(())
}

impl KeeperState {
    /// Waits for the next run's orders, and drops any stop signal that was meant for the last run.
    /// None can be meant for the next, since only a run's state file leads to its keeper.
    fn next_orders(&self) -> io::Result<Option<Orders>> {
        if !self.signals.await_input(self.socket.as_fd(), Duration::MAX) {
            return Ok(None);
        }
        self.socket.orders().inspect_err(|error| self.socket.answer(Err(error)))
    }

    /// Supervises one run. Returns true if this keeper can take another afterwards.
    fn keep_run(
        &self,
        folder: &RunFolder,
        orders: Orders,
        is_unchanged: impl Fn() -> bool,
    ) -> io::Result<bool> {
        let Orders { mut job, tethered_until, .. } = orders;
        // After a long freeze the run may be over, and the folder that held its marker removed.
        if self.socket.has_news() {
            return Ok(false);
        }
        let marked = self.lineage.with_new_mark().and_then(|lineage| {
            job.set_variable(survivors::MARK_VARIABLE, lineage.mark());
            folder.mark_started(&Header::new(lineage, job.stop_grace))
        });
        let marked = marked.map_err(|error| folder.with_path(&error));
        let Some(state) = marked.inspect_err(|error| self.socket.answer(Err(error)))? else {
            self.socket.answer(Ok(Answer::AlreadyTaken));
            return Ok(false);
        };
        if self.socket.are_orders_withdrawn() {
            return Ok(false);
        }
        self.socket.answer(Ok(Answer::Marked));

        let inputs = job.command.stdin.iter().chain(&job.command.stdin_base64);
        let given: usize = inputs.map(String::len).sum();
        let mut recorder = Recorder::new(folder, state, &job);
        let tether = tethered_until.map(|until| Tether::new(self.socket.as_fd(), until));
        let stop_sources = StopSources { signals: &self.signals, tether };
        let exit =
            supervise::run(job, &folder.output(), stop_sources, self.listeners, &mut recorder);
        let output = exit.as_ref().and_then(|exit| exit.result.as_ref().ok()?.as_ref());
        let handled = given + output.map_or(0, |output| output.as_str().len());
        let is_lean = handled as u64 + recorder.logged() <= MAX_BYTES_FOR_REUSE;
        let finish = exit.and_then(|exit| recorder.record(exit, &self.signals));
        // A folder that was removed meanwhile would pass for that of a run which never started.
        if !folder.is_marked().unwrap_or(true) {
            let _ = folder.mark_written_off();
        }
        recorder.state.finish()?;
        self.socket.report(finish.unwrap_or(FinishReport::SeeFolder));
        // Done while the daemon syncs the result, so that the next run does not wait for it. The
        // run's working folder may be on a disk that someone wants to unmount.
        let is_as_new = is_lean && is_unchanged() && std::env::set_current_dir("/").is_ok();

        if tethered_until.is_none()
            && self.signals.await_input(self.socket.as_fd(), MAX_UNSYNCED)
            && self.socket.is_dismissed()
        {
            // A run with no record is searched for survivors, and this session would pass for its.
            return Ok(finish.is_some() && is_as_new && recorder.state.leave()?);
        }
        folder.sync(&recorder.state).map(|()| false)
    }
}
