//! The processes below this one. As it is a subreaper, none can leave, whatever its session.

use std::collections::HashSet;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::event::PollFd;
use rustix::process::{Pid, Signal, getpid, kill_process, kill_process_group};

use super::sandbox::Init;
use crate::linux::{self, Process};

/// How many orphans are reaped before signals and output get a turn.
const MAX_REAPS_A_TURN: usize = 4096;

pub(super) struct Tree {
    /// The process that was started: the leader, or bubblewrap.
    first: i32,
    /// In a sandbox the leader and the orphans are its init's children, and this tells of their ends.
    init: Option<Init>,
    status: Option<ExitStatus>,
    outlivers: Vec<ExitStatus>,
    /// The CPU time of the processes that have ended.
    pub(super) cpu: Duration,
    /// The most bytes that any one of those had in memory.
    pub(super) largest_size: u64,
    /// The processes that were sent TERM while the leader lived.
    told: Option<HashSet<i32>>,
}

/// What reaping has left.
#[derive(PartialEq, Eq)]
pub(super) enum Remaining {
    Nothing,
    Running,
    MoreToReap,
}

impl Tree {
    pub(super) fn new(first: Pid, init: Option<Init>) -> Self {
        let (first, outlivers) = (first.as_raw_pid(), Vec::new());
        Self {
            first,
            init,
            status: None,
            outlivers,
            cpu: Duration::ZERO,
            largest_size: 0,
            told: None,
        }
    }

    /// The leader's, once it has ended.
    pub(super) fn status(&self) -> Option<ExitStatus> {
        self.status
    }

    /// Bubblewrap's pid, if the tree is in a sandbox. It and its child are no part of the work.
    pub(super) fn bubblewrap(&self) -> Option<i32> {
        self.init.as_ref().map(|_| self.first)
    }

    pub(super) fn interest(&self) -> Option<PollFd<'_>> {
        self.init.as_ref()?.interest()
    }

    /// Reaps the children that have ended. Having no child proves that the tree is dead, so the
    /// usual run ends without a look at /proc.
    pub(super) fn reap(&mut self) -> Remaining {
        for _ in 0..MAX_REAPS_A_TURN {
            let reaped = linux::reap();
            // After the reaping, so that all which the init has said comes before its own end.
            while let Some(status) = self.init.as_mut().and_then(Init::next_end) {
                self.note_end(status);
            }
            let child = match reaped {
                Ok(Some(child)) => child,
                Err(error) if error.raw_os_error() == Some(libc::ECHILD) => {
                    return Remaining::Nothing;
                }
                Ok(None) | Err(_) => return Remaining::Running,
            };
            self.cpu += child.cpu;
            self.largest_size = self.largest_size.max(child.largest_size);
            match (&self.init, self.status) {
                (_, None) if child.pid != self.first => {}
                (None, _) => self.note_end(child.status),
                // Only a kill ends a sandbox before its leader, and that kills all inside.
                (Some(_), None) => self.note_end(ExitStatusExt::from_raw(libc::SIGKILL)),
                (Some(_), Some(_)) => {}
            }
        }
        Remaining::MoreToReap
    }

    /// Records an exit status. The first one is the leader's.
    fn note_end(&mut self, status: ExitStatus) {
        match self.status {
            None => self.status = Some(status),
            Some(_) => self.outlivers.push(status),
        }
    }

    /// Takes the statuses of the processes that have been reaped since the leader, or the last call.
    pub(super) fn take_outlivers(&mut self) -> Vec<ExitStatus> {
        std::mem::take(&mut self.outlivers)
    }

    /// Once the leader has gone, sends TERM to what was forked too late for the first one. Not
    /// sooner, since those may be the commands of the leader's trap.
    pub(super) fn tell_latecomers(&mut self) {
        let Some(told) = self.told.take_if(|_| self.status.is_some()) else { return };
        let members = all_descendants();
        let init = members.iter().find(|member| Some(member.parent) == self.bubblewrap());
        let heir = init.map_or(getpid().as_raw_pid(), |init| init.identity.pid);
        let is_orphan = |member: &&Process| member.parent == heir;
        for late in members.iter().filter(is_orphan).filter(|it| !told.contains(&it.identity.pid)) {
            let _ = late.identity.signal(Signal::TERM);
        }
    }

    /// One sweep. It misses what is forked meanwhile, so a kill is repeated until nothing is left.
    pub(super) fn signal_all(&mut self, signal: Signal) {
        let this = getpid().as_raw_pid();
        let members = all_descendants();
        self.told =
            self.status.is_none().then(|| members.iter().map(|it| it.identity.pid).collect());
        // A group dies at one stroke, which catches a process that forks and exits faster than we
        // look. An unreaped child keeps its group's id from being reused.
        let groups: HashSet<i32> = members
            .iter()
            .filter(|member| member.parent == this && member.group != this && member.group > 1)
            .map(|child| child.group)
            .collect();
        for group in groups.iter().copied().filter_map(Pid::from_raw) {
            let _ = kill_process_group(group, signal);
        }
        // Under `hidepid`, a process such as `ssh-agent` is hidden even from its own user. An
        // unreaped child's pid is not reused, and its own children become ours when it dies.
        let hidden = linux::own_children()
            .into_iter()
            .filter(|pid| members.iter().all(|it| it.identity.pid != *pid));
        for child in hidden.filter_map(Pid::from_raw) {
            let _ = kill_process(child, signal);
        }
        for member in members.iter().filter(|member| !member.is_dead) {
            // Many programs take a second TERM as an order to give up their cleaning.
            if signal == Signal::KILL || !groups.contains(&member.group) {
                let _ = member.identity.signal(signal);
            }
            if member.is_frozen && signal != Signal::KILL {
                let _ = member.identity.signal(Signal::CONT);
            }
        }
    }
}

/// Scans `/proc` for every process below this one. Returns none if `/proc` cannot be read.
pub(super) fn all_descendants() -> Vec<Process> {
    descendants(linux::processes(|_| true).unwrap_or_default())
}

/// Those of `processes` that descend from this one by way of the others.
pub(super) fn descendants(mut processes: Vec<Process>) -> Vec<Process> {
    let mut members = HashSet::from([getpid().as_raw_pid()]);
    linux::add_members(&mut members, &processes, |process, members| {
        members.contains(&process.parent)
    });
    processes.retain(|process| members.contains(&process.parent));
    processes
}
