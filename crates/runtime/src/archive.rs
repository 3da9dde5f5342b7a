//! The seam to what runs leave behind once they are dead.

use std::io;

use async_trait::async_trait;
use dispatch_state::{RunId, Timestamp};

/// Where a runtime keeps logs. Each is named by its run's [`key`](dispatch_state::Run::key).
#[async_trait]
pub trait Archive: Send + Sync {
    /// The runs that have left something, oldest first, with their keys. Some may be another ledger's.
    ///
    /// # Errors
    /// When they cannot be listed.
    async fn runs(&self) -> io::Result<Vec<(RunId, String)>>;

    /// How many bytes a run has left. `None` if that must stay: the run may be alive, something was
    /// written after `before`, or the runtime needs it to refuse a late launch.
    ///
    /// # Errors
    /// When it cannot be read.
    async fn spare(&self, key: &str, before: Timestamp) -> io::Result<Option<u64>>;

    /// Removes what a run has left, which was found [`spare`](Self::spare).
    ///
    /// # Errors
    /// When it cannot be removed.
    async fn discard(&self, key: &str) -> io::Result<()>;

    /// Finds the run that a process of this machine belongs to, and gives its id and key.
    #[doc(hidden)]
    fn run_of_process(&self, _pid: i32) -> Option<(RunId, String)> {
        None
    }
}
