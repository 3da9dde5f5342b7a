//! The daemon's folder for a run that is kept elsewhere.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use dispatch_state::atomic_file::{Draft, ORDINARY, sync_parent};
use runtime::LogChunk;

use crate::folder::{RunFolder, none_on, removed_log};

const OUTCOME: &str = "outcome";
const DRAFT: &str = "outcome.new";

/// A copy of the run's log, under the same cap, and a record of its end. Every method blocks, and
/// holds no file open afterwards, so thousands of runs need no descriptors.
pub struct Mirror(RunFolder);

impl Mirror {
    /// Opens the mirror in this folder, which is made when it is first written.
    pub fn at(folder: PathBuf) -> Self {
        Self(RunFolder::at(folder))
    }

    /// Adds the bytes that the run printed from `offset`, if the log now ends at `from`. Whatever
    /// lies between the two was cut. Gives where the log ends afterwards.
    pub fn extend(&self, from: u64, offset: u64, piece: &LogChunk, cap: u64) -> io::Result<u64> {
        self.0.create()?;
        let mut log = self.0.resumed_log_writer(cap)?;
        if log.length() == from {
            log.skip_to(offset)?;
            piece.parts().try_for_each(|(source, bytes)| log.try_append(source, bytes))?;
        }
        Ok(log.length())
    }

    /// Reads a piece of the log, as [`runtime::Runtime::log`] does.
    pub fn log(&self, offset: u64, limit: usize, is_dead: bool) -> io::Result<LogChunk> {
        if is_dead && offset == 0 && !self.0.path().try_exists()? {
            return Ok(removed_log());
        }
        self.0.read_log(offset, limit)
    }

    /// Stores the record of the run's end, so that it and the log survive a power cut.
    pub fn conclude(&self, outcome: &[u8]) -> io::Result<()> {
        self.0.create()?;
        // A log that cannot be synced must not cost the result.
        let _ = self.0.sync_log();
        let folder = self.0.path();
        Draft::holding(folder.join(DRAFT), ORDINARY, outcome)?.commit(&folder.join(OUTCOME))?;
        // The run's folder may be new as well.
        sync_parent(folder)
    }

    /// Returns the record that [`conclude`](Self::conclude) has stored.
    pub fn outcome(&self) -> io::Result<Option<Vec<u8>>> {
        none_on(ErrorKind::NotFound, fs::read(self.0.path().join(OUTCOME)))
    }
}
