//! An optional key that remembers its place in the file, so that an error can point at it.

use toml::Spanned;

pub(super) type Key<T> = Option<Spanned<T>>;

pub(super) fn value<T>(key: &Key<T>) -> Option<&T> {
    key.as_ref().map(Spanned::get_ref)
}

/// The byte of the file at which its value begins.
pub(super) fn offset<T>(key: &Key<T>) -> Option<usize> {
    key.as_ref().map(|value| value.span().start)
}
