//! The steps that a watchdog tick and restart recovery are both made of.

use std::sync::{Arc, Mutex, PoisonError};

use dispatch_state::{Decider, DispatchState, Run, RunId, StateError, TaskId, View};
use runtime::Supervisor;

use crate::concurrent::run_all;
use crate::{Because, Candidate, Observation, Policy, Verdict};

/// How many runs or candidates are in hand at once. Their sections share commits.
const AT_ONCE: usize = 64;

/// A ledger, a way to probe and stop its runs, and a policy. Clones share all three.
#[derive(Clone)]
pub struct Recovery {
    pub(crate) state: DispatchState,
    pub(crate) supervisor: Arc<dyn Supervisor>,
    policy: Arc<Mutex<Arc<Policy>>>,
}

/// What one pass saw and did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// What was seen of runs, in order.
    pub runs: Vec<(RunId, Observation)>,
    /// Each verdict that was reached under the lock.
    pub verdicts: Vec<(TaskId, Verdict)>,
    /// What went wrong. Each run or task concerned was left as it was, for a later pass.
    pub errors: Vec<StateError>,
}

impl Recovery {
    /// Recovery for this ledger's runs.
    pub fn new(state: DispatchState, supervisor: Arc<dyn Supervisor>, policy: Policy) -> Self {
        Self { state, supervisor, policy: Arc::new(Mutex::new(Arc::new(policy))) }
    }

    /// The ledger.
    pub fn state(&self) -> &DispatchState {
        &self.state
    }

    /// The policy in force.
    pub fn policy(&self) -> Policy {
        Policy::clone(&self.shared_policy())
    }

    /// The policy in force, without a copy.
    #[doc(hidden)]
    pub fn shared_policy(&self) -> Arc<Policy> {
        self.policy.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Changes the policy for every later scan and decision.
    pub fn set_policy(&self, policy: Policy) {
        *self.policy.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(policy);
    }

    /// Observes each live run that `concerns` this pass, and records what is news.
    #[doc(hidden)]
    pub async fn attend_runs(&self, by: Decider, concerns: impl Fn(&Run) -> bool) -> Report {
        let mut report = Report::default();
        let mut runs = Vec::new();
        let listed = self.state.snapshot().and_then(|view| Ok((view.live_runs(None)?, view)));
        match listed {
            Ok((live, view)) => {
                runs.extend(live.into_iter().filter_map(|run| report.keep(view.run(run))))
            }
            Err(error) => report.errors.push(error),
        }
        runs.retain(concerns);
        let attended = runs.into_iter().map(|run| self.attend(run, by));
        run_all(AT_ONCE, attended).await.into_iter().fold(report, Report::and)
    }

    /// Scans a fresh snapshot. Writes nothing.
    #[doc(hidden)]
    pub fn scan(&self, by: Decider) -> (Vec<Candidate>, Report) {
        let mut report = Report::default();
        let scanned = self.state.snapshot().and_then(|view| crate::scan(&view, &self.policy(), by));
        let scan = report.keep(scanned).unwrap_or_default();
        report.errors.extend(scan.unreadable.into_iter().map(|(_, error)| error));
        (scan.candidates, report)
    }

    /// Decides on each candidate in a section of its own, so that one bad candidate stops no other.
    #[doc(hidden)]
    pub async fn decide_all(&self, candidates: Vec<Candidate>) -> Report {
        let decided = candidates.into_iter().map(|candidate| self.decide(candidate));
        run_all(AT_ONCE, decided).await.into_iter().fold(Report::default(), Report::and)
    }

    async fn decide(&self, candidate: Candidate) -> Report {
        let (task, by, policy) = (candidate.task, candidate.by, self.policy());
        let mut report = Report::default();
        // The scan may be old by now. A run that has exited since is settled, not superseded.
        if let Some((run, _)) = candidate.stale_run {
            report = self.attend_by_id(run, by).await;
            if matches!(report.runs.last(), None | Some((_, Observation::CannotTell(_))))
                || !report.errors.is_empty()
            {
                report.verdicts.push((task, Verdict::Leave(Because::CannotTell)));
                return report;
            }
        }
        let decided =
            self.state.with_lock(move |txn| crate::decide(txn, &candidate, &policy)).await;
        let Some(verdict) = report.keep(decided) else { return report };
        report.verdicts.push((task, verdict.clone()));
        match verdict {
            Verdict::Supersede(run, _) => report.and(self.attend_by_id(run, by).await),
            _ => report,
        }
    }

    async fn attend_by_id(&self, run: RunId, by: Decider) -> Report {
        match self.state.snapshot().and_then(|view| view.run(run)) {
            Ok(run) if run.dead => {
                Report { runs: vec![(run.id, Observation::Dead)], ..Report::default() }
            }
            Ok(run) => self.attend(run, by).await,
            Err(error) => Report { errors: vec![error], ..Report::default() },
        }
    }

    async fn attend(&self, mut run: Run, by: Decider) -> Report {
        let mut report = Report::default();
        loop {
            let observation = self.observe(&run).await;
            report.runs = vec![(run.id, observation.clone())];
            if !observation.is_news() {
                return report;
            }
            let (seen, policy) = (run.clone(), self.policy());
            let recorded = self.state.with_lock(move |txn| {
                Ok((crate::record(txn, &seen, observation, &policy, by)?, txn.run(seen.id)?))
            });
            let Some((verdict, now)) = report.keep(recorded.await) else { return report };
            report.verdicts.extend(verdict.map(|verdict| (run.task, verdict)));
            if now.dead {
                return report;
            }
            // It is now fenced or finishing, so the next look stops or finishes it.
            run = now;
        }
    }
}

impl Report {
    /// This report, followed by another.
    #[must_use]
    #[doc(hidden)]
    pub fn and(mut self, later: Self) -> Self {
        self.runs.extend(later.runs);
        self.verdicts.extend(later.verdicts);
        self.errors.extend(later.errors);
        self
    }

    /// Logs what was done and what went wrong.
    pub fn log(&self) {
        for (task, verdict) in &self.verdicts {
            match verdict {
                Verdict::Leave(because) => logger::debug!(%task, ?because, "left alone"),
                Verdict::Alert(evidence) => logger::warn!(%task, "looks stuck: {evidence}"),
                Verdict::Supersede(_, evidence) => logger::warn!(%task, "superseded: {evidence}"),
                Verdict::Recover(evidence) => logger::warn!(%task, "recovered: {evidence}"),
                Verdict::Block(_, evidence) => logger::warn!(%task, "blocked: {evidence}"),
            }
        }
        if let Some(error) = self.errors.first() {
            logger::error!(%error, count = self.errors.len(), "recovery left some work for a later pass");
        }
    }

    pub(crate) fn keep<T>(&mut self, result: Result<T, StateError>) -> Option<T> {
        result.map_err(|error| self.errors.push(error)).ok()
    }
}
