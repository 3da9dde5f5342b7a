//! The tables as they are now: redb's, under what has been written since the last checkpoint.
//!
//! Most index entries come and go between two checkpoints, and most rows are written several times,
//! so redb sees a fraction of the writes. A clone is a snapshot, and costs next to nothing.

use std::ops::{Bound, ControlFlow};
use std::sync::Arc;

use super::Table;
use super::base::Base;
use super::key::{Bounds, Key, Span};
use super::sorted::{Entry, Sorted};
use crate::StateError;

#[derive(Clone)]
pub(crate) struct Overlay {
    base: Arc<Base>,
    layers: Vec<Layer>,
}

/// What has happened to one table since the last checkpoint.
#[derive(Clone, Default)]
pub(crate) struct Layer {
    rows: Sorted,
    /// Stretches of the base whose rows are all removed: from a key up to the next that remains, or
    /// to the end if the value is empty. A queue is emptied from its head, so with a mark for each
    /// removed row, finding the head would cost more with every task taken.
    gaps: Sorted,
}

/// How to take one write back.
pub(crate) struct Undo {
    table: Table,
    is_gap: bool,
    /// The entry that was there, or else the one to remove.
    before: Result<Entry, Entry>,
}

impl Overlay {
    pub(crate) fn on(base: Base) -> Self {
        Self { base: Arc::new(base), layers: vec![Layer::default(); Table::ALL.len()] }
    }

    pub(crate) fn layers(&self) -> &[Layer] {
        &self.layers
    }

    pub(crate) fn get(&self, table: Table, key: &[u8]) -> Result<Option<Vec<u8>>, StateError> {
        let layer = &self.layers[table as usize];
        match layer.rows.get(key) {
            Some(row) => Ok(Some(row.value().to_vec())),
            None if layer.gap_over(key).is_some() => Ok(None),
            None => self.base.get(table, key),
        }
    }

    pub(crate) fn scan(
        &self,
        table: Table,
        span: &Span,
    ) -> Result<Vec<(Key, Vec<u8>)>, StateError> {
        let mut found = self.scan_base(table, span)?;
        let mut rows = self.layers[table as usize].rows.range(span.bounds());
        let newer =
            std::iter::from_fn(|| if span.backwards { rows.next_back() } else { rows.next() });
        let newer = newer.take(span.limit).map(|row| (row.key().into(), row.value().to_vec()));
        if found.is_empty() {
            return Ok(newer.collect());
        }
        // The sort is stable and the newer rows come first, so theirs are the values that are kept.
        found.splice(..0, newer);
        found.sort_by(|(a, _), (b, _)| if span.backwards { b.cmp(a) } else { a.cmp(b) });
        found.dedup_by(|(a, _), (b, _)| a == b);
        found.truncate(span.limit);
        Ok(found)
    }

    pub(crate) fn put(&mut self, table: Table, key: &[u8], value: &[u8], undo: &mut Vec<Undo>) {
        let row = Entry::new(key, value);
        let before = self.layers[table as usize].rows.insert(row.clone()).ok_or(row);
        undo.push(Undo { table, is_gap: false, before });
    }

    /// Adds to `undo` only if there was such a row.
    pub(crate) fn remove(
        &mut self,
        table: Table,
        key: &[u8],
        undo: &mut Vec<Undo>,
    ) -> Result<(), StateError> {
        let next_in_base = self.successor_in_base(table, key)?;
        let layer = &mut self.layers[table as usize];
        undo.extend(layer.rows.remove(key).map(|row| Undo {
            table,
            is_gap: false,
            before: Ok(row),
        }));
        let Some(next) = next_in_base else { return Ok(()) };

        let above = layer.gaps.remove(&next);
        let below = layer.gaps.floor(key).filter(|gap| gap.value() == key);
        let gap =
            Entry::new(below.map_or(key, Entry::key), above.as_ref().map_or(&next, Entry::value));
        undo.extend(above.map(|gap| Undo { table, is_gap: true, before: Ok(gap) }));
        undo.push(Undo { table, is_gap: true, before: layer.gaps.insert(gap.clone()).ok_or(gap) });
        Ok(())
    }

    pub(crate) fn undo(&mut self, Undo { table, is_gap, before }: Undo) {
        let layer = &mut self.layers[table as usize];
        let map = if is_gap { &mut layer.gaps } else { &mut layer.rows };
        match before {
            Ok(replaced) => map.insert(replaced),
            Err(added) => map.remove(added.key()),
        };
    }

    /// If the base still shows a row with this key, the key after it there; empty if it is the last.
    fn successor_in_base(&self, table: Table, key: &[u8]) -> Result<Option<Vec<u8>>, StateError> {
        if self.layers[table as usize].gap_over(key).is_some() {
            return Ok(None);
        }
        let mut is_there = false;
        let next = self.base.visit(
            table,
            (Bound::Included(key), Bound::Unbounded),
            false,
            |found, _| {
                if found != key {
                    return ControlFlow::Break(found.to_vec());
                }
                is_there = true;
                ControlFlow::Continue(())
            },
        )?;
        Ok(is_there.then(|| next.unwrap_or_default()))
    }

    fn scan_base(&self, table: Table, span: &Span) -> Result<Vec<(Key, Vec<u8>)>, StateError> {
        let layer = &self.layers[table as usize];
        let (mut found, mut bounds) = (Vec::new(), span.bounds());
        while found.len() < span.limit {
            let stopped = self.base.visit(table, bounds, span.backwards, |key, value| {
                if let Some(gap) = layer.gap_over(key) {
                    return ControlFlow::Break(Some(gap));
                }
                found.push((key.into(), value.to_vec()));
                if found.len() < span.limit {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(None)
                }
            })?;
            match stopped.flatten() {
                Some(gap) if span.backwards => bounds.1 = Bound::Excluded(gap.key()),
                Some(gap) if !gap.value().is_empty() => bounds.0 = Bound::Included(gap.value()),
                _ => break,
            }
        }
        Ok(found)
    }
}

impl Layer {
    pub(crate) fn rows(&self) -> impl Iterator<Item = &Entry> {
        self.rows.iter()
    }

    pub(crate) fn gaps(&self) -> impl Iterator<Item = Bounds<'_>> {
        self.gaps.iter().map(|gap| {
            let end = if gap.value().is_empty() {
                Bound::Unbounded
            } else {
                Bound::Excluded(gap.value())
            };
            (Bound::Included(gap.key()), end)
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.gaps.is_empty()
    }

    fn gap_over(&self, key: &[u8]) -> Option<&Entry> {
        self.gaps.floor(key).filter(|gap| gap.value().is_empty() || key < gap.value())
    }
}

#[cfg(test)]
mod tests;
