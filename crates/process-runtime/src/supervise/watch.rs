//! The keeper's one loop: sleeps until there is output, a signal or a deadline.

use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Signal, WaitStatus};

use super::activity::Activity;
use super::start::Started;
use super::streams::{Capture, Streams};
use super::tree::{Remaining, Tree};
use super::{Job, Observer, StopSources, Tether};
use crate::linux::{Process, Requests, Signals};

/// A limit is waited out in this many naps, so a freeze uses up at most that share of it.
const NAPS_A_LIMIT: u32 = 20;
const MIN_NAP: Duration = Duration::from_millis(10);
/// Sweeps back off between these, for a process that is stuck in the kernel or may not be killed.
const FIRST_SWEEP_GAP: Duration = Duration::from_millis(5);
const MAX_SWEEP_GAP: Duration = Duration::from_secs(2);
/// How long a command has to exit by itself, once it has given its final word.
const MAX_LINGER: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Interruption {
    Stop,
    Timeout,
    Shutdown,
    /// It had given its final word, so it is judged by that.
    Lingering,
}

pub(super) struct Ended {
    pub(super) status: Option<WaitStatus>,
    /// Set if the leader was told to end. Then its status says nothing of its work.
    pub(super) cut_short_by: Option<Interruption>,
    pub(super) capture: Capture,
}

pub(super) struct Watch<'a> {
    signals: &'a Signals,
    tether: Option<Tether<'a>>,
    observer: &'a mut dyn Observer,
    timeout: Option<Duration>,
    stop_grace: Duration,
    activity: Activity,
    interruption: Option<Interruption>,
    /// Time awake and watched, which every deadline here is in.
    now: Duration,
    last_woken: Instant,
}

impl<'a> Watch<'a> {
    pub(super) fn new(
        job: &Job,
        stop_sources: StopSources<'a>,
        observer: &'a mut dyn Observer,
    ) -> Self {
        Self {
            signals: stop_sources.signals,
            tether: stop_sources.tether,
            observer,
            timeout: job.timeout,
            stop_grace: job.stop_grace,
            activity: Activity::new(job.stuck_after),
            interruption: None,
            now: Duration::ZERO,
            last_woken: Instant::now(),
        }
    }

    /// Why the job should go no further, if it should not.
    pub(super) fn interruption(&mut self) -> Option<Interruption> {
        self.hear(self.signals.take());
        self.interruption
    }

    /// Whether the tether has broken. That counts as a shutdown, but leaves no time for grace.
    pub(super) fn is_cut_off(&mut self) -> bool {
        let is_cut_off = self.tether.as_mut().is_some_and(Tether::is_broken);
        if is_cut_off {
            self.interruption.get_or_insert(Interruption::Shutdown);
        }
        is_cut_off
    }

    /// Whether a shutdown came first. A tether that breaks after the tree has died changes nothing.
    pub(super) fn was_abandoned(&mut self) -> bool {
        self.interruption() == Some(Interruption::Shutdown)
    }

    pub(super) fn log(&mut self, bytes: &[u8]) {
        self.observer.printed(bytes);
    }

    pub(super) fn until_dead(&mut self, Started { leader, mut streams }: Started) -> Ended {
        if let Ok(Some(process)) = Process::read(leader.as_raw_pid()) {
            self.observer.started(process.identity);
        }
        let mut tree = Tree::new(leader);
        let mut cut_short_by = None;
        let mut sweep_at = Duration::MAX;
        let mut sweep_gap = FIRST_SWEEP_GAP;
        let mut leave_by: Option<Duration> = None;
        let mut nap = self.nap(sweep_at);
        loop {
            self.sleep(&streams, nap);
            streams.pump(self.observer);
            self.hear(self.signals.take());
            // Before any deadline: a command that ended while we were frozen has its real status.
            let was_led = tree.status().is_none();
            let left = tree.reap();
            if left == Remaining::Nothing {
                break;
            }
            let is_cut_off = self.is_cut_off();
            if self.timeout.is_some_and(|limit| self.now >= limit) {
                self.interruption.get_or_insert(Interruption::Timeout);
            }
            leave_by = streams.has_final_word().then(|| leave_by.unwrap_or(self.now + MAX_LINGER));
            let must_end =
                self.interruption.is_some() || leave_by.is_some_and(|limit| self.now >= limit);
            if was_led && tree.status().is_some() {
                match cut_short_by {
                    // A shell dies of TERM without passing it on. Its children keep the deadline.
                    Some(_) => tree.signal_all(Signal::TERM),
                    None => sweep_at = self.now,
                }
            } else if was_led && cut_short_by.is_none() && must_end {
                cut_short_by = leave_by.map(|_| Interruption::Lingering).or(self.interruption);
                sweep_at = self.now;
                if !streams.must_not_be_warned() {
                    tree.terminate_leader();
                    sweep_at = self.now.saturating_add(self.stop_grace);
                }
            }
            if is_cut_off && sweep_gap == FIRST_SWEEP_GAP {
                sweep_at = self.now;
            }
            if self.now >= sweep_at {
                tree.signal_all(Signal::KILL);
                sweep_at = self.now + sweep_gap;
                sweep_gap = MAX_SWEEP_GAP.min(sweep_gap * 2);
            }
            if self.now >= self.activity.due() {
                let has_worked = self.activity.sample(self.now) && streams.trusts_activity();
                // Work that is done must not go stale while we wait for it to leave.
                let is_leaving =
                    leave_by.is_some_and(|limit| self.now < limit.saturating_add(self.stop_grace));
                if has_worked || is_leaving {
                    self.observer.worked();
                }
            }
            let wake_at = leave_by.filter(|&limit| limit > self.now).unwrap_or(Duration::MAX);
            nap = match left {
                Remaining::MoreToReap => Duration::ZERO,
                _ => self.nap(sweep_at.min(wake_at)),
            };
        }
        Ended { status: tree.status(), cut_short_by, capture: streams.finish(self.observer) }
    }

    fn hear(&mut self, requests: Requests) {
        if requests.stop {
            self.interruption.get_or_insert(Interruption::Stop);
        } else if requests.abandon {
            self.interruption.get_or_insert(Interruption::Shutdown);
        }
    }

    fn nap(&self, wake_at: Duration) -> Duration {
        let nap = wake_at.min(self.activity.due()).saturating_sub(self.now);
        let nap = self
            .tether
            .as_ref()
            .and_then(Tether::max_wait)
            .map_or(nap, |max_wait| nap.min(max_wait));
        match self.timeout.filter(|_| self.interruption.is_none()) {
            Some(limit) => {
                nap.min(limit.saturating_sub(self.now)).min(MIN_NAP.max(limit / NAPS_A_LIMIT))
            }
            None => nap,
        }
    }

    /// The monotonic clock already leaves out suspend and jumps of the wall clock. Oversleeping is
    /// left out here, since it means that this process was frozen.
    fn sleep(&mut self, streams: &Streams, nap: Duration) {
        let mut interests: Vec<_> = streams.interests().collect();
        interests.push(PollFd::new(self.signals, PollFlags::IN));
        interests.extend(self.tether.as_ref().and_then(Tether::interest));
        // Whatever ended the wait, the caller looks at everything.
        let _ = poll(&mut interests, Timespec::try_from(nap).ok().as_ref());
        let previous = std::mem::replace(&mut self.last_woken, Instant::now());
        self.now += (self.last_woken - previous).min(nap);
    }
}
