//! How it stands with the relay that took a run's permit, and what its silences mean.

use std::time::Duration;

use dispatch_state::{Holder, Watched};

/// How long a keeper may take to kill its tree.
pub(super) const TIME_TO_KILL: Duration = Duration::from_secs(2);

/// After this many missed reports, nobody knows whether the work makes progress.
const OVERDUE_REPORTS: u32 = 2;
/// After this many, and at least this long, nobody knows whether it lives.
const SILENT_REPORTS: u32 = 5;
const SHORTEST_SILENCE: Duration = Duration::from_secs(5);
/// A silence raises an alert once it has lasted this many times what makes it one.
const SILENCES_TO_ALERT: u32 = 3;
/// Until a relay has said how often it reports.
const ASSUMED_GAP: Duration = Duration::from_secs(2);

pub(super) struct Contact {
    pub(super) holder: Holder,
    /// Its last answered message, or else this daemon's first look. In time that the daemon was
    /// awake, so never longer ago than the relay's own clock makes it.
    pub(super) heard: Watched,
    /// How often it reports, once this daemon knows.
    pub(super) every: Option<Duration>,
    pub(super) progress: u64,
    /// What is known, while it is silent.
    pub(super) silence: Option<String>,
    /// It has the permit, but an earlier daemon died before it could send the orders.
    pub(super) lacks_orders: bool,
    /// How often it has been heard again after it was overdue.
    returns: u64,
}

impl Contact {
    pub(super) fn new(holder: Holder, now: Watched) -> Self {
        Self {
            holder,
            heard: now,
            every: None,
            progress: 0,
            silence: None,
            lacks_orders: false,
            returns: 0,
        }
    }

    pub(super) fn hear(&mut self, now: Watched) {
        self.returns += u64::from(self.is_overdue(now));
        (self.heard, self.silence) = (now, None);
    }

    /// The progress mark. It also moves while a report is overdue, and when one comes again, so
    /// that work is never taken for stuck on the strength of a silence.
    pub(super) fn mark(&self, now: Watched) -> u64 {
        let overdue =
            if self.is_overdue(now) { now.since(self.heard).as_millis() as u64 } else { 0 };
        self.progress.wrapping_add(self.returns) ^ (overdue << 32)
    }

    /// How much longer it may go unheard before that calls for a look.
    pub(super) fn until_silent(&self, now: Watched) -> Duration {
        let limit = self.patience().min(self.lease_lapses_after().unwrap_or(Duration::MAX));
        limit.saturating_sub(now.since(self.heard))
    }

    /// How long the relay may go unheard before an alert is raised.
    pub(super) fn alert_after(&self) -> Duration {
        self.patience().saturating_mul(SILENCES_TO_ALERT)
    }

    /// After this long unheard, its keeper has killed the work. The tenth is for clocks that drift.
    pub(super) fn lease_lapses_after(&self) -> Option<Duration> {
        self.holder.lease.map(|lease| lease.saturating_add(lease / 10 + TIME_TO_KILL))
    }

    fn patience(&self) -> Duration {
        self.every.unwrap_or(ASSUMED_GAP).saturating_mul(SILENT_REPORTS).max(SHORTEST_SILENCE)
    }

    fn is_overdue(&self, now: Watched) -> bool {
        now.since(self.heard) > self.every.unwrap_or_default().saturating_mul(OVERDUE_REPORTS)
    }
}
