//! Teams, and how busy their members are.

use std::fmt;
use std::sync::Arc;

use crate::SlowRouter;

/// Agents that can stand in for each other, and the way to choose among them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Team {
    /// Their names, in order of preference.
    pub members: Vec<String>,
    /// The way to choose.
    pub router: Router,
}

/// A way to choose among a team's members.
#[derive(Clone, Default)]
#[non_exhaustive]
pub enum Router {
    /// The free member with the fewest runs; the earlier one in a tie.
    #[default]
    LeastBusy,
    /// The first member that is not parked, even if that means waiting for it.
    Ordered,
    /// Whichever member this says. It is asked outside the lock.
    Slow(Arc<dyn SlowRouter>),
}

/// Whether an agent can take a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Load {
    /// It can, and has this many runs.
    Free(usize),
    /// It has as many runs as it may.
    Full,
    /// It is paused, or waits for its usage limit to reset.
    Parked,
}

impl Team {
    /// These members, chosen among in this way.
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
