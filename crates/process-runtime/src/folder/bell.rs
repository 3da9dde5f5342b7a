//! Wakes any daemon when a keeper finishes or dies.
//!
//! The bell is a FIFO that only the keeper holds open for writing, and never writes to. Readers see
//! its end when the keeper closes it, or when the kernel does.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags};

use crate::linux;

pub(crate) enum Listener {
    Rung,
    Waiting(File),
}

impl Listener {
    pub(crate) async fn rung(self) -> io::Result<()> {
        match self {
            Self::Rung => Ok(()),
            Self::Waiting(bell) => linux::readable(bell.into()).await,
        }
    }
}

/// Dropping the file rings the bell.
pub(super) fn hang(path: &Path) -> io::Result<File> {
    rustix::fs::mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)?;
    File::options().read(true).write(true).open(path)
}

/// # Errors
/// When there is no bell, or nobody holds it.
pub(super) fn listen(path: &Path) -> io::Result<Listener> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut bell = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    // Polling never reports the end of a FIFO that had no writer when it was opened. Reading does.
    match bell.read(&mut [0]) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(Listener::Waiting(bell)),
        Err(error) => Err(error),
        Ok(_) => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}
