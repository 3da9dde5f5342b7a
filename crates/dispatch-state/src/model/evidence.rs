//! The evidence that recovery records with its decisions.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::time::roughly;
use crate::{Moment, RunId, TaskId, Version};

/// The evidence behind a verdict or an alert.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Evidence {
    /// The component that examined the task.
    pub by: Decider,
    /// What was wrong.
    pub finding: Finding,
    /// How many tasks were in the scope that was walked, the task itself included.
    pub scope: u64,
}

/// The component that made a recovery decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Decider {
    /// The watchdog's periodic scan.
    Watchdog,
    /// The recovery pass that follows each start.
    RestartRecovery,
    /// The dispatcher, on seeing a run die.
    Dispatcher,
}

/// What was wrong with a task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Finding {
    /// The task's run is alive and makes no progress.
    Stale {
        /// The stale run.
        run: RunId,
        /// How long it has made no progress.
        quiet: Duration,
    },
    /// The task's run vanished.
    Lost {
        /// The lost run.
        run: RunId,
    },
    /// The task's stale run was stopped, and is dead.
    Superseded {
        /// The stopped run.
        run: RunId,
    },
    /// The task is in progress, and has no run.
    Runless {
        /// How long its row has been unchanged.
        unchanged: Duration,
    },
    /// The task's run is on another machine, which has stopped reporting.
    Unreachable {
        /// The unreachable run.
        run: RunId,
        /// How long it has not reported.
        quiet: Duration,
    },
    /// The task's run only prints the same things again.
    Repeating {
        /// The run.
        run: RunId,
        /// How long it has said nothing new.
        quiet: Duration,
    },
    /// The task's run waits for work that cannot go on until that wait has ended.
    Deadlock {
        /// The run.
        run: RunId,
        /// Its task, and then each task that the one before waits for. The last waits for an earlier one.
        cycle: Vec<TaskId>,
    },
    /// The task's agent makes the same calls again and again.
    Looping {
        /// The run.
        run: RunId,
        /// What it repeats.
        pattern: Loop,
        /// How long it has done so.
        quiet: Duration,
    },
    /// The task is a workflow that holds a lock. One of its steps waits for another lock, which
    /// cannot be freed until this one is.
    CrossedLocks {
        /// The task, and then each that the one before waits for.
        cycle: Vec<TaskId>,
    },
}

/// A stored warning that a task looks stuck, raised instead of recovering the task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Alert {
    /// The task.
    pub task: TaskId,
    /// The task's version when the alert was raised.
    pub version: Version,
    /// When it was raised.
    pub raised: Moment,
    /// Why it was raised.
    pub evidence: Evidence,
}

impl Evidence {
    /// Creates the evidence that `by` found in a scope of this many tasks.
    #[doc(hidden)]
    pub fn new(by: Decider, finding: Finding, scope: u64) -> Self {
        Self { by, finding, scope }
    }
}

impl Decider {
    /// Returns the name used in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Watchdog => "watchdog",
            Self::RestartRecovery => "restart_recovery",
            Self::Dispatcher => "dispatcher",
        }
    }
}

impl Finding {
    /// Returns the variant's name, as used in JSON.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Stale { .. } => "stale",
            Self::Lost { .. } => "lost",
            Self::Superseded { .. } => "superseded",
            Self::Runless { .. } => "runless",
            Self::Unreachable { .. } => "unreachable",
            Self::Repeating { .. } => "repeating",
            Self::Deadlock { .. } | Self::CrossedLocks { .. } => "deadlock",
            Self::Looping { .. } => "looping",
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
            Self::Repeating { run, quiet } => {
                write!(f, "run {run} has only repeated itself for {}", roughly(quiet))
            }
            Self::Looping { run, pattern, quiet } => {
                write!(f, "run {run} has kept {pattern}, for {}", roughly(quiet))
            }
            Self::CrossedLocks { ref cycle } => {
                let tasks = Vec::from_iter(cycle.iter().map(ToString::to_string)).join(" → ");
                write!(
                    f,
                    "it is in a deadlock: tasks {tasks} wait for one another's locks; cancel one"
                )
            }
            Self::Deadlock { run, ref cycle } => {
                let tasks: Vec<_> = cycle.iter().map(ToString::to_string).collect();
                write!(
                    f,
                    "run {run} is in a deadlock: tasks {} wait for one another in a cycle; cancel one, or add a slot",
                    tasks.join(" → ")
                )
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

/// How an agent repeats itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Loop {
    /// It waits for something, and keeps looking at it.
    Polling,
    /// Its calls differ, and all meet the same error.
    SameError,
    /// It goes round this many calls, each with the same result as before.
    Cycle(u8),
}

impl fmt::Display for Loop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Polling => f.write_str("waiting for something that does not change"),
            Self::SameError => f.write_str("meeting the same error"),
            Self::Cycle(1) => f.write_str("making the same call, with the same result"),
            Self::Cycle(calls) => {
                write!(f, "going round the same {calls} calls, with the same results")
            }
        }
    }
}
