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
    /// It is this holder's, for good.
    Taken(Box<Holder>),
    /// A stop came first, so the work never starts.
    Withheld,
}

/// A process that asks for a remote run's one start permit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Holder {
    /// A name that no other process has had. It keeps this in memory alone.
    pub process: String,
    /// The cluster's name for the copy of the job that it belongs to.
    pub allocation: String,
    /// The machine that it is on.
    pub node: String,
    /// It ends the work by itself after this long without an answer; never if absent.
    pub lease: Option<Duration>,
}

impl Permit {
    /// Who has taken it.
    pub fn holder(&self) -> Option<&Holder> {
        match self {
            Self::Taken(holder) => Some(holder),
            Self::Open | Self::Withheld => None,
        }
    }
}

impl Holder {
    /// A holder with no lease.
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
