//! Ways to select tasks: lanes, pauses and filters.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Assignee, Status, TaskId};

/// A queue of ready tasks. Tasks in one lane need the same things, so if its first cannot start,
/// none can, and the other lanes are not held up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Lane {
    /// Workflows and gates, which need no slot.
    Coordinator,
    /// Tasks that wait for a worker to claim them.
    External,
    /// Tasks that need a slot.
    #[non_exhaustive]
    Pool {
        /// The pool, or `None` for the default pool.
        pool: Option<String>,
        /// The tasks' agent, or their team while no member is picked.
        assignee: Option<Assignee>,
    },
}

/// The tasks that a pause keeps from starting. Runs that have started go on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Pause {
    /// Every task.
    All,
    /// The tasks of this group.
    Group(String),
    /// The tasks of this agent.
    Agent(String),
}

/// Selects tasks for [`View::tasks`](crate::View::tasks). Every condition given must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Filter {
    pub(crate) statuses: Vec<Status>,
    pub(crate) group: Option<String>,
    pub(crate) parent: Option<TaskId>,
    pub(crate) beyond: Option<TaskId>,
    pub(crate) newest_first: bool,
    pub(crate) limit: Option<usize>,
}

impl Lane {
    /// The lane of commands, prompts and handlers that name no pool, agent or team.
    pub const DEFAULT_POOL: Self = Self::Pool { pool: None, assignee: None };
}

impl Filter {
    /// Creates a filter that selects every task, oldest first.
    pub fn new() -> Self {
        Self::default()
    }

    /// Selects tasks with any of these statuses. An empty list means any status.
    pub fn statuses(mut self, statuses: &[Status]) -> Self {
        self.statuses = statuses.to_vec();
        self.statuses.sort();
        self.statuses.dedup();
        self
    }

    /// Selects the tasks of this group.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.group = Some(group.into());
        self
    }

    /// Selects the children of this task.
    pub fn parent(mut self, parent: TaskId) -> Self {
        self.parent = Some(parent);
        self
    }

    /// Selects the next page: the tasks that follow `last` in the filter's order.
    pub fn beyond(mut self, last: TaskId) -> Self {
        self.beyond = Some(last);
        self
    }

    /// Orders the tasks by id, highest first.
    pub fn newest_first(mut self) -> Self {
        self.newest_first = true;
        self
    }

    /// Selects at most this many tasks.
    pub fn limit(mut self, limit: usize) -> Self {
        self.limit = Some(limit);
        self
    }
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("dispatch"),
            Self::Group(group) => write!(f, "group `{group}`"),
            Self::Agent(agent) => write!(f, "agent `{agent}`"),
        }
    }
}
