//! The ledger's error type.

use std::borrow::Borrow;
use std::io;
use std::path::{Path, PathBuf};

use crate::{FORMAT_VERSION, Refusal};

/// Why a section or a read failed. After any of these but
/// [`OutcomeUnknown`](Self::OutcomeUnknown), nothing of the section was written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StateError {
    /// The rules do not allow the request.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// A section, or a check of the file, gave up for this reason.
    #[error("{0}")]
    Aborted(String),
    /// The section panicked, with this message.
    #[error("a section panicked, and its writes were undone: {0}")]
    Panicked(String),
    /// A section asked for the lock that it holds.
    #[error("a section asked for the lock that it already holds; pass its `Txn` on instead")]
    Reentered,
    /// There is no room to write. The ledger carries on by itself once there is.
    #[error("the ledger's disk is full, so nothing was saved; free some room and try again")]
    DiskFull,
    /// The disk failed in some other way, or the file cannot be opened or made.
    #[error("cannot use the ledger's file: {0}")]
    Storage(String),
    /// A file other than the ledger, such as a backup, cannot be read or written.
    #[error("{}: {message}", path.display())]
    #[non_exhaustive]
    File {
        /// The file's path.
        path: PathBuf,
        /// The kind of the system's error.
        kind: io::ErrorKind,
        /// The system's error message.
        message: String,
    },
    /// A commit failed at a point where it may still have landed. Read the ledger to find out.
    #[error("the write may or may not have been saved: {0}")]
    OutcomeUnknown(String),
    /// The file or a row in it is not what was written.
    #[error(
        "the ledger is damaged, and was left as it is: {0}. `dogwatch salvage` saves what is intact"
    )]
    Damaged(String),
    /// A later release wrote the file, in this format.
    #[error(
        "the ledger has format {0}, and this release reads up to {FORMAT_VERSION}; use a newer release"
    )]
    NewerFormat(u32),
    /// Another process, or another handle, has the file open.
    #[error("the ledger is already open elsewhere")]
    AlreadyOpen,
    /// The ledger has been closed.
    #[error("the ledger is closed")]
    Closed,
}

impl StateError {
    pub(crate) fn from_io(error: impl Borrow<io::Error>) -> Self {
        use io::ErrorKind::{FileTooLarge, InvalidData, QuotaExceeded, StorageFull, UnexpectedEof};
        let error = error.borrow();
        match error.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => Self::DiskFull,
            InvalidData | UnexpectedEof => Self::Damaged(error.to_string()),
            _ => Self::Storage(error.to_string()),
        }
    }

    /// Converts an error of redb's. It is not a `From`, so that redb stays out of the public API.
    pub(crate) fn from_redb(error: impl Into<redb::Error>) -> Self {
        let error = error.into();
        match &error {
            redb::Error::Io(cause) => Self::from_io(cause),
            redb::Error::DatabaseAlreadyOpen => Self::AlreadyOpen,
            redb::Error::Corrupted(_)
            | redb::Error::UpgradeRequired(_)
            | redb::Error::TableDoesNotExist(_)
            | redb::Error::TableTypeMismatch { .. } => Self::Damaged(error.to_string()),
            _ => Self::Storage(error.to_string()),
        }
    }

    pub(crate) fn of_file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::File {
            path: path.into(),
            kind: error.kind(),
            message: error.to_string(),
        }
    }

    /// Adds the file's path to a failure to open it.
    pub(crate) fn naming(self, path: &Path) -> Self {
        match self {
            Self::Storage(detail) => Self::Storage(format!("{}: {detail}", path.display())),
            Self::Damaged(detail) => Self::Damaged(format!("{}: {detail}", path.display())),
            other => other,
        }
    }
}

/// Returns the message of a caught panic.
#[doc(hidden)]
pub fn panic_message(panic: &(dyn std::any::Any + Send)) -> &str {
    let text = panic.downcast_ref::<&str>().copied();
    text.or_else(|| panic.downcast_ref::<String>().map(String::as_str)).unwrap_or("no message")
}
