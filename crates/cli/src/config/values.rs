//! Values that check themselves as they are read, so that an error can point at its line.

use std::time::Duration;

use bytesize::ByteSize;
use dispatcher::Pool;
use serde::Deserialize;
use server::api::{BadSpan, Span};
use toml::Value;

const MAX_SLOTS: u32 = 100_000;
const MIN_LOG_BYTES: u64 = 1024;

/// A number of slots.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Count(pub(super) u32);

/// A whole number above zero.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Amount(pub(super) u64);

/// US dollars, kept in millionths.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Dollars(pub(super) u64);

/// A duration longer than zero.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Span")]
pub(super) struct Interval(pub(super) Duration);

/// A number of bytes, with or without a unit.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct LogSize(pub(super) u64);

/// A number of slots, or their names.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Slots(pub(super) Pool);

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct VariableName(pub(super) String);

impl TryFrom<Value> for Count {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value.as_integer().map(u32::try_from) {
            Some(Ok(count @ 1..=MAX_SLOTS)) => Ok(Self(count)),
            _ => Err(format!("expected a whole number from 1 to {MAX_SLOTS}, without quotes")),
        }
    }
}

impl TryFrom<Value> for Amount {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value.as_integer().map(u64::try_from) {
            Some(Ok(amount @ 1..)) => Ok(Self(amount)),
            _ => Err("expected a whole number above 0, without quotes, as in 2_000_000"),
        }
    }
}

impl TryFrom<Value> for Dollars {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let dollars = value.as_float().or(value.as_integer().map(|whole| whole as f64));
        let micros = dollars.map(|dollars| (dollars * 1e6).round());
        let micros = micros.filter(|micros| micros.is_finite() && *micros >= 1.0);
        micros
            .map(|micros| Self(micros as u64))
            .ok_or("expected US dollars above 0, without quotes or a sign, as in 12.50")
    }
}

impl TryFrom<Span> for Interval {
    type Error = BadSpan;

    fn try_from(span: Span) -> Result<Self, BadSpan> {
        if span.get() < Duration::from_millis(1) {
            Err(BadSpan::Zero)
        } else {
            Ok(Self(span.get()))
        }
    }
}

impl TryFrom<Value> for LogSize {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let bytes = match value {
            Value::Integer(bytes) => u64::try_from(bytes).ok(),
            Value::String(text) => text.trim().parse().ok().map(|ByteSize(bytes)| bytes),
            _ => None,
        };
        let bytes = bytes.filter(|bytes| *bytes >= MIN_LOG_BYTES);
        bytes.map(Self).ok_or("expected a size of at least 1KiB, as in \"64MiB\"")
    }
}

impl TryFrom<Value> for Slots {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let Value::Array(slots) = value else {
            let count = Count::try_from(value).map_err(|error| error + ", or a list of names")?;
            return Ok(Self(Pool::of_size(count.0)));
        };
        let name = |slot| match slot {
            Value::String(name) if !name.contains('\0') => Some(name),
            Value::Integer(number) => Some(number.to_string()),
            _ => None,
        };
        match slots.into_iter().map(name).collect::<Option<Vec<_>>>() {
            Some(names) if names.is_empty() => Err("a pool needs at least one slot".into()),
            Some(names) => Ok(Self(Pool::of_slots(names))),
            None => Err("a slot's name is a string or a whole number".into()),
        }
    }
}

impl TryFrom<String> for VariableName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err("expected the name of an environment variable, with no `=`");
        }
        Ok(Self(name))
    }
}

/// A program that takes `-c`, and any options.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Shell(pub(super) String);

impl TryFrom<String> for Shell {
    type Error = &'static str;

    fn try_from(shell: String) -> Result<Self, Self::Error> {
        runtime::shell_fault(&shell).map_or(Ok(Self(shell)), Err)
    }
}
