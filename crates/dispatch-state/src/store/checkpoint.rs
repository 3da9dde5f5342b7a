//! Moving the overlay's changes into redb.

use std::ops::Bound;

use redb::Database;

use super::base::{Bytes, definition};
use super::block::{Block, Packer};
use super::key::Key;
use super::overlay::{Layer, Overlay};
use crate::StateError;

/// Writes each table's layer, in one transaction that a crash needs no repair for.
pub(crate) fn write(database: &Database, overlay: &Overlay) -> Result<(), StateError> {
    let mut transaction = database.begin_write().map_err(StateError::from_redb)?;
    transaction.set_quick_repair(true);
    for (table, layer) in overlay.names().iter().zip(overlay.layers()) {
        let mut open = transaction.open_table(definition(table)).map_err(StateError::from_redb)?;
        let mut done = None;
        while let Some(change) = layer.first_change_after(done.as_ref()) {
            done = rewrite(&mut open, table, layer, &change)?;
            if done.is_none() {
                break;
            }
        }
    }
    transaction.commit().map_err(StateError::from_redb)
}

/// Packs the first block that reaches `change` afresh, with all the layer's changes that it reaches,
/// and gives its key. If none reaches so far, the rest of the layer is appended.
fn rewrite(
    open: &mut redb::Table<'_, Bytes, Bytes>,
    table: &'static str,
    layer: &Layer,
    change: &Key,
) -> Result<Option<Key>, StateError> {
    let mut cursor =
        open.lower_bound_mut(Bound::Included(&change[..])).map_err(StateError::from_redb)?;
    let removed = cursor.remove_next().map_err(StateError::from_redb)?;
    let block =
        removed.map(|(key, bytes)| Block::unpack(table, key.value(), bytes.value())).transpose()?;
    let end = block.as_ref().map(Block::last_key);

    let mut packer = Packer::new(|key: &[u8], bytes: &[u8]| {
        cursor.insert_before(key, bytes).map_err(StateError::from_redb)
    });
    let reach = (Bound::Included(change), end.map_or(Bound::Unbounded, Bound::Included));
    let mut newer = layer.rows(reach).peekable();
    if let Some(block) = &block {
        for row in block.rows() {
            let mut is_replaced = false;
            while let Some(entry) = newer.next_if(|entry| *entry.key() <= row.key) {
                is_replaced = *entry.key() == row.key;
                packer.add(entry.key(), entry.value())?;
            }
            if !is_replaced && !layer.has_removed(&row.key) {
                packer.copy(block, row)?;
            }
        }
    }
    newer.try_for_each(|entry| packer.add(entry.key(), entry.value()))?;
    packer.flush()?;
    cursor.close().map_err(StateError::from_redb)?;
    Ok(end.cloned())
}
