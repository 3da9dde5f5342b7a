//! An account whose provider has turned it away.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::time::roughly;
use crate::{Failure, Moment, RunId, Timestamp, Watched};

/// While an account is parked, nothing starts on it but one probe at a time, after a wait.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Park {
    /// The account.
    pub account: String,
    /// What its provider said. It holds the time of the reset, if that is known.
    pub failure: Failure,
    /// How often in a row it has been turned away.
    pub strikes: u32,
    /// The run that is finding out whether the limit is over.
    pub probe: Option<RunId>,
    /// When the back-off ends. It holds even past a reset, which may have been misread.
    pub(crate) rested: Watched,
}

impl Park {
    /// How long it is until a probe may start.
    pub fn wait(&self, now: Moment) -> Duration {
        let until_reset = |reset: Timestamp| reset.as_millis().saturating_sub(now.wall.as_millis());
        let reset = Duration::from_millis(self.failure.resets_at.map_or(0, until_reset));
        reset.max(self.rested.since(now.watched))
    }

    /// Whether the next claim may be its probe.
    #[doc(hidden)]
    pub fn wants_probe(&self, now: Moment) -> bool {
        self.probe.is_none() && self.wait(now).is_zero()
    }

    /// What it waits for, told for a person.
    pub fn describe(&self, now: Moment) -> impl fmt::Display {
        let next = match self.probe {
            Some(run) => format!("run {run} is trying it"),
            None if self.wants_probe(now) => "the next run will try it".to_owned(),
            None => format!("one run will try it in {}", roughly(self.wait(now))),
        };
        format!("account `{}` is parked, and {next}: {}", self.account, self.failure)
    }
}
