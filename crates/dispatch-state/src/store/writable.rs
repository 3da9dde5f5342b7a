//! The tables while a group of sections writes to them, and the record of those writes.

use super::key::Key;
use super::overlay::{Overlay, Undo};
use super::table::TableId;
use crate::StateError;

/// Stands in a record for the length of a value, where the key was removed.
const REMOVED: u32 = u32::MAX;

/// Room for a busy group's writes. A record grows past it.
const USUAL_RECORD_BYTES: usize = 96 << 10;

/// The tables being written. Nobody else sees the writes until they are durable.
pub(crate) struct Writable {
    overlay: Overlay,
    undo_log: Vec<Undo>,
    /// Each write that stands: its table's number, the lengths of its key and value, and those two.
    record: Vec<u8>,
    /// Why nothing can be written just now, and whether a write has been refused for it.
    read_only: Option<(StateError, bool)>,
}

/// A table, a key, and its value unless it was removed.
type Write<'r> = (TableId, &'r [u8], Option<&'r [u8]>);

/// A point that the writes can be taken back to.
#[derive(Clone, Copy)]
pub(crate) struct Savepoint {
    undo_log: usize,
    record: usize,
}

impl Writable {
    pub(crate) fn new(overlay: Overlay, read_only: Option<StateError>) -> Self {
        Self {
            overlay,
            undo_log: Vec::new(),
            record: Vec::new(),
            read_only: read_only.map(|why| (why, false)),
        }
    }

    pub(crate) fn overlay(&self) -> &Overlay {
        &self.overlay
    }

    /// Writes a value, or removes the key for `None`.
    pub(crate) fn set(
        &mut self,
        table: TableId,
        key: Key,
        value: Option<&[u8]>,
    ) -> Result<(), StateError> {
        if let Some((why, refused)) = &mut self.read_only {
            *refused = true;
            return Err(why.clone());
        }
        let too_long = |_| {
            let name = self.overlay.names()[table.index()];
            StateError::Storage(format!("a row of `{name}` is too long to store"))
        };
        let key_length = u16::try_from(key.len()).map_err(too_long)?;
        let value_length = value
            .map_or(Ok(REMOVED), |value| i32::try_from(value.len()).map(i32::cast_unsigned))
            .map_err(too_long)?;
        let changes = self.undo_log.len();
        apply(&mut self.overlay, table, key.clone(), value, &mut self.undo_log)?;
        if self.undo_log.len() > changes {
            // Most groups write nothing, and need none.
            if self.record.capacity() == 0 {
                self.record.reserve(USUAL_RECORD_BYTES);
            }
            self.record.push(table.0);
            self.record.extend(key_length.to_le_bytes());
            self.record.extend(value_length.to_le_bytes());
            self.record.extend_from_slice(&key);
            self.record.extend_from_slice(value.unwrap_or_default());
        }
        Ok(())
    }

    /// Fails if a write was refused since this was last asked.
    pub(crate) fn take_refusal(&mut self) -> Result<(), StateError> {
        let Some((why, refused)) = &mut self.read_only else { return Ok(()) };
        if std::mem::take(refused) { Err(why.clone()) } else { Ok(()) }
    }

    pub(crate) fn bytes_written(&self) -> usize {
        self.record.len()
    }

    pub(crate) fn savepoint(&self) -> Savepoint {
        Savepoint { undo_log: self.undo_log.len(), record: self.record.len() }
    }

    /// Makes the writes so far final. No earlier savepoint may be used afterwards.
    pub(crate) fn keep(&mut self) {
        self.undo_log.clear();
    }

    pub(crate) fn undo_to(&mut self, savepoint: Savepoint) {
        self.undo_log.drain(savepoint.undo_log..).rev().for_each(|undo| self.overlay.undo(undo));
        self.record.truncate(savepoint.record);
    }

    /// The tables as written, and the record that [`replay`] makes them from.
    pub(crate) fn finish(self) -> (Overlay, Vec<u8>) {
        (self.overlay, self.record)
    }
}

/// Makes a record's writes again.
pub(crate) fn replay(overlay: &mut Overlay, mut record: &[u8]) -> Result<(), StateError> {
    let mut undo_log = Vec::new();
    while !record.is_empty() {
        let (table, key, value) = take_write(&mut record)
            .filter(|(table, ..)| table.index() < overlay.names().len())
            .ok_or_else(|| StateError::Damaged("a commit in its journal is malformed".into()))?;
        apply(overlay, table, key.into(), value, &mut undo_log)?;
        undo_log.clear();
    }
    Ok(())
}

/// Lists a record's writes, as far as it is well formed.
pub(super) fn writes(mut record: &[u8]) -> impl Iterator<Item = Write<'_>> {
    std::iter::from_fn(move || take_write(&mut record))
}

fn apply(
    overlay: &mut Overlay,
    table: TableId,
    key: Key,
    value: Option<&[u8]>,
    undo_log: &mut Vec<Undo>,
) -> Result<(), StateError> {
    match value {
        Some(value) => overlay.put(table, key, value, undo_log),
        None => overlay.remove(table, &key, undo_log)?,
    }
    Ok(())
}

fn take_write<'r>(record: &mut &'r [u8]) -> Option<Write<'r>> {
    let table = TableId(*record.split_off_first()?);
    let key_length = u16::from_le_bytes(record.split_off(..2)?.try_into().ok()?);
    let value_length = u32::from_le_bytes(record.split_off(..4)?.try_into().ok()?);
    let key = record.split_off(..usize::from(key_length))?;
    let value = if value_length == REMOVED {
        None
    } else {
        Some(record.split_off(..value_length as usize)?)
    };
    Some((table, key, value))
}
