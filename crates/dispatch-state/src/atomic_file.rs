//! Replaces a file atomically: writes a draft beside it, syncs the draft, and renames it into place.
//!
//! After a crash or a power loss, the path holds either its old contents or all of the new ones.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// The mode of a file that only its owner may read and write.
pub const OWNER_ONLY: u32 = 0o600;
/// The mode of an ordinary file, which the umask narrows.
pub const ORDINARY: u32 = 0o666;

/// A new file under a temporary name. It is removed when dropped, unless it has been renamed.
#[derive(Debug)]
#[must_use]
pub struct Draft {
    file: File,
    path: PathBuf,
    is_renamed: bool,
}

impl Draft {
    /// Creates an empty draft at `path`. Fails if a file is already there.
    pub fn create(path: PathBuf, mode: u32) -> io::Result<Self> {
        let file =
            File::options().read(true).write(true).create_new(true).mode(mode).open(&path)?;
        Ok(Self { file, path, is_renamed: false })
    }

    /// Creates a draft that holds `bytes`, in place of any that a crash left at `path`. The caller
    /// must be the only writer of that path.
    pub fn holding(path: PathBuf, mode: u32, bytes: &[u8]) -> io::Result<Self> {
        let _ = fs::remove_file(&path);
        let draft = Self::create(path, mode)?;
        draft.file().write_all(bytes).map(|()| draft)
    }

    /// The draft's open file.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// The draft's temporary path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the draft the file at `target`, durably, replacing any file there.
    pub fn commit(self, target: &Path) -> io::Result<()> {
        self.rename(target)?;
        sync_parent(target)
    }

    /// Like [`commit`](Self::commit), but does not sync the folder, so a power loss may undo it.
    pub fn rename(mut self, target: &Path) -> io::Result<()> {
        self.file.sync_all()?;
        fs::rename(&self.path, target)?;
        self.is_renamed = true;
        Ok(())
    }

    /// Takes charge of a file that the caller has opened at `path`.
    pub(crate) fn adopt(file: File, path: PathBuf) -> Self {
        Self { file, path, is_renamed: false }
    }
}

/// Syncs the folder that holds `path`, so that the name survives a power loss.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(std::path::absolute(path)?.parent().unwrap_or(path))?.sync_all()
}

impl Drop for Draft {
    fn drop(&mut self) {
        if !self.is_renamed {
            let _ = fs::remove_file(&self.path);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn only_a_committed_draft_replaces_its_target_and_no_draft_stays() {
        let folder = tempfile::tempdir().unwrap();
        let (draft, target) = (folder.path().join("draft"), folder.path().join("target"));
        fs::write(&target, "old").unwrap();
        fs::write(&draft, "left by a crash").unwrap();
        assert!(Draft::create(draft.clone(), OWNER_ONLY).is_err() && draft.exists());

        drop(Draft::holding(draft.clone(), OWNER_ONLY, b"dropped").unwrap());
        assert_eq!((fs::read(&target).unwrap(), draft.exists()), (b"old".into(), false));

        fs::write(&draft, "left by a crash").unwrap();
        Draft::holding(draft.clone(), OWNER_ONLY, b"new").unwrap().commit(&target).unwrap();
        assert_eq!((fs::read(&target).unwrap(), draft.exists()), (b"new".into(), false));
        assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, OWNER_ONLY);
    }
}
