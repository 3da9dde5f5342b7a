//! The whole daemon at a glance.

use std::collections::BTreeMap;

use dispatch_state::{self as ledger, EventId, Status, TaskId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Evidence, PauseTarget, time};

/// How many tasks have each status.
pub type Counts = BTreeMap<Status, u64>;

/// The process that answers.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Daemon {
    /// Its release.
    pub version: String,
    /// Its process id.
    pub pid: u32,
    /// Whether it starts nothing more, and leaves once its runs have ended.
    pub draining: bool,
}

/// What runs, what waits and what needs a person. It costs the same however long the history is.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Overview {
    /// The process that answers.
    pub daemon: Daemon,
    /// The statuses of all tasks, or of the group asked for.
    pub counts: Counts,
    /// The default pool, then the named ones.
    pub pools: Vec<PoolUse>,
    /// The pauses in force.
    pub pauses: Vec<PauseTarget>,
    /// Tasks that look stuck, and were left as they are.
    pub alerts: Vec<Alert>,
    /// The latest event; 0 if there is none.
    pub last_event: EventId,
}

/// How full a pool is.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PoolUse {
    /// Its name; `null` for the default pool.
    pub name: Option<String>,
    /// How many slots it has.
    pub slots: u32,
    /// How many of them are occupied.
    pub busy: u32,
}

/// A standing report that a task looks stuck.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Alert {
    /// The task.
    pub task: TaskId,
    /// When it was raised.
    pub at: Timestamp,
    /// Why, for people.
    pub message: String,
    /// Why, for programs.
    pub evidence: Evidence,
}

impl Alert {
    pub(crate) fn from_row(row: ledger::Alert) -> Self {
        Self {
            task: row.task,
            at: time(row.raised.wall),
            message: row.evidence.to_string(),
            evidence: Evidence::from_row(row.evidence),
        }
    }
}
