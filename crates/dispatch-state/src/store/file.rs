//! Creating and locking the ledger's file, without ever mistaking a damaged one for a new one.

use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::medium::Medium;
use super::scavenge::Remains;
use super::volume::{Schema, Volume};
use crate::StateError;
use crate::atomic_file::{Draft, OWNER_ONLY};

/// A longer journal makes checkpoints rarer, and each of them, and the replay at a start, longer.
const JOURNAL_BYTES: usize = 4 << 20;

/// How much a disk that was full must have free before it is written again: a checkpoint's worth.
const ROOM_BYTES: usize = JOURNAL_BYTES;

/// The ledger's file, locked until it is released.
#[derive(Debug)]
struct LedgerFile {
    file: File,
    path: PathBuf,
}

/// Locks the ledger at `path`, creating it if there is none.
pub(crate) fn open(path: &Path, schema: Schema) -> Result<Volume, StateError> {
    let path = std::path::absolute(path).map_err(StateError::from_io)?;
    if fs::symlink_metadata(&path).is_err_and(|error| error.kind() == ErrorKind::NotFound)
        && let Some(volume) = create(&path, schema)?
    {
        return Ok(volume);
    }
    let file =
        OpenOptions::new().read(true).write(true).open(&path).map_err(StateError::from_io)?;
    let file = LedgerFile::lock(file, &path)?;
    remove_abandoned_copies(&path);
    Ok(Volume::on(file, schema))
}

/// Reads what is intact in the file at `path`. It stays locked until the second value is dropped.
pub(crate) fn scavenge(
    path: &Path,
    schema: Schema,
) -> Result<(Remains, impl Sized + use<>), StateError> {
    let open = || File::open(path).map_err(StateError::from_io);
    let lock = LedgerFile::lock(open()?, path)?;
    Ok((
        Remains::read(LedgerFile { file: open()?, path: path.into() }, schema, JOURNAL_BYTES)?,
        lock,
    ))
}

/// Creates an empty ledger, under another name, that is to replace the one at `path`.
pub(crate) fn draft(path: &Path, schema: Schema) -> Result<(Volume, Draft), StateError> {
    let draft = draft_beside(path)?;
    let file = draft.file().try_clone().map_err(StateError::from_io)?;
    let mut volume = Volume::on(LedgerFile::lock(file, path)?, schema);
    volume.format(JOURNAL_BYTES).map(|()| (volume, draft))
}

/// Creates a private, locked draft for a copy of a ledger, beside the path that it is meant for.
pub(crate) fn draft_beside(path: &Path) -> Result<Draft, StateError> {
    remove_abandoned_copies(path);
    let stamp = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    let name = path.with_added_extension(format!("{stamp:x}.part"));
    let draft = Draft::create(name, OWNER_ONLY).map_err(StateError::of_file(path))?;
    draft.file().lock().map_err(StateError::of_file(path))?;
    Ok(draft)
}

/// Removes each draft for this path that no process has locked.
#[doc(hidden)]
pub fn remove_abandoned_copies(path: &Path) {
    let Some((folder, target)) = path.parent().zip(path.file_name()) else { return };
    for entry in fs::read_dir(folder.join(".")).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let rest = name.as_encoded_bytes().strip_prefix(target.as_encoded_bytes());
        let stamp = rest.and_then(|rest| rest.strip_prefix(b".")?.strip_suffix(b".part"));
        let is_a_draft =
            stamp.is_some_and(|it| it.len() >= 16 && it.iter().all(u8::is_ascii_hexdigit));
        if is_a_draft && File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok()) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// Builds the ledger under another name, so that an empty or partial file at `path` is always
/// damage. `None` if a rival made it first.
fn create(path: &Path, schema: Schema) -> Result<Option<Volume>, StateError> {
    let draft = path.with_added_extension("new");
    let mut options = OpenOptions::new();
    // It is private, because it holds run tokens and submitters' environments.
    options.read(true).write(true).create(true).truncate(false).mode(OWNER_ONLY);
    // The lock goes with the file, so a rival creator stops here and truncates nothing.
    let ledger = LedgerFile::lock(options.open(&draft).map_err(StateError::from_io)?, path)?;
    if path.exists() {
        let _ = fs::remove_file(&draft);
        return Ok(None);
    }
    // The draft may be left over from a start that was cut off.
    ledger.file.set_len(0).map_err(StateError::from_io)?;
    ledger.file.set_permissions(Permissions::from_mode(OWNER_ONLY)).map_err(StateError::from_io)?;
    let file = ledger.file.try_clone().map_err(StateError::from_io)?;
    let mut volume = Volume::on(ledger, schema);
    volume.format(JOURNAL_BYTES)?;
    Draft::adopt(file, draft).commit(path).map_err(StateError::from_io)?;
    Ok(Some(volume))
}

impl LedgerFile {
    fn lock(file: File, path: &Path) -> Result<Self, StateError> {
        match file.try_lock() {
            Ok(()) => Ok(Self { file, path: path.into() }),
            Err(TryLockError::WouldBlock) => Err(StateError::AlreadyOpen),
            Err(TryLockError::Error(error)) => Err(StateError::from_io(&error)),
        }
    }
}

impl Medium for LedgerFile {
    fn len(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn set_len(&self, length: u64) -> io::Result<()> {
        self.file.set_len(length)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(out, offset)
    }

    fn write(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        self.file.write_all_at(data, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    /// Tries to write a scratch file, since free space says nothing of quotas.
    fn check_room(&self) -> io::Result<()> {
        let scratch = self.path.with_added_extension("room");
        let written = fs::write(&scratch, vec![u8::MAX; ROOM_BYTES]);
        let _ = fs::remove_file(&scratch);
        match written {
            Err(error) if StateError::from_io(&error) == StateError::DiskFull => Err(error),
            // Any other trouble with the scratch file is no reason to refuse a commit.
            _ => Ok(()),
        }
    }

    fn check_place(&self) -> io::Result<()> {
        let ours = self.file.metadata()?;
        match fs::metadata(&self.path) {
            Ok(found) if (found.dev(), found.ino()) == (ours.dev(), ours.ino()) => Ok(()),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Err(io::Error::new(ErrorKind::InvalidData, "its file was removed or replaced")),
        }
    }

    /// Unlocks the file. Closing would not do: an old snapshot, or a child that is being spawned,
    /// may share it.
    fn release(&self) {
        let _ = self.file.unlock();
    }
}

impl Drop for LedgerFile {
    fn drop(&mut self) {
        self.release();
    }
}
