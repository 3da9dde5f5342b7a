//! Copying a ledger that is in use.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::store::file::OWNER_ONLY;
use crate::store::rows::Sealed;
use crate::{DispatchState, StateError};

impl DispatchState {
    /// Writes a checked copy of the ledger to `path`, whole or not at all, in place of any file
    /// there. It holds all that was acknowledged before this call, and each task's environment.
    /// This blocks for as long as it takes, and commits go on meanwhile.
    ///
    /// # Errors
    /// [`StateError::File`], [`StateError::AlreadyOpen`] if `path` is a ledger that is open, or as
    /// for [`verify_file`](Self::verify_file).
    pub fn back_up(&self, path: impl AsRef<Path>) -> Result<(), StateError> {
        let path = path.as_ref();
        let (draft, mut file) = Draft::beside(path)?;
        let commits = self.snapshot()?.rows().counters.commits;
        self.medium()
            .copy(commits, |part| file.write_all(part).map_err(StateError::of_file(path)))?;
        let is_open = File::open(path).is_ok_and(|file| file.try_lock().is_err());
        if is_open {
            return Err(StateError::AlreadyOpen);
        }
        draft.keep_as(&file, path)
    }
}

/// A file that is removed unless it is given its real name.
pub(crate) struct Draft(pub(crate) PathBuf);

impl Draft {
    pub(crate) fn beside(path: &Path) -> Result<(Self, File), StateError> {
        let stamp = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let draft = path.with_added_extension(format!("{stamp:x}.part"));
        let file = File::options().write(true).create_new(true).mode(OWNER_ONLY).open(&draft);
        Ok((Self(draft), file.map_err(StateError::of_file(path))?))
    }

    pub(crate) fn keep_as(self, file: &File, path: &Path) -> Result<(), StateError> {
        let keep = || {
            file.sync_all()?;
            fs::rename(&self.0, path)?;
            File::open(std::path::absolute(path)?.parent().unwrap_or(path))?.sync_all()
        };
        keep().map_err(StateError::of_file(path))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
