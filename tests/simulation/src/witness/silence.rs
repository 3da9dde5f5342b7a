//! How long each run has really been quiet, as far as the daemon that rules on it could know.
//!
//! A worker's heartbeats reach the ledger at once, so its silence must last until the verdict. A
//! process may stir after the latest probe has looked, so its silence must have lasted until then.

use std::time::Duration;

use dispatch_state::{Kind, RunId};

use crate::world::State;

/// A moment at which a probe looked, and how long its run had been quiet by then.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Look {
    at: Duration,
    quiet: Duration,
}

impl State {
    /// The run has really shown that it works, whether or not any daemon noticed.
    pub(crate) fn see_sign(&mut self, run: RunId) {
        self.witness.conduct(run).last_sign = self.now();
    }

    /// A worker's silence counts only from this daemon's start, since no earlier heartbeat could arrive.
    pub(crate) fn look_at(&self, run: RunId) -> Look {
        let at = self.now();
        let is_a_worker =
            self.witness.attempts.get(&run).is_some_and(|it| it.run.kind == Kind::External);
        let floor = if is_a_worker { self.witness.started } else { Duration::ZERO };
        Look { at, quiet: at - self.witness.last_sign(run, at).max(floor) }
    }

    /// The daemon has learnt what a probe saw. Answers may overtake each other.
    pub(crate) fn see_answer(&mut self, run: RunId, look: Look) {
        let latest = &mut self.witness.conduct(run).latest_look;
        *latest = look.max(*latest);
    }

    /// The writer is about to run sections. A commit that fails is read only later, if it landed, so
    /// what held at each one since the last read is kept.
    pub(crate) fn see_sections_begin(&mut self) {
        let claims = self.witness.attempts.values().filter(|attempt| attempt.end.is_none());
        for (run, kind) in claims.map(|it| (it.run.id, it.run.kind)).collect::<Vec<_>>() {
            let (now, is_current) = (self.look_at(run), self.witness.is_current);
            let conduct = self.witness.conduct(run);
            let known = if kind == Kind::External { now } else { conduct.latest_look };
            let unread = if is_current { Duration::ZERO } else { conduct.quiet_at_commit };
            conduct.quiet_at_commit = known.quiet.max(unread);
        }
    }

    /// A new daemon must look for itself.
    pub(super) fn forget_silences(&mut self) {
        self.witness.started = self.now();
        self.witness.conduct.values_mut().for_each(|it| it.latest_look = Look::default());
    }
}
