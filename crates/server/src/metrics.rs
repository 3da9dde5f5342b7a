//! Figures for Prometheus.
//!
//! The ledger's writer reports its timings as it goes. Everything else is read from a snapshot when
//! someone asks, so a daemon that nobody scrapes pays nothing for it.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use dispatch_state::{DispatchState, EventId, Observer, Snapshot, StateError, Status, View};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::api::PoolUse;
use crate::error::ApiError;

const EVENTS_AT_ONCE: usize = 4096;
/// Each is shown from the start, since a rate misses the first rise of a series that is new.
const VERDICTS: [&str; 4] = ["alert_raised", "run_superseded", "task_recovered", "task_blocked"];

type ByLabel<M> = Family<[(&'static str, String); 1], M>;

#[derive(Clone)]
pub(crate) struct Metrics {
    timings: Timings,
    tally: Arc<Mutex<Tally>>,
}

#[derive(Clone)]
struct Timings {
    lock_wait: Histogram,
    lock_hold: Histogram,
    commit: Histogram,
    commit_sections: Histogram,
}

/// The events up to `counted`, by kind.
struct Tally {
    counted: EventId,
    events: ByLabel<Counter>,
    verdicts: ByLabel<Counter>,
}

impl Metrics {
    /// Takes timings and counts events from now on.
    pub(crate) fn observe(state: &DispatchState) -> Self {
        // From 4 µs to 17 s.
        let seconds = || Histogram::new(exponential_buckets(4e-6, 4.0, 12));
        let timings = Timings {
            lock_wait: seconds(),
            lock_hold: seconds(),
            commit: seconds(),
            commit_sections: Histogram::new(exponential_buckets(1.0, 4.0, 6)),
        };
        if !state.observe(timings.clone()) {
            logger::warn!("the ledger has an observer already, so /metrics will show no timings");
        }
        let counted = state.snapshot().map_or(EventId::new(0), |view| view.last_event());
        let tally = Tally { counted, events: Family::default(), verdicts: Family::default() };
        for verdict in VERDICTS {
            drop(tally.verdicts.get_or_create(&[("verdict", verdict.into())]));
        }
        Self { timings, tally: Arc::new(Mutex::new(tally)) }
    }

    pub(crate) fn count_events_after(&self, event: EventId) {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner).counted = event;
    }

    /// The OpenMetrics text. It blocks while it reads the events since the last call.
    pub(crate) fn render(
        &self,
        view: &Snapshot,
        pools: &[PoolUse],
        lock_queue: usize,
    ) -> Result<String, ApiError> {
        let mut tally = self.tally.lock().unwrap_or_else(PoisonError::into_inner);
        tally.catch_up(view)?;
        let counts = view.counts();
        let tasks = Status::ALL.iter().map(|status| (status.name(), counts.of(*status)));
        let by_pool = |figure: fn(&PoolUse) -> u32| {
            let named = pools.iter().map(|pool| (pool.name.as_deref(), figure(pool)));
            gauges("pool", named.map(|(name, figure)| (name.unwrap_or_default(), figure.into())))
        };
        let Timings { lock_wait, lock_hold, commit, commit_sections } = self.timings.clone();

        let mut all = Registry::with_prefix("dogwatch");
        all.register(
            "tasks",
            "Tasks by status; todo is the queue's depth",
            gauges("status", tasks),
        );
        all.register("pool_slots", "A pool's slots", by_pool(|pool| pool.slots));
        all.register("pool_busy_slots", "A pool's occupied slots", by_pool(|pool| pool.busy));
        all.register("live_runs", "Runs not confirmed dead", gauge(view.live_runs(None)?.len()));
        all.register("alerts", "Tasks that look stuck", gauge(view.alerts()?.len()));
        all.register("pauses", "Pauses in force", gauge(view.pauses()?.len()));
        all.register("parked_accounts", "Accounts that are parked", gauge(view.parks()?.len()));
        all.register("events", "Events by kind", tally.events.clone());
        all.register("verdicts", "Recovery's verdicts and alerts", tally.verdicts.clone());
        all.register("lock_queue", "Sections that wait for the lock", gauge(lock_queue));
        all.register("lock_wait_seconds", "How long a section waited for the lock", lock_wait);
        all.register("lock_hold_seconds", "How long a section held the lock", lock_hold);
        all.register("commit_seconds", "How long a commit took, with its sync", commit);
        all.register("commit_sections", "How many sections shared a commit", commit_sections);

        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &all).map_err(ApiError::internal)?;
        Ok(text)
    }
}

impl Observer for Timings {
    fn section(&self, waited: Duration, held: Duration) {
        self.lock_wait.observe(waited.as_secs_f64());
        self.lock_hold.observe(held.as_secs_f64());
    }

    fn commit(&self, sections: usize, took: Duration) {
        self.commit.observe(took.as_secs_f64());
        self.commit_sections.observe(sections as f64);
    }
}

impl Tally {
    fn catch_up(&mut self, view: &Snapshot) -> Result<(), StateError> {
        loop {
            let events = view.events(None, self.counted, EVENTS_AT_ONCE)?;
            let Some(last) = events.last() else { return Ok(()) };
            self.counted = last.id;
            for event in events {
                let kind = event.kind.name();
                self.events.get_or_create(&[("kind", kind.into())]).inc();
                if event.evidence.is_some() {
                    self.verdicts.get_or_create(&[("verdict", kind.into())]).inc();
                }
            }
        }
    }
}

fn gauge(value: impl TryInto<i64>) -> Gauge {
    let gauge = Gauge::default();
    gauge.set(value.try_into().unwrap_or(i64::MAX));
    gauge
}

fn gauges<'a>(label: &'static str, values: impl Iterator<Item = (&'a str, u64)>) -> ByLabel<Gauge> {
    let family = ByLabel::<Gauge>::default();
    for (name, value) in values {
        family.get_or_create(&[(label, name.into())]).set(value.try_into().unwrap_or(i64::MAX));
    }
    family
}
