//! Copying the ledger, and putting a copy back.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use dispatch_state::{Refusal, Restore, Restored, StateError};
use process_runtime::RunFolders;
use runtime::Archive;
use worktrees::Worktrees;

use crate::error::Result;
use crate::{Folder, Service, ServiceError};

impl Service {
    /// Writes a checked copy of the ledger to a file, and gives its size. The copy holds tasks'
    /// environments. A file that exists is refused unless `replace` is true.
    ///
    /// # Errors
    /// When the path is not absolute, or the file cannot be written. No partial file is left.
    pub async fn back_up(&self, file: &Path, replace: bool) -> Result<u64, ServiceError> {
        let file = file.to_owned();
        self.blocking(move |service| service.write_backup(&file, replace)).await
    }

    fn write_backup(&self, file: &Path, replace: bool) -> Result<u64> {
        let refuse = |why: &dyn Display| ServiceError::NotWritten(why.to_string());
        let refuse_file = |why: &str| refuse(&format_args!("`{}` {why}", file.display()));
        if file.is_relative() || file.file_name().is_none() {
            return Err(ServiceError::invalid("path must be the absolute path of a file"));
        }
        match file.symlink_metadata() {
            Ok(found) if !found.is_file() => return Err(refuse_file("is not a regular file")),
            Ok(_) if !replace => return Err(refuse_file("exists; `--replace` replaces it")),
            _ => {}
        }
        self.dispatcher.state().back_up(file).map_err(|error| match error {
            StateError::Aborted(_) | StateError::File { .. } => refuse(&error),
            StateError::AlreadyOpen => refuse_file("is in use"),
            other => other.into(),
        })?;
        Ok(file.metadata().map_err(|error| refuse(&error))?.len())
    }
}

/// Replaces the ledger in a service's folder with a backup. No service may be running there.
///
/// The restored ledger starts paused, and gives out no id that a run's folder or a worktree still has.
///
/// # Errors
/// [`ServiceError::StillRunning`] if a run of the present ledger may be alive, and
/// [`ServiceError::Invalid`] if the file is not a sound backup. Nothing is changed then.
pub async fn restore(folder: impl Into<PathBuf>, backup: &Path) -> Result<Restored, ServiceError> {
    let folder = Folder::new(folder);
    let runs = RunFolders::at(folder.runs());
    if let Some(run) = runs.first_alive().map_err(ServiceError::cannot("read the runs' folders"))? {
        return Err(ServiceError::StillRunning(format!("run {run} is still going")));
    }
    let last_run = runs.runs().await.map_err(ServiceError::cannot("list the runs' folders"))?.pop();
    let owners = Worktrees::new(folder.worktrees()).owners();
    let last_task = owners.map_err(ServiceError::cannot("list the worktrees"))?.pop();

    let restore = Restore::from_file(backup).beyond(last_task, last_run.map(|(run, _)| run));
    restore.to(folder.ledger()).await.map_err(|error| match error {
        StateError::Refused(Refusal::StillLive { task, run, .. }) => ServiceError::StillRunning(
            format!("run {run} of task {task} is not known to have ended"),
        ),
        StateError::Damaged(detail) => {
            ServiceError::Invalid(format!("not a sound backup: {detail}"))
        }
        other => ServiceError::cannot("restore")(other),
    })
}
