//! One run on a cluster's node, under the ordinary keeper.

use std::io;
use std::ops::Add;
use std::path::Path;
use std::time::Duration;

use dispatch_state::Failure;
use runtime::{LogChunk, Probe, Source, Stop};

use crate::folder::RunFolder;
use crate::keepers::Keepers;
use crate::socket::Orders;
use crate::stop::Stops;
use crate::supervise::Job;
use crate::{Keeper, SetupError, linux};

const KEY: &str = "run";

/// A run whose keeper kills it when this value is dropped, this process dies, or its lease ends.
/// A later process can learn from the same folder what became of it.
pub struct TetheredRun {
    folder: RunFolder,
    keepers: Keepers,
    stops: Stops,
    boot: String,
}

/// A time by a clock that goes on through a suspend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(Duration);

impl TetheredRun {
    /// Opens the run that is kept in this folder, which must exist.
    pub fn at(folder: &Path, keeper: Keeper) -> Result<Self, SetupError> {
        Ok(Self {
            folder: RunFolder::at(folder.join(KEY)),
            keepers: Keepers::new(keeper.program()?, folder.into()),
            stops: Stops::default(),
            boot: linux::boot_id().map_err(SetupError::BootId)?,
        })
    }

    /// Starts the work, unless it was started or stopped before. After an error it may yet have
    /// started, until a stop says that it is dead.
    pub async fn start(&self, job: Job, until: Moment) -> Result<(), Failure> {
        let orders = Orders { key: KEY.into(), job, tethered_until: Some(until.0) }.encode()?;
        self.keepers.order(KEY, &orders).await.map_err(|error| {
            Failure::transient(format!("the keeper did not start the run: {error}"))
        })
    }

    /// Moves the end of the lease, unless it is over.
    pub fn renew(&self, until: Moment) {
        self.keepers.socket(KEY).inspect(|socket| socket.renew(until.0));
    }

    /// Reports the run's state, as [`runtime::Supervisor::probe`] does.
    pub fn probe(&self) -> io::Result<Probe> {
        self.folder.probe()
    }

    /// Stops the run, as [`runtime::Supervisor::stop`] does.
    pub fn stop(&self) -> io::Result<Stop> {
        self.stops.stop(&self.folder, &self.boot)
    }

    /// Ends the work as a shutdown does: with its grace period, and as lost, not failed.
    pub fn abandon(&self) -> io::Result<()> {
        self.folder.running_keeper()?.map_or(Ok(()), |keeper| keeper.ask_to_abandon())
    }

    /// Returns once the keeper that this process started has finished or died.
    pub async fn finished(&self) {
        if let Some(socket) = self.keepers.socket(KEY) {
            socket.finished().await;
        }
    }

    /// Reads up to `limit` bytes of the log. Also returns their offset: `from`, or the end of a cut
    /// that is there.
    pub fn log(&self, from: u64, limit: usize) -> io::Result<(u64, LogChunk)> {
        let chunk = self.folder.read_log(from, limit)?;
        let is_mark = chunk.sources.contains(&(0, Source::Cut));
        Ok(if is_mark { (chunk.next, LogChunk::default()) } else { (from, chunk) })
    }
}

impl Moment {
    /// The end of a lease that never ends.
    pub const NEVER: Self = Self(Duration::MAX);

    /// Returns the current time.
    pub fn now() -> Self {
        Self(linux::since_boot())
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span))
    }
}
