//! The row of a parked account.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::time::roughly;
use crate::{Failure, Moment, RunId, Watched};

/// An account that is on hold because its provider refused a run, as for a usage limit. After a
/// wait, one trial run at a time may start on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Park {
    /// The account's name.
    pub account: String,
    /// The provider's error, with the time at which the limit resets, if that is known.
    pub failure: Failure,
    /// How many times in a row the provider has refused the account.
    pub strikes: u32,
    /// The trial run that is finding out whether the limit is over.
    pub probe: Option<RunId>,
    /// When the back-off ends. It holds even past a reset, which may have been misread.
    pub(crate) back_off_ends: Watched,
}

impl Park {
    /// Returns how long it is until a trial run may start.
    pub fn wait(&self, now: Moment) -> Duration {
        let reset = self.failure.resets_at.map_or(Duration::ZERO, |reset| reset.since(now.wall));
        // Ignore a reset that is too far ahead. It was plausible when stored, so the clock has
        // changed.
        let reset = if reset > crate::rules::park::FARTHEST_RESET { Duration::ZERO } else { reset };
        reset.max(self.back_off_ends.since(now.watched))
    }

    /// True if the next claim may start as the trial run.
    #[doc(hidden)]
    pub fn wants_probe(&self, now: Moment) -> bool {
        self.probe.is_none() && self.wait(now).is_zero()
    }

    /// Describes, for a person, what the account is waiting for.
    pub fn describe(&self, now: Moment) -> impl fmt::Display {
        let next = match self.probe {
            Some(run) => format!("run {run} is trying it"),
            None if self.wants_probe(now) => "the next run will try it".to_owned(),
            None => format!("one run will try it in {}", roughly(self.wait(now))),
        };
        format!("account `{}` is parked, and {next}: {}", self.account, self.failure)
    }
}
