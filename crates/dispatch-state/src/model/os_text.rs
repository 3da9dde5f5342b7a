//! Text that need not be UTF-8, as a payload stores it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use serde::{Deserialize, Serialize};

/// An argument, path or variable. In JSON it is a string, or an array of bytes if it is not UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "Encoded", into = "Encoded")]
pub struct OsText(OsString);

impl OsText {
    /// Returns the text as the operating system takes it.
    pub fn as_os_str(&self) -> &OsStr {
        &self.0
    }

    /// Returns the text's bytes.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl<T: Into<OsString>> From<T> for OsText {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "a string or an array of bytes")]
enum Encoded {
    Text(String),
    Bytes(Vec<u8>),
}

impl From<Encoded> for OsString {
    fn from(encoded: Encoded) -> Self {
        match encoded {
            Encoded::Text(text) => text.into(),
            Encoded::Bytes(bytes) => Self::from_vec(bytes),
        }
    }
}

impl From<OsText> for Encoded {
    fn from(text: OsText) -> Self {
        text.0.into_string().map_or_else(|raw| Self::Bytes(raw.into_vec()), Self::Text)
    }
}
