//! What a tick writes besides verdicts: silences that a restart must not forget, and the end of
//! alerts on deadlocks that have been broken.

use dispatch_state::{Finding, Kind, RunId, StateError, TaskId, View};

use crate::deadlock::cycle_of;
use crate::{Policy, Recovery, Report};

/// Silence is stored often enough that a crash forgets at most `stuck_after / SLACK` of it.
const SLACK: u32 = 20;

impl Recovery {
    /// Stores silences and ends alerts. It takes the lock only if a snapshot shows a need.
    #[doc(hidden)]
    pub async fn keep_up(&self) -> Report {
        let (mut report, policy) = (Report::default(), self.policy());
        let seen = self.state.snapshot().and_then(|view| due(&view, &policy));
        if report.keep(seen).is_some_and(|(runs, tasks)| !runs.is_empty() || !tasks.is_empty()) {
            let written = self.state.with_lock(move |txn| {
                let (runs, tasks) = due(txn, &policy)?;
                runs.into_iter().try_for_each(|run| txn.store_silence(run))?;
                tasks.into_iter().try_for_each(|task| txn.end_alert(task))
            });
            report.keep(written.await);
        }
        report
    }
}

/// The runs whose silence is to be stored, and the tasks whose alert is over. A row that cannot be
/// read is the scan's to report.
fn due(view: &impl View, policy: &Policy) -> Result<(Vec<RunId>, Vec<TaskId>), StateError> {
    let (mut silent, mut freed) = (Vec::new(), Vec::new());
    for run in view.live_runs(None)? {
        let Ok(task) = view.run(run).and_then(|run| view.task(run.task)) else { continue };
        match (view.alert(&task)?.map(|alert| alert.evidence.finding), policy.threshold(&task)) {
            (Some(Finding::Deadlock { .. }), _) if cycle_of(view, task.id, policy)?.is_none() => {
                freed.push(task.id)
            }
            // A handler does not outlive its process, and a worker lives by heartbeats.
            (None, Some(limit))
                if matches!(task.kind, Kind::Command | Kind::Prompt)
                    && view.is_silence_worth_storing(run, limit / SLACK)? =>
            {
                silent.push(run)
            }
            _ => {}
        }
    }
    for alert in view.alerts()? {
        let is_about_locks = matches!(alert.evidence.finding, Finding::CrossedLocks { .. });
        if is_about_locks && cycle_of(view, alert.task, policy)?.is_none() {
            freed.push(alert.task);
        }
    }
    Ok((silent, freed))
}
