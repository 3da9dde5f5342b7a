//! The pass after a start.
//!
//! It runs while the API is already serving, so submissions and claims race it. It touches only runs
//! of earlier starts, and decides on each task under the lock, where a claim in flight lands first.

use dispatch_state::Decider;

use crate::{Observation, Recovery, Report};

impl Recovery {
    /// Probes each run of an earlier start, then rules on every stranded task, whatever its age.
    ///
    /// | The run | Result |
    /// |---|---|
    /// | never started | reported as [`Observation::NotStarted`], for the caller to launch; nothing is counted |
    /// | is alive | adopted; its silence goes on from what was stored |
    /// | has exited | settled with its real result |
    /// | is gone | lost; its task gets a verdict once nothing of it is left |
    /// | cannot be probed | left, for the watchdog to ask again |
    pub async fn after_restart(&self) -> Report {
        let (by, this_start) = (Decider::RestartRecovery, self.state.start_id());
        let mut report = self.attend_runs(by, |run| run.start < this_start).await;

        let alive = report.runs.iter().filter(|(_, seen)| *seen == Observation::Alive);
        let alive: Vec<_> = alive.map(|(run, _)| *run).collect();
        if !alive.is_empty() {
            let adopted = self
                .state
                .with_lock(move |txn| alive.into_iter().try_for_each(|run| txn.adopt(run)));
            report.keep(adopted.await);
        }

        let (candidates, scanned) = self.scan(by);
        report.and(scanned).and(self.decide_all(candidates).await)
    }
}
