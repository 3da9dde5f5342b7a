//! A git worktree for each task, through the `git` program.
//!
//! An [`Origin`] says where a task's work starts from, and is stored with the task. A
//! [`WorktreeRuntime`] makes the worktree, runs commands in it, commits what succeeds, and merges.
//! A [`Worktree`] shows the work, fixes the commit that an approval names, and removes it once it
//! has landed.
//!
//! The user's checkout changes only by a fast-forward that touches none of their edits, and work
//! that is unsaved or unmerged is never deleted. This crate must never read the ledger or know how
//! a command is really run. Every call but the runtime's blocks its thread.
//!
//! ```
//! use dispatch_state::{Kind, NewTask};
//! use worktrees::Origin;
//!
//! # let folder = tempfile::tempdir()?;
//! # let project = folder.path();
//! # let set_up = "git init -qb main && git -c user.name=a -c user.email=a@b -c commit.gpgSign=false commit -qm a --allow-empty";
//! # std::process::Command::new("sh").args(["-c", set_up]).current_dir(project).env_clear()
//! #     .envs(std::env::var_os("PATH").map(|path| ("PATH", path))).status()?;
//! let origin = Origin::discover(project)?.checked_by("make test");
//! assert_eq!(origin.base(), "main");
//! let task = NewTask::new(Kind::Command, "Tidy up").workspace(origin.to_description());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod approval;
mod aside;
mod commit;
mod confinement;
mod diff;
mod error;
mod fast_forward;
mod git;
mod index;
mod locked;
mod make;
mod merge;
mod merge_checkout;
mod not_work;
mod notes;
mod origin;
mod paths;
mod private_git;
mod project;
mod rebase;
mod remove;
mod runs;
mod runtime;
mod stages;
mod submodules;
mod summary;
mod swap;
mod worktree;

pub use approval::Landing;
pub use commit::subject;
pub use diff::{Detail, Diff, FileChange};
pub use error::{Files, WorktreeError};
pub use origin::Origin;
pub use remove::{Keep, Removal};
pub use runtime::WorktreeRuntime;
pub use summary::{DiskUse, Place, Size, Summary};
pub use worktree::{Worktree, Worktrees};
