//! Starts a program with clean signals. The standard library can do that only by way of a full
//! `fork`, which costs a good part of a short run.

use std::ffi::{CStr, CString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::process::Pid;

use super::signals::{every_signal, no_signal};

const FLAGS: libc::c_short = (libc::POSIX_SPAWN_SETPGROUP
    | libc::POSIX_SPAWN_SETSIGDEF
    | libc::POSIX_SPAWN_SETSIGMASK) as libc::c_short;

/// The child leads a new process group, so its `kill 0` spares the keeper.
/// No descriptor in `stdio` may be one of the standard three.
pub(crate) fn spawn(
    program: &CStr,
    argv: &[CString],
    environment: &[CString],
    stdio: [BorrowedFd<'_>; 3],
) -> io::Result<Pid> {
    let (argv, environment) = (pointers(argv), pointers(environment));
    let (all, none) = (every_signal(), no_signal());
    let mut attributes = MaybeUninit::uninit();
    let mut actions = MaybeUninit::uninit();
    let (attributes, actions) = (attributes.as_mut_ptr(), actions.as_mut_ptr());
    let mut pid = 0;
    // SAFETY: both objects are initialised before use, never moved, and destroyed once. The lists
    // end in null, and their strings and the descriptors are borrowed for the whole call.
    unsafe {
        check(libc::posix_spawnattr_init(attributes))?;
        check(libc::posix_spawn_file_actions_init(actions))?;
        let spawned = (|| {
            check(libc::posix_spawnattr_setflags(attributes, FLAGS))?;
            check(libc::posix_spawnattr_setsigdefault(attributes, &raw const all))?;
            check(libc::posix_spawnattr_setsigmask(attributes, &raw const none))?;
            for (target, source) in (0..).zip(stdio) {
                check(libc::posix_spawn_file_actions_adddup2(actions, source.as_raw_fd(), target))?;
            }
            check(libc::posix_spawn(
                &raw mut pid,
                program.as_ptr(),
                actions,
                attributes,
                argv.as_ptr(),
                environment.as_ptr(),
            ))
        })();
        libc::posix_spawn_file_actions_destroy(actions);
        libc::posix_spawnattr_destroy(attributes);
        spawned?;
    }
    Pid::from_raw(pid).ok_or_else(|| io::Error::other("the child has no pid"))
}

fn pointers(strings: &[CString]) -> Vec<*mut libc::c_char> {
    let pointers = strings.iter().map(|string| string.as_ptr().cast_mut());
    pointers.chain([std::ptr::null_mut()]).collect()
}

fn check(status: libc::c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}
