//! History as it is shown.

use dispatch_state::{self as ledger, Decider, EventId, Finding, RunId, TaskId};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{stand_in, time};
use crate::Span;

/// Something that happened.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    /// Its place in the history.
    #[schemars(with = "stand_in::EventId")]
    pub id: EventId,
    /// When it happened.
    #[schemars(with = "stand_in::Timestamp")]
    pub at: Timestamp,
    /// The task that it happened to.
    #[schemars(with = "Option<stand_in::TaskId>")]
    pub task: Option<TaskId>,
    /// The run that it happened to.
    #[schemars(with = "Option<stand_in::RunId>")]
    pub run: Option<RunId>,
    /// What happened, for programs, as in `task_recovered`.
    pub kind: String,
    /// What happened, for people.
    pub message: String,
    /// For a verdict or an alert, its grounds.
    pub evidence: Option<Evidence>,
    /// The run that asked for it, if the request came from inside one.
    #[schemars(with = "Option<stand_in::RunId>")]
    pub by_run: Option<RunId>,
}

/// What recovery saw when it ruled.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Evidence {
    /// Who looked.
    #[schemars(with = "stand_in::Decider")]
    pub by: Decider,
    /// `stale`, `repeating`, `looping`, `deadlock`, `lost`, `superseded`, `runless` or `unreachable`.
    pub finding: String,
    /// The run that it is about.
    #[schemars(with = "Option<stand_in::RunId>")]
    pub run: Option<RunId>,
    /// How long the run was quiet, or the task's row unchanged.
    pub quiet: Option<Span>,
    /// How many tasks were in the scope that was walked.
    pub scope: u64,
    /// For a deadlock, the tasks that wait for one another.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<stand_in::TaskId>")]
    pub cycle: Vec<TaskId>,
}

impl Event {
    pub fn from_row(row: ledger::Event) -> Self {
        Self {
            id: row.id,
            at: time(row.at),
            task: row.task,
            run: row.run,
            kind: row.kind.name().into(),
            message: row.to_string(),
            by_run: row.by.map(|actor| actor.run),
            evidence: row.evidence.map(Evidence::from_row),
        }
    }
}

impl Evidence {
    pub fn from_row(row: ledger::Evidence) -> Self {
        let (run, quiet) = match row.finding {
            Finding::Stale { run, quiet }
            | Finding::Repeating { run, quiet }
            | Finding::Looping { run, quiet, .. }
            | Finding::Unreachable { run, quiet } => (Some(run), Some(quiet)),
            Finding::Lost { run } | Finding::Deadlock { run, .. } | Finding::Superseded { run } => {
                (Some(run), None)
            }
            Finding::Runless { unchanged } => (None, Some(unchanged)),
            _ => (None, None),
        };
        let finding = row.finding.name().into();
        let cycle = if let Finding::Deadlock { cycle, .. } | Finding::CrossedLocks { cycle } =
            row.finding
        {
            cycle
        } else {
            Vec::new()
        };
        Self { by: row.by, cycle, finding, run, quiet: quiet.map(Span::from), scope: row.scope }
    }
}
