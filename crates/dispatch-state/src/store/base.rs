//! The tables in redb, as of the last checkpoint.

use std::collections::VecDeque;
use std::ops::{Bound, ControlFlow, RangeInclusive};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use redb::{
    AccessGuard, Database, ReadOnlyTable, ReadTransaction, ReadableDatabase, ReadableTable,
    StorageError, TableDefinition, TableError,
};

use super::block::{BLOCK_BYTES, Block, Row};
use super::key::{Bounds, Key};
use super::table::{TableId, damaged_row};
use crate::StateError;

/// How many of a table's blocks are kept unpacked. Work moves along a table at a few places at once.
const MAX_RECENT_BLOCKS: usize = 16;

pub(super) type Bytes = &'static [u8];

/// A read of redb that lasts until the next checkpoint.
pub(crate) struct Base {
    transaction: ReadTransaction,
    names: &'static [&'static str],
    /// `None` for a table that was added after the file's last checkpoint.
    open: Vec<OnceLock<Option<Open>>>,
}

struct Open {
    table: &'static str,
    blocks: ReadOnlyTable<Bytes, Bytes>,
    /// From the first key to the last. Most that are asked for lie outside, and need no search.
    keys: Option<RangeInclusive<Key>>,
    /// Unpacked blocks, newest first. Each serves look-ups from the key beside it to its own last
    /// key.
    recent: Mutex<VecDeque<(Key, Arc<Block>)>>,
}

type Stored<'t> = (AccessGuard<'t, Bytes>, AccessGuard<'t, Bytes>);

impl Base {
    pub(crate) fn of(
        database: &Database,
        names: &'static [&'static str],
    ) -> Result<Self, StateError> {
        let transaction = database.begin_read().map_err(StateError::from_redb)?;
        Ok(Self { transaction, names, open: names.iter().map(|_| OnceLock::new()).collect() })
    }

    pub(crate) fn names(&self) -> &'static [&'static str] {
        self.names
    }

    pub(crate) fn get(&self, table: TableId, key: &Key) -> Result<Option<Vec<u8>>, StateError> {
        let Some(open) = self.open(table)? else { return Ok(None) };
        let Some(block) = open.block_reaching(key)? else { return Ok(None) };
        let place = block.rows().binary_search_by(|row| row.key.cmp(key)).ok();
        place.map(|place| block.value(&block.rows()[place]).map(<[u8]>::to_vec)).transpose()
    }

    /// The first key and the last, unless the table is empty.
    pub(crate) fn keys(&self, table: TableId) -> Result<Option<&RangeInclusive<Key>>, StateError> {
        Ok(self.open(table)?.and_then(|open| open.keys.as_ref()))
    }

    /// Visits rows in order until told to stop, and gives what it was stopped with.
    pub(crate) fn visit<B>(
        &self,
        table: TableId,
        bounds: Bounds<'_>,
        backwards: bool,
        mut visit: impl FnMut(&Key, &[u8]) -> ControlFlow<B>,
    ) -> Result<Option<B>, StateError> {
        let Some(open) = self.open(table)? else { return Ok(None) };
        let Some(keys) = &open.keys else { return Ok(None) };
        let start = match if backwards { bounds.1 } else { bounds.0 } {
            Bound::Included(key) | Bound::Excluded(key) if backwards => key.min(keys.end()),
            Bound::Included(key) | Bound::Excluded(key) => key,
            Bound::Unbounded if backwards => keys.end(),
            Bound::Unbounded => keys.start(),
        };
        let is_below = |row: &Row| row.key.is_below(bounds.0);
        let is_above = |row: &Row| row.key.is_above(bounds.1);
        let mut next = open.block_reaching(start)?;
        while let Some(block) = next {
            let all = block.rows();
            let mut rows = if backwards {
                all[..all.partition_point(|row| !is_above(row))].iter()
            } else {
                all[all.partition_point(is_below)..].iter()
            };
            while let Some(row) = if backwards { rows.next_back() } else { rows.next() } {
                let is_past = if backwards { is_below(row) } else { is_above(row) };
                if is_past {
                    return Ok(None);
                }
                if let ControlFlow::Break(why) = visit(&row.key, block.value(row)?) {
                    return Ok(Some(why));
                }
            }
            next = if backwards {
                open.read(|blocks| blocks.range(..&block.first_key()[..])?.next_back().transpose())?
            } else {
                open.block_reaching(&block.last_key().clone().tag(0))?
            };
        }
        Ok(None)
    }

    #[inline]
    fn open(&self, table: TableId) -> Result<Option<&Open>, StateError> {
        match self.open[table.index()].get() {
            Some(open) => Ok(open.as_ref()),
            None => {
                let open = self.open_first(table.index())?;
                Ok(self.open[table.index()].get_or_init(|| open).as_ref())
            }
        }
    }

    /// Opens a table in redb. A checkpoint creates every table, and new ones go last. So a missing
    /// table past the end of redb's list is new and empty, and any other missing table is damage.
    #[cold]
    fn open_first(&self, index: usize) -> Result<Option<Open>, StateError> {
        let table = self.names[index];
        let is_new = || self.transaction.list_tables().is_ok_and(|stored| stored.count() <= index);
        let blocks = guarded(table, || match self.transaction.open_table(definition(table)) {
            Err(TableError::TableDoesNotExist(_)) if is_new() => Ok(None),
            opened => opened.map(Some).map_err(StateError::from_redb),
        })?;
        let Some(blocks) = blocks else { return Ok(None) };
        let mut open = Open { table, blocks, keys: None, recent: Mutex::default() };
        let ends = open.read(ReadableTable::first)?.zip(open.read(ReadableTable::last)?);
        open.keys = ends.map(|(first, last)| first.first_key().clone()..=last.last_key().clone());
        Ok(Some(open))
    }
}

impl Open {
    /// The first block whose last key is not below this one.
    fn block_reaching(&self, key: &Key) -> Result<Option<Arc<Block>>, StateError> {
        if self.keys.as_ref().is_none_or(|keys| key > keys.end()) {
            return Ok(None);
        }
        let is_it = |(from, block): &&(Key, Arc<Block>)| from <= key && key <= block.last_key();
        if let Some((_, block)) = self.recent().iter().find(is_it) {
            return Ok(Some(block.clone()));
        }
        let found = self.read(|blocks| blocks.range(&key[..]..)?.next().transpose())?;
        if let Some(block) = found.as_ref().filter(|block| block.len() <= BLOCK_BYTES) {
            let mut recent = self.recent();
            recent.truncate(MAX_RECENT_BLOCKS - 1);
            recent.push_front((key.min(block.first_key()).clone(), block.clone()));
        }
        Ok(found)
    }

    fn read<'o>(
        &'o self,
        find: impl FnOnce(&'o ReadOnlyTable<Bytes, Bytes>) -> Result<Option<Stored<'o>>, StorageError>,
    ) -> Result<Option<Arc<Block>>, StateError> {
        guarded(self.table, || {
            let found = find(&self.blocks).map_err(StateError::from_redb)?;
            let unpack =
                |(key, bytes): Stored<'_>| Block::unpack(self.table, key.value(), bytes.value());
            Ok(found.map(unpack).transpose()?.map(Arc::new))
        })
    }

    fn recent(&self) -> MutexGuard<'_, VecDeque<(Key, Arc<Block>)>> {
        self.recent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) fn definition(table: &str) -> TableDefinition<'_, Bytes, Bytes> {
    TableDefinition::new(table)
}

/// Runs a read, and turns a panic into an error. redb trusts a page's layout, and may panic on
/// one that is damaged.
fn guarded<T>(table: &str, read: impl FnOnce() -> Result<T, StateError>) -> Result<T, StateError> {
    catch_unwind(AssertUnwindSafe(read))
        .unwrap_or_else(|_| Err(damaged_row(table, "its page is malformed")))
}
