//! Byte-range locks. Unlike `flock`, they are not passed on by `fork`, can be tested without being
//! taken, and name their holder.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

pub(crate) fn take(file: &File, bytes: Range<u8>) -> io::Result<()> {
    control(file, libc::F_SETLK, libc::F_WRLCK, bytes).map(drop)
}

pub(crate) fn release(file: &File, bytes: Range<u8>) -> io::Result<()> {
    control(file, libc::F_SETLK, libc::F_UNLCK, bytes).map(drop)
}

/// The holder's pid, which is 0 for one in a pid namespace that we cannot see into.
pub(crate) fn holder(file: &File, bytes: Range<u8>) -> io::Result<Option<i32>> {
    let lock = control(file, libc::F_GETLK, libc::F_RDLCK, bytes)?;
    Ok((libc::c_int::from(lock.l_type) != libc::F_UNLCK).then_some(lock.l_pid))
}

fn control(
    file: &File,
    command: libc::c_int,
    kind: libc::c_int,
    bytes: Range<u8>,
) -> io::Result<libc::flock> {
    // SAFETY: `flock` is plain integers. Zero also means that offsets count from the file's start.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = kind as libc::c_short;
    lock.l_start = bytes.start.into();
    lock.l_len = (bytes.end - bytes.start).into();
    // SAFETY: the descriptor is open, and both commands take a pointer to one `flock`.
    if unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } == -1 {
        return Err(io::Error::last_os_error());
    }
    Ok(lock)
}
