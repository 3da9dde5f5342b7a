//! The ledger's tables and counters: what the store's bytes mean.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::sealing::{SEALED_KEY, WHOLE_FILE};
use crate::store::overlay::Overlay;
use crate::store::table::{TableId, damaged_row};
use crate::store::volume::{Durable, Schema};
use crate::store::writable::Writable;
use crate::{Counts, StateError, Watched, encoding};

/// What the store needs to know about the ledger.
pub(crate) const SCHEMA: Schema = Schema {
    tables: Table::NAMES,
    write_first_rows: |tables| {
        let mut bytes = Vec::new();
        encode(&WHOLE_FILE, &mut bytes)?;
        tables.set(Table::Meta.id(), SEALED_KEY.into(), Some(&bytes))?;
        Counters::default().write(tables, &mut bytes)
    },
    last_commit: |tables| Ok(Counters::read(tables)?.commits),
};

pub(crate) const COUNTERS_KEY: &[u8] = b"counters";

macro_rules! tables {
    ($($(#[$doc:meta])* $table:ident = $name:literal,)*) => {
        /// The ledger's tables. Each says what its key is made of, and after `→` what its value is.
        /// One with no value is an index. The journal names a table by its place in this list, so
        /// a new table goes last.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Table {
            $($(#[$doc])* $table,)*
        }

        impl Table {
            pub(crate) const ALL: &[Self] = &[$(Self::$table),*];
            const NAMES: &[&str] = &[$($name),*];
        }
    };
}

tables! {
    /// name → the format version, the counters, or another single row
    Meta = "meta",
    /// task → its row
    Tasks = "tasks",
    /// task → its payload
    Payloads = "payloads",
    /// task → its output
    Outputs = "outputs",
    /// task → what its coordinator has noted
    Memos = "memos",
    /// hash → a document, stored once; in format 1 also an environment
    Blobs = "blobs",
    /// run → its row
    Runs = "runs",
    /// event → its row
    Events = "events",
    /// task, event
    EventsByTask = "events_by_task",
    /// status, task
    ByStatus = "by_status",
    /// group, status, task
    ByGroup = "by_group",
    /// parent, status, task
    Children = "children",
    /// parent, step, item, task
    Steps = "steps",
    /// lane, priority reversed with failed trials, task
    Ready = "ready",
    /// the dependency or pause that holds it, task
    Held = "held",
    /// watched time, task
    Timers = "timers",
    /// run
    LiveRuns = "live_runs",
    /// run that has ended and is not dead
    FencedRuns = "fenced_runs",
    /// pool, slot, live run
    Slots = "slots",
    /// agent, live run
    AgentRuns = "agent_runs",
    /// idempotency key or request id → first task and count
    Keys = "keys",
    /// group or parent → counts
    Tallies = "tallies",
    /// what is paused → the same
    Pauses = "pauses",
    /// task → its alert
    Alerts = "alerts",
    /// a hold that is lifted and still has tasks filed under it
    Releases = "releases",
    /// workflow, child whose change the workflow has not seen
    Joins = "joins",
    /// batch → its row, until all its tasks exist
    Batches = "batches",
    /// batch, chunk → items
    Staged = "staged",
    /// account → its park
    Parks = "parks",
    /// task → what it and its descendants have used
    Usage = "usage",
    /// agent, time → that time, at which one hour's spending lapses, and the spending
    Spending = "spending",
    /// name → its schedule's row
    Schedules = "schedules",
    /// name → the task that its schedule submits
    Templates = "templates",
    /// name → how far its reader has come in the history
    Outboxes = "outboxes",
    /// a submission's first task → its key and its blobs
    Holdings = "holdings",
    /// blob → how many submissions hold it
    BlobShares = "blob_shares",
    /// top-level task, task of another tree that comes after a part of its tree
    Dependents = "dependents",
    /// top-level task whose tree is being removed
    Condemned = "condemned",
    /// agent, ready task that a router has picked it for
    Picks = "picks",
    /// run → the output that it has reported, until the run ends
    Reports = "reports",
    /// parent, digest of a submission, its first task → the parent's runs that asked for it
    Calls = "calls",
    /// a limit's key, live run or 0, task
    Holders = "holders",
    /// live run → its latest signs of life, once it has been silent for a while
    Silences = "silences",
    /// task → what is left to do to its children
    Cascades = "cascades",
    /// number → an environment, encrypted
    Environments = "environments",
    /// number → that environment's key, encrypted
    EnvironmentKeys = "environment_keys",
    /// environment, the time from which it is kept for a week, task
    Needs = "needs",
    /// time by the calendar, task that waits for it
    Alarms = "alarms",
    /// unique key, open task
    Unique = "unique",
    /// a limit's key → how many attempts count against its rate
    Rates = "rates",
    /// time by the calendar at which an attempt stops counting, its run, the limit's key
    Lapses = "lapses",
    /// task → the totals of its records
    Recorded = "recorded",
    /// task, number → a step that its handler has recorded
    Records = "records",
    /// task, name, number → a signal's data
    Signals = "signals",
    /// run, offset of its end → a piece of a handler's log
    Logs = "logs",
    /// task → what it asks
    Questions = "questions",
    /// pool → the size that an operator has given it
    PoolSizes = "pool_sizes",
}

/// The last ids given out, and totals. Nearly every section changes them, so a group writes them once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Counters {
    pub(crate) commits: u64,
    pub(crate) starts: u64,
    pub(crate) tasks: u64,
    pub(crate) runs: u64,
    pub(crate) events: u64,
    pub(crate) batches: u64,
    pub(crate) watched: Watched,
    pub(crate) counts: Counts,
}

/// The ledger as of one commit.
pub(crate) struct Committed {
    pub(crate) durable: Durable,
    pub(crate) counters: Counters,
}

/// Replaces the contents of `bytes` with an encoded row.
pub(crate) fn encode(row: &impl Serialize, bytes: &mut Vec<u8>) -> Result<(), StateError> {
    bytes.clear();
    encoding::encode(row, bytes)
        .map_err(|error| StateError::Storage(format!("cannot encode a row: {error}")))
}

pub(crate) fn decode<T: DeserializeOwned>(table: Table, bytes: &[u8]) -> Result<T, StateError> {
    encoding::decode_as(bytes, std::convert::identity, |error| table.damaged(error))
}

impl Table {
    pub(crate) fn id(self) -> TableId {
        TableId(self as u8)
    }

    pub(crate) fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    pub(crate) fn damaged(self, detail: impl std::fmt::Display) -> StateError {
        damaged_row(self.name(), detail)
    }
}

impl Counters {
    pub(crate) fn write(
        &self,
        tables: &mut Writable,
        scratch: &mut Vec<u8>,
    ) -> Result<(), StateError> {
        encode(self, scratch)?;
        tables.set(Table::Meta.id(), COUNTERS_KEY.into(), Some(scratch))
    }

    fn read(tables: &Overlay) -> Result<Self, StateError> {
        let bytes = tables.get(Table::Meta.id(), &COUNTERS_KEY.into())?;
        decode(Table::Meta, &bytes.ok_or_else(|| Table::Meta.damaged("the counters are missing"))?)
    }
}

impl Committed {
    /// Reads the counters of a store that has just been opened.
    pub(crate) fn read(durable: Durable) -> Result<Self, StateError> {
        Ok(Self { counters: Counters::read(&durable.overlay)?, durable })
    }
}
