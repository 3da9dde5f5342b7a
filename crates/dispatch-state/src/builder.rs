//! Opening a ledger.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::sync::{Arc, RwLock};

use redb::ReadableDatabase;
use tokio::sync::{mpsc, watch};

use crate::progress::Progress;
use crate::state::Shared;
use crate::store::file::{LedgerFile, Medium};
use crate::store::rows;
use crate::store::tables::Frozen;
use crate::writer::{Request, Writer};
use crate::{Clock, DispatchState, StartId, StateError, SystemClock};

/// Past this many waiting sections, callers wait for a place in the queue, still in order.
const MAX_QUEUED: usize = 4096;

/// Opens a [`DispatchState`].
#[derive(Default)]
#[must_use]
pub struct Builder {
    clock: Option<Box<dyn Clock>>,
}

impl Builder {
    /// Takes time from this clock instead of a [`SystemClock`].
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.clock = Some(Box::new(clock));
        self
    }

    /// Opens the ledger at `path`, making it if there is none, and starts its writer thread.
    ///
    /// # Errors
    /// [`StateError::AlreadyOpen`], [`StateError::Damaged`], [`StateError::NewerFormat`], or a
    /// failure of the disk.
    pub fn open(self, path: impl AsRef<Path>) -> Result<DispatchState, StateError> {
        self.spawn(LedgerFile::at(path.as_ref())?)
    }

    pub(crate) fn spawn(self, medium: impl Medium) -> Result<DispatchState, StateError> {
        let (queue, shared, writer) = self.assemble(medium)?;
        let thread =
            std::thread::Builder::new().name("ledger".into()).spawn(move || writer.serve());
        Ok(DispatchState::new(
            queue,
            shared,
            Some(thread.map_err(|error| StateError::from_io(&error))?),
        ))
    }

    pub(crate) fn assemble(
        self,
        mut medium: impl Medium,
    ) -> Result<(mpsc::Sender<Request>, Arc<Shared>, Writer), StateError> {
        let io = |error| StateError::from_io(&error);
        let database = medium.open()?;
        let counters =
            rows::counters(&Frozen::new(database.begin_read().map_err(StateError::from_redb)?))?;
        let clock = match self.clock {
            Some(clock) => clock,
            None => Box::new(SystemClock::start().map_err(io)?),
        };
        let shared = Arc::new(Shared {
            database: RwLock::new(Ok(database)),
            progress: Progress::default(),
            changes: watch::Sender::new(()),
            start: StartId::new(counters.starts + 1),
            origin: (clock.awake(), counters.watched),
            clock,
        });
        let (queue, requests) = mpsc::channel(MAX_QUEUED);
        let entropy = BufReader::new(File::open("/dev/urandom").map_err(io)?);
        let writer = Writer::new(requests, shared.clone(), Box::new(medium), Box::new(entropy))?;
        Ok((queue, shared, writer))
    }
}
