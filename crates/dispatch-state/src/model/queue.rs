//! Ways to pick tasks: by the queue they wait in, by a pause, by a filter.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Assignee, Status, Task, TaskId};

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
        /// The pool; the default one when absent.
        pool: Option<String>,
        /// Their agent, or their team while no member is picked.
        assignee: Option<Assignee>,
    },
}

/// What a pause holds back. Runs that have started go on.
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
    /// The tasks with runs of their own that are not external, and name no pool, agent or team.
    pub const DEFAULT_POOL: Self = Self::Pool { pool: None, assignee: None };
}

impl Filter {
    /// Every task, oldest first.
    pub fn new() -> Self {
        Self::default()
    }

    /// Tasks with any of these statuses. None at all means any status.
    pub fn statuses(mut self, statuses: &[Status]) -> Self {
        self.statuses = statuses.to_vec();
        self.statuses.sort();
        self.statuses.dedup();
        self
    }

    /// Tasks of this group.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.group = Some(group.into());
        self
    }

    /// Children of this task.
    pub fn parent(mut self, parent: TaskId) -> Self {
        self.parent = Some(parent);
        self
    }

    /// Tasks that come after this one in the order asked for: the next page.
    pub fn beyond(mut self, last: TaskId) -> Self {
        self.beyond = Some(last);
        self
    }

    /// Highest id first.
    pub fn newest_first(mut self) -> Self {
        self.newest_first = true;
        self
    }

    /// At most this many.
    pub fn limit(mut self, limit: usize) -> Self {
        self.limit = Some(limit);
        self
    }

    pub(crate) fn admits_group_of(&self, task: &Task) -> bool {
        self.group.is_none() || self.group == task.group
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
