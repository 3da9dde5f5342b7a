//! Copying a ledger that is in use.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use crate::rows::Sealed;
use crate::schema::SCHEMA;
use crate::store::file::draft_beside;
use crate::store::verify;
use crate::{DispatchState, StateError};

impl DispatchState {
    /// Writes a checked copy of the ledger to `path`, whole or not at all, in place of any file
    /// there. It holds all that was acknowledged before this call, and each environment that is not yet erased.
    /// This blocks for as long as it takes, and commits go on meanwhile.
    ///
    /// # Errors
    /// [`StateError::File`], [`StateError::AlreadyOpen`] if `path` is a ledger that is open, or as
    /// for [`verify_file`](Self::verify_file).
    pub fn back_up(&self, path: impl AsRef<Path>) -> Result<(), StateError> {
        let path = path.as_ref();
        let draft = draft_beside(path)?;
        let commits = self.snapshot()?.rows().counters.commits;
        verify::copy(&self.medium(), SCHEMA, commits, |part| {
            draft.file().write_all(part).map_err(StateError::of_file(path))
        })?;
        let is_open = File::open(path).is_ok_and(|file| file.try_lock().is_err());
        if is_open {
            return Err(StateError::AlreadyOpen);
        }
        draft.commit(path).map_err(StateError::of_file(path))
    }
}
