//! What ties a run on a cluster's node to the process that reports for it.
//!
//! The daemon may retry the run once that process is dead, or once its lease is over. By then the
//! tree must be dead too. The keeper sees to both itself, since that process may be frozen.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

use crate::linux;

/// A wait does not count time in suspend, and a lease does.
const MAX_NAP: Duration = Duration::from_secs(1);

pub(crate) struct Tether<'a> {
    socket: BorrowedFd<'a>,
    /// The end of the lease, as time since boot. `None` once the tether has broken, which is final.
    until: Option<Duration>,
}

impl<'a> Tether<'a> {
    pub(crate) fn new(socket: BorrowedFd<'a>, until: Duration) -> Self {
        Self { socket, until: Some(until) }
    }

    /// What is sent on the socket to move the end of the lease.
    pub(crate) fn renewal(until: Duration) -> [u8; 8] {
        u64::try_from(until.as_millis()).unwrap_or(u64::MAX).to_le_bytes()
    }

    pub(super) fn is_broken(&mut self) -> bool {
        let mut renewal = [0; 8];
        while self.until.is_some() {
            self.until = match recv(self.socket, &mut renewal, RecvFlags::DONTWAIT) {
                Ok((8, _)) => Some(Duration::from_millis(u64::from_le_bytes(renewal))),
                Err(Errno::AGAIN) => break,
                _ => None,
            };
        }
        self.until = self.until.filter(|until| *until > linux::since_boot());
        self.until.is_none()
    }

    /// How long it may go without a look.
    pub(super) fn max_wait(&self) -> Option<Duration> {
        Some(self.until?.saturating_sub(linux::since_boot()).min(MAX_NAP))
    }

    pub(super) fn interest(&self) -> Option<PollFd<'a>> {
        self.until.map(|_| PollFd::from_borrowed_fd(self.socket, PollFlags::IN))
    }
}
