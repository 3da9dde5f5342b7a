//! A sorted map of bytes whose clones share their memory until one of them is written.
//!
//! It has two levels, which is enough for what fits in one journal.

use std::sync::Arc;

use super::key::{Bounds, Key};

/// A write after a clone copies one leaf, and the list of leaves.
const MAX_LEAF_ENTRIES: usize = 64;

/// A key and its value.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    key: Key,
    /// An index entry has none, and so needs no allocation.
    value: Option<Arc<[u8]>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Sorted {
    leaves: Arc<Vec<Leaf>>,
}

#[derive(Clone, Debug)]
struct Leaf {
    /// The first entry's key, so that a search of the leaves reads none of their entries.
    first: Key,
    /// At least one.
    entries: Arc<Entries>,
}

/// It always has room for [`MAX_LEAF_ENTRIES`], so it never grows.
#[derive(Debug)]
struct Entries(Vec<Entry>);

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
        self.leaves.get(leaf)?.entries.0.get(place.checked_sub(1)?)
    }

    pub(crate) fn range(
        &self,
        (from, to): Bounds<'_>,
    ) -> impl DoubleEndedIterator<Item = &Entry> + use<'_> {
        let start = self.position(|key| key.is_below(from));
        let end = self.position(|key| !key.is_above(to));
        let leaves = if start < end { start.0..end.0 + 1 } else { 0..0 };
        leaves.flat_map(move |index| {
            let entries = &self.leaves[index].entries.0;
            let from = if index == start.0 { start.1 } else { 0 };
            &entries[from..if index == end.0 { end.1 } else { entries.len() }]
        })
    }

    /// Inserts an entry, and returns the one that it replaced.
    pub(crate) fn insert(&mut self, entry: Entry) -> Option<Entry> {
        let (index, place) = self.position(|key| key <= entry.key());
        let leaves = Arc::make_mut(&mut self.leaves);
        let Some(leaf) = leaves.get_mut(index) else {
            leaves.push(Leaf::of(Entries::of([entry])));
            return None;
        };
        let Entries(entries) = Arc::make_mut(&mut leaf.entries);
        match entries[..place].last_mut() {
            Some(same) if same.key() == entry.key() => return Some(std::mem::replace(same, entry)),
            Some(_) => {}
            None => leaf.first = entry.key().clone(),
        }
        entries.insert(place, entry);
        if entries.len() == MAX_LEAF_ENTRIES {
            // Most keys ascend, and then a leaf that is left full stays full.
            let upper = Entries::of(entries.drain(place.max(MAX_LEAF_ENTRIES / 2)..));
            leaves.insert(index + 1, Leaf::of(upper));
        }
        None
    }

    pub(crate) fn remove(&mut self, key: &Key) -> Option<Entry> {
        let (index, place) = self.position(|other| other <= key);
        let is_it = |place: &usize| self.leaves[index].entries.0[*place].key() == key;
        let place = place.checked_sub(1).filter(is_it)?;
        let leaves = Arc::make_mut(&mut self.leaves);
        let leaf = &mut leaves[index];
        let removed = Arc::make_mut(&mut leaf.entries).0.remove(place);
        match leaf.entries.0.first() {
            Some(first) => leaf.first = first.key().clone(),
            None => drop(leaves.remove(index)),
        }
        Some(removed)
    }

    /// Just past the last entry that `is_before` holds of. The place is 0 only if there is none.
    #[inline(always)]
    fn position(&self, is_before: impl Fn(&Key) -> bool) -> Position {
        let Some(last) = self.leaves.last() else { return (0, 0) };
        // Most keys that are asked for are recent ones.
        let leaf = match is_before(&last.first) {
            true => self.leaves.len() - 1,
            false => self.leaves.partition_point(|leaf| is_before(&leaf.first)).saturating_sub(1),
        };
        // Keys are added at the end of a leaf, and a queue is taken from its start.
        let place = match &self.leaves[leaf].entries.0[..] {
            entries @ [.., last] if is_before(last.key()) => entries.len(),
            [first, second, ..] if !is_before(second.key()) => is_before(first.key()).into(),
            entries => entries.partition_point(|entry| is_before(entry.key())),
        };
        (leaf, place)
    }
}

impl Leaf {
    fn of(entries: Entries) -> Self {
        Self { first: entries.0[0].key().clone(), entries: Arc::new(entries) }
    }
}

impl Entries {
    fn of(entries: impl IntoIterator<Item = Entry>) -> Self {
        let mut all = Vec::with_capacity(MAX_LEAF_ENTRIES);
        all.extend(entries);
        Self(all)
    }
}

impl Clone for Entries {
    fn clone(&self) -> Self {
        Self::of(self.0.iter().cloned())
    }
}
