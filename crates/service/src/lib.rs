//! All of Dogwatch as a library, with no HTTP server: commands, agents, workflows and worktrees,
//! under the same rules as the `dogwatch` binary.
//!
//! A [`Service`] owns the product's rules: what a submission means and its defaults, reviews and
//! merges, how far a run's token reaches, retention, backups and notifiers. Its [`Builder`] stacks
//! the runtimes in the one order that is correct. For the rest, such as waiting and cancelling, use
//! its [dispatcher](Service::dispatcher).
//!
//! This crate must never know how requests arrive, or of config files and terminals.
//!
//! ```standalone_crate
//! use service::dispatcher::Status;
//! use service::{Service, Submission, Work};
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     // First of all: this same program serves as the keeper of each command.
//!     service::keep_if_asked();
//!
//!     let folder = tempfile::tempdir()?;
//!     tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
//!         let service = Service::builder(folder.path()).start()?;
//!         let mut task = Submission::new(Work::Shell("echo hello".into()));
//!         task.env = Some(vec!["PATH=/usr/bin:/bin".into()]);
//!
//!         let task = service.submit(task).await?.id;
//!         assert_eq!(service.dispatcher().wait(task).await?[0].status, Status::Done);
//!         service.shutdown().await;
//!         Ok(())
//!     })
//! }
//! ```

mod agent_router;
mod approval;
mod backup;
mod builder;
mod caller;
mod change;
mod confinement;
mod environment;
mod error;
mod folder;
mod handle;
mod inert;
#[doc(hidden)]
pub mod json;
mod new_task;
mod notify;
mod origin;
mod questions;
mod retention;
mod review;
mod runtimes;
mod sameness;
mod schedules;
mod settings;
mod span;
mod steer;
mod submission;
mod submit;
mod table;
mod workers;

pub use agent_router::AgentRouter;
pub use approval::Approval;
pub use backup::{restore, salvage};
pub use builder::{Builder, Prepared};
pub use caller::Caller;
pub use change::{Change, Unset, is_a_lock};
pub use environment::without_echo;
pub use error::ServiceError;
pub use folder::{Folder, FolderLock};
pub use handle::Service;
pub use inert::inert;
pub use json::Explanation;
#[cfg(feature = "nomad")]
#[doc(no_inline)]
pub use nomad_runtime;
pub use notify::{Format, ProgramNotifier, Webhook};
pub use retention::{
    Clean, Cleaned, HistoryCleaned, KeptWorktree, LogsCleaned, Retention, WorktreesCleaned,
};
pub use review::{gates_below, questions_below};
pub use runtimes::keep_if_asked;
pub use schedules::{Applied, ScheduleSet};
pub use settings::Settings;
pub use span::{BadSpan, Patience, Span};
pub use submission::{MAX_INPUT_BYTES, NewSchedule, Receipt, Submission, Work, command_line};
pub use table::Table;
#[doc(no_inline)]
pub use {agents, dispatcher, process_runtime, worktrees};
