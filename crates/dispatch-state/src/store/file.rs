//! Creating and opening the ledger's file, without ever mistaking a damaged one for a new one.

use std::fs::{self, File, OpenOptions};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use redb::backends::FileBackend;
use redb::{Database, ReadableDatabase};

use super::tables::{Frozen, Source, Writable};
use super::{COUNTERS_KEY, Counters, FORMAT_KEY, Table, decode, encode};
use crate::StateError;

/// The version of the stored format that this release writes.
pub const FORMAT_VERSION: u32 = 1;

/// redb's own default grows with the data, and nearly all of the data is history.
const CACHE_BYTES: usize = 32 << 20;

/// Where a ledger is kept. It is opened again after a failed commit.
pub(crate) trait Medium: Send + 'static {
    fn open(&mut self) -> Result<Database, StateError>;
}

/// A ledger in a file that exists.
pub(crate) struct LedgerFile(PathBuf);

impl LedgerFile {
    /// The ledger at `path`, which is made if there is none.
    pub(crate) fn at(path: &Path) -> Result<Self, StateError> {
        let io = |error| StateError::from_io(&error);
        let path = std::path::absolute(path).map_err(io)?;
        match fs::symlink_metadata(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => create(&path)?,
            Err(error) => return Err(io(error)),
            Ok(_) => {}
        }
        // Opening for writing stamps the header, so a format that is not ours is refused first.
        // A file that needs repair cannot be opened this way, and is checked after the repair.
        if let Ok(read_only) = redb::Builder::new().open_read_only(&path) {
            check_format(&read_only)?;
        }
        Ok(Self(path))
    }
}

impl Medium for LedgerFile {
    fn open(&mut self) -> Result<Database, StateError> {
        let database = builder().open(&self.0).map_err(StateError::from_redb)?;
        check_format(&database)?;
        Ok(database)
    }
}

/// redb checks its checksums only when asked to, and may panic on a page that fails them.
pub(crate) fn builder() -> redb::Builder {
    let mut builder = redb::Builder::new();
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
    builder
}

pub(crate) fn initialise(database: &Database) -> Result<(), StateError> {
    let transaction = database.begin_write().map_err(StateError::from_redb)?;
    let mut tables = Writable::new(&transaction);
    tables.create_all()?;
    tables.set(Table::Meta, FORMAT_KEY.into(), Some(&encode(&FORMAT_VERSION)?))?;
    tables.set(Table::Meta, COUNTERS_KEY.into(), Some(&encode(&Counters::default())?))?;
    drop(tables);
    transaction.commit().map_err(StateError::from_redb)
}

pub(crate) fn check_format(database: &impl ReadableDatabase) -> Result<(), StateError> {
    let tables = Frozen::new(database.begin_read().map_err(StateError::from_redb)?);
    let stored = tables.get(Table::Meta, FORMAT_KEY)?;
    match stored.map(|bytes| decode(Table::Meta, &bytes)).transpose()? {
        Some(FORMAT_VERSION) => Ok(()),
        Some(newer) if newer > FORMAT_VERSION => Err(StateError::NewerFormat(newer)),
        _ => Err(StateError::Damaged("it has no format version".into())),
    }
}

/// Builds the ledger under another name, so that an empty or partial file at `path` is always damage.
fn create(path: &Path) -> Result<(), StateError> {
    let io = |error| StateError::from_io(&error);
    let draft = path.with_added_extension("new");
    let file = OpenOptions::new()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .open(&draft)
        .map_err(io)?;
    // The lock goes with the file, so a rival creator stops here and truncates nothing.
    file.try_lock().map_err(|_| StateError::AlreadyOpen)?;
    if path.exists() {
        return Ok(());
    }
    file.set_len(0).map_err(io)?;
    let database =
        builder().create_with_backend(FileBackend::new(file)).map_err(StateError::from_redb)?;
    initialise(&database)?;
    fs::rename(&draft, path).map_err(io)?;
    File::open(path.parent().unwrap_or(path)).and_then(|folder| folder.sync_all()).map_err(io)?;
    database.close().map_err(StateError::from_redb)
}
