//! All that only Linux has, and all of the crate's `unsafe`.
#![allow(unsafe_code, reason = "process control that no safe wrapper offers")]

mod handle;
mod limits;
pub(crate) mod locks;
pub(crate) mod memory;
mod passing;
mod signals;
mod spawn;
mod table;

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub(crate) use handle::{Handle, Identity};
pub use limits::ProcessLimits;
pub use memory::machine_memory;
pub(crate) use passing::{receive_descriptors, send_descriptors};
pub(crate) use signals::{Requests, Signals, signal_name};
pub(crate) use spawn::spawn;
pub(crate) use table::{
    Process, add_members, descriptors, has_variable, is_blocked_reading, name, newest_pid,
    own_children, processes, session_serial, traffic,
};

/// The running program, even after its file was replaced or removed.
pub(crate) const THIS_PROGRAM: &str = "/proc/self/exe";

/// Not "dogwatch": `pkill dogwatch` is meant for the daemon, and must leave runs going.
const KEEPER_NAME: &std::ffi::CStr = c"run-keeper";

pub(crate) fn boot_id() -> io::Result<String> {
    Ok(std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
}

/// A clock that goes on through a suspend, and that all processes share.
pub(crate) fn since_boot() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    Duration::try_from(time).unwrap_or_default()
}

pub(crate) fn random() -> io::Result<u128> {
    let mut bytes = [0; 16];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(u128::from_ne_bytes(bytes))
}

/// The limits and priorities that this process passes to its children, and that a child can change.
pub(crate) fn inherited_limits() -> impl PartialEq {
    use rustix::process::Resource::{Locks, Msgqueue, Nice, Rss, Rtprio, Rttime, Sigpending};
    let rarer = [Locks, Msgqueue, Nice, Rss, Rtprio, Rttime, Sigpending];
    let autogroup = std::fs::read("/proc/self/autogroup").ok();
    (ProcessLimits::of(0).ok(), rarer.map(rustix::process::getrlimit), autogroup)
}

/// The CPU time that a process has had, to the nanosecond, unless it is gone.
pub(crate) fn cpu_clock(pid: i32) -> Option<Duration> {
    let mut clock = 0;
    let mut time = MaybeUninit::<libc::timespec>::uninit();
    // SAFETY: both pointers are to our own variables, and `time` is read only once it is written.
    let time = unsafe {
        if libc::clock_getcpuclockid(pid, &raw mut clock) != 0
            || libc::clock_gettime(clock, time.as_mut_ptr()) != 0
        {
            return None;
        }
        time.assume_init()
    };
    Some(Duration::new(time.tv_sec.try_into().ok()?, time.tv_nsec.try_into().ok()?))
}

/// A child that has ended. What it used includes the children that it had reaped.
pub(crate) struct Reaped {
    pub(crate) pid: i32,
    pub(crate) status: ExitStatus,
    pub(crate) cpu: Duration,
    /// The most bytes that any one of them had in memory.
    pub(crate) largest_size: u64,
}

/// Reaps any child that has ended, without waiting. It fails if there is no child at all.
pub(crate) fn reap() -> io::Result<Option<Reaped>> {
    let (mut status, mut usage) = (0, MaybeUninit::<libc::rusage>::zeroed());
    // SAFETY: both pointers are to our own variables, and zeros are a valid `rusage`.
    let (pid, usage) = unsafe {
        (libc::wait4(-1, &raw mut status, libc::WNOHANG, usage.as_mut_ptr()), usage.assume_init())
    };
    if pid < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok((pid > 0).then(|| Reaped {
        pid,
        status: ExitStatus::from_raw(status),
        cpu: cpu_of(&usage),
        largest_size: u64::try_from(usage.ru_maxrss).unwrap_or(0) << 10,
    }))
}

/// The CPU time of all the children that this process has reaped.
pub(crate) fn reaped_cpu() -> Duration {
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: the pointer is to our own variable, and zeros are a valid `rusage`.
    cpu_of(&unsafe {
        libc::getrusage(libc::RUSAGE_CHILDREN, usage.as_mut_ptr());
        usage.assume_init()
    })
}

fn cpu_of(usage: &libc::rusage) -> Duration {
    let time = |it: libc::timeval| {
        Duration::from_secs(it.tv_sec.try_into().unwrap_or(0))
            + Duration::from_micros(it.tv_usec.try_into().unwrap_or(0))
    };
    time(usage.ru_utime) + time(usage.ru_stime)
}

/// Waits for the process of a pidfd to end.
async fn readable(descriptor: OwnedFd) -> io::Result<()> {
    // SAFETY: the descriptor is owned, so it stays open and the same while it is registered.
    let registered = unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?;
    registered.readable().await.map(drop)
}

/// Makes this process a keeper: in its own session, holding nothing of its parent's, and the heir
/// of every orphan below it. To be called before it has opened anything or started a thread.
pub(crate) fn detach() -> io::Result<Signals> {
    rustix::process::setsid()?;
    close_inherited_descriptors()?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    rustix::thread::set_name(KEEPER_NAME)?;
    Signals::take_over()
}

fn close_inherited_descriptors() -> io::Result<()> {
    const FIRST: libc::c_int = 3;
    // SAFETY: nothing in this process owns a descriptor past the standard three yet.
    if unsafe { libc::syscall(libc::SYS_close_range, FIRST, libc::c_uint::MAX, 0) } == 0 {
        return Ok(());
    }
    // Kernels before 5.9.
    for descriptor in table::numbered_entries("/proc/self/fd")? {
        if descriptor >= FIRST {
            // SAFETY: as above. The listing's own descriptor is closed already, which is harmless.
            unsafe { libc::close(descriptor) };
        }
    }
    Ok(())
}
