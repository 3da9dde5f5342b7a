//! Signals processes through pidfds, so that no signal reaches another process that has reused a
//! pid.

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};

use super::{Process, signals};

/// Names one process within one boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) pid: i32,
    /// Clock ticks from the boot to its start.
    pub(crate) born: u64,
}

impl Identity {
    pub(crate) fn freeze(self) -> io::Result<()> {
        self.signal(Signal::STOP)
    }

    pub(crate) fn kill(self) -> io::Result<()> {
        self.signal(Signal::KILL)
    }

    pub(crate) fn signal(self, signal: Signal) -> io::Result<()> {
        self.pin()?.map_or(Ok(()), |handle| handle.send(signal))
    }

    pub(crate) async fn ended(self) -> io::Result<()> {
        if let Some(handle) = self.pin()? {
            handle.ended().await?;
        }
        Ok(())
    }

    /// The handle is opened first and the start time checked after, so both are of one process.
    fn pin(self) -> io::Result<Option<Handle>> {
        let handle = Handle::open(self.pid)?;
        let is_same = Process::read(self.pid)?.is_some_and(|process| process.identity == self);
        Ok(handle.filter(|_| is_same))
    }
}

/// Stays with one process, whatever becomes of its pid.
pub(crate) struct Handle {
    pid: i32,
    pidfd: OwnedFd,
}

impl Handle {
    pub(crate) fn open(pid: i32) -> io::Result<Option<Self>> {
        let Some(visible) = Pid::from_raw(pid.max(0)) else {
            return Err(io::Error::other("its keeper is in another pid namespace"));
        };
        match pidfd_open(visible, PidfdFlags::empty()) {
            Ok(pidfd) => Ok(Some(Self { pid, pidfd })),
            // The last two: it is being reaped, or the pid now names a thread.
            Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Asks a keeper to stop its run, and wakes it in case it is frozen.
    pub(crate) fn ask_to_stop(&self) -> io::Result<()> {
        self.send(signals::STOP)?;
        self.send(Signal::CONT)
    }

    /// Tells a keeper that its machine is shutting down.
    pub(crate) fn ask_to_abandon(&self) -> io::Result<()> {
        self.send(Signal::TERM)
    }

    pub(crate) fn kill(&self) -> io::Result<()> {
        self.send(Signal::KILL)
    }

    pub(crate) async fn ended(self) -> io::Result<()> {
        super::readable(self.pidfd).await
    }

    pub(crate) fn is_frozen(&self) -> bool {
        matches!(Process::read(self.pid), Ok(Some(process)) if process.is_frozen)
    }

    fn send(&self, signal: Signal) -> io::Result<()> {
        match pidfd_send_signal(&self.pidfd, signal) {
            Ok(()) | Err(Errno::SRCH) => Ok(()),
            Err(errno) => {
                Err(io::Error::other(format!("cannot signal process {}: {errno}", self.pid)))
            }
        }
    }
}
