//! The checksum of the stored format.

use std::hash::Hasher;

/// SipHash-2-4 of the parts, joined.
#[expect(
    deprecated,
    reason = "std's other hashers may change between releases, and this one is specified"
)]
pub(crate) fn checksum(key: u64, parts: &[&[u8]]) -> u64 {
    let mut hasher = std::hash::SipHasher::new_with_keys(key, 0);
    parts.iter().for_each(|part| hasher.write(part));
    hasher.finish()
}
