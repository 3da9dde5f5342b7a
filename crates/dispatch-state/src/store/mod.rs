//! Ordered tables of bytes in one file: a journal of recent commits, and behind it a redb database
//! with all the rest. Nothing above this module knows about either.

mod base;
mod block;
mod checkpoint;
mod checksum;
pub(crate) mod file;
pub(crate) mod index;
mod journal;
pub(crate) mod key;
pub(crate) mod medium;
mod opening;
pub(crate) mod overlay;
pub(crate) mod rows;
mod sorted;
pub(crate) mod tables;
pub(crate) mod verify;
pub(crate) mod volume;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Counts, StateError, Watched, encoding};

macro_rules! tables {
    ($($(#[$doc:meta])* $table:ident = $name:literal,)*) => {
        /// The ledger's tables. Each says what its key is made of, and after `→` what its value is.
        /// One with no value is an index. The journal names a table by its place in this list.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Table {
            $($(#[$doc])* $table,)*
        }

        impl Table {
            pub(crate) const ALL: &[Self] = &[$(Self::$table),*];

            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$table => $name,)*
                }
            }
        }
    };
}

tables! {
    /// name → the format version, or the counters
    Meta = "meta",
    /// task → its row
    Tasks = "tasks",
    /// task → its payload
    Payloads = "payloads",
    /// task → its output
    Outputs = "outputs",
    /// task → what its coordinator has noted
    Memos = "memos",
    /// hash → an environment or a document, stored once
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
    /// lane, priority reversed with failed probes, task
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
}

/// What nearly every section changes, so a group of sections writes it once.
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

pub(crate) const FORMAT_KEY: &[u8] = b"format";
pub(crate) const COUNTERS_KEY: &[u8] = b"counters";

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>, StateError> {
    let mut bytes = Vec::new();
    encoding::encode(value, &mut bytes)
        .map(|()| bytes)
        .map_err(|error| StateError::Storage(format!("cannot encode a row: {error}")))
}

pub(crate) fn decode<T: DeserializeOwned>(table: Table, bytes: &[u8]) -> Result<T, StateError> {
    encoding::decode(bytes).map_err(|error| table.damaged(error))
}

impl Table {
    pub(crate) fn damaged(self, detail: impl std::fmt::Display) -> StateError {
        StateError::Damaged(format!("a row of `{}` is unreadable: {detail}", self.name()))
    }
}
