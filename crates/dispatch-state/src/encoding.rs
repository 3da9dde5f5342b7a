//! Encodes a row as bytes, so that a later format can add fields to it.
//!
//! A row is a three-byte mark and then postcard, which stores fields by position and without names.
//! The mark names the format that wrote the row. A field that a later format added is declared with
//! [`since`], and takes its default in an older row. So old rows are read where they lie.
//!
//! Rows of format 1 have no mark, and none can be mistaken for one. The mark is a 0 byte, and then
//! the format as a varint that is padded to two bytes. Task, run and event rows never begin with 0,
//! because ids start at 1. Some other rows do, but postcard never pads a varint.

use std::cell::Cell;

use postcard::ser_flavors::Flavor;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

/// The version of the stored format that this release writes.
pub const FORMAT_VERSION: u32 = 2;

/// The bit of a varint's byte that says that another byte follows.
const CONTINUES: u8 = 0x80;
const MARK: [u8; 3] = [0, CONTINUES | FORMAT_VERSION as u8, 0];
const _: () = assert!(FORMAT_VERSION < CONTINUES as u32, "the mark has seven bits for the format");

thread_local! {
    /// The format of the row that this thread is decoding. serde has no other way to pass it down
    /// to a nested field. Outside [`decode_as`] it is the current format.
    static ROW_FORMAT: Cell<u32> = const { Cell::new(FORMAT_VERSION) };
}

/// Why bytes are not a row of the type that was asked for.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum DecodeError {
    #[error(transparent)]
    Malformed(#[from] postcard::Error),
    #[error("it is marked as format {0}")]
    NewerFormat(u32),
    #[error("bytes are left after its last field")]
    TrailingBytes,
}

/// Appends `row` to `bytes`, in the current format.
pub(crate) fn encode(row: &impl Serialize, bytes: &mut Vec<u8>) -> postcard::Result<()> {
    bytes.extend_from_slice(&MARK);
    postcard::serialize_with_flavor(row, Appending(bytes))
}

/// Decodes a row of the current format or any earlier one. A row is large, so it is moved once, into
/// whatever `keep` makes of it.
#[inline]
pub(crate) fn decode_as<T: DeserializeOwned, U, E>(
    bytes: &[u8],
    keep: impl FnOnce(T) -> U,
    refuse: impl FnOnce(DecodeError) -> E,
) -> Result<U, E> {
    let (format, fields) = split_mark(bytes);
    if format > FORMAT_VERSION {
        return Err(refuse(DecodeError::NewerFormat(format)));
    }
    ROW_FORMAT.set(format);
    let mut deserializer = postcard::Deserializer::from_bytes(fields);
    let row = T::deserialize(&mut deserializer);
    ROW_FORMAT.set(FORMAT_VERSION);
    let is_at_the_end = matches!(deserializer.finalize(), Ok([]));
    match row {
        Ok(row) if is_at_the_end => Ok(keep(row)),
        Ok(_) => Err(refuse(DecodeError::TrailingBytes)),
        Err(error) => Err(refuse(error.into())),
    }
}

/// Deserializes a field that format `FORMAT` added. In an older row the field takes its default.
///
/// Write `#[serde(default, deserialize_with = "since::<2, _, _>")]` on the field. It may be anywhere
/// in a struct or a variant, at any depth in a row.
pub(crate) fn since<'de, const FORMAT: u32, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    const { assert!(FORMAT <= FORMAT_VERSION, "raise FORMAT_VERSION first") };
    if ROW_FORMAT.get() < FORMAT { Ok(T::default()) } else { T::deserialize(deserializer) }
}

/// Splits a row into the format that wrote it and its fields.
pub(crate) fn split_mark(bytes: &[u8]) -> (u32, &[u8]) {
    match bytes {
        [0, format @ CONTINUES..=u8::MAX, 0, fields @ ..] => ((format - CONTINUES).into(), fields),
        unmarked => (1, unmarked),
    }
}

/// Makes postcard write to the end of a buffer.
struct Appending<'b>(&'b mut Vec<u8>);

impl Flavor for Appending<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        // Most fields are one byte, which is not worth a call to copy.
        match bytes {
            [byte] => self.0.push(*byte),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In format 1 this was `(u64, Vec<(u32, u32)>, String)`.
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Row {
        id: u64,
        parts: Vec<Part>,
        name: String,
        #[serde(default, deserialize_with = "since::<2, _, _>")]
        added: bool,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Part {
        Only {
            #[serde(default, deserialize_with = "since::<2, _, _>")]
            added: Option<String>,
            size: u32,
        },
    }

    fn row(added: Option<&str>) -> Row {
        let parts = [5, 6].map(|size| Part::Only { added: added.map(Into::into), size }).into();
        Row { id: 0, parts, name: "name".into(), added: added.is_some() }
    }

    fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
        decode_as(bytes, |row| row, |error| error)
    }

    fn encoded(row: &Row) -> Vec<u8> {
        let mut bytes = Vec::new();
        encode(row, &mut bytes).unwrap();
        bytes
    }

    #[test]
    fn added_fields_take_their_defaults_in_an_old_row_at_any_depth() {
        let old = postcard::to_stdvec(&(0u64, vec![(0u32, 5u32), (0, 6)], "name")).unwrap();
        assert_eq!(decode(&old), Ok(row(None)));

        let new = row(Some("new"));
        let message = postcard::to_stdvec(&new).unwrap();
        assert_eq!(postcard::from_bytes(&message), Ok(row(Some("new"))), "outside the ledger");
        assert_eq!(decode(&encoded(&new)), Ok(new));
    }

    #[test]
    fn no_row_of_format_1_that_begins_with_zero_looks_marked() {
        for second in (0..1 << 16).chain([u64::MAX]) {
            let old = postcard::to_stdvec(&(0u64, second, 0u64)).unwrap();
            assert_eq!(split_mark(&old), (1, &old[..]));
        }
    }

    #[test]
    fn a_newer_row_or_one_with_unknown_fields_is_an_error() {
        let mut bytes = encoded(&row(None));
        bytes.push(1);
        assert_eq!(decode::<Row>(&bytes), Err(DecodeError::TrailingBytes));
        bytes[1] += 1;
        assert_eq!(decode::<Row>(&bytes), Err(DecodeError::NewerFormat(FORMAT_VERSION + 1)));
    }
}
