//! A sorted map of bytes whose clones share their memory until one of them is written.
//!
//! It has two levels, which is enough for what fits in one journal.

use std::sync::Arc;

use super::key::{Bounds, Key};

/// A write after a clone copies one leaf, and the list of leaves.
const MAX_LEAF_ENTRIES: usize = 64;

/// How many of the last leaves are tried before all are searched.
const RECENT_LEAVES: usize = 3;

/// A key and its value.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    key: Key,
    /// An index entry has none, and so needs no allocation.
    value: Option<Arc<[u8]>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Sorted {
    /// None is empty.
    leaves: Arc<Vec<Arc<Leaf>>>,
}

/// It always has room for [`MAX_LEAF_ENTRIES`], so it never grows.
#[derive(Debug)]
struct Leaf(Vec<Entry>);

/// A leaf, and a place in it or just past its end.
type Position = (usize, usize);

impl Entry {
    pub(crate) fn new(key: Key, value: &[u8]) -> Self {
        Self { key, value: (!value.is_empty()).then(|| value.into()) }
    }

    #[inline]
    pub(crate) fn key(&self) -> &Key {
        &self.key
    }

    #[inline]
    pub(crate) fn value(&self) -> &[u8] {
        self.value.as_deref().unwrap_or_default()
    }
}

impl Sorted {
    pub(crate) fn is_empty(&self) -> bool {
        self.leaves.is_empty()
    }

    pub(crate) fn get(&self, key: &Key) -> Option<&Entry> {
        self.floor(key).filter(|entry| entry.key() == key)
    }

    /// The last entry whose key is not above this one.
    pub(crate) fn floor(&self, key: &Key) -> Option<&Entry> {
        let (leaf, place) = self.position(|other| other <= key);
        self.leaves.get(leaf)?.0.get(place.checked_sub(1)?)
    }

    pub(crate) fn range(
        &self,
        (from, to): Bounds<'_>,
    ) -> impl DoubleEndedIterator<Item = &Entry> + use<'_> {
        let start = self.position(|key| key.is_below(from));
        let end = self.position(|key| !key.is_above(to));
        let leaves = if start < end { start.0..end.0 + 1 } else { 0..0 };
        leaves.flat_map(move |index| {
            let leaf = &self.leaves[index].0;
            &leaf[if index == start.0 { start.1 } else { 0 }..if index == end.0 {
                end.1
            } else {
                leaf.len()
            }]
        })
    }

    /// Gives the entry that it replaced.
    pub(crate) fn insert(&mut self, entry: Entry) -> Option<Entry> {
        let (index, place) = self.position(|key| key <= entry.key());
        let leaves = Arc::make_mut(&mut self.leaves);
        let Some(Leaf(leaf)) = leaves.get_mut(index).map(Arc::make_mut) else {
            leaves.push(Arc::new(Leaf::of([entry])));
            return None;
        };
        if let Some(same) = leaf[..place].last_mut().filter(|before| before.key() == entry.key()) {
            return Some(std::mem::replace(same, entry));
        }
        leaf.insert(place, entry);
        if leaf.len() == MAX_LEAF_ENTRIES {
            // Most keys ascend, and then a leaf that is left full stays full.
            let upper = Leaf::of(leaf.drain(place.max(MAX_LEAF_ENTRIES / 2)..));
            leaves.insert(index + 1, Arc::new(upper));
        }
        None
    }

    pub(crate) fn remove(&mut self, key: &Key) -> Option<Entry> {
        let (index, place) = self.position(|other| other <= key);
        let place =
            place.checked_sub(1).filter(|place| self.leaves[index].0[*place].key() == key)?;
        let leaves = Arc::make_mut(&mut self.leaves);
        let removed = Arc::make_mut(&mut leaves[index]).0.remove(place);
        if leaves[index].0.is_empty() {
            leaves.remove(index);
        }
        Some(removed)
    }

    /// Just past the last entry that `is_before` holds of. The place is 0 only if there is none.
    fn position(&self, is_before: impl Fn(&Key) -> bool) -> Position {
        let Some(last) = self.leaves.last() else { return (0, 0) };
        // Nearly every key that is asked for is a recent one, and most that are added are the last.
        if last.0.last().is_some_and(|entry| is_before(entry.key())) {
            return (self.leaves.len() - 1, last.0.len());
        }
        let begins_before = |leaf: &Arc<Leaf>| is_before(leaf.0[0].key());
        let leaf = match self.leaves.iter().rev().take(RECENT_LEAVES).position(begins_before) {
            Some(from_end) => self.leaves.len() - 1 - from_end,
            None => self.leaves.partition_point(begins_before).saturating_sub(1),
        };
        (leaf, self.leaves[leaf].0.partition_point(|entry| is_before(entry.key())))
    }
}

impl Leaf {
    fn of(entries: impl IntoIterator<Item = Entry>) -> Self {
        let mut leaf = Vec::with_capacity(MAX_LEAF_ENTRIES);
        leaf.extend(entries);
        Self(leaf)
    }
}

impl Clone for Leaf {
    fn clone(&self) -> Self {
        Self::of(self.0.iter().cloned())
    }
}
