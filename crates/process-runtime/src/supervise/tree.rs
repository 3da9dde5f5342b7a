//! The processes below this one. As it is a subreaper, none can leave, whatever its session.

use std::collections::HashSet;

use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process, kill_process_group, wait,
};

use crate::linux::{self, Process};

/// How many orphans are reaped before signals and output get a turn.
const MAX_REAPS_A_TURN: usize = 4096;

pub(super) struct Tree {
    /// `None` once it is reaped. Until then its pid cannot be reused.
    leader: Option<Pid>,
    status: Option<WaitStatus>,
    outlivers: Vec<WaitStatus>,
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
    pub(super) fn new(leader: Pid) -> Self {
        Self { leader: Some(leader), status: None, outlivers: Vec::new(), told: None }
    }

    /// The leader's, once it has ended.
    pub(super) fn status(&self) -> Option<WaitStatus> {
        self.status
    }

    /// Having no child proves that the tree is dead, so the usual run ends without a look at /proc.
    pub(super) fn reap(&mut self) -> Remaining {
        for _ in 0..MAX_REAPS_A_TURN {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if Some(pid) == self.leader => {
                    self.leader = None;
                    self.status = Some(status);
                }
                Ok(Some((_, status))) => self.outlivers.extend(self.status.map(|_| status)),
                Err(Errno::CHILD) => return Remaining::Nothing,
                Ok(None) | Err(_) => return Remaining::Running,
            }
        }
        Remaining::MoreToReap
    }

    /// Takes the statuses of the processes that have been reaped since the leader, or the last call.
    pub(super) fn take_outlivers(&mut self) -> Vec<WaitStatus> {
        std::mem::take(&mut self.outlivers)
    }

    /// Once the leader has gone, sends TERM to what was forked too late for the first one. Not
    /// sooner, since those may be the commands of the leader's trap.
    pub(super) fn tell_latecomers(&mut self) {
        let Some(told) = self.told.take_if(|_| self.leader.is_none()) else { return };
        let members = descendants(linux::processes(|_| true).unwrap_or_default());
        let is_orphan = |member: &&Process| member.parent == getpid().as_raw_pid();
        for late in members.iter().filter(is_orphan).filter(|it| !told.contains(&it.identity.pid)) {
            let _ = late.identity.signal(Signal::TERM);
        }
    }

    /// One sweep. It misses what is forked meanwhile, so a kill is repeated until nothing is left.
    pub(super) fn signal_all(&mut self, signal: Signal) {
        let this = getpid().as_raw_pid();
        let members = descendants(linux::processes(|_| true).unwrap_or_default());
        self.told = self.leader.map(|_| members.iter().map(|it| it.identity.pid).collect());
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

/// Those of `processes` that descend from this one by way of the others.
pub(super) fn descendants(mut processes: Vec<Process>) -> Vec<Process> {
    let mut members = HashSet::from([getpid().as_raw_pid()]);
    linux::add_members(&mut members, &processes, |process, members| {
        members.contains(&process.parent)
    });
    processes.retain(|process| members.contains(&process.parent));
    processes
}
