//! Tells a tree that works in silence from one that only ticks over.

use std::time::Duration;

use super::memory::MemoryWatch;
use super::tree::descendants;
use crate::linux::{self, Process};

const SAMPLES_A_THRESHOLD: u32 = 4;
const MIN_SAMPLE_GAP: Duration = Duration::from_millis(100);
/// Well within the time for which a run that has reported success may be quiet.
const MAX_SAMPLE_GAP: Duration = Duration::from_secs(5);
/// For a run with a limit on its memory.
const MEMORY_SAMPLE_GAP: Duration = Duration::from_millis(200);
/// For a run without `stuck_after`.
const DEFAULT_FULL_SCAN_GAP: Duration = Duration::from_secs(600);

/// Milliseconds. Starting `sleep` ten times a second costs 1 to 2% of a core, and the kernel's four
/// counters can each round by 10 ms.
const CPU: LeakyBucket = LeakyBucket::new(40, 40);
/// Bytes. Each program that starts reads some kilobytes of libraries and locales.
const READ: LeakyBucket = LeakyBucket::new(1 << 20, 256 << 10);
/// Bytes. An idle event loop or a line in a file stays far below this, and a slow download does not.
const TRANSFERRED: LeakyBucket = LeakyBucket::new(2 << 10, 8 << 10);

pub(super) struct Activity {
    sample_gap: Duration,
    full_scan_gap: Duration,
    sampled: Duration,
    /// When the tree last worked, or every process was last looked at.
    trusted: Duration,
    /// Whether the last look was at every process.
    is_complete: bool,
    members: Vec<i32>,
    /// The members' CPU clocks before the last look.
    clocks: Vec<Option<Duration>>,
    newest_pid: i32,
    /// What the keeper's earlier runs used.
    earlier_cpu: Duration,
    meters: Meters,
    pub(super) memory: MemoryWatch,
}

/// Measures the use of CPU and of I/O by some processes.
pub(super) struct Meters([LeakyBucket; 3]);

pub(super) struct Usage {
    /// True if they have really worked since the last measure.
    pub(super) is_work: bool,
    /// The bytes that they have written in all.
    pub(super) written: u64,
}

impl Meters {
    pub(super) fn new() -> Self {
        Self([CPU, READ, TRANSFERRED])
    }

    /// `cpu` is what members that are gone have used.
    pub(super) fn measure(
        &mut self,
        members: &[Process],
        mut cpu: Duration,
        elapsed: Duration,
    ) -> Usage {
        let (mut read, mut written) = (0, 0);
        for member in members {
            let traffic = linux::traffic(member.identity.pid);
            cpu += member.own_cpu + member.reaped_cpu;
            read += traffic.read;
            written += traffic.transferred;
        }
        let totals = [u64::try_from(cpu.as_millis()).unwrap_or(u64::MAX), read, written];
        let mut is_work = false;
        for (meter, total) in self.0.iter_mut().zip(totals) {
            is_work |= meter.overflows(total, elapsed);
        }
        Usage { is_work, written }
    }
}

impl Activity {
    pub(super) fn new(stuck_after: Option<Duration>, limits_memory: bool) -> Self {
        let full_scan_gap =
            stuck_after.map_or(DEFAULT_FULL_SCAN_GAP, |limit| limit / SAMPLES_A_THRESHOLD);
        Self {
            sample_gap: full_scan_gap.clamp(
                MIN_SAMPLE_GAP,
                if limits_memory { MEMORY_SAMPLE_GAP } else { MAX_SAMPLE_GAP },
            ),
            full_scan_gap,
            sampled: Duration::ZERO,
            trusted: Duration::ZERO,
            is_complete: false,
            members: Vec::new(),
            clocks: Vec::new(),
            newest_pid: linux::newest_pid().unwrap_or(0),
            earlier_cpu: linux::reaped_cpu(),
            meters: Meters::new(),
            memory: MemoryWatch::default(),
        }
    }

    /// The first samples come sooner, while few other processes have been born to be looked at.
    pub(super) fn due(&self) -> Duration {
        self.sampled + self.sampled.clamp(MIN_SAMPLE_GAP, self.sample_gap)
    }

    /// Whether the tree has really worked since the last sample.
    pub(super) fn sample(&mut self, now: Duration) -> bool {
        let elapsed = now - std::mem::replace(&mut self.sampled, now);
        if self.has_slept(now) {
            return false;
        }
        let gone = linux::reaped_cpu().saturating_sub(self.earlier_cpu);
        let members = self.find_members(now);
        self.memory.sample(now, &self.members);
        let has_worked = self.meters.measure(&members, gone, elapsed).is_work;
        if has_worked {
            self.trusted = now;
        }
        has_worked
    }

    /// True if no member has used any CPU since the last sample, so that none has worked or forked.
    /// A quiet run thus costs two system calls for each of its processes, however busy the machine
    /// is.
    fn has_slept(&mut self, now: Duration) -> bool {
        let clocks = self.members.iter().map(|&pid| linux::cpu_clock(pid)).collect();
        let previous = std::mem::replace(&mut self.clocks, clocks);
        previous == self.clocks
            && !previous.is_empty()
            && previous.iter().all(Option::is_some)
            && (self.is_complete || !self.is_full_scan_due(now))
    }

    fn is_full_scan_due(&self, now: Duration) -> bool {
        now - self.trusted >= self.full_scan_gap
    }

    /// Finds the tree's members among known ones and processes born since the last look. That
    /// misses some if pids went right round meanwhile, so a tree that seems idle gets a full scan
    /// well before it is stale.
    fn find_members(&mut self, now: Duration) -> Vec<Process> {
        let previous = self.newest_pid;
        let newest = linux::newest_pid();
        let born = newest
            .filter(|&newest| newest >= previous && !self.is_full_scan_due(now))
            .map(|newest| previous + 1..=newest);
        let candidates = linux::processes(|pid| {
            born.as_ref().is_none_or(|born| born.contains(&pid)) || self.members.contains(&pid)
        });
        self.is_complete = born.is_none() && candidates.is_ok();
        if self.is_complete {
            self.trusted = now;
        }
        let Ok(members) = candidates.map(descendants) else {
            return Vec::new();
        };
        self.newest_pid = newest.unwrap_or(previous);
        self.members = members.iter().map(|member| member.identity.pid).collect();
        members
    }
}

/// A leaky bucket: use fills it, a trickle drains away, and an overflow is real work.
struct LeakyBucket {
    trickle_a_second: u64,
    capacity: u64,
    level: u64,
    total: u64,
}

impl LeakyBucket {
    const fn new(trickle_a_second: u64, capacity: u64) -> Self {
        Self { trickle_a_second, capacity, level: 0, total: 0 }
    }

    fn overflows(&mut self, total: u64, elapsed: Duration) -> bool {
        let used = total.saturating_sub(std::mem::replace(&mut self.total, total));
        let drained = (self.trickle_a_second as f64 * elapsed.as_secs_f64()) as u64;
        self.level = self.level.saturating_add(used).saturating_sub(drained);
        let overflows = self.level > self.capacity;
        if overflows {
            self.level = 0;
        }
        overflows
    }
}
