//! Runs commands on this machine, each under a keeper process that outlives its daemon.
//!
//! The keeper owns the run's process tree, its capped log and its exit record, and keeps them in
//! one folder. [`ProcessRuntime`] starts keepers and reads those folders, so a later daemon sees
//! all that an earlier one saw. This crate must never know of the ledger, of retries or of what
//! makes a run stale. It needs Linux 5.3 or later.
//!
//! ```standalone_crate
//! use process_runtime::{Keeper, ProcessRuntime};
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     // First of all: this same program serves as the keeper.
//!     process_runtime::keep_if_asked();
//!
//!     let home = tempfile::tempdir()?;
//!     let processes = ProcessRuntime::builder(home.path().join("runs"), Keeper::this_program())
//!         .stop_grace(std::time::Duration::from_secs(5))
//!         .build()?;
//!     # drop(processes);
//!     Ok(())
//! }
//! ```

mod archive;
#[doc(hidden)]
pub mod attachment;
mod boot;
mod builder;
mod folder;
mod keeper;
mod keepers;
mod linux;
mod processes;
#[doc(hidden)]
pub mod remote;
mod socket;
mod stop;
mod supervise;
mod survivors;

pub use archive::RunFolders;
pub use builder::{Builder, Keeper, SetupError};
#[doc(hidden)]
pub use builder::{DEFAULT_MAX_LOG_SIZE, DEFAULT_STOP_GRACE};
pub use keeper::{keep_if_asked, keep_if_asked_with};
#[doc(hidden)]
pub use linux::{ProcessLimits, machine_memory};
pub use processes::ProcessRuntime;
#[doc(hidden)]
pub use supervise::sandbox::try_bubblewrap;
