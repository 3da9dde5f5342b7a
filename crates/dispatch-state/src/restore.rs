//! Restoring a backup.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use crate::rows::Sealed;
use crate::schema::{Counters, Table};
use crate::store::file::draft_beside;
use crate::{
    DispatchState, EventKind, Filter, OnLost, Pause, Reason, Refusal, RunId, Schedule, StateError,
    Status, TaskId, Txn, View, audit,
};

/// Replaces a ledger that is not open with a backup.
#[derive(Clone, Debug)]
#[must_use]
pub struct Restore {
    backup: PathBuf,
    used: Counters,
    /// The schedules of the ledger that is replaced.
    schedules: Vec<Schedule>,
}

/// The result of a [`Restore`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Restored {
    /// How many tasks the ledger has.
    pub tasks: u64,
    /// The tasks that were running when the backup was made. Their runs are lost, and they stay in
    /// progress until recovery rules on them. Without that, [move](Txn::move_to) them to `todo`.
    pub interrupted: Vec<TaskId>,
    /// Where the ledger that was there has been kept.
    pub replaced: Option<PathBuf>,
}

impl Restore {
    /// Prepares to restore this backup file, which is only read.
    pub fn from_file(backup: impl Into<PathBuf>) -> Self {
        Self { backup: backup.into(), used: Counters::default(), schedules: Vec::new() }
    }

    /// Makes the restored ledger skip the ids up to these. Use it when a lost ledger has left files
    /// behind. The ids of a ledger that can still be read are skipped anyway.
    pub fn beyond(mut self, task: Option<TaskId>, run: Option<RunId>) -> Self {
        self.used.tasks = task.map_or(0, TaskId::get);
        self.used.runs = run.map_or(0, RunId::get);
        self
    }

    /// Checks the backup, and makes it the ledger at `path`, with dispatch paused. Any ledger there
    /// is kept under another name. Nothing changes unless all is well.
    /// That one must have no live run: [confirm](Txn::confirm_dead) those that you know are dead.
    ///
    /// It needs a tokio runtime. If the future is dropped, the restore may still finish.
    ///
    /// # Errors
    /// [`Refusal::StillLive`] or [`StateError::AlreadyOpen`] for the ledger at `path`,
    /// [`StateError::Damaged`] or [`StateError::NewerFormat`] for the backup, or [`StateError::File`].
    pub async fn to(self, path: impl Into<PathBuf>) -> Result<Restored, StateError> {
        let (path, tokio) = (path.into(), Handle::current());
        let restoring = spawn_blocking(move || tokio.block_on(self.replace(&path)));
        restoring.await.map_err(|error| StateError::Aborted(error.to_string()))?
    }

    /// Blocks its thread while it copies and checks.
    async fn replace(mut self, path: &Path) -> Result<Restored, StateError> {
        // Kept open to the end, so that nobody starts on it meanwhile.
        let replaced = self.open_replaced(path)?;
        let draft = draft_beside(path)?;
        let copied =
            File::open(&self.backup).and_then(|mut from| io::copy(&mut from, &mut draft.file()));
        copied.map_err(StateError::of_file(&self.backup))?;

        let of_backup = |error| match error {
            StateError::Damaged(detail) => {
                let (draft, backup) =
                    (draft.path().to_string_lossy(), self.backup.to_string_lossy());
                StateError::Damaged(detail.replace(&*draft, &backup))
            }
            other => other,
        };
        draft.file().unlock().map_err(StateError::of_file(path))?;
        let state = DispatchState::open(draft.path()).map_err(of_backup)?;
        state.verify_file().map_err(|error| error.naming(&self.backup))?;
        if let Some(violation) = audit(&state.snapshot()?)?.first() {
            return Err(StateError::Damaged(violation.to_string()).naming(&self.backup));
        }
        let (used, schedules) = (self.used, self.schedules);
        let later = replaced.as_ref().map(DispatchState::snapshot).transpose()?;
        let starting = state.with_lock(move |txn| {
            schedules.into_iter().try_for_each(|schedule| carry_over_schedule(txn, schedule))?;
            let restored = prepare_restored(txn, used)?;
            later.iter().try_for_each(|later| hold_back_what_has_run(txn, later))?;
            Ok(restored)
        });
        let mut restored = starting.await?;
        state.close().await;

        restored.replaced = set_aside(path, "replaced").map_err(StateError::of_file(path))?;
        draft.commit(path).map_err(StateError::of_file(path)).map(|()| restored)
    }

    fn open_replaced(&mut self, path: &Path) -> Result<Option<DispatchState>, StateError> {
        if !path.exists() {
            return Ok(None);
        }
        let read = DispatchState::open(path).and_then(|state| {
            let view = state.snapshot()?;
            if let Some(run) = view.live_runs(None)?.first() {
                return Err(Refusal::StillLive { task: view.run(*run)?.task, run: *run }.into());
            }
            self.used = max_counters(*view.rows().counters, self.used);
            self.schedules = view.schedules()?;
            Ok(state)
        });
        match read {
            Err(StateError::Damaged(_) | StateError::NewerFormat(_)) => Ok(None),
            read => read.map(Some),
        }
    }
}

/// Pauses dispatch and marks the backup's live runs as dead. They may have done anything since the
/// backup, and must never be launched or adopted.
fn prepare_restored(txn: &mut Txn<'_>, used: Counters) -> Result<Restored, StateError> {
    txn.counters = max_counters(txn.counters, used);
    txn.record(None, EventKind::Restored)?;
    txn.pause(Pause::All)?;
    let mut interrupted = Vec::new();
    for run in txn.live_runs(None)? {
        let run = txn.run(run)?;
        interrupted.extend(run.end.is_none().then_some(run.task));
        txn.confirm_dead(run.id)?;
    }
    Ok(Restored { tasks: txn.counts().total(), interrupted, replaced: None })
}

/// Keeps each `on_lost: block` task that has run since the backup from running again. One that
/// succeeded is done, and any other is blocked.
fn hold_back_what_has_run(txn: &mut Txn<'_>, later: &impl View) -> Result<(), StateError> {
    for id in
        txn.task_ids(&Filter::new().statuses(&[Status::Todo, Status::InProgress, Status::Blocked]))?
    {
        let task = txn.task(id)?;
        if task.policy.on_lost != OnLost::Block || task.status.has_ended() || task.merges {
            continue;
        }
        let has_run = match later.task_if_kept(id) {
            // A stand-in that a salvage made has no date, and may stand for any run.
            Ok(Some(row)) if row.created_at.as_millis() == 0 && row.status != Status::Done => true,
            Ok(Some(row))
                if row.created_at != task.created_at && row.created_at.as_millis() != 0 =>
            {
                false
            }
            Ok(Some(row)) if row.status == Status::Done => {
                if let Some(output) = later.output(id)? {
                    txn.put_json(Table::Outputs, id.get(), &output)?;
                }
                txn.move_to(id, Status::Done).map(|_| false)?
            }
            Ok(Some(row)) => {
                row.attempts > task.attempts
                    || later.child_counts(id)?.total() > txn.child_counts(id)?.total()
            }
            // It has ended, and been removed since.
            Ok(None) => id.get() <= later.rows().counters.tasks,
            Err(_) => true,
        };
        if has_run && task.status != Status::Blocked {
            txn.block(id, Reason::Lost)?;
        }
    }
    Ok(())
}

/// Copies a schedule's position from the replaced ledger, so that what has fired since the backup
/// does not fire again.
fn carry_over_schedule(txn: &mut Txn<'_>, later: Schedule) -> Result<(), StateError> {
    let due = |schedule: &Schedule| schedule.next.as_ref().map(|next| next.at);
    let is_behind = |row: &Schedule| {
        (&row.expression, &row.zone) == (&later.expression, &later.zone) && due(row) <= due(&later)
    };
    let Some(row) = txn.schedule(&later.name)?.filter(is_behind) else { return Ok(()) };
    txn.write_schedule(&Schedule { next: later.next, waiting: later.waiting, ..row })
}

fn max_counters(counters: Counters, used: Counters) -> Counters {
    Counters {
        tasks: counters.tasks.max(used.tasks),
        runs: counters.runs.max(used.runs),
        events: counters.events.max(used.events),
        ..counters
    }
}

/// Keeps the old ledger under another name. It uses a hard link, so that there is always a ledger
/// at `path`.
pub(crate) fn set_aside(path: &Path, label: &str) -> io::Result<Option<PathBuf>> {
    for number in 1.. {
        let aside = path.with_added_extension(format!("{label}-{number}"));
        match fs::hard_link(path, &aside) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) if error.kind() == ErrorKind::NotFound => break,
            linked => return linked.map(|()| Some(aside)),
        }
    }
    Ok(None)
}
