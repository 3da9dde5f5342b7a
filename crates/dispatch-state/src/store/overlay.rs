//! The tables as they are now: redb's, under what has been written since the last checkpoint.
//!
//! Most index entries come and go between two checkpoints, and most rows are written several times,
//! so redb sees a fraction of the writes. A clone is a snapshot, and costs next to nothing.

use std::borrow::Cow;
use std::ops::{Bound, ControlFlow};
use std::sync::Arc;

use super::base::Base;
use super::key::{Bounds, Key, KeyRange};
use super::sorted::{Entry, Sorted};
use super::table::TableId;
use crate::StateError;

/// A stored value. One that is still in memory is not copied.
pub(crate) type Value<'o> = Cow<'o, [u8]>;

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
    table: TableId,
    is_gap: bool,
    /// The entry that was there, or else the key to remove.
    before: Result<Entry, Key>,
}

impl Overlay {
    pub(crate) fn on(base: Base) -> Self {
        Self { layers: vec![Layer::default(); base.names().len()], base: Arc::new(base) }
    }

    /// Returns the tables' names, in the order of their ids.
    pub(crate) fn names(&self) -> &'static [&'static str] {
        self.base.names()
    }

    pub(crate) fn layers(&self) -> &[Layer] {
        &self.layers
    }

    pub(crate) fn get(&self, table: TableId, key: &Key) -> Result<Option<Value<'_>>, StateError> {
        let layer = &self.layers[table.index()];
        match layer.rows.get(key) {
            Some(row) => Ok(Some(row.value().into())),
            None if layer.has_removed(key) => Ok(None),
            None => Ok(self.base.get(table, key)?.map(Cow::Owned)),
        }
    }

    pub(crate) fn scan(
        &self,
        table: TableId,
        range: &KeyRange,
    ) -> Result<Vec<(Key, Value<'_>)>, StateError> {
        let mut found = self.scan_base(table, range)?;
        let layer = &self.layers[table.index()];
        if layer.rows.is_empty() {
            return Ok(found);
        }
        let mut rows = layer.rows(range.bounds());
        let newer =
            std::iter::from_fn(|| if range.backwards { rows.next_back() } else { rows.next() });
        let newer = newer.take(range.limit).map(|row| (row.key().clone(), row.value().into()));
        if found.is_empty() {
            return Ok(newer.collect());
        }
        // The sort is stable and the newer rows come first, so theirs are the values that are kept.
        found.splice(..0, newer);
        found.sort_by(|(a, _), (b, _)| if range.backwards { b.cmp(a) } else { a.cmp(b) });
        found.dedup_by(|(a, _), (b, _)| a == b);
        found.truncate(range.limit);
        Ok(found)
    }

    pub(crate) fn put(&mut self, table: TableId, key: Key, value: &[u8], undo: &mut Vec<Undo>) {
        let row = Entry::new(key.clone(), value);
        let before = self.layers[table.index()].rows.insert(row).ok_or(key);
        undo.push(Undo { table, is_gap: false, before });
    }

    /// Removes a row. It adds to `undo` only if there was one.
    pub(crate) fn remove(
        &mut self,
        table: TableId,
        key: &Key,
        undo: &mut Vec<Undo>,
    ) -> Result<(), StateError> {
        let next_in_base = self.successor_in_base(table, key)?;
        let layer = &mut self.layers[table.index()];
        undo.extend(layer.rows.remove(key).map(|row| Undo {
            table,
            is_gap: false,
            before: Ok(row),
        }));
        let Some(next) = next_in_base else { return Ok(()) };

        let above = layer.gaps.remove(&next);
        let below = layer.gaps.floor(key).filter(|gap| *gap.value() == **key);
        let start = below.map_or(key, Entry::key).clone();
        let gap = Entry::new(start.clone(), above.as_ref().map_or(&next, Entry::value));
        undo.extend(above.map(|gap| Undo { table, is_gap: true, before: Ok(gap) }));
        undo.push(Undo { table, is_gap: true, before: layer.gaps.insert(gap).ok_or(start) });
        Ok(())
    }

    pub(crate) fn undo(&mut self, Undo { table, is_gap, before }: Undo) {
        let layer = &mut self.layers[table.index()];
        let map = if is_gap { &mut layer.gaps } else { &mut layer.rows };
        match before {
            Ok(replaced) => map.insert(replaced),
            Err(added) => map.remove(&added),
        };
    }

    /// If the base still shows a row with this key, the key after it there; empty if it is the last.
    fn successor_in_base(&self, table: TableId, key: &Key) -> Result<Option<Key>, StateError> {
        let may_have = self.base.keys(table)?.is_some_and(|keys| keys.contains(key));
        if !may_have || self.layers[table.index()].has_removed(key) {
            return Ok(None);
        }
        let mut is_there = false;
        let onwards = (Bound::Included(key), Bound::Unbounded);
        let next = self.base.visit(table, onwards, false, |found, _| {
            if found != key {
                return ControlFlow::Break(found.clone());
            }
            is_there = true;
            ControlFlow::Continue(())
        })?;
        Ok(is_there.then(|| next.unwrap_or_default()))
    }

    fn scan_base(
        &self,
        table: TableId,
        range: &KeyRange,
    ) -> Result<Vec<(Key, Value<'_>)>, StateError> {
        let layer = &self.layers[table.index()];
        let mut found = Vec::new();
        let Some(keys) = self.base.keys(table)? else { return Ok(found) };
        // Start past any gap that covers the first key, to spare a search of redb. Such a gap is
        // usual: at a queue's head, and over a whole table of short-lived entries.
        let start = match range.bounds().0 {
            Bound::Included(from) | Bound::Excluded(from) => from.max(keys.start()),
            Bound::Unbounded => keys.start(),
        };
        let mut from = match layer.gap_over(start).map(end_of) {
            Some(Some(end)) => Bound::Included(end),
            Some(None) => return Ok(found),
            None => range.bounds().0.cloned(),
        };
        let mut to = range.bounds().1.cloned();
        while found.len() < range.limit {
            let bounds = (from.as_ref(), to.as_ref());
            let stopped = self.base.visit(table, bounds, range.backwards, |key, value| {
                if let Some(gap) = layer.gap_over(key) {
                    return ControlFlow::Break(Some(gap));
                }
                found.push((key.clone(), value.to_vec().into()));
                if found.len() < range.limit {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(None)
                }
            })?;
            match stopped.flatten().map(|gap| (gap.key(), end_of(gap))) {
                Some((start, _)) if range.backwards => to = Bound::Excluded(start.clone()),
                Some((_, Some(end))) => from = Bound::Included(end),
                _ => break,
            }
        }
        Ok(found)
    }
}

impl Layer {
    pub(crate) fn rows(
        &self,
        bounds: Bounds<'_>,
    ) -> impl DoubleEndedIterator<Item = &Entry> + use<'_> {
        self.rows.range(bounds)
    }

    /// Whether the base's row with this key, if it has one, was removed.
    pub(crate) fn has_removed(&self, key: &Key) -> bool {
        self.gap_over(key).is_some()
    }

    /// The least key above this one that was written, or is in a gap.
    pub(crate) fn first_change_after(&self, key: Option<&Key>) -> Option<Key> {
        let next = key.map_or_else(Key::new, |key| key.clone().tag(0));
        if self.has_removed(&next) {
            return Some(next);
        }
        let firsts = [&self.rows, &self.gaps]
            .map(|map| map.range((Bound::Included(&next), Bound::Unbounded)).next());
        firsts.into_iter().flatten().map(Entry::key).min().cloned()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.gaps.is_empty()
    }

    fn gap_over(&self, key: &Key) -> Option<&Entry> {
        self.gaps.floor(key).filter(|gap| gap.value().is_empty() || **key < *gap.value())
    }
}

/// The first key past a gap, unless it reaches the table's end.
fn end_of(gap: &Entry) -> Option<Key> {
    (!gap.value().is_empty()).then(|| gap.value().into())
}

#[cfg(test)]
mod tests;
