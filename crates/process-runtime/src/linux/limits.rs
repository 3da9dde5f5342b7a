//! The priorities, CPUs and resource limits that a process passes to its children.

use std::io;
use std::sync::LazyLock;

use rustix::process::{Pid, Resource, Rlimit, getpriority_process, setpriority_process, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::{Deserialize, Serialize};

/// The limits that `ulimit` is used for, with its flag for each. Stored environments hold them in
/// this order.
const RESOURCES: [(Resource, &str); 9] = [
    (Resource::As, "-v"),
    (Resource::Core, "-c"),
    (Resource::Cpu, "-t"),
    (Resource::Data, "-d"),
    (Resource::Fsize, "-f"),
    (Resource::Memlock, "-l"),
    (Resource::Nofile, "-n"),
    (Resource::Nproc, "-u"),
    (Resource::Stack, "-s"),
];
const IO_PRIORITY_OF_A_PROCESS: libc::c_int = 1;

/// Read once, since it takes a file.
static MACHINES_CPUS: LazyLock<libc::c_long> = LazyLock::new(|| {
    // SAFETY: the call takes only a number.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) }
});

/// What `nice`, `ionice`, `taskset` and `ulimit` set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessLimits {
    nice: i32,
    io: i64,
    /// Empty for every CPU that the machine has, now or later.
    cpus: Vec<usize>,
    /// The soft and hard limit of each resource. `None` is no limit.
    limits: Vec<(Option<u64>, Option<u64>)>,
}

impl ProcessLimits {
    /// Reads those of a process, or of this one for 0.
    pub fn of(pid: i32) -> io::Result<Self> {
        let allowed = sched_getaffinity(Pid::from_raw(pid))?;
        // SAFETY: the call takes only numbers.
        let io = unsafe { libc::syscall(libc::SYS_ioprio_get, IO_PRIORITY_OF_A_PROCESS, pid) };
        let is_pinned = i64::from(allowed.count()) < *MACHINES_CPUS;
        let cpus = (0..CpuSet::MAX_CPU).filter(|cpu| is_pinned && allowed.is_set(*cpu));
        Ok(Self {
            nice: getpriority_process(Pid::from_raw(pid))?,
            io: io.max(0),
            cpus: cpus.collect(),
            limits: RESOURCES
                .iter()
                .map(|(resource, _)| limit_of(pid, *resource))
                .collect::<Result<_, _>>()?,
        })
    }

    /// Those that this process had when it first asked. A keeper whose own change takes no more runs.
    pub(crate) fn at_start() -> &'static Self {
        static OWN: LazyLock<ProcessLimits> =
            LazyLock::new(|| ProcessLimits::of(0).unwrap_or_default());
        &OWN
    }

    /// Names a setting of these that a process with the `other`s cannot give its children.
    pub fn beyond(&self, other: &Self) -> Option<String> {
        let both = RESOURCES.iter().zip(self.limits.iter().zip(&other.limits));
        let mut too_high = both.filter(|(_, ((soft, _), (_, hard)))| exceeds(*soft, *hard));
        let flag = too_high.next().map(|((_, flag), _)| format!("`ulimit {flag}`"));
        (self.nice < other.nice).then(|| format!("niceness of {}", other.nice)).or(flag)
    }

    /// True if a process with these can give its children all that one with the `other`s can.
    pub fn covers(&self, other: &Self) -> bool {
        let mut both = self.limits.iter().zip(&other.limits);
        self.nice <= other.nice && both.all(|((_, own), (_, theirs))| !exceeds(*theirs, *own))
    }

    /// Sheds what this process has inherited and can shed. To be called before it starts a thread.
    pub fn loosen() {
        let Ok(own) = Self::of(0) else { return };
        let limits =
            RESOURCES.iter().zip(own.limits).map(|((resource, _), (soft, hard))| match resource {
                // Programs go by these, and a higher one is not simply better.
                Resource::Core | Resource::Stack | Resource::Nofile => (soft, hard),
                _ => (hard, hard),
            });
        Self { nice: own.nice.min(0), limits: limits.collect(), ..Self::default() }.apply();
    }

    /// Takes them on, as far as this process may. It allocates nothing, so it can follow a `fork`.
    pub(super) fn apply(&self) {
        let mut cpus = CpuSet::new();
        (0..CpuSet::MAX_CPU)
            .filter(|cpu| self.cpus.is_empty() || self.cpus.contains(cpu))
            .for_each(|cpu| cpus.set(cpu));
        let _ = sched_setaffinity(None, &cpus);
        let _ = setpriority_process(None, self.nice);
        // SAFETY: the call takes only numbers.
        unsafe { libc::syscall(libc::SYS_ioprio_set, IO_PRIORITY_OF_A_PROCESS, 0, self.io) };
        for ((resource, _), &(current, maximum)) in RESOURCES.iter().zip(&self.limits) {
            if setrlimit(*resource, Rlimit { current, maximum }).is_err() {
                let maximum = rustix::process::getrlimit(*resource).maximum;
                let current = if exceeds(current, maximum) { maximum } else { current };
                let _ = setrlimit(*resource, Rlimit { current, maximum });
            }
        }
    }
}

fn exceeds(limit: Option<u64>, other: Option<u64>) -> bool {
    limit.unwrap_or(u64::MAX) > other.unwrap_or(u64::MAX)
}

fn limit_of(pid: i32, resource: Resource) -> io::Result<(Option<u64>, Option<u64>)> {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: it sets nothing, and writes only to our own variable.
    if unsafe { libc::prlimit64(pid, resource as _, std::ptr::null(), &raw mut limit) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let finite = |limit| Some(limit).filter(|limit| *limit != u64::MAX);
    Ok((finite(limit.rlim_cur), finite(limit.rlim_max)))
}
