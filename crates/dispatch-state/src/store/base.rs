//! The tables in redb, as of the last checkpoint.

use std::ops::{Bound, ControlFlow, RangeInclusive};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use redb::{
    Database, ReadOnlyTable, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition,
};

use super::Table;
use super::checksum::checksum;
use super::key::{Bounds, Key};
use super::overlay::Layer;
use crate::StateError;

type Bytes = &'static [u8];

/// Each value that is not empty ends with this much of its checksum. redb checks its pages only
/// when it is asked to check them all, and a row that has changed on disk must never be acted on.
const CHECK_BYTES: usize = 4;

/// A read of redb that lasts until the next checkpoint.
pub(crate) struct Base {
    transaction: ReadTransaction,
    open: Vec<OnceLock<Open>>,
}

struct Open {
    table: ReadOnlyTable<Bytes, Bytes>,
    /// From the first key to the last. Most that are asked for lie outside, and need no search.
    keys: Option<RangeInclusive<Key>>,
}

impl Base {
    pub(crate) fn of(database: &Database) -> Result<Self, StateError> {
        let transaction = database.begin_read().map_err(StateError::from_redb)?;
        Ok(Self { transaction, open: Table::ALL.iter().map(|_| OnceLock::new()).collect() })
    }

    pub(crate) fn get(&self, table: Table, key: &Key) -> Result<Option<Vec<u8>>, StateError> {
        if !self.may_have(table, key)? {
            return Ok(None);
        }
        guarded(table, || {
            let found = self.open(table)?.table.get(&key[..]).map_err(StateError::from_redb)?;
            found.map(|stored| checked(table, key, stored.value()).map(<[u8]>::to_vec)).transpose()
        })
    }

    pub(crate) fn may_have(&self, table: Table, key: &Key) -> Result<bool, StateError> {
        Ok(self.open(table)?.keys.as_ref().is_some_and(|keys| keys.contains(key)))
    }

    pub(crate) fn first_key(&self, table: Table) -> Result<Option<&Key>, StateError> {
        Ok(self.open(table)?.keys.as_ref().map(RangeInclusive::start))
    }

    /// Visits rows in order until told to stop, and gives what it was stopped with.
    pub(crate) fn visit<B>(
        &self,
        table: Table,
        (from, to): Bounds<'_>,
        backwards: bool,
        mut visit: impl FnMut(Key, &[u8]) -> ControlFlow<B>,
    ) -> Result<Option<B>, StateError> {
        let open = self.open(table)?;
        let reaches = open.keys.as_ref().is_some_and(|keys| match from {
            Bound::Included(from) | Bound::Excluded(from) => from <= keys.end(),
            Bound::Unbounded => true,
        });
        if !reaches {
            return Ok(None);
        }
        guarded(table, || {
            let bounds = (from.map(|key| &key[..]), to.map(|key| &key[..]));
            let mut range = open.table.range(bounds).map_err(StateError::from_redb)?;
            while let Some(row) = if backwards { range.next_back() } else { range.next() } {
                let (key, stored) = row.map_err(StateError::from_redb)?;
                if let ControlFlow::Break(why) =
                    visit(key.value().into(), checked(table, key.value(), stored.value())?)
                {
                    return Ok(Some(why));
                }
            }
            Ok(None)
        })
    }

    fn open(&self, table: Table) -> Result<&Open, StateError> {
        let cell = &self.open[table as usize];
        if let Some(open) = cell.get() {
            return Ok(open);
        }
        let opened = guarded(table, || self.open_table(table).map_err(StateError::from_redb))?;
        Ok(cell.get_or_init(|| opened))
    }

    #[cold]
    fn open_table(&self, table: Table) -> Result<Open, redb::Error> {
        let table = self.transaction.open_table(definition(table))?;
        let ends = table.first()?.zip(table.last()?);
        let keys = ends.map(|((first, _), (last, _))| first.value().into()..=last.value().into());
        Ok(Open { table, keys })
    }
}

/// Writes each table's layer into redb, in one transaction that a crash needs no repair for.
pub(crate) fn checkpoint(database: &Database, layers: &[Layer]) -> Result<(), redb::Error> {
    let mut transaction = database.begin_write()?;
    transaction.set_quick_repair(true);
    let mut stored = Vec::new();
    for (table, layer) in Table::ALL.iter().zip(layers) {
        let mut open = transaction.open_table(definition(*table))?;
        for gap in layer.gaps() {
            open.retain_in(gap, |_, _| false)?;
        }
        let last_key = open.last()?.map(|(key, _)| Key::from(key.value()));
        let mut rows = layer.rows().peekable();
        while let Some(row) = rows.next_if(|row| Some(row.key()) <= last_key.as_ref()) {
            open.insert(&row.key()[..], with_check(&mut stored, row.key(), row.value()))?;
        }
        // A cursor appends without searching the tree again for each row.
        let mut end = open.upper_bound_mut(Bound::<&[u8]>::Unbounded)?;
        for row in rows {
            end.insert_before(&row.key()[..], with_check(&mut stored, row.key(), row.value()))?;
        }
        end.close()?;
    }
    Ok(transaction.commit()?)
}

fn definition(table: Table) -> TableDefinition<'static, Bytes, Bytes> {
    TableDefinition::new(table.name())
}

fn with_check<'s>(stored: &'s mut Vec<u8>, key: &[u8], value: &[u8]) -> &'s [u8] {
    stored.clear();
    if !value.is_empty() {
        stored.extend_from_slice(value);
        stored.extend_from_slice(&check_of(key, value));
    }
    stored
}

fn checked<'s>(table: Table, key: &[u8], stored: &'s [u8]) -> Result<&'s [u8], StateError> {
    match stored.split_last_chunk() {
        Some((value, check)) if *check == check_of(key, value) => Ok(value),
        None if stored.is_empty() => Ok(stored),
        _ => Err(table.damaged("it fails its checksum")),
    }
}

fn check_of(key: &[u8], value: &[u8]) -> [u8; CHECK_BYTES] {
    (checksum(0, &[key, value]) as u32).to_le_bytes()
}

/// redb trusts a page's layout, and may panic on one that is damaged.
fn guarded<T>(table: Table, read: impl FnOnce() -> Result<T, StateError>) -> Result<T, StateError> {
    catch_unwind(AssertUnwindSafe(read))
        .unwrap_or_else(|_| Err(table.damaged("its page is malformed")))
}
