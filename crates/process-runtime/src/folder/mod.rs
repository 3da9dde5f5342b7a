//! A run's folder: all that a keeper and its daemons share.
//!
//! The name `state` is the marker that starting and stopping race for. A keeper links a file there
//! that it has already filled and locked, so nobody sees a started run without its proof of life.
//! A stop creates an empty one. Whoever comes second finds the name taken.

mod log;
mod sources;
mod state;

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use dispatch_state::Exit;
use runtime::{LogChunk, Probe};

pub(crate) use log::{LogWriter, removed_log};
pub(crate) use state::{ExitRecord, Header, StateFile};

use crate::linux::{self, Handle};
use crate::supervise::output;

/// How often a write is tried again on a full disk. No event says that there is room again.
pub(crate) const FULL_DISK_RETRY: Duration = Duration::from_millis(500);

const STATE: &str = "state";
const OUTPUT: &str = "output";

pub(crate) struct RunFolder(PathBuf);

/// What a run's folder shows.
pub(crate) enum FolderState {
    /// Neither a keeper nor a stop has been here.
    Unmarked,
    /// A stop came first, or a power cut emptied the state file.
    WrittenOff,
    Kept(StateFile),
    Exited(ExitRecord),
    /// The keeper has gone without a record.
    Abandoned(StateFile),
}

impl RunFolder {
    pub(crate) fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    pub(crate) fn output(&self) -> PathBuf {
        self.0.join(OUTPUT)
    }

    pub(crate) fn with_path(&self, error: &io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("run folder `{}`: {error}", self.0.display()))
    }

    pub(crate) fn is_marked(&self) -> io::Result<bool> {
        self.0.join(STATE).try_exists()
    }

    /// Takes the marker for this process as the run's keeper, unless it is taken.
    pub(crate) fn mark_started(&self, header: &Header) -> io::Result<Option<StateFile>> {
        self.create()?;
        let draft = self.0.join(format!("{STATE}.{}", header.lineage.mark()));
        let marked = StateFile::create(&draft, header).and_then(|state| {
            let linked = fs::hard_link(&draft, self.0.join(STATE));
            Ok(none_on(io::ErrorKind::AlreadyExists, linked)?.map(|()| state))
        });
        let _ = fs::remove_file(draft);
        marked
    }

    /// Takes the marker so that no keeper can, unless it is taken.
    pub(crate) fn mark_written_off(&self) -> io::Result<()> {
        self.create()?;
        none_on(io::ErrorKind::AlreadyExists, File::create_new(self.0.join(STATE))).map(drop)
    }

    pub(crate) fn look(&self) -> io::Result<FolderState> {
        let Some(state) = self.state()? else {
            return Ok(FolderState::Unmarked);
        };
        // The lock first: a keeper writes its record and then lets go, so in the other order a
        // run that ends between the two reads would look abandoned.
        if state.is_running()? {
            return Ok(FolderState::Kept(state));
        }
        if state.header()?.is_none() {
            return Ok(FolderState::WrittenOff);
        }
        Ok(state.exit()?.map_or(FolderState::Abandoned(state), FolderState::Exited))
    }

    /// The whole exit, or `None` if a power cut kept the record but took the output.
    pub(crate) fn exit(&self, record: ExitRecord) -> io::Result<Option<Exit>> {
        let output = match record.output_bytes() {
            None => None,
            Some(length) => match output::read(&self.output())? {
                Ok(Some(json)) if json.as_str().len() == length => Some(json),
                _ => return Ok(None),
            },
        };
        Ok(Some(record.into_exit(output)))
    }

    /// What the folder alone says of the run.
    pub(crate) fn probe(&self) -> io::Result<Probe> {
        Ok(match self.look()? {
            FolderState::Unmarked => Probe::NotStarted,
            FolderState::Kept(state) => Probe::Alive { progress: state.progress()? },
            FolderState::Exited(record) => self.exit(record)?.map_or(Probe::Gone, Probe::Exited),
            FolderState::WrittenOff | FolderState::Abandoned(_) => Probe::Gone,
        })
    }

    /// The keeper, while the run is alive.
    ///
    /// # Errors
    /// Also when the run has not started, since it may yet change with no keeper to tell of it.
    pub(crate) fn running_keeper(&self) -> io::Result<Option<Handle>> {
        let state = StateFile::open(&self.0.join(STATE))?;
        if state.is_running()? { state.keeper() } else { Ok(None) }
    }

    /// Finds the state file of a keeper that still works, though this folder has been removed. It
    /// looks at every process.
    pub(crate) fn removed_state(&self) -> io::Result<Option<StateFile>> {
        let Some((runs, key)) = self.0.parent().zip(self.0.file_name()) else { return Ok(None) };
        let folder = runs.canonicalize().unwrap_or_else(|_| runs.into()).join(key);
        let is_its_state = |name: &Path| {
            name.parent() == Some(&folder)
                && name
                    .file_name()
                    .is_some_and(|it| it.as_encoded_bytes().starts_with(STATE.as_bytes()))
        };
        let keepers = linux::processes(|_| true)?.into_iter().filter(|it| it.is_named_as_a_keeper);
        let files = keepers.flat_map(|keeper| linux::descriptors(keeper.identity.pid));
        let mut states = files
            .filter(|(_, name)| is_its_state(name))
            .filter_map(|(path, _)| StateFile::open(&path).ok());
        // A keeper that is only now starting has not linked its file yet.
        Ok(states.find(|state| state.is_removed() && state.is_running().is_ok_and(|runs| runs)))
    }

    pub(crate) fn log_writer(&self, max_size: u64) -> LogWriter<'_> {
        LogWriter::new(&self.0, max_size)
    }

    pub(crate) fn resumed_log_writer(&self, max_size: u64) -> io::Result<LogWriter<'_>> {
        LogWriter::resume(&self.0, max_size)
    }

    pub(crate) fn read_log(&self, offset: u64, limit: usize) -> io::Result<LogChunk> {
        // Before the log is read: only then is what it lacks of this length lost, and not just late.
        let final_length = match self.look()? {
            FolderState::Exited(record) => record.log_bytes(),
            _ => 0,
        };
        log::read(&self.0, offset, limit, final_length)
    }

    /// Makes the run's log, output and exit record survive a power cut.
    pub(crate) fn sync(&self, state: &StateFile) -> io::Result<()> {
        // A log that cannot be synced must not cost the exit status.
        let _ = self.sync_log();
        let _ = output::open(&self.output()).and_then(|file| file.sync_all());
        state.sync()?;
        self.0.ancestors().take(2).try_for_each(|folder| File::open(folder)?.sync_all())
    }

    pub(crate) fn sync_log(&self) -> io::Result<()> {
        log::sync(&self.0)
    }

    pub(crate) fn create(&self) -> io::Result<()> {
        none_on(io::ErrorKind::AlreadyExists, DirBuilder::new().mode(0o700).create(&self.0))
            .map(drop)
    }

    fn state(&self) -> io::Result<Option<StateFile>> {
        none_on(io::ErrorKind::NotFound, StateFile::open(&self.0.join(STATE)))
    }
}

pub(crate) fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// Turns an error of the `expected` kind into `None`.
pub(crate) fn none_on<T>(expected: io::ErrorKind, result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == expected => Ok(None),
        other => other.map(Some),
    }
}
