//! How long the remains of finished work are kept, and the timer that removes them.

mod sweep;
mod worktrees;

use std::time::Duration;

use dispatch_state::{Pause, View};
use tokio::time::sleep;

pub(crate) use self::sweep::sweep;
use crate::context::Api;

const DAY: Duration = Duration::from_secs(24 * 3600);
const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(3600);
/// A daemon that a client has started may stay for only a few minutes.
const LONGEST_FIRST_REST: Duration = Duration::from_secs(60);

/// How long after a top-level task has ended each kind of its remains is kept; for ever if `None`.
/// Start from the default, and set fields.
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

/// Never returns.
pub(crate) async fn enforce(api: &Api) {
    let (mut settings, mut longest) = (api.retention.subscribe(), LONGEST_FIRST_REST);
    loop {
        let retention = settings.borrow_and_update().clone();
        let rest = retention.rest().map(|rest| rest.min(longest));
        tokio::select! {
            _ = settings.changed() => continue,
            () = sleep(rest.unwrap_or_default()), if rest.is_some() => longest = LONGEST_REST,
        }
        // As after a restore, whose old history is there to be looked at.
        if api.snapshot().is_ok_and(|view| view.is_paused(&Pause::All) == Ok(true)) {
            continue;
        }
        match sweep(api, retention, false).await {
            Ok(swept) => logger::debug!(?swept, "applied retention"),
            Err(error) => logger::warn!("cannot apply retention: {}", error.body.error.message),
        }
    }
}
