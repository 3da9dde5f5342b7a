//! The whole daemon at a glance.

use std::collections::BTreeMap;

use dispatch_state::{self as ledger, EventId, Status, TaskId};
use jiff::Timestamp;
use runtime::OsText;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Daily, Evidence, Explanation, PauseTarget, time};
use service::json::stand_in;

/// How many tasks have each status.
pub type Counts = BTreeMap<Status, u64>;

/// The process that answers.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Daemon {
    /// Its release.
    pub version: String,
    /// Its process id.
    pub pid: u32,
    /// Whether it starts nothing more, and leaves once its runs have ended.
    pub draining: bool,
    /// Where it looks for its settings.
    #[schemars(with = "Option<stand_in::OsText>")]
    pub config: Option<OsText>,
    /// Why its latest reload of that file was refused, so that it goes on with the old settings.
    pub config_error: Option<String>,
    /// Whether its latest write found the disk full. Nothing starts or ends meanwhile.
    #[serde(default)]
    pub disk_full: bool,
}

/// What runs, what waits and what needs a person. It costs the same however long the history is.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Overview {
    /// The process that answers.
    pub daemon: Daemon,
    /// The statuses of all tasks, or of the group asked for.
    #[schemars(with = "stand_in::Counts")]
    pub counts: Counts,
    /// The default pool, then the named ones.
    pub pools: Vec<PoolUse>,
    /// The agents in the config.
    pub agents: Vec<AgentUse>,
    /// The pauses in force.
    pub pauses: Vec<PauseTarget>,
    /// Tasks that look stuck, and were left as they are.
    pub alerts: Vec<Alert>,
    /// Queued tasks that wait for one of the latest cancelled tasks, and so need a person.
    #[serde(default)]
    pub held_up: Vec<HeldUp>,
    /// How many schedules there are.
    pub schedules: usize,
    /// The notices that wait or fail; `null` if notices are off.
    pub notices: Option<NoticeBacklog>,
    /// What the worktrees take, if that was asked for and there are any.
    #[serde(default)]
    pub worktrees: Option<super::DiskUse>,
    /// The tasks that only echo another's trouble, if that was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub echoes: Option<Echoes>,
    /// The latest event; 0 if there is none.
    #[schemars(with = "stand_in::EventId")]
    pub last_event: EventId,
}

/// How many tasks need a person only because another does, as a workflow whose step has failed.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Echoes {
    /// Among the oldest 2,000 blocked tasks.
    pub blocked: u64,
    /// Among the alerts.
    pub alerts: u64,
}

/// A queued task that waits for a cancelled one.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HeldUp {
    /// The queued task.
    #[schemars(with = "stand_in::TaskId")]
    pub task: TaskId,
    /// The cancelled task.
    #[schemars(with = "stand_in::TaskId")]
    pub by: TaskId,
}

/// How full a pool is.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PoolUse {
    /// Its name; `null` for the default pool.
    pub name: Option<String>,
    /// How many slots it has.
    pub slots: u32,
    /// How many the config gives it, if an operator has set another number.
    #[serde(default)]
    pub configured: Option<u32>,
    /// How many of them are occupied.
    pub busy: u32,
    /// Whether it runs on a cluster.
    pub remote: bool,
}

/// How busy an agent is.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AgentUse {
    /// Its name.
    pub name: String,
    /// How many live runs it has.
    pub busy: u64,
    /// How many it may have, if it has a cap.
    pub max_concurrent: Option<u32>,
    /// The teams that it is a member of.
    pub teams: Vec<String>,
    /// The account that it works on.
    pub account: String,
    /// Why it takes no task now: a pause, a parked account or a budget.
    pub held_back: Option<Explanation>,
    /// What it has spent in the last 24 hours.
    pub spent: Daily,
    /// What it may spend in 24 hours.
    pub budget: Daily,
}

/// What a check of the whole ledger found.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Diagnosis {
    /// Whether every invariant holds.
    pub ok: bool,
    /// How many tasks there are, if the ledger could be read.
    pub tasks: Option<u64>,
    /// The first of the invariants that do not hold, for people.
    pub violations: Vec<String>,
    /// How many more there are.
    pub more: u64,
}

/// A standing report that a task looks stuck.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Alert {
    /// The task.
    #[schemars(with = "stand_in::TaskId")]
    pub task: TaskId,
    /// When it was raised.
    #[schemars(with = "stand_in::Timestamp")]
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

/// The notices that have not been delivered.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NoticeBacklog {
    /// How many events wait. Each of the two queues counts up to 1,000.
    pub waiting: usize,
    /// How often the first of them has failed.
    pub failed_attempts: u32,
    /// How many were given up since their queue last delivered one.
    pub given_up: u64,
    /// The latest failure, unless its queue has delivered since.
    pub error: Option<String>,
}

impl NoticeBacklog {
    pub(crate) fn of(backlog: dispatcher::Backlog) -> Self {
        let dispatcher::Backlog { waiting, failures, given_up, error, .. } = backlog;
        Self { waiting, failed_attempts: failures, given_up, error }
    }
}
