//! Settings that cannot be used.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::nomad::CallError;

/// Why a cluster's settings cannot be used. `Display` says what to change.
#[derive(Debug, thiserror::Error)]
#[error("{}{fault}", pool.as_ref().map(|name| format!("pool `{name}`: ")).unwrap_or_default())]
pub struct SetupError {
    pub(crate) pool: Option<String>,
    pub(crate) fault: Fault,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error(
        "{0} must be an http or https URL with no user or query, as in \"https://example.com:4646\""
    )]
    Url(&'static str),
    #[error("Nomad's token must be one line of plain text")]
    Token,
    #[error("cannot use `{}`: {}", .0.display(), .1)]
    File(PathBuf, io::Error),
    #[error(transparent)]
    Unanswered(CallError),
}

pub(crate) fn read_pem<T>(file: &Path, parse: impl Fn(&[u8]) -> io::Result<T>) -> Result<T, Fault> {
    fs::read(file).and_then(|pem| parse(&pem)).map_err(|error| Fault::File(file.into(), error))
}
