//! The operator's token, and its file.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::ops::RangeInclusive;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use dispatch_state::atomic_file::{Draft, OWNER_ONLY};
use subtle::ConstantTimeEq;

use super::TcpError;

const RANDOM_BYTES: usize = 32;
/// For a token that an operator has put in the file.
const LENGTHS: RangeInclusive<usize> = 32..=256;
const MAX_FILE_BYTES: u64 = 4096;

/// The secret that makes a TCP client an operator. It has neither `Debug` nor `Display`, so that it
/// cannot slip into a log.
pub struct OperatorToken(String);

impl OperatorToken {
    /// The token in this file.
    ///
    /// # Errors
    /// If there is no such file, or it holds no fit token.
    pub fn read(file: impl AsRef<Path>) -> Result<Self, TcpError> {
        let file = file.as_ref();
        read(file).map_err(|error| TcpError::Token(file.into(), error))
    }

    /// The text to send as the bearer token. It needs no escaping in a header or a link.
    pub fn reveal(&self) -> &str {
        &self.0
    }

    pub(super) fn read_or_make(file: &Path) -> Result<Self, TcpError> {
        let token = match read(file) {
            Err(error) if error.kind() == ErrorKind::NotFound => make(file),
            found => found.and_then(|token| keep_private(file).map(|()| token)),
        };
        token.map_err(|error| TcpError::Token(file.into(), error))
    }

    /// Takes as long wherever the first difference is.
    pub(super) fn matches(&self, text: &str) -> bool {
        self.0.as_bytes().ct_eq(text.as_bytes()).into()
    }
}

fn read(file: &Path) -> io::Result<OperatorToken> {
    let text = io::read_to_string(File::open(file)?.take(MAX_FILE_BYTES))?;
    let token = text.trim_start_matches('\u{feff}').trim();
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    if LENGTHS.contains(&token.len()) && token.bytes().all(is_plain) {
        return Ok(OperatorToken(token.into()));
    }
    let (shortest, longest) = LENGTHS.into_inner();
    Err(io::Error::other(format!(
        "it must be {shortest} to {longest} letters, digits, `-` or `_`; remove the file to get a new one"
    )))
}

/// The file appears whole or not at all.
fn make(file: &Path) -> io::Result<OperatorToken> {
    let mut random = [0; RANDOM_BYTES];
    getrandom::fill(&mut random).map_err(|error| io::Error::other(error.to_string()))?;
    let token: String = random.iter().map(|byte| format!("{byte:02x}")).collect();

    let draft = file.with_added_extension("new");
    Draft::holding(draft, OWNER_ONLY, format!("{token}\n").as_bytes())?.rename(file)?;
    Ok(OperatorToken(token))
}

fn keep_private(file: &Path) -> io::Result<()> {
    let is_shared = file.metadata()?.permissions().mode() & 0o077 != 0;
    if is_shared { fs::set_permissions(file, Permissions::from_mode(OWNER_ONLY)) } else { Ok(()) }
}
