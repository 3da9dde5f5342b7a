//! The process table, as `/proc` shows it.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Duration;

use procfs_core::FromRead;
use procfs_core::process::{Io, Stat};

use super::Identity;

/// Holds any of the one-record files that are read here.
const MAX_RECORD_BYTES: usize = 2048;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Process {
    pub(crate) identity: Identity,
    pub(crate) parent: i32,
    pub(crate) group: i32,
    pub(crate) session: i32,
    /// Nothing is left of it but its exit status.
    pub(crate) is_dead: bool,
    pub(crate) is_frozen: bool,
    pub(crate) is_named_as_a_keeper: bool,
    pub(crate) own_cpu: Duration,
    /// Used by the children that it has reaped, and by theirs.
    pub(crate) reaped_cpu: Duration,
}

impl Process {
    pub(crate) fn this() -> io::Result<Self> {
        Self::read(this_pid())?.ok_or_else(|| io::Error::other("/proc does not show this process"))
    }

    /// `None` if it is gone, or is another user's and hidden from us.
    pub(crate) fn read(pid: i32) -> io::Result<Option<Self>> {
        let bytes = match record(&format!("/proc/{pid}/stat")) {
            Ok(bytes) => bytes,
            Err(error) => {
                return match error.raw_os_error() {
                    Some(libc::ENOENT | libc::ESRCH | libc::EPERM | libc::EACCES) => Ok(None),
                    _ => Err(error),
                };
            }
        };
        let stat = Stat::from_read(bytes.as_slice()).map_err(io::Error::other)?;
        let time = |ticks: u64| {
            Duration::from_millis(
                ticks.saturating_mul(1000) / rustix::param::clock_ticks_per_second(),
            )
        };
        Ok(Some(Self {
            identity: Identity { pid, born: stat.starttime },
            parent: stat.ppid,
            group: stat.pgrp,
            session: stat.session,
            // A process whose first thread has ended shows as a zombie while the others run on.
            is_dead: matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1,
            is_frozen: matches!(stat.state, 'T' | 't'),
            is_named_as_a_keeper: stat.comm.as_bytes() == super::KEEPER_NAME.to_bytes(),
            own_cpu: time(stat.utime + stat.stime),
            reaped_cpu: time((stat.cutime + stat.cstime).unsigned_abs()),
        }))
    }

    pub(crate) fn is_this(&self) -> bool {
        self.identity.pid == this_pid()
    }
}

/// Every process whose pid is `wanted`. Not a snapshot: processes come and go meanwhile.
pub(crate) fn processes(wanted: impl Fn(i32) -> bool) -> io::Result<Vec<Process>> {
    let pids = numbered_entries("/proc")?.into_iter().filter(|&pid| wanted(pid));
    pids.filter_map(|pid| Process::read(pid).transpose()).collect()
}

/// Adds to `members` each process that `belongs` with them, until no more do.
pub(crate) fn add_members(
    members: &mut HashSet<i32>,
    processes: &[Process],
    belongs: impl Fn(&Process, &HashSet<i32>) -> bool,
) {
    let mut has_grown = true;
    while std::mem::take(&mut has_grown) {
        for process in processes {
            has_grown |= belongs(process, members) && members.insert(process.identity.pid);
        }
    }
}

/// This process's children, even those that `/proc` hides.
pub(crate) fn own_children() -> Vec<i32> {
    let listed = fs::read_to_string(format!("/proc/self/task/{}/children", this_pid()));
    listed
        .iter()
        .flat_map(|pids| pids.split_whitespace())
        .filter_map(|pid| pid.parse().ok())
        .collect()
}

/// The paths by which a process's open files can be opened again, each with the name that it had.
pub(crate) fn descriptors(pid: i32) -> impl Iterator<Item = (PathBuf, PathBuf)> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors.filter_map(|it| Some((it.path(), fs::read_link(it.path()).ok()?)))
}

/// The pid that was given out last. Pids ascend, and then wrap round.
pub(crate) fn newest_pid() -> Option<i32> {
    let line = String::from_utf8(record("/proc/loadavg").ok()?).ok()?;
    line.split_whitespace().next_back()?.parse().ok()
}

/// A number for the process's session that, unlike the session's id, is never reused. It is that of
/// the scheduler's autogroup, which `setsid` makes and `fork` hands on. Not every kernel has them.
pub(crate) fn session_serial(pid: i32) -> Option<u64> {
    let line = String::from_utf8(record(&format!("/proc/{pid}/autogroup")).ok()?).ok()?;
    line.strip_prefix("/autogroup-")?.split(' ').next()?.parse().ok()
}

/// The name of a process's program, as `ps` shows it.
pub(crate) fn name(pid: i32) -> Option<String> {
    let name = record(&format!("/proc/{pid}/comm")).ok()?;
    Some(String::from_utf8_lossy(name.trim_ascii_end()).into_owned())
}

/// True if a thread of the process waits in a read of the pipe with this inode.
pub(crate) fn is_blocked_reading(pid: i32, pipe: u64) -> bool {
    let reads_it = |thread: i32| {
        let call =
            String::from_utf8(record(&format!("/proc/{pid}/task/{thread}/syscall")).ok()?).ok()?;
        let mut words = call.split(' ');
        let number: libc::c_long = words.next()?.parse().ok()?;
        let descriptor = u32::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()?;
        let file = fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).ok()?;
        let is_a_read = [libc::SYS_read, libc::SYS_readv, libc::SYS_splice].contains(&number);
        Some(is_a_read && file.as_os_str() == &*format!("pipe:[{pipe}]"))
    };
    let threads = numbered_entries(&format!("/proc/{pid}/task")).unwrap_or_default();
    threads.into_iter().any(|thread| reads_it(thread) == Some(true))
}

/// Whether the process was started with this in its environment.
pub(crate) fn has_variable(pid: i32, name: &str, value: &str) -> bool {
    let wanted = format!("{name}={value}");
    fs::read(format!("/proc/{pid}/environ"))
        .is_ok_and(|all| all.split(|&byte| byte == 0).any(|variable| variable == wanted.as_bytes()))
}

/// Bytes that a process and the children that it has reaped have moved.
#[derive(Default)]
pub(crate) struct Traffic {
    /// Read from anywhere, the page cache included.
    pub(crate) read: u64,
    /// Written to anywhere, or fetched from a disk.
    pub(crate) transferred: u64,
}

pub(crate) fn traffic(pid: i32) -> Traffic {
    let io = record(&format!("/proc/{pid}/io"))
        .ok()
        .and_then(|bytes| Io::from_read(bytes.as_slice()).ok());
    io.map_or_else(Traffic::default, |io| Traffic {
        read: io.rchar,
        transferred: io.wchar + io.read_bytes,
    })
}

pub(super) fn numbered_entries(folder: &str) -> io::Result<Vec<i32>> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(folder)? {
        numbers.extend(entry?.file_name().to_str().and_then(|name| name.parse::<i32>().ok()));
    }
    Ok(numbers)
}

/// One read, where `fs::read` would make six: these files give no size.
fn record(path: &str) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; MAX_RECORD_BYTES];
    let length = File::open(path)?.read(&mut bytes)?;
    bytes.truncate(length);
    Ok(bytes)
}

fn this_pid() -> i32 {
    rustix::process::getpid().as_raw_pid()
}
