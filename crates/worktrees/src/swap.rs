//! Exchanging a checkout's files by renames alone, so that each is always whole and any crash can be undone.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use runtime::OsText;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// The paths that change. New files wait in `stage/new`, and old ones go to `stage/old`.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Swaps {
    pub(crate) top: OsText,
    pub(crate) stage: OsText,
    pub(crate) files: Vec<Swap>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Swap {
    pub(crate) path: OsText,
    pub(crate) old: Option<Stamp>,
    pub(crate) new: Option<Stamp>,
}

/// Tells one file from any other, and from itself after an edit. A rename keeps it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp(u64, u64, i64, i64);

impl Stamp {
    pub(crate) fn of(path: &Path) -> Option<Self> {
        let file = path.symlink_metadata().ok().filter(|file| !file.is_dir())?;
        Some(Self(file.ino(), file.size(), file.mtime(), file.mtime_nsec()))
    }
}

impl Swaps {
    pub(crate) fn staged(&self, side: &str) -> PathBuf {
        Path::new(self.stage.as_os_str()).join(side)
    }

    /// Stops at the first path that cannot be exchanged, and names it. All old files go first, since
    /// one may be where a new folder belongs.
    pub(crate) fn apply(&self, umask: Option<u32>) -> Result<(), (PathBuf, io::Error)> {
        let at = |swap: &Swap| {
            let path = swap.path.as_os_str().into();
            move |error| (path, error)
        };
        for (number, swap) in self.files.iter().enumerate().filter(|(_, swap)| swap.new.is_none()) {
            self.take_out(number, swap).map_err(at(swap))?;
        }
        for (number, swap) in self.files.iter().enumerate().filter(|(_, swap)| swap.new.is_some()) {
            let new = self.staged("new").join(swap.path.as_os_str());
            let swapped =
                self.take_out(number, swap).and_then(|()| put(&new, &self.place(swap), umask));
            swapped.map_err(at(swap))?;
        }
        Ok(())
    }

    /// Puts back what is still as [`apply`](Self::apply) left it. A file that someone has written
    /// since stays.
    pub(crate) fn undo(&self, umask: Option<u32>) -> io::Result<()> {
        for swap in self.files.iter().filter(|swap| swap.new.is_some()) {
            if Stamp::of(&self.place(swap)) == swap.new {
                fs::remove_file(self.place(swap))?;
            }
        }
        self.remove_empty_folders(|swap| swap.old.is_none());
        for (number, swap) in self.files.iter().enumerate() {
            let old = self.old(number);
            match Stamp::of(&old).map(|_| put(&old, &self.place(swap), umask)) {
                Some(Err(error)) if Stamp::of(&self.place(swap)).is_none() => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    pub(crate) fn remove_empty_folders(&self, is_gone: impl Fn(&Swap) -> bool) {
        for swap in self.files.iter().filter(|swap| is_gone(swap)) {
            let (place, top) = (self.place(swap), Path::new(self.top.as_os_str()));
            let folders = place.ancestors().skip(1).take_while(|folder| *folder != top);
            let _ = folders
                .map(fs::remove_dir)
                .find(|it| it.as_ref().is_err_and(|it| it.kind() != io::ErrorKind::NotFound));
        }
    }

    /// The file is looked at after its move, so that no edit can slip in between.
    fn take_out(&self, number: usize, swap: &Swap) -> io::Result<()> {
        if swap.old.is_some() {
            fs::rename(self.place(swap), self.old(number))?;
            if Stamp::of(&self.old(number)) != swap.old {
                return Err(io::Error::other("it was edited just now"));
            }
        }
        Ok(())
    }

    fn place(&self, swap: &Swap) -> PathBuf {
        Path::new(self.top.as_os_str()).join(swap.path.as_os_str())
    }

    fn old(&self, number: usize) -> PathBuf {
        self.staged("old").join(number.to_string())
    }
}

/// Moves a file to a place where there is none.
fn put(file: &Path, place: &Path, umask: Option<u32>) -> io::Result<()> {
    let missing = place.ancestors().skip(1).take_while(|folder| !folder.exists());
    for folder in Vec::from_iter(missing).into_iter().rev() {
        fs::create_dir(folder)?;
        umask.map_or(Ok(()), |mask| {
            fs::set_permissions(folder, Permissions::from_mode(0o777 & !mask))
        })?;
    }
    if place.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        let mut inside = walkdir::WalkDir::new(place).contents_first(true).into_iter();
        inside.try_for_each(|folder| fs::remove_dir(folder?.path()))?;
    }
    match renameat_with(CWD, file, CWD, place, RenameFlags::NOREPLACE) {
        // NFS has no such flag.
        Err(Errno::INVAL) if place.symlink_metadata().is_err() => fs::rename(file, place),
        moved => Ok(moved?),
    }
}
