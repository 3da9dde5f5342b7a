//! A ledger on a medium: opening it, at the start and again after a failure, and committing to it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use redb::Database;

use super::backend::Backend;
use super::base::Base;
use super::checkpoint;
use super::freeze::Freezable;
use super::journal::Journal;
use super::keyring::{Keyring, MasterKey, id_of};
use super::medium::{Device, Medium};
use super::overlay::{Layer, Overlay};
use super::table::TableId;
use super::writable::{self, Writable};
use crate::{FORMAT_VERSION, StateError};

/// redb's own default grows with the data, and nearly all of the data is history.
const CACHE_BYTES: usize = 16 << 20;

/// Checking every page takes time in proportion to the history. So a larger file is checked beside
/// its first requests, whose rows have checksums of their own, and redb's part is not written meanwhile.
const CHECKED_AT_ONCE_BYTES: u64 = 16 << 20;

/// A row of the store's own, in the first table: the format of the latest commit.
pub(crate) const FORMAT_KEY: &[u8] = b"format";
/// Its other row there: the id of the master key that is in force, in eight bytes.
pub(crate) const MASTER_KEY: &[u8] = b"master_key";
const FORMAT_TABLE: TableId = TableId(0);

/// All that the store knows about what it stores.
#[derive(Clone, Copy)]
pub(crate) struct Schema {
    /// The tables' names, in the order of their ids.
    pub(crate) tables: &'static [&'static str],
    /// Writes the rows that a new file begins with.
    pub(crate) write_first_rows: fn(&mut Writable) -> Result<(), StateError>,
    /// Reads the number of the latest commit, which each commit must store in some row.
    pub(crate) last_commit: fn(&Overlay) -> Result<u64, StateError>,
}

/// A medium with a ledger on it.
pub(crate) struct Volume {
    schema: Schema,
    pub(crate) medium: Freezable,
    device: Arc<Device>,
    open: Option<Open>,
    pub(crate) was_full: bool,
    /// While the file is being rewritten, the record of each commit since that began.
    pub(crate) records: Option<Vec<Vec<u8>>>,
}

/// The tables as of one commit.
pub(crate) struct Durable {
    pub(crate) overlay: Overlay,
    pub(crate) commit: u64,
    pub(crate) keyring: Keyring,
    /// Set if the check that runs beside the first requests fails.
    pub(crate) damage: Arc<OnceLock<StateError>>,
}

struct Open {
    database: Database,
    backend: Backend,
    journal: Journal,
    keyring: Keyring,
    /// The id of the master key that the latest commit uses.
    in_force: Option<u64>,
    /// True until the first commit in the current format.
    is_older: bool,
    check: Option<JoinHandle<()>>,
    damage: Arc<OnceLock<StateError>>,
}

impl Volume {
    pub(crate) fn on(medium: impl Medium, schema: Schema) -> Self {
        let medium = Freezable::new(medium);
        let device = Arc::new(Device::new(medium.clone()));
        Self { schema, device, medium, open: None, was_full: false, records: None }
    }

    /// Writes an empty ledger to an empty medium.
    pub(crate) fn format(&mut self, journal_bytes: usize) -> Result<(), StateError> {
        let journal =
            Journal::format(self.device.clone(), journal_bytes).map_err(StateError::from_io)?;
        let backend = Backend::of(self.device.clone(), journal.end());
        backend.let_through().map_err(StateError::from_io)?;
        let database = open_database(backend, false)?;
        let mut tables = Writable::new(Overlay::on(Base::of(&database, self.schema.tables)?), None);
        write_format(&mut tables)?;
        (self.schema.write_first_rows)(&mut tables)?;
        checkpoint::write(&database, tables.overlay())?;
        database.close().map_err(StateError::from_redb)
    }

    /// Reads the ledger afresh. It changes no byte, except to raise an older format in the header.
    /// Snapshots from an earlier opening can no longer be read.
    pub(crate) fn open(&mut self) -> Result<Durable, StateError> {
        self.was_full |= self.failure() == Some(StateError::DiskFull);
        self.abandon();
        // A commit that failed may have landed.
        self.records = None;
        // A commit that was cut off may be whole and not yet durable, and is about to be seen.
        self.device.sync().map_err(StateError::from_io)?;
        let mut journal = Journal::open(self.device.clone())?;
        let backend = || Backend::of(self.device.clone(), journal.end());
        let (backend, second) = (backend(), backend());
        let is_small = self.device.medium.len().map_err(StateError::from_io)? - journal.end()
            <= CHECKED_AT_ONCE_BYTES;
        let database = open_database(backend.clone(), is_small)?;

        let mut overlay = Overlay::on(Base::of(&database, self.schema.tables)?);
        check_format(&overlay)?;
        let doubtful = journal.replay((self.schema.last_commit)(&overlay)?, |record| {
            writable::replay(&mut overlay, record)
        })?;
        let is_older = check_format(&overlay)? < FORMAT_VERSION;
        let commit = (self.schema.last_commit)(&overlay)?;
        let synced = doubtful
            .map_or(Ok(()), |(offset, length)| self.device.sync_again(offset, length))
            .and_then(|()| if is_older { journal.raise_format() } else { Ok(()) });
        match synced.map_err(StateError::from_io) {
            // It can still be read, and nothing is committed until there is room.
            Err(StateError::DiskFull) => self.was_full = true,
            synced => synced?,
        }

        let damage = Arc::new(OnceLock::new());
        let check = if is_small {
            None
        } else {
            Some(check_in_background(second, damage.clone()).map_err(StateError::from_io)?)
        };
        let keyring = Keyring::read(&self.device).map_err(StateError::from_io)?;
        let in_force = master_key_id(&overlay)?;
        self.open = Some(Open {
            database,
            backend,
            journal,
            keyring,
            in_force,
            is_older,
            check,
            damage: damage.clone(),
        });
        Ok(Durable { overlay, commit, keyring, damage })
    }

    /// Fails if the disk was full and still has no room.
    ///
    /// A failed commit costs a reopening, which ends every snapshot. So once the disk has been
    /// full, no commit is tried until it has room.
    pub(crate) fn allow_writes(&mut self) -> Result<(), StateError> {
        if self.was_full {
            self.device.medium.check_room().map_err(StateError::from_io)?;
            self.was_full = false;
        }
        Ok(())
    }

    /// Makes a group's writes durable, with the master key that they may have put in force. After
    /// an error the volume must be opened again.
    pub(crate) fn commit(
        &mut self,
        tables: Writable,
        commit: u64,
        new_key: Option<MasterKey>,
    ) -> Result<Durable, StateError> {
        let open = self.open.as_mut().ok_or(StateError::Closed)?;
        let committed = open.commit(&self.device, tables, commit, new_key);
        self.was_full = matches!(committed, Err(StateError::DiskFull));
        let (overlay, record) = committed?;
        if let Some(records) = &mut self.records {
            records.push(record);
        }
        // The commit stands even if this fails, and the next one tries again.
        if let Err(error) = open.keyring.keep_only(&self.device, open.in_force) {
            logger::warn!(%error, "an old key stays in the ledger's header for now");
        }
        Ok(open.durable(overlay, commit))
    }

    /// Writes these tables straight to redb, for a file that nobody else has yet.
    pub(super) fn checkpoint(
        &mut self,
        overlay: &Overlay,
        commit: u64,
    ) -> Result<Durable, StateError> {
        let open = self.open.as_mut().ok_or(StateError::Closed)?;
        open.checkpoint(overlay, commit).map(|overlay| open.durable(overlay, commit))
    }

    /// Takes the master key that these tables use from another file's keyring, if that has it.
    pub(super) fn adopt_key(
        &mut self,
        overlay: &Overlay,
        from: &Keyring,
    ) -> Result<(), StateError> {
        let open = self.open.as_mut().ok_or(StateError::Closed)?;
        open.in_force = master_key_id(overlay)?;
        let Some(key) = open.in_force.and_then(|id| from.find(id)) else { return Ok(()) };
        open.keyring.add(&self.device, key, None).map_err(StateError::from_io)
    }

    /// Fails unless every page has passed its check.
    pub(crate) fn await_check(&mut self) -> Result<(), StateError> {
        self.open.as_mut().ok_or(StateError::Closed)?.await_check()
    }

    /// What made the open database useless, if anything has.
    pub(crate) fn failure(&self) -> Option<StateError> {
        self.open.as_ref().and_then(|open| open.backend.failure())
    }

    /// Releases the file. Given the latest commit, it first makes a checkpoint to spare the next
    /// opening a replay, if that is quick and there is room.
    pub(crate) fn close(&mut self, latest: Option<&Durable>) {
        let latest = latest.filter(|latest| {
            !latest.overlay.layers().iter().all(Layer::is_empty) && !self.was_full
        });
        let open = self
            .open
            .as_mut()
            .filter(|open| open.check.as_ref().is_none_or(JoinHandle::is_finished));
        if let Some(Err(error)) =
            open.zip(latest).map(|(open, latest)| open.checkpoint(&latest.overlay, latest.commit))
        {
            logger::warn!(%error, "the journal stays, and is replayed at the next start");
        }
        self.abandon();
        self.device.medium.release();
    }

    /// Closes redb without writing. redb commits as it closes, but every checkpoint is already
    /// complete.
    fn abandon(&mut self) {
        if let Some(open) = self.open.take() {
            open.backend.hold_back();
        }
    }
}

impl Open {
    fn durable(&self, overlay: Overlay, commit: u64) -> Durable {
        Durable { overlay, commit, keyring: self.keyring, damage: self.damage.clone() }
    }

    /// Gives the tables as they now are, and the commit's record.
    fn commit(
        &mut self,
        device: &Device,
        mut tables: Writable,
        commit: u64,
        new_key: Option<MasterKey>,
    ) -> Result<(Overlay, Vec<u8>), StateError> {
        if self.is_older {
            // The opening could not raise the header if the disk was full. The format's row comes
            // after the header's sync, so it proves to later openings that the header is durable.
            self.journal.raise_format().map_err(StateError::from_io)?;
            write_format(&mut tables)?;
            self.is_older = false;
        }
        let (overlay, record) = tables.finish();
        // The section that made the key may have been undone.
        if let Some(key) = new_key
            && master_key_id(&overlay)? == Some(id_of(&key))
        {
            self.keyring.add(device, key, self.in_force).map_err(StateError::from_io)?;
            self.in_force = Some(id_of(&key));
        }
        if !self.journal.has_room_for(&record) {
            return Ok((self.checkpoint(&overlay, commit)?, record));
        }
        self.journal.append(commit, &record).map_err(StateError::from_io)?;
        Ok((overlay, record))
    }

    fn await_check(&mut self) -> Result<(), StateError> {
        // The thread catches redb's panics, and has none of its own.
        let _ = self.check.take().map(JoinHandle::join);
        self.damage.get().cloned().map_or(Ok(()), Err)
    }

    /// Moves everything into redb, and gives the same tables with nothing laid over them.
    fn checkpoint(&mut self, overlay: &Overlay, commit: u64) -> Result<Overlay, StateError> {
        self.await_check()?;
        self.backend.let_through().map_err(StateError::from_io)?;
        let written = catch_unwind(AssertUnwindSafe(|| checkpoint::write(&self.database, overlay)));
        written
            .map_err(|_| malformed())?
            .map_err(|error| self.backend.failure().unwrap_or(error))?;
        self.journal.restart(commit);
        Base::of(&self.database, overlay.names()).map(Overlay::on)
    }
}

/// Opens redb, and turns a panic into an error. redb checks its pages only when asked to, and may
/// panic on one that would fail the check.
fn open_database(backend: Backend, check_pages: bool) -> Result<Database, StateError> {
    let mut builder = redb::Builder::new();
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(check_pages);
    let opened = catch_unwind(AssertUnwindSafe(|| builder.create_with_backend(backend)));
    opened.map_err(|_| malformed())?.map_err(StateError::from_redb)
}

/// Checks every page through a backend of its own, whose writes never reach the disk.
fn check_in_background(
    backend: Backend,
    damage: Arc<OnceLock<StateError>>,
) -> std::io::Result<JoinHandle<()>> {
    std::thread::Builder::new().name("ledger-check".into()).spawn(move || {
        if let Err(error) = open_database(backend, true) {
            logger::error!(%error, "the ledger failed its check");
            damage.get_or_init(|| error);
        }
    })
}

fn malformed() -> StateError {
    StateError::Damaged("a page is malformed".into())
}

/// Reads the format of the latest commit, and refuses one that is newer than this release's.
fn check_format(overlay: &Overlay) -> Result<u32, StateError> {
    let stored = overlay.get(FORMAT_TABLE, &FORMAT_KEY.into())?;
    match stored.and_then(|bytes| postcard::from_bytes(&bytes).ok()) {
        Some(known @ 1..=FORMAT_VERSION) => Ok(known),
        Some(newer @ 1..) => Err(StateError::NewerFormat(newer)),
        _ => Err(StateError::Damaged("it has no format version".into())),
    }
}

/// Reads the id of the master key that these tables use.
pub(crate) fn master_key_id(overlay: &Overlay) -> Result<Option<u64>, StateError> {
    let stored = overlay.get(FORMAT_TABLE, &MASTER_KEY.into())?;
    Ok(stored.and_then(|bytes| bytes.first_chunk().copied()).map(u64::from_le_bytes))
}

/// Writes the current format as a bare varint, which every release can read.
fn write_format(tables: &mut Writable) -> Result<(), StateError> {
    tables.set(FORMAT_TABLE, FORMAT_KEY.into(), Some(&[FORMAT_VERSION as u8]))
}
