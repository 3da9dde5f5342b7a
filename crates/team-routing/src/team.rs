//! Teams, and how busy their members are.

use std::fmt;
use std::sync::Arc;

use crate::SlowRouter;

/// A group of interchangeable agents, and the router that chooses among them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Team {
    /// The agents' names, in order of preference.
    pub members: Vec<String>,
    /// How a member is chosen for each task.
    pub router: Router,
}

/// A way to choose among a team's members.
#[derive(Clone, Default)]
#[non_exhaustive]
pub enum Router {
    /// Picks the free member with the fewest runs, and the earlier one in a tie.
    #[default]
    LeastBusy,
    /// Picks the first member that is not [parked](Load::Parked), even if the task must then wait
    /// for it.
    Ordered,
    /// Asks a [`SlowRouter`], outside the ledger's lock.
    Slow(Arc<dyn SlowRouter>),
}

/// Whether an agent can take a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Load {
    /// The agent can take a task, and has this many runs.
    Free(usize),
    /// The agent is at its limit of concurrent runs.
    Full,
    /// The agent is paused, or waits for its usage limit to reset.
    Parked,
}

impl Team {
    /// Creates a team with these members and this router.
    pub fn new(members: impl IntoIterator<Item = impl Into<String>>, router: Router) -> Self {
        Self { members: members.into_iter().map(Into::into).collect(), router }
    }
}

impl fmt::Debug for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::LeastBusy => "LeastBusy",
            Self::Ordered => "Ordered",
            Self::Slow(_) => "Slow",
        })
    }
}
