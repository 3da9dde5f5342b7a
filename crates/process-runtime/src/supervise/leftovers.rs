//! Deciding how long to wait for the processes that a command leaves when it exits.
//!
//! One in the run's own session is part of the work, as a background job or a process substitution
//! is. One that has left the session is a server: it is waited for only while it works, for one grace.

use std::collections::BTreeSet;
use std::time::Duration;

use super::activity::Meters;
use super::tree::all_descendants;
use crate::linux::{self, Process};

/// Leftovers that keep working get this many grace periods.
const GRACES_FOR_WORK: u32 = 60;
/// Even with no grace, work must be told from idleness.
const MIN_GRACE: Duration = Duration::from_millis(100);
/// Most leftovers end within the first gap, and a server has detached by then.
const MIN_GAP: Duration = Duration::from_millis(20);
const MAX_GAP: Duration = Duration::from_secs(1);
/// A detached process that does nothing for this long is idle.
const SERVER_IDLE: Duration = Duration::from_millis(300);
const MAX_NAMES: usize = 5;

pub(super) struct Leftovers {
    bubblewrap: Option<i32>,
    grace: Duration,
    since: Duration,
    worked: Duration,
    looked: Duration,
    meters: Meters,
    detached_meters: Meters,
    detached_worked: Duration,
    written: u64,
}

/// Leftovers that must be stopped now.
pub(super) struct Unwanted {
    names: String,
    /// How long they were waited for, if they are still at work.
    at_work_after: Option<Duration>,
}

impl Leftovers {
    pub(super) fn new(now: Duration, grace: Duration, bubblewrap: Option<i32>) -> Self {
        let grace = grace.max(MIN_GRACE);
        let (meters, detached_meters) = (Meters::new(), Meters::new());
        let (since, worked, looked, detached_worked) = (now, now, now, now);
        Self {
            bubblewrap,
            grace,
            since,
            worked,
            looked,
            meters,
            detached_meters,
            detached_worked,
            written: 0,
        }
    }

    pub(super) fn due(&self) -> Duration {
        let gap = (self.looked - self.since).min(self.grace) / 4;
        self.looked + gap.clamp(MIN_GAP, MAX_GAP)
    }

    /// Counts something as work that a look would miss, such as the end of one of them.
    pub(super) fn note_work(&mut self, now: Duration) {
        self.worked = now;
    }

    pub(super) fn look(&mut self, now: Duration) -> Option<Unwanted> {
        let elapsed = now - std::mem::replace(&mut self.looked, now);
        let mut all = all_descendants();
        let is_the_sandbox = |it: &Process| {
            self.bubblewrap.is_some_and(|pid| [it.identity.pid, it.parent].contains(&pid))
        };
        all.retain(|process| !process.is_dead && !is_the_sandbox(process));
        let session = rustix::process::getpid().as_raw_pid();
        let own: Vec<_> =
            all.iter().filter(|process| process.session == session).copied().collect();

        // A trickle of writes is no progress for a run, but here it may be a job that is half done.
        let usage = self.meters.measure(&own, Duration::ZERO, elapsed);
        if usage.is_work || usage.written > self.written {
            self.worked = now;
        }
        self.written = usage.written;

        if self.detached_meters.measure(&all, Duration::ZERO, elapsed).is_work {
            self.detached_worked = now;
        }
        let servers_are_idle = now - self.detached_worked >= SERVER_IDLE;

        let limit = self.grace.saturating_mul(GRACES_FOR_WORK);
        // With none in sight, the last has just ended, or is hidden from us and gets the grace.
        if (own.is_empty() && !all.is_empty() && servers_are_idle)
            || now - self.worked >= self.grace
        {
            Some(Unwanted { names: names(&all), at_work_after: None })
        } else if now - self.since >= limit {
            Some(Unwanted { names: names(&own), at_work_after: Some(limit) })
        } else {
            None
        }
    }
}

impl Unwanted {
    /// The note for idle leftovers, or the failure for those that were at work.
    pub(super) fn verdict(&self) -> Result<String, String> {
        let names = &self.names;
        match self.at_work_after {
            None => Ok(format!("stopped what it left running, idle or detached: {names}")),
            Some(limit) => Err(format!(
                "left {names} at work, which was stopped after {limit:?}; end the script with `wait`, or stop it yourself"
            )),
        }
    }
}

fn names(processes: &[Process]) -> String {
    let names: BTreeSet<_> =
        processes.iter().filter_map(|process| linux::name(process.identity.pid)).collect();
    let mut shown: Vec<_> = names.iter().take(MAX_NAMES).map(|name| format!("`{name}`")).collect();
    if names.is_empty() || names.len() > MAX_NAMES {
        shown.push("other processes".into());
    }
    shown.join(", ")
}
