//! Building a new file from rows, to take a ledger's place.

use std::path::{Path, PathBuf};

use super::file;
use super::key::{Key, KeyRange};
use super::keyring::Keyring;
use super::overlay::Overlay;
use super::table::TableId;
use super::volume::{Durable, Schema, Volume};
use super::writable;
use crate::StateError;
use crate::atomic_file::Draft;

/// How many rows are read at a time. One may take megabytes.
const PAGE_ROWS: usize = 64;
/// How many bytes of rows are held in memory before they go to the new file.
const MAX_HELD_BYTES: usize = 16 << 20;

/// A new file under a temporary name, which is removed unless it is finished.
pub(crate) struct Rewrite {
    volume: Volume,
    draft: Draft,
    target: PathBuf,
    overlay: Overlay,
    held_bytes: usize,
    last: Vec<(TableId, Key, Vec<u8>)>,
}

impl Rewrite {
    /// Begins an empty ledger that is to replace the one at `path`.
    pub(crate) fn begin(path: &Path, schema: Schema) -> Result<Self, StateError> {
        let target = path.canonicalize().map_err(StateError::from_io)?;
        let (mut volume, draft) = file::draft(&target, schema)?;
        let overlay = volume.open()?.overlay;
        Ok(Self { volume, draft, target, overlay, held_bytes: 0, last: Vec::new() })
    }

    /// Begins a ledger with all the rows of one commit.
    pub(crate) fn copy(path: &Path, schema: Schema, from: &Durable) -> Result<Self, StateError> {
        let mut rewrite = Self::begin(path, schema)?;
        for table in (0..schema.tables.len() as u8).map(TableId) {
            let mut range = KeyRange::all().limit(PAGE_ROWS);
            while let page @ [.., (last, _)] = &from.overlay.scan(table, &range)?[..] {
                page.iter().try_for_each(|(key, value)| rewrite.put(table, key.clone(), value))?;
                range = range.beyond(Some(last.clone()));
            }
        }
        rewrite.flush(0).map(|_| rewrite)
    }

    pub(crate) fn put(&mut self, table: TableId, key: Key, value: &[u8]) -> Result<(), StateError> {
        self.held_bytes += size_of::<Key>() + value.len();
        self.overlay.put(table, key, value, &mut Vec::new());
        if self.held_bytes > MAX_HELD_BYTES {
            self.flush(0)?;
        }
        Ok(())
    }

    /// Has a row written after all others.
    pub(crate) fn put_last(&mut self, table: TableId, key: Key, value: Vec<u8>) {
        self.last.push((table, key, value));
    }

    /// Adds the records of the commits since the copy, up to `commit`, and makes the file a whole
    /// ledger. Returns it open, with the draft that the caller must rename to the path.
    pub(crate) fn finish(
        mut self,
        records: &[Vec<u8>],
        commit: u64,
        keyring: &Keyring,
    ) -> Result<(Volume, Durable, Draft, PathBuf), StateError> {
        records.iter().try_for_each(|record| writable::replay(&mut self.overlay, record))?;
        for (table, key, value) in std::mem::take(&mut self.last) {
            self.put(table, key, &value)?;
        }
        self.volume.adopt_key(&self.overlay, keyring)?;
        let durable = self.flush(commit)?;
        Ok((self.volume, durable, self.draft, self.target))
    }

    fn flush(&mut self, commit: u64) -> Result<Durable, StateError> {
        let durable = self.volume.checkpoint(&self.overlay, commit)?;
        (self.overlay, self.held_bytes) = (durable.overlay.clone(), 0);
        Ok(durable)
    }
}
