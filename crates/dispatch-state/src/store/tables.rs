//! The tables of one redb transaction, opened as they are needed.

use std::cell::OnceCell;
use std::sync::OnceLock;

use redb::{ReadOnlyTable, ReadTransaction, ReadableTable, TableDefinition, WriteTransaction};

use super::Table;
use super::key::{Key, Span};
use crate::StateError;

type Bytes = &'static [u8];

/// Tables that can be read.
pub(crate) trait Source {
    fn get(&self, table: Table, key: &[u8]) -> Result<Option<Vec<u8>>, StateError>;

    fn scan(&self, table: Table, span: &Span) -> Result<Vec<(Key, Vec<u8>)>, StateError>;
}

/// The tables as of one commit.
pub(crate) struct Frozen {
    transaction: ReadTransaction,
    open: Vec<OnceLock<ReadOnlyTable<Bytes, Bytes>>>,
}

/// The tables being written. redb cannot roll back part of a transaction, so each write is logged
/// with what it replaced.
pub(crate) struct Writable<'t> {
    transaction: &'t WriteTransaction,
    open: Vec<OnceCell<redb::Table<'t, Bytes, Bytes>>>,
    undo_log: Vec<(Table, Key, Option<Vec<u8>>)>,
    bytes_written: usize,
    /// Why nothing can be written just now, and whether a write has been refused for it.
    read_only: Option<(StateError, bool)>,
}

impl Frozen {
    pub(crate) fn new(transaction: ReadTransaction) -> Self {
        Self { transaction, open: Table::ALL.iter().map(|_| OnceLock::new()).collect() }
    }

    fn table(&self, table: Table) -> Result<&ReadOnlyTable<Bytes, Bytes>, StateError> {
        let cell = &self.open[table as usize];
        if let Some(open) = cell.get() {
            return Ok(open);
        }
        let opened =
            self.transaction.open_table(definition(table)).map_err(StateError::from_redb)?;
        Ok(cell.get_or_init(|| opened))
    }
}

impl Source for Frozen {
    fn get(&self, table: Table, key: &[u8]) -> Result<Option<Vec<u8>>, StateError> {
        get(self.table(table)?, key)
    }

    fn scan(&self, table: Table, span: &Span) -> Result<Vec<(Key, Vec<u8>)>, StateError> {
        scan(self.table(table)?, span)
    }
}

impl<'t> Writable<'t> {
    pub(crate) fn new(transaction: &'t WriteTransaction, read_only: Option<StateError>) -> Self {
        let open = Table::ALL.iter().map(|_| OnceCell::new()).collect();
        let read_only = read_only.map(|why| (why, false));
        Self { transaction, open, undo_log: Vec::new(), bytes_written: 0, read_only }
    }

    pub(crate) fn create_all(&self) -> Result<(), StateError> {
        Table::ALL.iter().try_for_each(|table| self.table(*table).map(drop))
    }

    /// Writes a value, or removes the key for `None`.
    pub(crate) fn set(
        &mut self,
        table: Table,
        key: Key,
        value: Option<&[u8]>,
    ) -> Result<(), StateError> {
        if let Some((why, refused)) = &mut self.read_only {
            *refused = true;
            return Err(why.clone());
        }
        let replaced = self.replace(table, &key, value)?;
        if value.is_some() || replaced.is_some() {
            self.bytes_written += key.len() + value.map_or(0, <[u8]>::len);
            self.undo_log.push((table, key, replaced));
        }
        Ok(())
    }

    /// Fails if a write was refused since this was last asked.
    pub(crate) fn take_refusal(&mut self) -> Result<(), StateError> {
        let Some((why, refused)) = &mut self.read_only else { return Ok(()) };
        if std::mem::take(refused) { Err(why.clone()) } else { Ok(()) }
    }

    /// How many writes stand. [`undo_to`](Self::undo_to) takes this number.
    pub(crate) fn writes(&self) -> usize {
        self.undo_log.len()
    }

    pub(crate) fn bytes_written(&self) -> usize {
        self.bytes_written
    }

    pub(crate) fn undo_to(&mut self, writes: usize) -> Result<(), StateError> {
        let undone = self.undo_log.split_off(writes);
        for (table, key, value) in undone.into_iter().rev() {
            self.replace(table, &key, value.as_deref())?;
        }
        Ok(())
    }

    fn replace(
        &mut self,
        table: Table,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<Option<Vec<u8>>, StateError> {
        self.table(table)?;
        let open = self.open[table as usize].get_mut().ok_or(StateError::Closed)?;
        let replaced = match value {
            Some(value) => open.insert(key, value),
            None => open.remove(key),
        };
        Ok(replaced.map_err(StateError::from_redb)?.map(|old| old.value().to_vec()))
    }

    fn table(&self, table: Table) -> Result<&redb::Table<'t, Bytes, Bytes>, StateError> {
        let cell = &self.open[table as usize];
        if let Some(open) = cell.get() {
            return Ok(open);
        }
        let opened =
            self.transaction.open_table(definition(table)).map_err(StateError::from_redb)?;
        Ok(cell.get_or_init(|| opened))
    }
}

impl Source for Writable<'_> {
    fn get(&self, table: Table, key: &[u8]) -> Result<Option<Vec<u8>>, StateError> {
        get(self.table(table)?, key)
    }

    fn scan(&self, table: Table, span: &Span) -> Result<Vec<(Key, Vec<u8>)>, StateError> {
        scan(self.table(table)?, span)
    }
}

fn definition(table: Table) -> TableDefinition<'static, Bytes, Bytes> {
    TableDefinition::new(table.name())
}

fn get(
    table: &impl ReadableTable<Bytes, Bytes>,
    key: &[u8],
) -> Result<Option<Vec<u8>>, StateError> {
    Ok(table.get(key).map_err(StateError::from_redb)?.map(|found| found.value().to_vec()))
}

fn scan(
    table: &impl ReadableTable<Bytes, Bytes>,
    span: &Span,
) -> Result<Vec<(Key, Vec<u8>)>, StateError> {
    let mut range = table.range(span.bounds()).map_err(StateError::from_redb)?;
    std::iter::from_fn(|| if span.backwards { range.next_back() } else { range.next() })
        .take(span.limit)
        .map(|entry| entry.map(|(key, value)| (key.value().into(), value.value().to_vec())))
        .collect::<Result<_, _>>()
        .map_err(StateError::from_redb)
}
