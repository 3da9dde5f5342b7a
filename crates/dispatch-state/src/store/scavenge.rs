//! Reading all that is intact in a damaged file, and noting where something may be missing.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use redb::{
    BackendError, ConcurrencyMode, ReadOnlyDatabase, ReadableDatabase, ReadableTable,
    ReadableTableMetadata, StorageBackend,
};

use super::backend::Backend;
use super::base::definition;
use super::block::{self, Block};
use super::journal::Journal;
use super::key::Key;
use super::keyring::Keyring;
use super::medium::{Device, Medium};
use super::volume::Schema;
use super::writable::writes;
use crate::StateError;

/// What could be read of one table.
#[derive(Default)]
pub(crate) struct Rows {
    pub(crate) intact: BTreeMap<Key, Vec<u8>>,
    /// Stretches of keys in which rows may be missing, from one key to another. `None` is no bound.
    holes: Vec<(Option<Key>, Option<Key>)>,
}

/// What could be read of a file.
pub(crate) struct Remains {
    pub(crate) tables: Vec<Rows>,
    pub(crate) keyring: Keyring,
    device: Arc<Device>,
    journal: Journal,
}

impl Rows {
    pub(crate) fn is_damaged(&self) -> bool {
        !self.holes.is_empty()
    }

    /// True if there is no row with this key, and there may have been one.
    pub(crate) fn may_have_lost(&self, key: &Key) -> bool {
        let covers = |(from, to): &(Option<Key>, Option<Key>)| {
            from.as_ref().is_none_or(|from| from <= key) && to.as_ref().is_none_or(|to| key <= to)
        };
        !self.intact.contains_key(key) && self.holes.iter().any(covers)
    }

    /// Takes a block's rows. False if it is no block.
    fn take(&mut self, table: &'static str, key: &[u8], bytes: &[u8]) -> bool {
        let Ok(block) = Block::unpack(table, key, bytes) else { return false };
        for row in block.rows() {
            match block.value(row) {
                Ok(value) => drop(self.intact.insert(row.key.clone(), value.into())),
                Err(_) => self.holes.push((Some(row.key.clone()), Some(row.key.clone()))),
            }
        }
        true
    }

    /// Reads from each end as far as the pages allow.
    fn read(database: &ReadOnlyDatabase, table: &'static str) -> Self {
        let (mut rows, mut ends) = (Self::default(), [None, None]);
        for (end, backwards) in ends.iter_mut().zip([false, true]) {
            let walk = AssertUnwindSafe(|| {
                let blocks = database.begin_read().ok()?.open_table(definition(table)).ok()?;
                let (mut entries, mut count) = (blocks.iter().ok()?, 0);
                while let Some(entry) = if backwards { entries.next_back() } else { entries.next() }
                {
                    let (key, bytes) = entry.ok()?;
                    let (before, key) = (end.clone(), Key::from(key.value()));
                    // Stop if the keys are out of order. A damaged page pointer may lead to an old
                    // page, or into a loop.
                    if before
                        .as_ref()
                        .is_some_and(|before| (*before < key) == backwards || *before == key)
                    {
                        return None;
                    }
                    if rows.take(table, &key, bytes.value()) {
                        *end = Some(key);
                    } else if !backwards {
                        rows.holes.push((before, None));
                    }
                    count += 1;
                }
                Some(count == blocks.len().ok()?)
            });
            match catch_unwind(walk) {
                Ok(Some(true)) if !backwards => return rows.with_closed_holes(),
                // It skipped some blocks, and there is no telling where.
                Ok(Some(false)) => rows.holes.push((None, None)),
                _ => {}
            }
        }
        rows = rows.with_closed_holes();
        let [from, to] = ends;
        let has_crossed = from.is_some() && to.is_some() && from > to;
        rows.holes.push(if has_crossed { (None, None) } else { (from, to) });
        rows
    }

    /// Ends the hole of each malformed block at the next row that is there.
    fn with_closed_holes(mut self) -> Self {
        for (from, to) in self.holes.iter_mut().filter(|(from, to)| from.is_some() && to.is_none())
        {
            let mut later = self.intact.range(from.clone().unwrap_or_default().tag(0)..);
            *to = later.next().map(|(key, _)| key.clone());
        }
        self
    }
}

impl Remains {
    /// Reads redb's part of a medium, which is not written.
    pub(crate) fn read(
        medium: impl Medium,
        schema: Schema,
        journal_bytes: usize,
    ) -> Result<Self, StateError> {
        let device = Arc::new(Device::new(medium));
        let journal = Journal::open_damaged(device.clone(), journal_bytes)?;
        let database = open_as_a_reader(Backend::of(device.clone(), journal.end()));
        let listed = |database: &ReadOnlyDatabase| {
            Some(database.begin_read().ok()?.list_tables().ok()?.count())
        };
        let stored = catch_unwind(AssertUnwindSafe(|| listed(database.as_ref()?))).ok().flatten();
        let read = |(place, table): (usize, &&'static str)| {
            let Some(database) = &database else {
                return Rows { holes: vec![(None, None)], ..Rows::default() };
            };
            let rows = Rows::read(database, table);
            // The file is older than this table.
            if rows.intact.is_empty() && stored.is_some_and(|count| count <= place) {
                Rows::default()
            } else {
                rows
            }
        };
        let tables = schema.tables.iter().enumerate().map(read).collect();
        Ok(Self { tables, keyring: Keyring::read(&device).unwrap_or_default(), device, journal })
    }

    /// Lists the whole records in the journal that follow a commit, with their numbers, in order.
    /// With them comes the number of the last commit that is known to have been made.
    pub(crate) fn records_after(&self, commit: Option<u64>) -> (Vec<(u64, Vec<u8>)>, u64) {
        self.journal.whole_records(commit)
    }

    pub(crate) fn apply(&mut self, record: &[u8]) {
        for (table, key, value) in writes(record) {
            let Some(rows) = self.tables.get_mut(table.index()) else { continue };
            match value {
                Some(value) => rows.intact.insert(key.into(), value.into()),
                None => rows.intact.remove(&key.into()),
            };
        }
    }

    /// Searches every byte of the file for rows whose key is one number. They may be of any table,
    /// and long out of date.
    pub(crate) fn stray_rows(&self, mut found: impl FnMut(&Key, &[u8])) {
        const WINDOW: u64 = 1 << 20;
        let length = self.device.medium.len().unwrap_or(0);
        for offset in (0..length).step_by(WINDOW as usize) {
            let mut bytes = vec![0; (length - offset).min(WINDOW + (64 << 10)) as usize];
            if self.device.medium.read(offset, &mut bytes).is_ok() {
                block::numbered_rows_in(&bytes).for_each(|(key, value)| found(&key, value));
            }
        }
    }
}

/// Opens redb as a reader beside a live writer. Only such a reader needs none of the pages that say
/// which others are free, so that damage to those costs nothing.
fn open_as_a_reader(backend: Backend) -> Option<ReadOnlyDatabase> {
    let mut builder = redb::Builder::new();
    builder.set_concurrency_mode(ConcurrencyMode::SingleWriter);
    let open = || builder.open_read_only_with_backend(BesideAWriter(backend));
    catch_unwind(AssertUnwindSafe(open)).ok()?.ok()
}

/// Grants every lock, and says that a writer holds its own. The caller has the whole file locked.
#[derive(Debug)]
struct BesideAWriter(Backend);

type Answer<T = ()> = Result<T, BackendError>;

impl StorageBackend for BesideAWriter {
    fn len(&self) -> Answer<u64> {
        self.0.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Answer {
        self.0.read(offset, out)
    }

    fn set_len(&self, _: u64) -> Answer {
        Err(BackendError::Unsupported)
    }

    fn sync_data(&self) -> Answer {
        Ok(())
    }

    fn write(&self, _: u64, _: &[u8]) -> Answer {
        Err(BackendError::Unsupported)
    }

    fn try_lock_shared_range(&self, _: Bound<u64>, _: Bound<u64>) -> Answer<bool> {
        Ok(true)
    }

    fn lock_shared_range(&self, _: Bound<u64>, _: Bound<u64>) -> Answer {
        Ok(())
    }

    fn unlock_range(&self, _: Bound<u64>, _: Bound<u64>) -> Answer {
        Ok(())
    }

    /// A writer's locks are single bytes. A wider question is about other versions of redb.
    fn query_lock_range(&self, from: Bound<u64>, to: Bound<u64>) -> Answer<bool> {
        Ok(matches!((from, to), (Bound::Included(from), Bound::Excluded(to)) if to - from == 1)
            || from == to)
    }
}
