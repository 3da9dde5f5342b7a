//! P2: each of recovery's verdicts and alerts needs a policy that allows it, and grounds that are true.

use std::time::Duration;

use dispatch_state::{
    Event, EventKind, Finding, Kind, OnLost, Reason, RunEnd, RunId, StuckAfter, Task, TaskId,
};
use dispatcher::QuietCommands;

use super::{Attempt, Witness};
use crate::world::State;
use crate::{Path, Promise};

impl State {
    /// Worked out here, since the product's own answer is what is being checked.
    pub(crate) fn threshold(&self, task: &Task) -> Option<Duration> {
        match task.policy.stuck_after {
            StuckAfter::Off => None,
            StuckAfter::After(own) => Some(own),
            _ => self.scenario.settings.recovery.stuck_after,
        }
    }

    /// Whether recovery must leave this task as it is, whatever it makes of the finding.
    pub(crate) fn may_only_alert(&self, task: &Task, finding: &Finding) -> bool {
        let policy = &self.scenario.settings.recovery;
        let is_spared_command = task.kind == Kind::Command
            && task.policy.stuck_after == StuckAfter::Default
            && policy.quiet_commands == QuietCommands::Alert;
        let is_spared_handler = task.kind == Kind::Handler
            && task.policy.stuck_after == StuckAfter::Default
            && task.policy.timeout.is_some();
        !policy.auto_recover
            || ((is_spared_command || is_spared_handler)
                && matches!(finding, Finding::Stale { .. }))
    }

    pub(super) fn see_verdict(&mut self, task: &Task, event: &Event) {
        let id = task.id;
        let (path, finding) = match (path_of(&event.kind), &event.evidence) {
            (None, None) => return,
            (Some(path), Some(evidence)) => (path, &evidence.finding),
            _ => {
                let detail = format!("a verdict and its evidence do not go together: {event:?}");
                return self.breach(Promise::P2, detail);
            }
        };
        self.took(path);
        if path == Path::Recovered && task.kind == Kind::Workflow {
            self.took(Path::WorkflowRecovered);
        }
        if !self.is_allowed(task, event, finding) {
            self.breach(Promise::P2, format_args!("the policy of task {id} forbids this: {event}"));
        }

        let stale = if let Finding::Stale { run, .. } = finding { Some(*run) } else { None };
        if path == Path::Recovered
            && self.at_work(|it| self.witness.is_rejoined_by(it.run.task, id)).is_some()
        {
            self.took(Path::ChildRejoined);
        }
        let is_in_scope = |it: &Attempt| {
            self.witness.is_in_scope(it.run.task, id)
                && !self.witness.is_rejoined_by(it.run.task, id)
        };
        // An alert on a live run touches nothing.
        let is_harmless = event.kind == EventKind::AlertRaised && event.run.is_some();
        if let Some(run) =
            self.at_work(|it| !is_harmless && is_in_scope(it) && Some(it.run.id) != stale)
        {
            let detail = format!("recovery ruled on task {id} while run {run} lives");
            self.breach(Promise::P2, detail);
        }
        self.see_grounds(task, finding);
    }

    fn is_allowed(&self, task: &Task, event: &Event, finding: &Finding) -> bool {
        let recoveries = self.witness.recoveries(task.id);
        let has_some_left = recoveries < self.scenario.settings.recovery.max_recoveries;
        let may_repeat = task.policy.on_lost == OnLost::Retry;
        match (&event.kind, finding) {
            (kind, Finding::Deadlock { .. }) => *kind == EventKind::AlertRaised,
            // The descendant that spares it may die later in the same commit.
            (EventKind::AlertRaised, Finding::Stale { .. })
                if self.witness.tasks.values().any(|it| it.parent == Some(task.id)) =>
            {
                true
            }
            (EventKind::AlertRaised, _) => self.may_only_alert(task, finding),
            _ if self.may_only_alert(task, finding) => false,
            (EventKind::RunSuperseded, Finding::Stale { run, .. }) => event.run == Some(*run),
            (EventKind::RunSuperseded, _) | (_, Finding::Stale { .. }) => false,
            // Its count starts again with each run that records a step.
            (EventKind::TaskRecovered { recoveries: count, .. }, _)
                if task.kind == Kind::Handler =>
            {
                may_repeat
                    && *count
                        <= (recoveries + 1).min(self.scenario.settings.recovery.max_recoveries)
            }
            (EventKind::TaskRecovered { recoveries: count, .. }, _) => {
                may_repeat && has_some_left && *count == recoveries + 1
            }
            (EventKind::TaskBlocked(Reason::Lost), _) => !may_repeat,
            _ => may_repeat && !has_some_left,
        }
    }

    fn see_grounds(&mut self, task: &Task, finding: &Finding) {
        let (id, threshold, witness) = (task.id, self.threshold(task), &self.witness);
        let latest = witness.attempts.values().rfind(|attempt| attempt.run.task == id);
        let latest = latest.map(|attempt| (attempt.run.id, attempt.end));
        let is_true = match *finding {
            Finding::Stale { run, .. } => {
                let quiet = witness.quiet_when_ruled_on(run);
                // The probes of handlers do not pass through the link, so their silence is not known.
                if task.kind != Kind::Handler && threshold.is_none_or(|threshold| quiet < threshold)
                {
                    let detail = format!("run {run} is called stale after {quiet:?} of silence");
                    return self.breach(Promise::P2, detail);
                }
                latest.is_some_and(|(latest, _)| latest == run)
            }
            Finding::Deadlock { run, ref cycle } => {
                let waits = |task: &TaskId| {
                    let latest = witness.attempts.values().rfind(|it| it.run.task == *task);
                    latest.is_none_or(|it| it.end.is_some() || witness.has_waited(it.run.id))
                };
                let is_true = witness.has_waited(run) && cycle[0] == id && cycle.iter().all(waits);
                self.took(Path::Deadlock);
                is_true
            }
            Finding::Lost { run } => latest == Some((run, Some(RunEnd::Lost))),
            Finding::Superseded { run } => latest == Some((run, Some(RunEnd::Superseded))),
            _ if !witness.overridden.iter().any(|it| witness.is_in_scope(*it, id)) => {
                let detail = format!("task {id} was stranded, with no operator's help");
                return self.breach(Promise::P6, detail);
            }
            _ => threshold.is_some(),
        };
        if !is_true {
            self.breach(Promise::P2, format_args!("of task {id} it is not true that: {finding}"));
        }
    }
}

impl Witness {
    /// What the task's latest alert said.
    pub(crate) fn alert_on(&self, task: TaskId) -> Option<&Finding> {
        let alert = self.latest_first(task).find(|event| event.kind == EventKind::AlertRaised)?;
        Some(&alert.evidence.as_ref()?.finding)
    }

    /// How often the task has been recovered since it was last retried.
    fn recoveries(&self, task: TaskId) -> u32 {
        let since = self.latest_first(task).take_while(|it| it.kind != EventKind::TaskRetried);
        since.filter(|event| matches!(event.kind, EventKind::TaskRecovered { .. })).count() as u32
    }

    fn latest_first(&self, task: TaskId) -> impl Iterator<Item = &Event> {
        self.history.iter().rev().filter(move |event| event.task == Some(task))
    }

    fn quiet_when_ruled_on(&self, run: RunId) -> Duration {
        self.conduct.get(&run).map_or(Duration::ZERO, |conduct| conduct.quiet_at_commit)
    }
}

/// The row of the verdict table that an event stands for, if it is a verdict.
fn path_of(kind: &EventKind) -> Option<Path> {
    Some(match kind {
        EventKind::AlertRaised => Path::Alerted,
        EventKind::RunSuperseded => Path::Superseded,
        EventKind::TaskRecovered { .. } => Path::Recovered,
        EventKind::TaskBlocked(Reason::Lost) => Path::BlockedOnLost,
        EventKind::TaskBlocked(Reason::RecoveriesExhausted { .. }) => Path::BlockedExhausted,
        _ => return None,
    })
}
