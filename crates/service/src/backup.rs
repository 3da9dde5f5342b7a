//! Copying the ledger, putting a copy back, and salvaging a damaged one.

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use dispatch_state::{
    Refusal, Restore, Restored, RunId, Salvage, Salvaged, StateError, TaskId,
    remove_abandoned_copies,
};
use process_runtime::RunFolders;
use runtime::Archive;
use worktrees::Worktrees;

use crate::error::Result;
use crate::{Folder, Service, ServiceError};

impl Service {
    /// Writes a checked copy of the ledger to a file, and gives its size. The copy holds the
    /// environments that tasks still need. A file that exists is refused unless `replace` is true.
    ///
    /// # Errors
    /// When the path is not absolute, or the file cannot be written. No partial file is left.
    pub async fn back_up(&self, file: &Path, replace: bool) -> Result<u64, ServiceError> {
        // A copy must not hold what is only waiting to be erased. A full disk must not stop it.
        let _ = self.erase_environments().await;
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
        let note = self.folder.as_ref().map(Folder::backup_note);
        note.iter().for_each(|note| _ = fs::write(note, file.as_os_str().as_bytes()));
        let copied = self.dispatcher.state().back_up(file);
        note.iter().for_each(|note| _ = fs::remove_file(note));
        copied.map_err(|error| match error {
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
    let (last_task, last_run) = last_with_files(&folder).await?;
    let restore = Restore::from_file(backup).beyond(last_task, last_run);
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

/// Replaces the damaged ledger in a service's folder with all that is intact in it. No service may
/// be running there. Returns `None`, and changes nothing, if the ledger is sound.
///
/// # Errors
/// When the ledger is open or newer than this release, or the disk fails. Nothing is changed then.
pub async fn salvage(folder: impl Into<PathBuf>) -> Result<Option<Salvaged>, ServiceError> {
    let folder = Folder::new(folder);
    let (last_task, last_run) = last_with_files(&folder).await?;
    let salvaged = Salvage::new().beyond(last_task, last_run).at(folder.ledger()).await;
    salvaged.map_err(ServiceError::cannot("salvage the ledger"))
}

/// The latest task that has a worktree, and the latest run that has a folder.
async fn last_with_files(folder: &Folder) -> Result<(Option<TaskId>, Option<RunId>)> {
    let runs = RunFolders::at(folder.runs()).runs().await;
    let last_run = runs.map_err(ServiceError::cannot("list the runs' folders"))?.pop();
    let owners = Worktrees::new(folder.worktrees()).owners();
    let last_task = owners.map_err(ServiceError::cannot("list the worktrees"))?.pop();
    Ok((last_task, last_run.map(|(run, _)| run)))
}

impl Folder {
    /// Refuses a folder that has lost its ledger, since an empty one would hide that.
    #[doc(hidden)]
    pub fn must_have_its_ledger(&self) -> Result<(), ServiceError> {
        let is_missing =
            self.ledger().symlink_metadata().is_err_and(|it| it.kind() == ErrorKind::NotFound);
        let mut runs = fs::read_dir(self.runs()).into_iter().flatten().flatten();
        if !is_missing || !runs.any(|entry| entry.path().is_dir()) {
            return Ok(());
        }
        Err(ServiceError::Invalid(format!(
            "`{}` is missing, though tasks have run here; put it back, run `dogwatch restore BACKUP`, or remove `{}` to start empty",
            self.ledger().display(),
            self.runs().display()
        )))
    }

    /// Removes what a backup has left, if the service died while it was being written.
    pub(crate) fn remove_unfinished_backup(&self) {
        if let Ok(target) = fs::read(self.backup_note()) {
            remove_abandoned_copies(OsStr::from_bytes(&target).as_ref());
            let _ = fs::remove_file(self.backup_note());
        }
    }

    /// Holds the path of the backup that is being written.
    fn backup_note(&self) -> PathBuf {
        self.path().join("backup-under-way")
    }
}
