//! Keys whose bytes sort as their parts do, and ranges of them.

use std::cmp::Ordering;
use std::ops::{Bound, Deref};
use std::sync::Arc;

/// The longest key that is stored inline: four words, less its length and the enum's tag.
const SHORT_BYTES: usize = 30;

/// A key, or the first parts of one.
///
/// A task's life makes and compares hundreds. Nearly all are short, and those need no allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Key(Bytes);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Bytes {
    /// Padded with zeros.
    Short {
        padded: [u8; SHORT_BYTES],
        length: u8,
    },
    Long(Arc<[u8]>),
}

/// Reads a key's parts back, in the order that they were added.
pub(crate) struct Parts<'a>(&'a [u8]);

/// The ends of a stretch of keys.
pub(crate) type Bounds<'a> = (Bound<&'a Key>, Bound<&'a Key>);

/// A stretch of a table to read.
#[derive(Clone, Debug)]
pub(crate) struct KeyRange {
    from: Bound<Key>,
    to: Bound<Key>,
    pub(crate) backwards: bool,
    pub(crate) limit: usize,
}

impl Key {
    pub(crate) const fn new() -> Self {
        Self(Bytes::Short { padded: [0; SHORT_BYTES], length: 0 })
    }

    #[inline]
    pub(crate) fn of(number: u64) -> Self {
        Self::new().number(number)
    }

    #[inline]
    pub(crate) fn number(self, number: u64) -> Self {
        self.followed_by(&number.to_be_bytes())
    }

    #[inline]
    pub(crate) fn tag(self, tag: u8) -> Self {
        self.followed_by(&[tag])
    }

    /// Names are never empty and hold no NUL, so the empty name can stand for none.
    #[inline]
    pub(crate) fn name(self, name: &str) -> Self {
        self.followed_by(name.as_bytes()).tag(0)
    }

    /// What the keys of all names that begin so have in common.
    pub(crate) fn start_of_name(self, start: &str) -> Self {
        self.followed_by(start.as_bytes())
    }

    /// The id that every index key ends with. A short key gives 0, which names nothing.
    pub(crate) fn last_number(&self) -> u64 {
        self.last_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
    }

    pub(crate) fn parts(&self) -> Parts<'_> {
        Parts(self)
    }

    #[inline]
    pub(crate) fn is_below(&self, from: Bound<&Self>) -> bool {
        match from {
            Bound::Included(from) => self < from,
            Bound::Excluded(from) => self <= from,
            Bound::Unbounded => false,
        }
    }

    #[inline]
    pub(crate) fn is_above(&self, to: Bound<&Self>) -> bool {
        match to {
            Bound::Included(to) => self > to,
            Bound::Excluded(to) => self >= to,
            Bound::Unbounded => false,
        }
    }

    /// The least key above every key that starts with this one.
    fn successor(&self) -> Option<Self> {
        let last = self.iter().rposition(|byte| *byte < u8::MAX)?;
        Some(Self::from(&self[..last]).tag(self[last] + 1))
    }

    #[inline(always)]
    fn followed_by(mut self, more: &[u8]) -> Self {
        if let Bytes::Short { padded, length } = &mut self.0
            && let Some(room) = padded[usize::from(*length)..].get_mut(..more.len())
        {
            room.copy_from_slice(more);
            *length += more.len() as u8;
            return self;
        }
        self.lengthened_by(more)
    }

    #[cold]
    fn lengthened_by(&self, more: &[u8]) -> Self {
        Self(Bytes::Long([self, more].concat().into()))
    }
}

impl Default for Key {
    fn default() -> Self {
        Self::new()
    }
}

impl From<&[u8]> for Key {
    fn from(bytes: &[u8]) -> Self {
        Self::new().followed_by(bytes)
    }
}

impl Deref for Key {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Bytes::Short { padded, length } => &padded[..usize::from(*length)],
            Bytes::Long(bytes) => bytes,
        }
    }
}

/// The order of the bytes.
impl Ord for Key {
    #[inline(always)]
    fn cmp(&self, other: &Self) -> Ordering {
        let (Bytes::Short { padded: a, length: m }, Bytes::Short { padded: b, length: n }) =
            (&self.0, &other.0)
        else {
            return compare_long(self, other);
        };
        // Two numbers that overlap cover the bytes, and compare without a call.
        let number = |bytes: Option<&[u8; 16]>| bytes.map(|bytes| u128::from_be_bytes(*bytes));
        (number(a.first_chunk()).cmp(&number(b.first_chunk())))
            .then_with(|| number(a.last_chunk()).cmp(&number(b.last_chunk())).then(m.cmp(n)))
    }
}

impl PartialOrd for Key {
    #[inline(always)]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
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

impl KeyRange {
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

    /// The keys that begin with a number no higher than this, such as a time.
    pub(crate) fn up_to(number: u64) -> Self {
        Self::all().backwards(true).beyond(Some(Key::of(number.saturating_add(1)))).backwards(false)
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
        (self.from.as_ref(), self.to.as_ref())
    }
}

#[cold]
fn compare_long(a: &[u8], b: &[u8]) -> Ordering {
    a.cmp(b)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_short_and_long_compare_as_their_bytes_do() {
        let mut all = vec![Vec::new()];
        for length in 1..SHORT_BYTES + 3 {
            for (fill, last) in [(0, 0), (0, 1), (0, u8::MAX), (1, 0)] {
                all.push([vec![fill; length - 1], vec![last]].concat());
            }
        }
        for (a, b) in all.iter().flat_map(|a| all.iter().map(move |b| (a, b))) {
            let (whole, in_parts) =
                (Key::from(&a[..]), b.iter().copied().fold(Key::new(), Key::tag));
            assert_eq!((whole.cmp(&in_parts), whole == in_parts), (a.cmp(b), a == b));
        }
    }
}
