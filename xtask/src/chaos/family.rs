//! The processes that descend from this one, which are the only ones that a storm may signal.
//!
//! This process is a subreaper, so orphans stay in its family. A signal goes through a pidfd that
//! was opened before the descent was proved, so a reused pid never leads to a stranger.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Child;

use procfs::process::{FDTarget, Process, Stat, all_processes};
use rustix::io::Errno;
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitOptions};

use crate::Result;

/// While it lasts, orphans are ours. Dropping it kills whatever is left of the family.
pub(super) struct Family(());

/// A process that was proved to be of the family.
pub(super) struct Member {
    pub(super) arguments: Vec<String>,
    pid: i32,
    pidfd: OwnedFd,
}

impl Family {
    pub(super) fn new() -> Result<Self> {
        process::set_child_subreaper(Some(process::getpid()))?;
        Ok(Self(()))
    }

    /// The living children of this process, its own and adopted.
    pub(super) fn children(&self) -> Result<Vec<Member>> {
        members_below(&[own_pid()])
    }

    /// The keepers of this daemon and of dead ones, each with the id of its run.
    ///
    /// The daemon must not have been waited for, since only that keeps its pid from being reused.
    pub(super) fn keepers(&self, daemon: Option<&Child>) -> Result<Vec<(u64, Member)>> {
        let parents: Vec<_> = daemon.map(pid_of).into_iter().chain([own_pid()]).collect();
        let with_run = |member: Member| Some((member.kept_run()?, member));
        Ok(members_below(&parents)?.into_iter().filter_map(with_run).collect())
    }

    /// The git commands that this daemon, which has not been waited for, is running.
    pub(super) fn gits(&self, daemon: &Child) -> Result<Vec<Member>> {
        let mut children = members_below(&[pid_of(daemon)])?;
        children.retain(|child| child.arguments.first().is_some_and(|name| name == "git"));
        Ok(children)
    }

    /// Clears away dead orphans, and leaves these children to their owners.
    pub(super) fn reap<'a>(&self, owned: impl Iterator<Item = &'a Child>) -> Result {
        let owned: Vec<_> = owned.map(pid_of).collect();
        for stat in children_of(&[own_pid()])?.filter(|stat| !owned.contains(&stat.pid)) {
            process::waitpid(Pid::from_raw(stat.pid), WaitOptions::NOHANG)?;
        }
        Ok(())
    }
}

impl Drop for Family {
    /// Kills one generation at a time, since the children of each dead process become ours.
    fn drop(&mut self) {
        while let Ok(children) = self.children()
            && children.iter().all(|child| child.signal(Signal::KILL).is_ok())
            && process::wait(WaitOptions::empty()).is_ok()
        {}
    }
}

impl Member {
    /// A child that has not been waited for.
    pub(super) fn of(child: &Child) -> Result<Self> {
        let pidfd = process::pidfd_open(Pid::from_child(child), PidfdFlags::empty())?;
        Ok(Self { arguments: Vec::new(), pid: pid_of(child), pidfd })
    }

    /// Whether it was still there.
    pub(super) fn signal(&self, signal: Signal) -> Result<bool> {
        match process::pidfd_send_signal(&self.pidfd, signal) {
            Err(Errno::SRCH) => Ok(false),
            sent => Ok(sent.map(|()| true)?),
        }
    }

    /// A keeper at work has a file open in its run's folder, whose name begins with the run's id.
    pub(super) fn kept_run(&self) -> Option<u64> {
        let [name, .., runs] = self.arguments.as_slice() else { return None };
        let files = Process::new(self.pid).ok().filter(|_| name == "dogwatch-keeper")?.fd().ok()?;
        files.flatten().find_map(|file| {
            let FDTarget::Path(path) = file.target else { return None };
            let folder = path.parent().filter(|folder| folder.parent() == Some(Path::new(runs)))?;
            folder.file_name()?.to_str()?.split_once('-')?.0.parse().ok()
        })
    }
}

fn members_below(parents: &[i32]) -> Result<Vec<Member>> {
    let pin = |seen: Stat| {
        let pidfd = process::pidfd_open(Pid::from_raw(seen.pid)?, PidfdFlags::empty()).ok()?;
        // If the pidfd's process still lives when it is signalled, this read was of that process.
        let process = Process::new(seen.pid).ok()?;
        process.stat().ok().filter(|stat| parents.contains(&stat.ppid) && stat.state != 'Z')?;
        Some(Member { arguments: process.cmdline().ok()?, pid: seen.pid, pidfd })
    };
    Ok(children_of(parents)?.filter_map(pin).collect())
}

fn children_of(parents: &[i32]) -> Result<impl Iterator<Item = Stat> + use<>> {
    let parents = parents.to_vec();
    let stats = all_processes()?.filter_map(|process| process.ok()?.stat().ok());
    Ok(stats.filter(move |stat| parents.contains(&stat.ppid)))
}

fn own_pid() -> i32 {
    std::process::id().cast_signed()
}

fn pid_of(child: &Child) -> i32 {
    child.id().cast_signed()
}
