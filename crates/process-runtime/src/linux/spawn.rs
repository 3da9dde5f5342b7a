//! Starts a program with clean signals. The standard library can do that only by way of a full
//! `fork`, which costs a good part of a short run.

use std::ffi::{CStr, CString};
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::process::Pid;

use super::ProcessLimits;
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
    limits: Option<&ProcessLimits>,
) -> io::Result<Pid> {
    let (argv, environment) = (pointers(argv), pointers(environment));
    if let Some(limits) = limits {
        return fork_under(limits, program, &argv, &environment, stdio);
    }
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

/// `posix_spawn` cannot set limits, and a keeper that took them on could not shed them again.
fn fork_under(
    limits: &ProcessLimits,
    program: &CStr,
    argv: &[*mut libc::c_char],
    environment: &[*mut libc::c_char],
    stdio: [BorrowedFd<'_>; 3],
) -> io::Result<Pid> {
    // The child's end is closed by a successful `execve`, and otherwise carries its error.
    let (mut errors, childs_end) = io::pipe()?;
    let none = no_signal();
    // SAFETY: a keeper has one thread. The child makes only system calls, on memory that is valid
    // for the whole call, and never returns.
    let pid = unsafe {
        let pid = libc::fork();
        if pid == 0 {
            libc::setpgid(0, 0);
            for (target, source) in (0..).zip(stdio) {
                libc::dup2(source.as_raw_fd(), target);
            }
            for signal in 1..=libc::SIGRTMAX() {
                libc::signal(signal, libc::SIG_DFL);
            }
            libc::sigprocmask(libc::SIG_SETMASK, &raw const none, std::ptr::null_mut());
            limits.apply();
            libc::execve(program.as_ptr(), argv.as_ptr().cast(), environment.as_ptr().cast());
            let errno = io::Error::last_os_error().raw_os_error().unwrap_or(libc::EINVAL);
            let _ = rustix::io::write(&childs_end, &errno.to_ne_bytes());
            libc::_exit(127);
        }
        pid
    };
    let child = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?;
    drop(childs_end);
    let mut errno = [0; 4];
    if errors.read_exact(&mut errno).is_err() {
        return Ok(child);
    }
    let _ = rustix::process::waitpid(Some(child), rustix::process::WaitOptions::empty());
    Err(io::Error::from_raw_os_error(i32::from_ne_bytes(errno)))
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
