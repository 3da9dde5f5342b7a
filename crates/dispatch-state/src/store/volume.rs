//! Opening the database on a medium, at the start and again after a failure.

use std::sync::Arc;

use redb::{Database, ReadableDatabase};

use super::medium::{Device, Medium};
use super::opening::Opening;
use super::tables::{Frozen, Source, Writable};
use super::{COUNTERS_KEY, Counters, FORMAT_KEY, Table, decode, encode};
use crate::StateError;

/// The version of the stored format that this release writes.
pub const FORMAT_VERSION: u32 = 1;

/// redb's own default grows with the data, and nearly all of the data is history.
const CACHE_BYTES: usize = 32 << 20;

/// A medium with a ledger on it.
pub(crate) struct Volume {
    device: Arc<Device>,
    opening: Opening,
    was_full: bool,
}

impl Volume {
    pub(crate) fn on(medium: impl Medium) -> Self {
        let device = Arc::new(Device::new(medium));
        Self { opening: Opening::of(device.clone()), device, was_full: false }
    }

    /// Writes an empty ledger to an empty medium.
    pub(crate) fn format(&mut self) -> Result<(), StateError> {
        let database = self.open_unchecked()?;
        self.allow_writes()?;
        let transaction = database.begin_write().map_err(StateError::from_redb)?;
        let mut tables = Writable::new(&transaction, None);
        tables.create_all()?;
        tables.set(Table::Meta, FORMAT_KEY.into(), Some(&encode(&FORMAT_VERSION)?))?;
        tables.set(Table::Meta, COUNTERS_KEY.into(), Some(&encode(&Counters::default())?))?;
        drop(tables);
        transaction.commit().map_err(StateError::from_redb)?;
        database.close().map_err(StateError::from_redb)
    }

    /// Checks the whole ledger and opens it, even if it cannot be written. The database of any
    /// earlier opening must be closed.
    pub(crate) fn open(&mut self) -> Result<Database, StateError> {
        self.was_full |= self.failure() == Some(StateError::DiskFull);
        // A commit that was cut off may be whole and not yet durable, and is about to be seen.
        self.device.sync().map_err(|error| StateError::from_io(&error))?;
        if self.device.medium.len().map_err(|error| StateError::from_io(&error))? == 0 {
            return Err(StateError::Damaged("it is empty".into()));
        }
        let database = self.open_unchecked()?;
        check_format(&database)?;
        if let Err(error) = self.allow_writes() {
            logger::warn!(%error, "the ledger can be read, but not written for now");
        }
        Ok(database)
    }

    /// Must succeed before anything is committed.
    ///
    /// A failed commit costs a reopening, which reads the whole file and ends every snapshot. So
    /// once the disk has been full, no commit is tried until it has room.
    pub(crate) fn allow_writes(&mut self) -> Result<(), StateError> {
        if self.was_full {
            self.device.medium.check_room().map_err(|error| StateError::from_io(&error))?;
            self.was_full = false;
        }
        self.opening.let_through().map_err(|error| StateError::from_io(&error))
    }

    /// What made the open database useless, if anything has.
    pub(crate) fn failure(&self) -> Option<StateError> {
        self.opening.failure()
    }

    /// Lets someone else open the ledger. Its database must be closed.
    pub(crate) fn release(&self) {
        self.device.medium.release();
    }

    fn open_unchecked(&mut self) -> Result<Database, StateError> {
        self.opening = Opening::of(self.device.clone());
        // redb checks its checksums only when asked to, and may panic on a page that fails them.
        redb::Builder::new()
            .set_cache_size(CACHE_BYTES)
            .set_check_integrity_on_open(true)
            .create_with_backend(self.opening.clone())
            .map_err(StateError::from_redb)
    }
}

fn check_format(database: &Database) -> Result<(), StateError> {
    let tables = Frozen::new(database.begin_read().map_err(StateError::from_redb)?);
    let stored = tables.get(Table::Meta, FORMAT_KEY)?;
    match stored.map(|bytes| decode(Table::Meta, &bytes)).transpose()? {
        Some(FORMAT_VERSION) => Ok(()),
        Some(newer) if newer > FORMAT_VERSION => Err(StateError::NewerFormat(newer)),
        _ => Err(StateError::Damaged("it has no format version".into())),
    }
}
