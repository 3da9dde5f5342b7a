//! Making a new ledger from all that is intact in a damaged one.
//!
//! The rows that can be read are [mended](mend) until they agree with one another, and every index
//! and count is made again from them.

mod mend;
mod reading;

use std::path::{Path, PathBuf};

use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use self::reading::Reading;
use crate::restore::set_aside;
use crate::schema::SCHEMA;
use crate::store::file;
use crate::store::rewrite::Rewrite;
use crate::store::table::TableId;
use crate::{DispatchState, EventKind, Pause, RunId, StateError, TaskId, View, audit};

/// Replaces a damaged ledger that is not open with what can be saved of it.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Salvage {
    last_task: u64,
    last_run: u64,
}

/// The result of a [`Salvage`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Salvaged {
    /// How many tasks the new ledger has.
    pub tasks: u64,
    /// The tasks that lost something, and what. Those that were open are blocked, unless a run is
    /// at work on them.
    pub lost: Vec<(TaskId, String)>,
    /// Whatever else was lost, for people.
    pub notes: Vec<String>,
    /// Where the damaged ledger has been kept.
    pub kept: Option<PathBuf>,
}

impl Salvage {
    /// Prepares a salvage.
    pub fn new() -> Self {
        Self::default()
    }

    /// Tells of the latest task and run that have left files behind. Their ids are not given out
    /// again, and a run that the ledger has lost shows that some task may have run.
    pub fn beyond(self, task: Option<TaskId>, run: Option<RunId>) -> Self {
        Self { last_task: task.map_or(0, TaskId::get), last_run: run.map_or(0, RunId::get) }
    }

    /// Salvages the ledger at `path`, and pauses dispatch. The damaged file is kept under another
    /// name. Returns `None`, and changes nothing, if the ledger is sound. It holds all rows in memory.
    ///
    /// It needs a tokio runtime. If the future is dropped, the salvage may still finish.
    ///
    /// # Errors
    /// [`StateError::AlreadyOpen`], [`StateError::NewerFormat`], or a failure of the disk. Nothing
    /// has changed then.
    pub async fn at(self, path: impl Into<PathBuf>) -> Result<Option<Salvaged>, StateError> {
        let (path, tokio) = (path.into(), Handle::current());
        let salvaging = spawn_blocking(move || tokio.block_on(self.replace(&path)));
        salvaging.await.map_err(|error| StateError::Aborted(error.to_string()))?
    }

    async fn replace(self, path: &Path) -> Result<Option<Salvaged>, StateError> {
        path.metadata().map_err(StateError::of_file(path))?;
        match DispatchState::open(path).and_then(|state| must_be_sound(&state)) {
            Err(StateError::Damaged(_) | StateError::Storage(_)) => {}
            checked => return checked.map(|()| None),
        }
        let (remains, _lock) = file::scavenge(path, SCHEMA)?;
        let mut reading = Reading::of(remains, self.last_task, self.last_run);
        let mut salvaged = mend::mend(&mut reading)?;

        let mut rewrite = Rewrite::begin(path, SCHEMA)?;
        for (table, rows) in (0..).map(TableId).zip(reading.remains.tables) {
            rows.intact.into_iter().try_for_each(|(key, value)| rewrite.put(table, key, &value))?;
        }
        let (mut volume, _, draft, path) =
            rewrite.finish(&[], reading.counters.commits, &reading.remains.keyring)?;
        volume.close(None);

        let state = DispatchState::open(draft.path())?;
        let starting = state.with_lock(|txn| {
            txn.record(None, EventKind::Salvaged)?;
            txn.pause(Pause::All).map(|_| txn.counts().total())
        });
        salvaged.tasks = starting.await?;
        must_be_sound(&state)
            .map_err(|error| StateError::Aborted(format!("cannot mend it: {error}")))?;
        state.close().await;
        salvaged.kept = set_aside(&path, "damaged").map_err(StateError::of_file(&path))?;
        draft.commit(&path).map_err(StateError::of_file(&path)).map(|()| Some(salvaged))
    }
}

fn must_be_sound(state: &DispatchState) -> Result<(), StateError> {
    state.verify_file()?;
    let violation = audit(&state.snapshot()?)?.pop();
    violation.map_or(Ok(()), |violation| Err(StateError::Damaged(violation.to_string())))
}
