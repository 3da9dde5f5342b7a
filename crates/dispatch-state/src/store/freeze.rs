//! Reading a medium as it was at one instant, while it is being written.
//!
//! The writer does not wait for the reader. It only saves what each page held before it first
//! overwrites it.

use std::collections::btree_map::{BTreeMap, Entry};
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::medium::Medium;
use crate::StateError;

const PAGE_BYTES: u64 = 4096;
/// A check is given up once this many pages, 256 MiB, have been overwritten under it.
const MAX_KEPT_PAGES: usize = 1 << 16;

/// A medium that can be read as it was at one instant. Its clones are the same medium.
#[derive(Clone, Debug)]
pub(crate) struct Freezable(Arc<Live>);

#[derive(Debug)]
struct Live {
    medium: Box<dyn Medium>,
    /// Held during each write, so that no instant falls inside one. `None` once released.
    instants: Mutex<Option<Vec<Weak<FrozenPages>>>>,
}

/// The medium as it was. What is written to it goes nowhere.
#[derive(Clone, Debug)]
pub(super) struct Frozen {
    live: Arc<Live>,
    instant: Arc<FrozenPages>,
}

#[derive(Debug)]
struct FrozenPages {
    length: u64,
    /// What each page that has changed since held, by its offset; or why that is no longer known.
    kept: Mutex<Result<BTreeMap<u64, Vec<u8>>, StateError>>,
}

impl Freezable {
    pub(crate) fn new(medium: impl Medium) -> Self {
        Self(Arc::new(Live { medium: Box::new(medium), instants: Mutex::new(Some(Vec::new())) }))
    }

    /// Returns the medium as it is now. Later writes do not change it.
    pub(super) fn freeze(&self) -> Result<Frozen, StateError> {
        let mut instants = lock(&self.0.instants);
        let instants = instants.as_mut().ok_or(StateError::Closed)?;
        let length = self.len().map_err(StateError::from_io)?;
        let instant = Arc::new(FrozenPages { length, kept: Mutex::new(Ok(BTreeMap::new())) });
        instants.retain(|earlier| earlier.strong_count() > 0);
        instants.push(Arc::downgrade(&instant));
        Ok(Frozen { live: self.0.clone(), instant })
    }

    /// Saves the old pages for each running verification, and makes the change. If they cannot be
    /// saved, that verification fails and the change goes ahead.
    fn change(&self, bytes: Range<u64>, change: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let instants = lock(&self.0.instants);
        for instant in instants.iter().flatten().filter_map(Weak::upgrade) {
            let mut kept = lock(&instant.kept);
            if let Ok(pages) = &mut *kept
                && let Err(error) = instant.keep(&*self.0.medium, &bytes, pages)
            {
                *kept = Err(error);
            }
        }
        change()
    }
}

impl Frozen {
    /// Fails if old pages could not be saved, so that what was read proves nothing.
    pub(super) fn check_intact(&self) -> Result<(), StateError> {
        lock(&self.instant.kept).as_ref().map(drop).map_err(StateError::clone)
    }
}

impl FrozenPages {
    fn keep(
        &self,
        medium: &dyn Medium,
        bytes: &Range<u64>,
        kept: &mut BTreeMap<u64, Vec<u8>>,
    ) -> Result<(), StateError> {
        for page in pages(bytes.start..bytes.end.min(self.length)) {
            if let Entry::Vacant(place) = kept.entry(page) {
                let held = place.insert(vec![0; PAGE_BYTES.min(self.length - page) as usize]);
                medium.read(page, held).map_err(StateError::from_io)?;
            }
            if kept.len() > MAX_KEPT_PAGES {
                let why = "the ledger changes too fast to be checked; try again when it is quieter";
                return Err(StateError::Aborted(why.into()));
            }
        }
        Ok(())
    }
}

impl Medium for Freezable {
    fn len(&self) -> io::Result<u64> {
        self.0.medium.len()
    }

    fn set_len(&self, length: u64) -> io::Result<()> {
        self.change(length..u64::MAX, || self.0.medium.set_len(length))
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.0.medium.read(offset, out)
    }

    fn write(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        self.change(offset..offset + data.len() as u64, || self.0.medium.write(offset, data))
    }

    fn sync(&self) -> io::Result<()> {
        self.0.medium.sync()
    }

    fn check_room(&self) -> io::Result<()> {
        self.0.medium.check_room()
    }

    fn check_place(&self) -> io::Result<()> {
        self.0.medium.check_place()
    }

    /// Fails every running verification, since the next owner of the file saves no old pages.
    fn release(&self) {
        let instants = lock(&self.0.instants).take();
        for instant in instants.iter().flatten().filter_map(Weak::upgrade) {
            *lock(&instant.kept) = Err(StateError::Closed);
        }
        self.0.medium.release();
    }
}

impl Medium for Frozen {
    fn len(&self) -> io::Result<u64> {
        Ok(self.instant.length)
    }

    /// Reads the old bytes. A page is saved before it changes, so one that is not saved after a
    /// read was read unchanged.
    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let end = offset.saturating_add(out.len() as u64);
        if end > self.instant.length {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it is cut short"));
        }
        for page in pages(offset..end) {
            let (from, to) = (page.max(offset), end.min(page + PAGE_BYTES));
            let part = &mut out[(from - offset) as usize..(to - offset) as usize];
            let read = self.live.medium.read(from, part);
            let kept = lock(&self.instant.kept);
            match kept.as_ref().map_err(|lost| io::Error::other(lost.clone()))?.get(&page) {
                Some(held) => part.copy_from_slice(&held[(from - page) as usize..][..part.len()]),
                None => read?,
            }
        }
        Ok(())
    }

    fn set_len(&self, _length: u64) -> io::Result<()> {
        Ok(())
    }

    fn write(&self, _offset: u64, _data: &[u8]) -> io::Result<()> {
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn check_room(&self) -> io::Result<()> {
        Ok(())
    }
}

/// The offset of each page that holds any of these bytes.
fn pages(bytes: Range<u64>) -> impl Iterator<Item = u64> {
    let first = if bytes.is_empty() { bytes.end } else { bytes.start - bytes.start % PAGE_BYTES };
    (first..bytes.end).step_by(PAGE_BYTES as usize)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests;
