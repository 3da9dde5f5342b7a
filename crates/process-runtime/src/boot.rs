//! Tells a run that never started from one whose folder a power cut took.
//!
//! Run folders are not synced, so after a reboot a missing one proves nothing. Instead one synced
//! file says which daemon starts have launched anything, and in which boot. That costs a sync for
//! each daemon start, not for each run.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use dispatch_state::atomic_file::{Draft, ORDINARY};
use dispatch_state::{Run, Timestamp};
use serde::{Deserialize, Serialize};

const FILE: &str = "boot";
const DRAFT: &str = "boot.new";

#[derive(Debug)]
pub(crate) struct Boot {
    id: String,
    runs: PathBuf,
    loaded: Timestamp,
    record: Mutex<Record>,
}

impl Boot {
    pub(crate) fn load(runs: &Path, id: String) -> io::Result<Self> {
        let record = Record::read(runs, &id)?;
        Ok(Self {
            id,
            runs: runs.to_owned(),
            loaded: SystemTime::now().into(),
            record: Mutex::new(record),
        })
    }

    pub(crate) fn id(&self) -> &str {
        &self.id
    }

    /// Whether the run could have been launched before this boot.
    ///
    /// A restored ledger uses old start ids again, so a claim within this runtime's own life is new
    /// whatever its id. A clock that was set back makes an old claim fall there only by chance.
    pub(crate) fn may_predate(&self, run: &Run) -> bool {
        Some(run.start.get()) <= self.record().earlier_boots_through
            && !(self.loaded..=SystemTime::now().into()).contains(&run.claimed.wall)
    }

    /// Whether the run was claimed a moment ago, in this runtime's own life.
    pub(crate) fn is_fresh(&self, run: &Run) -> bool {
        let age = SystemTime::from(run.claimed.wall).elapsed();
        run.claimed.wall >= self.loaded && age.is_ok_and(|age| age < Duration::from_secs(1))
    }

    /// Whether [`admit`](Self::admit) has nothing left to do for this run.
    pub(crate) fn has_admitted(&self, run: &Run) -> bool {
        self.record().admits(Some(run.start.get()))
    }

    /// Durably notes that the run may be launched in this boot, unless an earlier boot may have.
    pub(crate) fn admit(&self, run: &Run) -> io::Result<bool> {
        let start = Some(run.start.get());
        // A launch can outlast its runtime, and meet the next runtime's here. So the lock is on the
        // folder, and the record is read again under it. Probes never wait for this lock.
        let folder = File::open(&self.runs)?;
        folder.lock()?;
        if self.has_admitted(run) {
            return Ok(true);
        }
        let mut record = Record::read(&self.runs, &self.id)?;
        if start <= record.earlier_boots_through {
            if run.claimed.wall < self.loaded {
                return Ok(false);
            }
            // A new claim under an old start: the ledger was restored, and counts from there.
            record.earlier_boots_through = run.start.get().checked_sub(1);
            record.launched_through = start;
        }
        record.launched_through = record.launched_through.max(start);
        self.save(&record)?;
        *self.record() = record;
        Ok(true)
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn save(&self, record: &Record) -> io::Result<()> {
        let draft = Draft::holding(self.runs.join(DRAFT), ORDINARY, &serde_json::to_vec(record)?)?;
        draft.commit(&self.runs.join(FILE))?;
        // The runs folder may be new as well. A parent that we may not read is not our making.
        match self.runs.parent().map(File::open) {
            Some(Ok(parent)) => parent.sync_all(),
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Record {
    boot: String,
    /// The latest daemon start with a run launched in any boot.
    launched_through: Option<u64>,
    /// The same, for the boots before `boot`.
    earlier_boots_through: Option<u64>,
}

impl Record {
    fn admits(&self, start: Option<u64>) -> bool {
        self.earlier_boots_through < start && start <= self.launched_through
    }

    /// The record in `runs`, as it stands for the boot `id`.
    fn read(runs: &Path, id: &str) -> io::Result<Self> {
        let record = match fs::read(runs.join(FILE)) {
            // A damaged record could have covered any run.
            Ok(bytes) => serde_json::from_slice(&bytes)
                .unwrap_or(Record { launched_through: Some(u64::MAX), ..Record::default() }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Record::default(),
            Err(error) => return Err(error),
        };
        Ok(if record.boot == id {
            record
        } else {
            Record { boot: id.into(), earlier_boots_through: record.launched_through, ..record }
        })
    }
}
