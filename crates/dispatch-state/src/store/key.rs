//! Keys whose bytes sort as their parts do, and spans of them.

use std::ops::{Bound, Deref};

/// A key, or the first parts of one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key(Vec<u8>);

/// Reads a key's parts back, in the order that they were added.
pub(crate) struct Parts<'a>(&'a [u8]);

/// The ends of a stretch of keys.
pub(crate) type Bounds<'a> = (Bound<&'a [u8]>, Bound<&'a [u8]>);

/// A stretch of a table to read.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    from: Bound<Key>,
    to: Bound<Key>,
    pub(crate) backwards: bool,
    pub(crate) limit: usize,
}

impl Key {
    pub(crate) fn new() -> Self {
        Self(Vec::with_capacity(32))
    }

    pub(crate) fn of(number: u64) -> Self {
        Self::new().number(number)
    }

    pub(crate) fn number(mut self, number: u64) -> Self {
        self.0.extend(number.to_be_bytes());
        self
    }

    pub(crate) fn tag(mut self, tag: u8) -> Self {
        self.0.push(tag);
        self
    }

    /// Names are never empty and hold no NUL, so the empty name can stand for none.
    pub(crate) fn name(mut self, name: &str) -> Self {
        self.0.extend(name.as_bytes());
        self.tag(0)
    }

    /// The id that every index key ends with. A short key gives 0, which names nothing.
    pub(crate) fn last_number(&self) -> u64 {
        self.0.last_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
    }

    pub(crate) fn parts(&self) -> Parts<'_> {
        Parts(&self.0)
    }

    /// The least key above every key that starts with this one.
    fn successor(&self) -> Option<Self> {
        let last = self.0.iter().rposition(|byte| *byte < u8::MAX)?;
        Some(Self(self.0[..last].to_vec()).tag(self.0[last] + 1))
    }
}

impl From<&[u8]> for Key {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.to_vec())
    }
}

impl Deref for Key {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Parts<'_> {
    pub(crate) fn tag(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub(crate) fn number(&mut self) -> Option<u64> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(u64::from_be_bytes(*bytes))
    }

    pub(crate) fn name(&mut self) -> Option<String> {
        let length = self.0.iter().position(|byte| *byte == 0)?;
        let name = String::from_utf8(self.0[..length].to_vec()).ok();
        self.0 = &self.0[length + 1..];
        name
    }
}

impl Span {
    pub(crate) fn all() -> Self {
        Self { from: Bound::Unbounded, to: Bound::Unbounded, backwards: false, limit: usize::MAX }
    }

    /// The keys that start with `prefix`.
    pub(crate) fn under(prefix: Key) -> Self {
        let to = prefix.successor().map_or(Bound::Unbounded, Bound::Excluded);
        Self { from: Bound::Included(prefix), to, ..Self::all() }
    }

    /// The keys above all that start with `prefix`, which must not be all ones.
    pub(crate) fn past(prefix: &Key) -> Self {
        Self { from: prefix.successor().map_or(Bound::Unbounded, Bound::Included), ..Self::all() }
    }

    pub(crate) fn backwards(mut self, backwards: bool) -> Self {
        self.backwards = backwards;
        self
    }

    /// Only the keys that come after this one, in the direction already chosen.
    pub(crate) fn beyond(mut self, key: Option<Key>) -> Self {
        match key {
            Some(key) if self.backwards => self.to = Bound::Excluded(key),
            Some(key) => self.from = Bound::Excluded(key),
            None => {}
        }
        self
    }

    pub(crate) fn limit(mut self, limit: usize) -> Self {
        self.limit = limit;
        self
    }

    pub(crate) fn bounds(&self) -> Bounds<'_> {
        (self.from.as_ref().map(|key| &**key), self.to.as_ref().map(|key| &**key))
    }
}
