//! A disk in memory that fails on demand, and a writer that is stepped by hand.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::schema::SCHEMA;
use crate::store::medium::Medium;
use crate::store::volume::Volume;
use crate::writer::Writer;
use crate::{Builder, DispatchState, StateError};

/// Writes reach the platter in pieces of this size, each whole or not at all.
const SECTOR_BYTES: usize = 512;

/// Short, so that a test of any length meets checkpoints.
const JOURNAL_BYTES: usize = 16 << 10;

/// A disk in memory that fails on demand. Its clones are the same disk.
#[derive(Clone, Debug, Default)]
pub struct Disk(Arc<Mutex<DiskState>>);

/// What goes wrong with a [`Disk`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The next write fails, and writes nothing.
    Write,
    /// The next sync fails. What was written still reads back, but as on Linux no later sync
    /// covers it unless it is written again.
    Sync,
    /// Every write fails for want of room, until [`Disk::heal`].
    Full,
}

/// The writer of a ledger that has no thread: sections run when a test says so.
pub struct SteppedWriter(Writer);

#[derive(Debug, Default)]
struct DiskState {
    bytes: Vec<u8>,
    /// What each sector written since the last sync held before, oldest first.
    unsynced: Vec<(usize, Vec<u8>)>,
    /// What each sector holds on the platter, where a failed sync gave up on writing it.
    given_up: BTreeMap<usize, Vec<u8>>,
    before_sync: Option<Hook>,
    /// A hook, and how many writes and syncs are to pass before it.
    countdown: Option<(usize, Hook)>,
    fault: Option<Fault>,
    syncs: u64,
    /// The faults that have failed a call, since they were last taken.
    strikes: Vec<Fault>,
    /// Goes up with each crash, which cuts off whoever had the disk open.
    generation: u64,
    initialised: bool,
}

struct Hook(Box<dyn FnOnce() + Send>);

/// A [`Disk`] as one process has it.
#[derive(Debug)]
struct Attached {
    disk: Disk,
    generation: u64,
}

impl Disk {
    /// An empty disk.
    pub fn new() -> Self {
        Self::default()
    }

    /// Opens the ledger on this disk, making it if there is none.
    pub fn open(&self, builder: Builder) -> Result<DispatchState, StateError> {
        builder.spawn(self.attach()?)
    }

    /// Like [`open`](Self::open), with no writer thread.
    pub fn open_stepped(
        &self,
        builder: Builder,
    ) -> Result<(DispatchState, SteppedWriter), StateError> {
        let (queue, shared, writer) = builder.assemble(self.attach()?)?;
        Ok((DispatchState::new(queue, shared, None), SteppedWriter(writer)))
    }

    /// Makes something go wrong.
    pub fn inject(&self, fault: Fault) {
        self.lock().fault = Some(fault);
    }

    /// Takes back any fault.
    pub fn heal(&self) {
        self.lock().fault = None;
    }

    /// Calls `hook` on the writer's thread as the next sync begins. That is the middle of a
    /// commit, unless the file has to grow first.
    pub fn before_next_sync(&self, hook: impl FnOnce() + Send + 'static) {
        self.lock().before_sync = Some(Hook(Box::new(hook)));
    }

    /// Lets this many writes and syncs pass, and calls `hook` as the next begins. It replaces any
    /// earlier hook of this kind.
    pub fn after_operations(&self, count: usize, hook: impl FnOnce() + Send + 'static) {
        self.lock().countdown = Some((count, Hook(Box::new(hook))));
    }

    /// Another disk with the same bytes, all synced. That is quicker than making a new ledger.
    #[must_use]
    pub fn copy(&self) -> Self {
        let DiskState { ref bytes, initialised, .. } = *self.lock();
        Self(Arc::new(Mutex::new(DiskState {
            bytes: bytes.clone(),
            initialised,
            ..DiskState::default()
        })))
    }

    /// A disk that holds this ledger file, all synced.
    pub fn holding(bytes: Vec<u8>) -> Self {
        Self(Arc::new(Mutex::new(DiskState { bytes, initialised: true, ..DiskState::default() })))
    }

    /// The ledger file as it reads now, synced or not.
    pub fn bytes(&self) -> Vec<u8> {
        self.lock().bytes.clone()
    }

    /// How many syncs have succeeded.
    pub fn syncs(&self) -> u64 {
        self.lock().syncs
    }

    /// The fault behind each call that has failed since this was last asked.
    pub fn take_strikes(&self) -> Vec<Fault> {
        std::mem::take(&mut self.lock().strikes)
    }

    /// Kills whoever has the disk open. What they wrote stays, synced or not.
    pub fn crash(&self) {
        self.lock().generation += 1;
    }

    /// Like [`crash`](Self::crash), and each sector written since the last sync stays only if
    /// `survives` says so.
    pub fn lose_power(&self, mut survives: impl FnMut() -> bool) {
        let platter = &mut *self.lock();
        platter.generation += 1;
        platter.unsynced.extend(std::mem::take(&mut platter.given_up));
        let mut settled = BTreeSet::new();
        while let Some((offset, before)) = platter.unsynced.pop() {
            if settled.contains(&offset) || survives() {
                settled.insert(offset);
            } else if let Some(sector) = platter.bytes.get_mut(offset..offset + before.len()) {
                sector.copy_from_slice(&before);
            }
        }
    }

    fn attach(&self) -> Result<Volume, StateError> {
        let generation = self.lock().generation;
        let mut volume = Volume::on(Attached { disk: self.clone(), generation }, SCHEMA);
        if !self.lock().initialised {
            self.lock().bytes.clear();
            volume.format(JOURNAL_BYTES)?;
            self.lock().initialised = true;
        }
        Ok(volume)
    }

    fn lock(&self) -> MutexGuard<'_, DiskState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl SteppedWriter {
    /// Runs up to `limit` waiting sections as one group. False if none was waiting.
    pub fn step(&mut self, limit: usize) -> bool {
        self.0.step(limit)
    }

    /// Draws tokens from here. A stored token's length depends on its value, so random ones make
    /// the same sections write other sectors.
    pub fn set_entropy(&mut self, entropy: impl io::Read + Send + 'static) {
        self.0.set_entropy(Box::new(entropy));
    }
}

impl Attached {
    fn platter(&self) -> io::Result<MutexGuard<'_, DiskState>> {
        Some(self.disk.lock())
            .filter(|platter| platter.generation == self.generation)
            .ok_or_else(|| io::Error::other("crashed"))
    }

    fn count_down(&self) -> io::Result<()> {
        let countdown = self.platter()?.countdown.take();
        match countdown {
            Some((0, Hook(hook))) => hook(),
            Some((left, hook)) => self.platter()?.countdown = Some((left - 1, hook)),
            None => {}
        }
        Ok(())
    }
}

impl Medium for Attached {
    fn len(&self) -> io::Result<u64> {
        Ok(self.platter()?.bytes.len() as u64)
    }

    fn set_len(&self, length: u64) -> io::Result<()> {
        let bytes = &mut self.platter()?.bytes;
        // `resize` goes byte by byte in an unoptimised build.
        let added = vec![0; (length as usize).saturating_sub(bytes.len())];
        bytes.truncate(length as usize);
        bytes.extend_from_slice(&added);
        Ok(())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let platter = self.platter()?;
        let bytes = platter.bytes.get(offset as usize..offset as usize + out.len());
        out.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        self.count_down()?;
        self.check_room()?;
        let platter = &mut *self.platter()?;
        if platter.fault.take_if(|fault| *fault == Fault::Write).is_some() {
            platter.strikes.push(Fault::Write);
            return Err(io::Error::other("the write failed"));
        }
        let offset = offset as usize;
        let target = platter.bytes.get_mut(offset..offset + data.len());
        let target = target.ok_or(io::ErrorKind::UnexpectedEof)?;
        for (sector, before) in (offset..).step_by(SECTOR_BYTES).zip(target.chunks(SECTOR_BYTES)) {
            let before = platter.given_up.remove(&sector).unwrap_or_else(|| before.to_vec());
            platter.unsynced.push((sector, before));
        }
        target.copy_from_slice(data);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.count_down()?;
        let hook = self.platter()?.before_sync.take();
        if let Some(Hook(hook)) = hook {
            hook();
        }
        let platter = &mut *self.platter()?;
        if platter.fault.take_if(|fault| *fault == Fault::Sync).is_some() {
            platter.given_up.extend(platter.unsynced.drain(..).rev());
            platter.strikes.push(Fault::Sync);
            return Err(io::Error::other("the sync failed"));
        }
        platter.unsynced.clear();
        platter.syncs += 1;
        Ok(())
    }

    fn check_room(&self) -> io::Result<()> {
        let mut platter = self.platter()?;
        if platter.fault == Some(Fault::Full) {
            platter.strikes.push(Fault::Full);
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(())
    }
}

impl std::fmt::Debug for Hook {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Hook")
    }
}
