//! Amounts of memory as people write them: the same in flags, config files, workflow files and JSON.

use std::fmt;
use std::str::FromStr;

use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, Serialize, de};

/// No program runs in less, so a smaller number has lost its unit.
const SMALLEST: u64 = 1 << 20;

/// A number of bytes, written as in `512MiB` or `4GB`. In JSON it may also be that number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Size(u64);

/// Text that is not a [`Size`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BadSize;

impl Size {
    /// Returns the number of bytes.
    pub fn bytes(self) -> u64 {
        self.0
    }
}

impl From<u64> for Size {
    fn from(bytes: u64) -> Self {
        Self(bytes)
    }
}

impl FromStr for Size {
    type Err = BadSize;

    fn from_str(text: &str) -> Result<Self, BadSize> {
        match text.trim().parse() {
            // A number that is too large has saturated.
            Ok(ByteSize(bytes)) if (SMALLEST..u64::MAX).contains(&bytes) => Ok(Self(bytes)),
            _ => Err(BadSize),
        }
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(from)? {
            serde_json::Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
        .map_err(de::Error::custom)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ByteSize(self.0).fmt(f)
    }
}

impl fmt::Display for BadSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("expected a size of at least 1MiB, as in 512MiB or 4GiB")
    }
}

impl std::error::Error for BadSize {}
