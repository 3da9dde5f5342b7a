//! A keeper's signals, read from a descriptor. It has no handlers, and only KILL ends it.

use std::io;
use std::mem::{MaybeUninit, size_of};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Signal;

/// How many signals one look takes. Each kind is pending at most once, bar real-time ones.
const MAX_SIGNALS_A_READ: usize = 16;

/// How a daemon asks a keeper to stop its run.
pub(super) const STOP: Signal = Signal::USR1;

/// What has been asked since the last look.
#[derive(Clone, Copy, Default)]
pub(crate) struct Requests {
    pub(crate) stop: bool,
    /// TERM, which no daemon sends: the machine or the service is shutting down.
    pub(crate) abandon: bool,
}

pub(crate) struct Signals(OwnedFd);

impl Signals {
    pub(super) fn take_over() -> io::Result<Self> {
        let all = every_signal();
        // SAFETY: the set is valid, no handler is installed, and the process has one thread.
        // `signalfd` returns a new descriptor, which nothing else owns.
        unsafe {
            // Ignoring is inherited, and would have the kernel discard our children's statuses.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_SETMASK, &raw const all, std::ptr::null_mut());
            match libc::signalfd(-1, &raw const all, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => Err(io::Error::last_os_error()),
                descriptor => Ok(Self(OwnedFd::from_raw_fd(descriptor))),
            }
        }
    }

    /// Takes what is pending, without waiting.
    pub(crate) fn take(&self) -> Requests {
        const RECORD: usize = size_of::<libc::signalfd_siginfo>();
        let mut records = [0; RECORD * MAX_SIGNALS_A_READ];
        let length = rustix::io::read(&self.0, &mut records).unwrap_or(0);
        let came = |signal: Signal| {
            let number = signal.as_raw().to_ne_bytes();
            records[..length].chunks(RECORD).any(|record| record.starts_with(&number))
        };
        Requests { stop: came(STOP), abandon: came(Signal::TERM) }
    }

    /// Waits for any signal, the end of a child included, or for `limit` to pass.
    pub(crate) fn wait(&self, limit: Duration) -> Requests {
        let limit = Timespec::try_from(limit).ok();
        let _ = poll(&mut [PollFd::new(&self.0, PollFlags::IN)], limit.as_ref());
        self.take()
    }

    /// Waits until `input` can be read, and drops the signals that came before. False after a
    /// shutdown, or once `limit` has passed.
    pub(crate) fn await_input(&self, input: BorrowedFd<'_>, limit: Duration) -> bool {
        let began = Instant::now();
        while let Some(left) = limit.checked_sub(began.elapsed()) {
            let mut both = [PollFd::new(&input, PollFlags::IN), PollFd::new(self, PollFlags::IN)];
            let _ = poll(&mut both, Timespec::try_from(left).ok().as_ref());
            if self.take().abandon {
                break;
            }
            if !both[0].revents().is_empty() {
                return true;
            }
        }
        false
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub(crate) fn signal_name(number: i32) -> Option<&'static str> {
    macro_rules! names {
        ($($name:ident)*) => {
            match number {
                $(libc::$name => Some(stringify!($name)),)*
                _ => None,
            }
        };
    }
    names!(
        SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2
        SIGPIPE SIGALRM SIGTERM SIGXCPU SIGXFSZ SIGVTALRM SIGPROF SIGIO SIGPWR SIGSYS
    )
}

/// `sigfillset` leaves out the C library's own two, which `posix_spawn` then hands on as ignored.
pub(super) fn every_signal() -> libc::sigset_t {
    signal_set(u8::MAX)
}

pub(super) fn no_signal() -> libc::sigset_t {
    signal_set(0)
}

fn signal_set(fill: u8) -> libc::sigset_t {
    let mut set = MaybeUninit::<libc::sigset_t>::uninit();
    // SAFETY: a set is an array of bits, and every one is written.
    unsafe {
        set.as_mut_ptr().write_bytes(fill, 1);
        set.assume_init()
    }
}
