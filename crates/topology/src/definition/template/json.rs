//! Between JSON and the engine's values.
//!
//! An engine value can be lazy, or hold one list many times over, so its size is known only by
//! writing it out. That always goes through a [`Capped`] buffer.

use std::collections::BTreeMap;
use std::io::{self, Write};

use minijinja::value::{Value, ValueKind};
use minijinja::{Error, ErrorKind};
use serde::ser::{Error as _, Serialize, Serializer};
use serde_json::ser::PrettyFormatter;

use crate::definition::limits::{MAX_DEPTH, MAX_VALUE_BYTES};

pub(super) fn import(json: &serde_json::Value) -> Value {
    match json {
        serde_json::Value::Null => Value::from(()),
        serde_json::Value::Bool(truth) => Value::from(*truth),
        serde_json::Value::Number(number) => (number.as_i64().map(Value::from))
            .or_else(|| number.as_u64().map(Value::from))
            .unwrap_or_else(|| Value::from(number.as_f64().unwrap_or(f64::NAN))),
        serde_json::Value::String(text) => Value::from(text.as_str()),
        serde_json::Value::Array(items) => {
            Value::from_object(Vec::from_iter(items.iter().map(import)))
        }
        serde_json::Value::Object(entries) => {
            let entries =
                entries.iter().map(|(key, value)| (Value::from(key.as_str()), import(value)));
            Value::from_object(BTreeMap::from_iter(entries))
        }
    }
}

pub(super) fn export(value: &Value) -> Result<serde_json::Value, Error> {
    // Only an `if` without `else` gets this far undefined.
    if value.is_undefined() {
        return Ok(serde_json::Value::Null);
    }
    serde_json::from_str(&to_json(value, None)?).map_err(invalid)
}

/// The length of a value as JSON. It fails if that is more than any value may have.
pub(super) fn size(value: &Value) -> Result<usize, Error> {
    let mut out = Capped::new(MAX_VALUE_BYTES);
    let written = write_json(value, Undefined::Allow, None, &mut out);
    Ok(out.finish(written)?.len())
}

pub(super) fn to_json(value: &Value, indent: Option<u8>) -> Result<String, Error> {
    let mut out = Capped::new(MAX_VALUE_BYTES);
    let written = write_json(value, Undefined::Refuse, indent, &mut out);
    out.finish(written)
}

/// Writes text as it is, and all else as JSON.
pub(super) fn write_text(value: &Value, out: &mut Capped) -> Result<(), Error> {
    match value.as_str() {
        Some(text) => out.write_all(text.as_bytes()).map_err(invalid),
        None if value.is_undefined() => Ok(()),
        None => write_json(value, Undefined::Refuse, None, out),
    }
}

pub(super) fn invalid(cause: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.to_string())
}

/// A buffer that refuses to grow past its limit.
pub(super) struct Capped {
    bytes: Vec<u8>,
    limit: usize,
    overflowed: bool,
}

impl Capped {
    pub(super) fn new(limit: usize) -> Self {
        Self { bytes: Vec::new(), limit, overflowed: false }
    }

    /// Takes the outcome of the writing, in which an overflow is only some I/O error.
    pub(super) fn finish(self, written: Result<(), Error>) -> Result<String, Error> {
        if self.overflowed {
            return Err(invalid(format!(
                "the result is larger than the limit of {} MiB",
                self.limit >> 20
            )));
        }
        written.and_then(|()| String::from_utf8(self.bytes).map_err(invalid))
    }
}

impl Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.overflowed |= self.bytes.len() + bytes.len() > self.limit;
        if self.overflowed {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_json(
    value: &Value,
    undefined: Undefined,
    indent: Option<u8>,
    out: &mut Capped,
) -> Result<(), Error> {
    let json = AsJson { value: value.clone(), undefined, depth: 0 };
    let written = match indent.map(|width| vec![b' '; width.into()]) {
        Some(indent) => json.serialize(&mut serde_json::Serializer::with_formatter(
            out,
            PrettyFormatter::with_indent(&indent),
        )),
        None => serde_json::to_writer(out, &json),
    };
    written.map_err(invalid)
}

/// A list may hold undefined items on its way to `select('defined')`, but not in the end.
#[derive(Clone, Copy, PartialEq)]
enum Undefined {
    Allow,
    Refuse,
}

struct AsJson {
    value: Value,
    undefined: Undefined,
    depth: usize,
}

impl Serialize for AsJson {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let Self { value, undefined, depth } = self;
        let inner = |value| Self { value, undefined: *undefined, depth: depth + 1 };
        let refuse = |cause: &str| Err(S::Error::custom(cause));
        let items = || value.try_iter().map_err(S::Error::custom);
        match value.kind() {
            _ if *depth > MAX_DEPTH => {
                refuse(&format!("the value nests deeper than the limit of {MAX_DEPTH}"))
            }
            ValueKind::Undefined if *undefined == Undefined::Refuse => {
                refuse("a list or object holds an undefined value")
            }
            ValueKind::Undefined | ValueKind::None => out.serialize_unit(),
            ValueKind::Bool => out.serialize_bool(value.is_true()),
            ValueKind::String => out.serialize_str(value.as_str().unwrap_or_default()),
            ValueKind::Number if value.is_integer() => {
                out.serialize_i128(i128::try_from(value.clone()).map_err(S::Error::custom)?)
            }
            ValueKind::Number => match f64::try_from(value.clone()) {
                Ok(number) if number.is_finite() => out.serialize_f64(number),
                _ => refuse("a number is infinite or not a number"),
            },
            // Each item takes two bytes at the least, so this is known without writing any.
            ValueKind::Seq | ValueKind::Iterable
                if value.len().is_some_and(|len| len > MAX_VALUE_BYTES / 2) =>
            {
                refuse(&format!("a list is larger than the limit of {} MiB", MAX_VALUE_BYTES >> 20))
            }
            ValueKind::Seq | ValueKind::Iterable => out.collect_seq(items()?.map(inner)),
            ValueKind::Map => out.collect_map(items()?.map(|key| {
                let entry = value.get_item(&key).unwrap_or_default();
                (inner(key), inner(entry))
            })),
            other => refuse(&format!("JSON has no {other}")),
        }
    }
}
