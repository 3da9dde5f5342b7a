//! Naming the tasks that a command is for.

use dispatch_state::{Filter, StateError, Status, Submitted, TaskId, View};

/// Which tasks a command is for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Selection {
    /// These.
    Tasks(Vec<TaskId>),
    /// Those of a group, or of all groups, that have one of these statuses. With no status, those
    /// that the command applies to.
    #[non_exhaustive]
    Matching {
        /// The group; any when absent.
        group: Option<String>,
        /// The statuses.
        statuses: Vec<Status>,
    },
}

impl Selection {
    /// Every task that the command applies to.
    pub fn all() -> Self {
        Self::Matching { group: None, statuses: Vec::new() }
    }

    /// Every task of this group that the command applies to.
    pub fn group(group: impl Into<String>) -> Self {
        Self::Matching { group: Some(group.into()), statuses: Vec::new() }
    }

    /// The tasks of a group, or of all groups, that have one of these statuses.
    pub fn matching(group: Option<String>, statuses: &[Status]) -> Self {
        Self::Matching { group, statuses: statuses.to_vec() }
    }

    /// The ids selected, where no status given means `by_default`.
    pub(crate) fn ids(
        &self,
        view: &impl View,
        by_default: &[Status],
    ) -> Result<Vec<TaskId>, StateError> {
        match self {
            Self::Tasks(tasks) => Ok(tasks.clone()),
            Self::Matching { group, .. } => {
                let mut filter =
                    Filter::new().statuses(self.statuses(by_default).unwrap_or_default());
                if let Some(group) = group {
                    filter = filter.group(group);
                }
                view.task_ids(&filter)
            }
        }
    }

    /// The statuses that it selects by, unless it names its tasks.
    pub(crate) fn statuses<'a>(&'a self, by_default: &'a [Status]) -> Option<&'a [Status]> {
        let Self::Matching { statuses, .. } = self else { return None };
        Some(if statuses.is_empty() { by_default } else { statuses })
    }
}

impl From<TaskId> for Selection {
    fn from(task: TaskId) -> Self {
        Self::Tasks(vec![task])
    }
}

impl From<Vec<TaskId>> for Selection {
    fn from(tasks: Vec<TaskId>) -> Self {
        Self::Tasks(tasks)
    }
}

impl From<Submitted> for Selection {
    fn from(submitted: Submitted) -> Self {
        Self::Tasks(submitted.ids().collect())
    }
}
