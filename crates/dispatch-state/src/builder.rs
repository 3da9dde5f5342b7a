//! Opening a ledger.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, RwLock};

use tokio::sync::{mpsc, watch};

use crate::batch::Stagers;
use crate::clock::SystemClock;
use crate::progress::Progress;
use crate::schema::{Committed, SCHEMA};
use crate::state::Shared;
use crate::store::file;
use crate::store::volume::Volume;
use crate::writer::{Request, Writer};
use crate::{Clock, DispatchState, StartId, StateError};

/// Past this many waiting sections, callers wait for a place in the queue, still in order.
const MAX_QUEUED: usize = 4096;

/// The rules recurse through a tree of tasks, and unoptimised the deepest overflows the default.
const WRITER_STACK_BYTES: usize = 16 << 20;

/// Opens a [`DispatchState`].
#[derive(Default)]
#[must_use]
pub struct Builder {
    clock: Option<Box<dyn Clock>>,
    path: Option<PathBuf>,
}

impl Builder {
    /// Takes time from this clock instead of the machine's, which leaves out any time in which
    /// this process was suspended or frozen.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.clock = Some(Box::new(clock));
        self
    }

    /// Opens the ledger at `path`, creating it if there is none, and starts its writer thread. A
    /// ledger of an older format is raised to [`FORMAT_VERSION`](crate::FORMAT_VERSION), after
    /// which older releases refuse it.
    ///
    /// # Errors
    /// [`StateError::AlreadyOpen`], [`StateError::Damaged`], [`StateError::NewerFormat`], or a
    /// failure of the disk. A file that is refused is not changed. One on a full disk opens, and
    /// refuses writes until there is room.
    pub fn open(mut self, path: impl AsRef<Path>) -> Result<DispatchState, StateError> {
        let path = path.as_ref();
        self.path = std::path::absolute(path).ok();
        file::open(path, SCHEMA)
            .and_then(|volume| self.spawn(volume))
            .map_err(|error| error.naming(path))
    }

    pub(crate) fn spawn(self, volume: Volume) -> Result<DispatchState, StateError> {
        let (queue, shared, writer) = self.assemble(volume)?;
        let thread = std::thread::Builder::new()
            .name("ledger".into())
            .stack_size(WRITER_STACK_BYTES)
            .spawn(move || writer.serve());
        Ok(DispatchState::new(queue, shared, Some(thread.map_err(StateError::from_io)?)))
    }

    pub(crate) fn assemble(
        self,
        mut volume: Volume,
    ) -> Result<(mpsc::Sender<Request>, Arc<Shared>, Writer), StateError> {
        let latest = Committed::read(volume.open()?)?;
        let counters = latest.counters;
        let clock = match self.clock {
            Some(clock) => clock,
            None => Box::new(SystemClock::start().map_err(StateError::from_io)?),
        };
        let shared = Arc::new(Shared {
            latest: RwLock::new(Ok(Arc::new(latest))),
            medium: RwLock::new(volume.medium.clone()),
            path: self.path,
            sealing: tokio::sync::Mutex::new(()),
            salt: OnceLock::new(),
            is_disk_full: volume.was_full.into(),
            is_refusing: false.into(),
            progress: Progress::default(),
            secret_picker: Default::default(),
            stagers: Stagers::default(),
            observer: OnceLock::new(),
            changes: watch::Sender::new(()),
            closed: watch::Sender::new(false),
            start: StartId::new(counters.starts + 1),
            origin: (clock.awake(), counters.watched),
            clock,
        });
        let (queue, requests) = mpsc::channel(MAX_QUEUED);
        let entropy = BufReader::new(File::open("/dev/urandom").map_err(StateError::from_io)?);
        let writer = Writer::new(requests, shared.clone(), volume, Box::new(entropy))?;
        Ok((queue, shared, writer))
    }
}
