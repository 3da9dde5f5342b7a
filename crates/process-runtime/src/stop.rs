//! Ends a run, whatever has become of its keeper.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use runtime::Stop;

use crate::folder::{FolderState, RunFolder, StateFile};
use crate::linux::Identity;

/// How long past the grace period a keeper may be found frozen before it is killed.
const MAX_KEEPER_OVERRUN: Duration = Duration::from_secs(2);

/// The stops that are under way. A later daemon that lacks them only starts the same stops over.
#[derive(Debug, Default)]
pub(crate) struct Stops(Mutex<HashMap<PathBuf, Stopping>>);

/// What an unfinished stop waits for.
pub(crate) enum Wait {
    Keeper,
    Survivor(Identity),
    Unknown,
}

impl Stops {
    pub(crate) fn stop(&self, folder: &RunFolder, boot: &str) -> io::Result<Stop> {
        let outcome = self.advance(folder, boot);
        match outcome {
            Ok(Stop::Dead(_)) => self.forget(folder),
            _ => self.update(folder, |stopping| stopping.failed = outcome.is_err()),
        }
        outcome
    }

    pub(crate) fn wait(&self, folder: &RunFolder) -> Option<Wait> {
        let stops = self.lock();
        let stopping = stops.get(folder.path())?;
        Some(match stopping.killed.first() {
            _ if stopping.failed => Wait::Unknown,
            Some(&survivor) => Wait::Survivor(survivor),
            None => Wait::Keeper,
        })
    }

    pub(crate) fn forget(&self, folder: &RunFolder) {
        self.lock().remove(folder.path());
    }

    fn advance(&self, folder: &RunFolder, boot: &str) -> io::Result<Stop> {
        if !folder.is_marked()? {
            if let Some(state) = folder.removed_state()? {
                return self.tell_keeper(folder, &state).map(|()| Stop::Dying);
            }
            folder.mark_written_off()?;
        }
        match folder.look()? {
            FolderState::Unmarked => Err(io::Error::other("it was removed during the stop")),
            FolderState::WrittenOff => Ok(Stop::Dead(None)),
            FolderState::Exited(record) => Ok(Stop::Dead(folder.exit(record)?)),
            FolderState::Kept(state) => self.tell_keeper(folder, &state).map(|()| Stop::Dying),
            FolderState::Abandoned(state) => self.end_survivors(folder, &state, boot),
        }
    }

    fn tell_keeper(&self, folder: &RunFolder, state: &StateFile) -> io::Result<()> {
        let Some(keeper) = state.keeper()? else {
            return Ok(());
        };
        let grace = state.header()?.map_or(Duration::ZERO, |header| header.stop_grace);
        let waited = self.update(folder, |stopping| stopping.since.elapsed());
        // A task can freeze its keeper as fast as we wake it.
        if waited > grace.saturating_add(MAX_KEEPER_OVERRUN) && keeper.is_frozen() {
            keeper.kill()
        } else {
            keeper.ask_to_stop()
        }
    }

    fn end_survivors(&self, folder: &RunFolder, state: &StateFile, boot: &str) -> io::Result<Stop> {
        let Some(header) = state.header()? else {
            return Ok(Stop::Dead(None));
        };
        // A dying process loses its environment before its files, so the killed are remembered.
        let mut known = self.update(folder, |stopping| stopping.killed.clone());
        known.extend(state.leader()?);
        let killed = header.lineage.kill_survivors(boot, &known)?;
        if killed.is_empty() {
            return Ok(Stop::Dead(None));
        }
        self.update(folder, |stopping| stopping.killed = killed);
        Ok(Stop::Dying)
    }

    fn update<T>(&self, folder: &RunFolder, change: impl FnOnce(&mut Stopping) -> T) -> T {
        change(self.lock().entry(folder.path().to_owned()).or_insert_with(|| Stopping {
            since: Instant::now(),
            killed: Vec::new(),
            failed: false,
        }))
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<PathBuf, Stopping>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Debug)]
struct Stopping {
    since: Instant,
    killed: Vec<Identity>,
    failed: bool,
}
