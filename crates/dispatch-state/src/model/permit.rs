//! A remote run's one start permit.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The right to start a run's work on another machine. A cluster may start any number of copies of
/// a job, and only the one that takes this does anything.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[doc(hidden)]
pub enum Permit {
    /// Nobody has asked for it, so the work has not started.
    Open,
    /// This holder has taken it, permanently.
    Taken(Box<Holder>),
    /// The run was stopped before anyone asked, so the work never starts.
    Withheld,
}

/// A process that asks for a remote run's one start permit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Holder {
    /// A unique name for the process, which keeps it only in memory.
    pub process: String,
    /// The cluster's name for the copy of the job that the process belongs to.
    pub allocation: String,
    /// The machine that the process is on.
    pub node: String,
    /// The process stops the work after this long without an answer from the daemon. With `None` it
    /// never does.
    pub lease: Option<Duration>,
}

impl Permit {
    /// Returns the process that has taken the permit.
    pub fn holder(&self) -> Option<&Holder> {
        match self {
            Self::Taken(holder) => Some(holder),
            Self::Open | Self::Withheld => None,
        }
    }
}

impl Holder {
    /// Creates a holder with no lease.
    #[doc(hidden)]
    pub fn new(
        process: impl Into<String>,
        allocation: impl Into<String>,
        node: impl Into<String>,
    ) -> Self {
        let (process, allocation) = (process.into(), allocation.into());
        Self { process, allocation, node: node.into(), lease: None }
    }
}
