//! What recovery saw when it ruled.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::time::roughly;
use crate::{Moment, RunId, TaskId, Version};

/// The grounds of a verdict or an alert.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Evidence {
    /// Who looked.
    pub by: Decider,
    /// What was wrong.
    pub finding: Finding,
    /// How many tasks were in the scope that was walked, the task itself included.
    pub scope: u64,
}

/// Who ruled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Decider {
    /// The periodic scan.
    Watchdog,
    /// The pass after a start.
    RestartRecovery,
    /// The dispatcher, on seeing a run die.
    Dispatcher,
}

/// What was wrong with a task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Finding {
    /// Its run lives and makes no progress.
    Stale {
        /// That run.
        run: RunId,
        /// For how long.
        quiet: Duration,
    },
    /// Its run vanished.
    Lost {
        /// That run.
        run: RunId,
    },
    /// Its stale run was stopped, and is dead.
    Superseded {
        /// That run.
        run: RunId,
    },
    /// It is in progress, and nothing works on it.
    Runless {
        /// How long its row has been unchanged.
        unchanged: Duration,
    },
    /// Its run is on another machine, which has stopped reporting.
    Unreachable {
        /// That run.
        run: RunId,
        /// For how long.
        quiet: Duration,
    },
}

/// A standing report that a task looks stuck, made instead of recovering it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Alert {
    /// The task.
    pub task: TaskId,
    /// Its version at the time.
    pub version: Version,
    /// When it was raised.
    pub raised: Moment,
    /// Why.
    pub evidence: Evidence,
}

impl Evidence {
    /// What `by` found in a scope of this many tasks.
    #[doc(hidden)]
    pub fn new(by: Decider, finding: Finding, scope: u64) -> Self {
        Self { by, finding, scope }
    }
}

impl Decider {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Watchdog => "watchdog",
            Self::RestartRecovery => "restart_recovery",
            Self::Dispatcher => "dispatcher",
        }
    }
}

impl Finding {
    /// Its kind's name in JSON.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Stale { .. } => "stale",
            Self::Lost { .. } => "lost",
            Self::Superseded { .. } => "superseded",
            Self::Runless { .. } => "runless",
            Self::Unreachable { .. } => "unreachable",
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Stale { run, quiet } => {
                write!(f, "run {run} made no progress for {}", roughly(quiet))
            }
            Self::Unreachable { run, quiet } => {
                write!(f, "run {run} has been out of reach for {}", roughly(quiet))
            }
            Self::Lost { run } => write!(f, "run {run} vanished without a result"),
            Self::Superseded { run } => write!(f, "run {run} was stuck, and is now dead"),
            Self::Runless { unchanged } => {
                write!(f, "in progress with no live run for {}", roughly(unchanged))
            }
        }
    }
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (seen by {})", self.finding, self.by.name().replace('_', " "))
    }
}
