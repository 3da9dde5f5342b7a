//! Neighbouring rows, packed into one of redb's values, under the key of the last.
//!
//! A task leaves a dozen small rows, and redb's cost is by the entry and not by the byte. In a block
//! each row is the lengths of its key and value, its key, and its value. After the rows comes a check
//! of all but their values, since a key that has changed would read as a row that is not there.

use std::ops::Range;

use super::checksum::checksum;
use super::key::Key;
use super::table::damaged_row;
use crate::StateError;

/// Two fill one of redb's pages. A longer row has a block to itself.
pub(super) const BLOCK_BYTES: usize = 2000;
/// What a block of a table with short rows holds.
const USUAL_ROWS: usize = 32;
const LENGTHS_BYTES: usize = 6;

/// Each value that is not empty ends with this much of its checksum. redb checks its pages only
/// when it is asked to check them all, and a row that has changed on disk must never be acted on.
const CHECK_BYTES: usize = 4;

/// A block that has been read.
pub(super) struct Block {
    table: &'static str,
    bytes: Vec<u8>,
    /// In order, and at least one.
    rows: Vec<Row>,
}

pub(super) struct Row {
    pub(super) key: Key,
    /// Where its value and check are in the block.
    stored: Range<usize>,
}

/// Packs rows, which must come in order, and hands on each block with its key.
pub(super) struct Packer<F> {
    bytes: Vec<u8>,
    /// The lengths and key of each row.
    heads: Vec<Range<usize>>,
    hand_on: F,
}

impl Block {
    pub(super) fn unpack(
        table: &'static str,
        key: &[u8],
        bytes: &[u8],
    ) -> Result<Self, StateError> {
        let malformed = || damaged_row(table, "its block is malformed");
        let (bytes, check) = bytes.split_last_chunk().ok_or_else(malformed)?;
        let (mut rows, mut heads) =
            (Vec::<Row>::with_capacity(USUAL_ROWS), Vec::with_capacity(USUAL_ROWS));
        let mut position = 0;
        while position < bytes.len() {
            let row = row_at(bytes, position).ok_or_else(malformed)?;
            heads.push(position..row.stored.start);
            position = row.stored.end;
            rows.push(row);
        }
        if *check != check_of_heads(bytes, &heads)
            || rows.last().is_none_or(|last| *last.key != *key)
        {
            return Err(malformed());
        }
        Ok(Self { table, bytes: bytes.to_vec(), rows })
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn rows(&self) -> &[Row] {
        &self.rows
    }

    pub(super) fn first_key(&self) -> &Key {
        &self.rows[0].key
    }

    pub(super) fn last_key(&self) -> &Key {
        &self.rows[self.rows.len() - 1].key
    }

    pub(super) fn value(&self, row: &Row) -> Result<&[u8], StateError> {
        let stored = &self.bytes[row.stored.clone()];
        match stored.split_last_chunk() {
            Some((value, check)) if *check == check_of(&row.key, value) => Ok(value),
            None if stored.is_empty() => Ok(stored),
            _ => Err(damaged_row(self.table, "it fails its checksum")),
        }
    }
}

impl<E, F: FnMut(&[u8], &[u8]) -> Result<(), E>> Packer<F> {
    pub(super) fn new(hand_on: F) -> Self {
        Self { bytes: Vec::with_capacity(BLOCK_BYTES), heads: Vec::new(), hand_on }
    }

    /// Adds a new row. Its lengths were checked when it was written.
    pub(super) fn add(&mut self, key: &[u8], value: &[u8]) -> Result<(), E> {
        match value {
            [] => self.pack(key, &[], &[]),
            _ => self.pack(key, value, &check_of(key, value)),
        }
    }

    /// Copies a row with its checksum, so a damaged row stays damaged.
    pub(super) fn copy(&mut self, block: &Block, row: &Row) -> Result<(), E> {
        self.pack(&row.key, &block.bytes[row.stored.clone()], &[])
    }

    pub(super) fn flush(&mut self) -> Result<(), E> {
        if let Some(last) = self.heads.last() {
            self.bytes.extend(check_of_heads(&self.bytes, &self.heads));
            (self.hand_on)(&self.bytes[last.start + LENGTHS_BYTES..last.end], &self.bytes)?;
            self.bytes.clear();
            self.heads.clear();
        }
        Ok(())
    }

    fn pack(&mut self, key: &[u8], value: &[u8], check: &[u8]) -> Result<(), E> {
        let stored_length = value.len() + check.len();
        if self.bytes.len() + LENGTHS_BYTES + key.len() + stored_length > BLOCK_BYTES {
            self.flush()?;
        }
        self.heads.push(self.bytes.len()..self.bytes.len() + LENGTHS_BYTES + key.len());
        self.bytes.extend((key.len() as u16).to_le_bytes());
        self.bytes.extend((stored_length as u32).to_le_bytes());
        [key, value, check].iter().for_each(|part| self.bytes.extend_from_slice(part));
        Ok(())
    }
}

/// Finds every row in these bytes that passes its own check and has a key of eight bytes.
pub(super) fn numbered_rows_in(bytes: &[u8]) -> impl Iterator<Item = (Key, &[u8])> {
    let starts = (0..bytes.len()).filter(|at| matches!(bytes[*at..], [8, 0, _, _, 0, 0, ..]));
    starts.filter_map(|at| {
        let row = row_at(bytes, at)?;
        let (value, check) = bytes[row.stored].split_last_chunk()?;
        (*check == check_of(&row.key, value)).then_some((row.key, value))
    })
}

fn row_at(bytes: &[u8], position: usize) -> Option<Row> {
    let (key_length, rest) = bytes[position..].split_first_chunk()?;
    let (stored_length, rest) = rest.split_first_chunk()?;
    let key = rest.get(..usize::from(u16::from_le_bytes(*key_length)))?;
    let start = position + LENGTHS_BYTES + key.len();
    let end = start.checked_add(u32::from_le_bytes(*stored_length) as usize)?;
    (end <= bytes.len()).then(|| Row { key: key.into(), stored: start..end })
}

fn check_of_heads(bytes: &[u8], heads: &[Range<usize>]) -> [u8; CHECK_BYTES] {
    // One long part is hashed much faster than many short ones.
    let mut joined = Vec::with_capacity(heads.iter().map(Range::len).sum());
    heads.iter().for_each(|head| joined.extend_from_slice(&bytes[head.clone()]));
    (checksum(0, &[&joined]) as u32).to_le_bytes()
}

fn check_of(key: &[u8], value: &[u8]) -> [u8; CHECK_BYTES] {
    (checksum(0, &[key, value]) as u32).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_changed_bit_goes_unnoticed() {
        let mut packed = Vec::new();
        let mut packer = Packer::new(|_: &[u8], bytes: &[u8]| {
            packed = bytes.to_vec();
            Ok::<_, ()>(())
        });
        let rows = [(&b"a-key"[..], &b"a value"[..]), (b"m-index", b""), (b"z", b"last")];
        assert_eq!(rows.iter().try_for_each(|(key, value)| packer.add(key, value)), Ok(()));
        assert_eq!(packer.flush(), Ok(()));
        let is_sound = |bytes: &[u8]| {
            let block = Block::unpack("keys", b"z", bytes);
            block.is_ok_and(|block| block.rows().iter().all(|row| block.value(row).is_ok()))
        };

        assert!(is_sound(&packed));
        for bit in 0..packed.len() * 8 {
            let mut damaged = packed.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(!is_sound(&damaged), "bit {bit}");
        }
    }
}
