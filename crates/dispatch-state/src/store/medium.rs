//! The storage under a ledger, and a wrapper that makes its syncs reliable.

use std::fmt::Debug;
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Where a ledger is kept: a file, or a test's disk.
pub(crate) trait Medium: Debug + Send + Sync + 'static {
    fn len(&self) -> io::Result<u64>;

    fn set_len(&self, length: u64) -> io::Result<()>;

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()>;

    fn write(&self, offset: u64, data: &[u8]) -> io::Result<()>;

    fn sync(&self) -> io::Result<()>;

    /// Fails if an ordinary commit would find no room.
    fn check_room(&self) -> io::Result<()>;

    /// Fails if the next start would find something else in its place.
    fn check_place(&self) -> io::Result<()> {
        Ok(())
    }

    /// Lets someone else open it.
    fn release(&self) {}
}

/// A medium whose sync can be believed even after one has failed.
///
/// Linux marks pages clean when it fails to write them, so they still read back, the next sync
/// succeeds without them, and a power loss takes them. They are written again before that sync.
#[derive(Debug)]
pub(crate) struct Device {
    pub(crate) medium: Box<dyn Medium>,
    unsynced: Mutex<Unsynced>,
}

#[derive(Debug, Default)]
struct Unsynced {
    /// The offset and length of each write.
    writes: Vec<(u64, usize)>,
    sync_failed: bool,
}

impl Device {
    pub(crate) fn new(medium: impl Medium) -> Self {
        Self { medium: Box::new(medium), unsynced: Mutex::default() }
    }

    pub(crate) fn write(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        self.medium.write(offset, data)?;
        self.unsynced().writes.push((offset, data.len()));
        Ok(())
    }

    pub(crate) fn sync(&self) -> io::Result<()> {
        let mut unsynced = self.unsynced();
        if unsynced.sync_failed {
            for &(offset, length) in &unsynced.writes {
                let mut bytes = vec![0; length];
                self.medium.read(offset, &mut bytes)?;
                self.medium.write(offset, &bytes)?;
            }
        }
        self.medium.sync().inspect_err(|_| unsynced.sync_failed = true)?;
        *unsynced = Unsynced::default();
        Ok(())
    }

    /// Syncs these bytes even if an earlier process's sync failed on them, which leaves no trace.
    /// After an error they are written again before any later sync.
    pub(crate) fn sync_again(&self, offset: u64, length: usize) -> io::Result<()> {
        let mut unsynced = self.unsynced();
        unsynced.writes.push((offset, length));
        unsynced.sync_failed = true;
        drop(unsynced);
        self.sync()
    }

    fn unsynced(&self) -> MutexGuard<'_, Unsynced> {
        self.unsynced.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
