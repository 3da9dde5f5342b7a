//! What redb sees of the medium during one opening.
//!
//! redb writes while it opens a file, before it knows whether the file is sound. So a backend
//! starts with its writes held back in memory, and they are let through only for a checkpoint, once
//! the ledger has passed its checks. A file that fails them keeps every byte, and one on a full
//! disk can be read.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use redb::{BackendError, StorageBackend};

use super::medium::Device;
use crate::StateError;

/// redb's storage backend for one opening of a device. Its clones share their state.
#[derive(Clone, Debug)]
pub(crate) struct Backend(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    device: Arc<Device>,
    /// Where redb's part of the device begins. Every offset and length here counts from there.
    origin: u64,
    /// Oldest first. `None` once they have all been let through.
    held_back: RwLock<Option<VecDeque<Change>>>,
    failure: OnceLock<StateError>,
}

#[derive(Debug)]
enum Change {
    Write(u64, Vec<u8>),
    SetLen(u64),
    Sync,
}

impl Backend {
    pub(crate) fn of(device: Arc<Device>, origin: u64) -> Self {
        let held_back = RwLock::new(Some(VecDeque::new()));
        Self(Arc::new(Inner { device, origin, held_back, failure: OnceLock::new() }))
    }

    /// Makes the changes that were held back, in order, and lets later ones straight through.
    /// After a failure it goes on from where it stopped.
    pub(crate) fn let_through(&self) -> io::Result<()> {
        if self.held_back().is_none() {
            return Ok(());
        }
        let Inner { device, origin, .. } = &*self.0;
        let mut held_back = self.held_back_mut();
        while let Some(changes) = held_back.as_mut().filter(|changes| !changes.is_empty()) {
            match &changes[0] {
                Change::Write(offset, data) => device.write(origin + offset, data)?,
                Change::SetLen(length) => device.medium.set_len(origin + length)?,
                Change::Sync => device.sync()?,
            }
            changes.pop_front();
        }
        *held_back = None;
        Ok(())
    }

    /// Keeps every later change off the device.
    pub(crate) fn hold_back(&self) {
        self.held_back_mut().get_or_insert_default();
    }

    /// The first error that redb was given. It refuses everything afterwards, without saying why.
    pub(crate) fn failure(&self) -> Option<StateError> {
        self.0.failure.get().cloned()
    }

    fn change(
        &self,
        later: impl FnOnce() -> Change,
        now: impl FnOnce(&Device) -> io::Result<()>,
    ) -> Result<(), BackendError> {
        if self.held_back().is_some()
            && let Some(changes) = self.held_back_mut().as_mut()
        {
            changes.push_back(later());
            return Ok(());
        }
        self.noting_failure(now(&self.0.device))
    }

    /// Reads the device as it will be once `changes` are made.
    fn read_through(
        &self,
        changes: &VecDeque<Change>,
        offset: u64,
        out: &mut [u8],
    ) -> io::Result<()> {
        let (stored, end) = (self.stored_length()?, offset.saturating_add(out.len() as u64));
        if end > last_length(changes).unwrap_or(stored) {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it is cut short"));
        }
        let place = |position: u64| (position.clamp(offset, end) - offset) as usize;
        let (on_device, beyond) = out.split_at_mut(place(stored));
        if !on_device.is_empty() {
            self.read_stored(offset, on_device)?;
        }
        beyond.fill(0);
        for change in changes {
            match change {
                Change::Write(at, data) => {
                    let overlap = &mut out[place(*at)..place(at + data.len() as u64)];
                    let data = data.iter().skip(offset.saturating_sub(*at) as usize);
                    overlap.iter_mut().zip(data).for_each(|(out, byte)| *out = *byte);
                }
                Change::SetLen(length) => out[place(*length)..].fill(0),
                Change::Sync => {}
            }
        }
        Ok(())
    }

    fn stored_length(&self) -> io::Result<u64> {
        Ok(self.0.device.medium.len()?.saturating_sub(self.0.origin))
    }

    fn read_stored(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.0.device.medium.read(self.0.origin.saturating_add(offset), out)
    }

    fn noting_failure<T>(&self, result: io::Result<T>) -> Result<T, BackendError> {
        result.map_err(|error| {
            self.0.failure.get_or_init(|| StateError::from_io(&error));
            error.into()
        })
    }

    fn held_back(&self) -> RwLockReadGuard<'_, Option<VecDeque<Change>>> {
        self.0.held_back.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn held_back_mut(&self) -> RwLockWriteGuard<'_, Option<VecDeque<Change>>> {
        self.0.held_back.write().unwrap_or_else(PoisonError::into_inner)
    }
}

/// It takes no locks: the medium is locked for longer than one opening.
impl StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        let held_back = self.held_back();
        let length = held_back.as_ref().and_then(last_length);
        self.noting_failure(length.map_or_else(|| self.stored_length(), Ok))
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.noting_failure(match &*self.held_back() {
            Some(changes) => self.read_through(changes, offset, out),
            None => self.read_stored(offset, out),
        })
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        self.change(
            || Change::SetLen(length),
            |device| device.medium.set_len(self.0.origin + length),
        )
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.change(|| Change::Sync, Device::sync)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.change(
            || Change::Write(offset, data.to_vec()),
            |device| device.write(self.0.origin + offset, data),
        )
    }
}

fn last_length(changes: &VecDeque<Change>) -> Option<u64> {
    changes.iter().rev().find_map(|change| match change {
        Change::SetLen(length) => Some(*length),
        _ => None,
    })
}
