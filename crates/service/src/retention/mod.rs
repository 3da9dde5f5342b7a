//! How long the remains of finished work are kept, and the timer that removes them.

mod report;
mod sweep;
mod worktrees;

use std::time::Duration;

use dispatch_state::{Pause, StateError, Timestamp, View};
use tokio::time::sleep;

pub use self::report::{
    Clean, Cleaned, HistoryCleaned, KeptWorktree, LogsCleaned, WorktreesCleaned,
};
use crate::{Service, ServiceError, Span};

const DAY: Duration = Duration::from_secs(24 * 3600);
const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(3600);
/// A daemon that a client has started may stay for only a few minutes.
const LONGEST_FIRST_REST: Duration = Duration::from_secs(60);

/// How long a top-level task's logs, history and worktree are kept after it has ended. `None` keeps
/// them for ever. Start from the default, and set fields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retention {
    /// Its runs' logs. They also go with its history. The default is 30 days.
    pub logs: Option<Duration>,
    /// Its rows in the ledger. The default is 90 days.
    pub history: Option<Duration>,
    /// Its worktree, if that is wholly merged. The default is 7 days.
    pub worktrees: Option<Duration>,
    /// Whether files that git ignores may go with a worktree. By default they keep it.
    pub ignored_files: bool,
}

impl Retention {
    /// Removes nothing.
    pub const OFF: Self = Self { logs: None, history: None, worktrees: None, ignored_files: false };

    fn rest(&self) -> Option<Duration> {
        let shortest = [self.logs, self.history, self.worktrees].into_iter().flatten().min()?;
        Some((shortest / 4).clamp(SHORTEST_REST, LONGEST_REST))
    }
}

impl Default for Retention {
    fn default() -> Self {
        Self {
            logs: Some(30 * DAY),
            history: Some(90 * DAY),
            worktrees: Some(7 * DAY),
            ..Self::OFF
        }
    }
}

impl Service {
    /// Removes the worktrees, logs and history that ended tasks have left behind, and reports what
    /// went and what stayed. A worktree stays if it has work that is not merged.
    ///
    /// # Errors
    /// When the ledger or the folder of worktrees cannot be read.
    pub async fn clean(&self, terms: Clean) -> Result<Cleaned, ServiceError> {
        let kept = self.retention.borrow().clone();
        let ignored_files = terms.ignored_files || kept.ignored_files;
        let ages = match terms.older_than.map(Span::get) {
            age @ Some(_) => Retention { logs: age, history: age, worktrees: age, ignored_files },
            None => Retention { worktrees: Some(Duration::ZERO), ignored_files, ..kept },
        };
        // An age that is asked for counts from now, whatever the clock has done.
        let unsettled = match terms.older_than {
            Some(_) => Duration::ZERO,
            None => self.unsettled_time().await?,
        };
        let cleaned = self.sweep(ages, unsettled, terms.dry_run).await?;
        if !terms.dry_run
            && let Err(error) = self.erase_environments().await
        {
            logger::warn!("cannot erase environments: {error}");
        }
        Ok(cleaned)
    }

    /// Erases the environments that no task needs, without waiting for the dispatcher to do it.
    pub(crate) async fn erase_environments(&self) -> Result<(), ServiceError> {
        let state = self.dispatcher.state();
        state.seal_old_environments().await?;
        Ok(state.with_lock(|txn| txn.erase_environments()).await.map(drop)?)
    }

    /// Returns how far the calendar has jumped ahead of the settled date. On a full disk a jump
    /// cannot be noted, so none of the calendar is trusted.
    async fn unsettled_time(&self) -> Result<Duration, ServiceError> {
        let state = self.dispatcher.state();
        match state.with_lock(|txn| Ok(txn.now().wall.since(txn.settled_date()?))).await {
            Err(StateError::DiskFull) => Ok(state.now().wall.since(Timestamp::default())),
            unsettled => Ok(unsettled?),
        }
    }

    #[doc(hidden)]
    pub fn set_retention(&self, retention: Retention) {
        self.retention.send_replace(retention);
    }

    /// Removes what is past its retention, on a timer. It never returns. If several callers await
    /// it, one does the work.
    #[doc(hidden)]
    pub async fn enforce_retention(&self) {
        let _only_loop = self.retention_loop.lock().await;
        let (mut settings, mut longest) = (self.retention.subscribe(), LONGEST_FIRST_REST);
        loop {
            let retention = settings.borrow_and_update().clone();
            let rest = retention.rest().map(|rest| rest.min(longest));
            tokio::select! {
                _ = settings.changed() => continue,
                () = sleep(rest.unwrap_or_default()), if rest.is_some() => longest = LONGEST_REST,
            }
            // Nothing is removed during a pause. A restored ledger starts paused, so that its old
            // history can be looked at.
            if self.snapshot().is_ok_and(|view| view.is_paused(&Pause::All) == Ok(true)) {
                continue;
            }
            match async { self.sweep(retention, self.unsettled_time().await?, false).await }.await {
                Ok(swept) => logger::debug!(?swept, "applied retention"),
                Err(error) => logger::warn!("cannot apply retention: {error}"),
            }
        }
    }
}
