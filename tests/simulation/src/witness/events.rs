//! Holds each new event against what really ran. No time passes inside a commit, so the machine is
//! still as it was when the event was written.

use dispatch_state::{
    Event, EventKind, FailureKind, Kind, Reason, Run, RunEnd, RunId, StateError, Task, TaskId, View,
};
use runtime::Probe;

use super::Attempt;
use super::tear_downs::is_named;
use crate::world::State;
use crate::{Path, Promise};

impl State {
    pub(super) fn see_event(
        &mut self,
        view: &impl View,
        event: &Event,
        next: Option<&Event>,
    ) -> Result<(), StateError> {
        match &event.kind {
            EventKind::ScheduleAdded(_) => self.see_schedule_added(event),
            EventKind::ScheduleFired { fire, .. } => self.see_fire(event, fire),
            _ => {}
        }
        let Some(task) = event.task.and_then(|task| self.witness.tasks.get(&task)).cloned() else {
            self.note(format_args!("  ledger: {event}"));
            self.see_account(event, next);
            return Ok(());
        };
        self.note(format_args!("  ledger: {}: {event}", Subject(&task, event.run)));
        let is_inherited = event.run.is_some_and(|run| self.witness.inherited.remove(&run));
        match (&event.kind, event.run) {
            (EventKind::RunClaimed { .. }, Some(run)) => self.see_claim(view.run(run)?, event),
            (EventKind::RunSucceeded, Some(run)) => self.see_end(&task, run, RunEnd::Succeeded),
            (EventKind::RunFailed(failure), Some(run)) => {
                if failure.kind == FailureKind::TimedOut {
                    self.took(Path::TimedOut);
                    self.see_timeout(&task, run);
                }
                self.see_end(&task, run, RunEnd::Failed);
            }
            (EventKind::RunSuperseded, Some(run)) => self.see_end(&task, run, RunEnd::Superseded),
            (EventKind::RunLost, Some(run)) => self.see_end(&task, run, RunEnd::Lost),
            (EventKind::RunCancelled, Some(run)) => self.see_end(&task, run, RunEnd::Cancelled),
            (EventKind::RunSuspended, Some(run)) => {
                self.took(Path::Suspended);
                self.see_end(&task, run, RunEnd::Suspended);
            }
            (EventKind::StepsForgotten, _) => self.see_fresh_start(&task),
            (EventKind::ReportRefused(_), Some(run)) => {
                self.took(Path::LateReport);
                if self.witness.end_of(run).is_none() && !self.witness.has_reported(run) {
                    self.breach(
                        Promise::P4,
                        format_args!("run {run} holds its claim, and was refused"),
                    );
                }
            }
            (EventKind::TaskEdited(_), _) => {
                let mut own = self.witness.attempts.values().filter(|it| it.run.task == task.id);
                if let Some(run) = own.find(|it| it.end.is_none()).map(|it| it.run.id) {
                    self.breach(
                        Promise::Sound,
                        format_args!("task {} is edited under run {run}", task.id),
                    );
                }
            }
            (EventKind::TaskCancelled(Reason::Overtaken { .. }), _) => self.took(Path::Overtaken),
            (EventKind::TaskAdded, _) => self.see_step(&task),
            (EventKind::TaskMoved { .. }, _) => {
                self.witness.finished.remove(&task.id);
                self.witness.overridden.insert(task.id);
            }
            (EventKind::TaskRetried, _) => _ = self.witness.overridden.insert(task.id),
            (EventKind::TaskBlocked(Reason::Rejected { .. } | Reason::MergeFailed(_)), _) => {
                _ = self.witness.finished.remove(&task.id)
            }
            _ => {}
        }
        self.see_merge(&task, event);
        self.see_cause(&task, event, next);
        self.see_account(event, next);
        self.count_failures(&task, &event.kind);
        self.see_verdict(&task, event);
        match event.kind {
            EventKind::RunAdopted if is_inherited => self.took(Path::RestartAdopted),
            EventKind::RunSucceeded | EventKind::RunFailed(_) if is_inherited => {
                self.took(Path::RestartSettled)
            }
            EventKind::RunLost if is_inherited => self.took(Path::RestartLost),
            _ => {}
        }
        Ok(())
    }

    fn see_claim(&mut self, run: Run, event: &Event) {
        let (id, task) = (run.id, run.task);
        if let Some(agent) = run.agent.as_ref().filter(|_| run.kind == Kind::Prompt) {
            self.see_spending(agent, event);
        }
        if let Some(earlier) = self.at_work(|attempt| attempt.run.task == task) {
            self.breach(
                Promise::P1,
                format_args!("task {task} got run {id} while run {earlier} lives"),
            );
        }
        if self.witness.finished.contains(&task) {
            self.breach(
                Promise::P1,
                format_args!("task {task} had succeeded, and yet got run {id}"),
            );
        }
        let earliest = self.witness.read_until;
        let conduct = self.witness.conduct(id);
        (conduct.claimed, conduct.last_sign) = (earliest, earliest);
        self.witness.attempts.insert(id, Attempt { run, end: None, is_dead: false });
    }

    fn see_end(&mut self, task: &Task, run: RunId, end: RunEnd) {
        let earlier =
            self.witness.attempts.get_mut(&run).and_then(|attempt| attempt.end.replace(end));
        if let Some(earlier) = earlier {
            self.breach(
                Promise::P4,
                format_args!("run {run} ended as {earlier:?}, and again as {end:?}"),
            );
        }
        if task.merges {
            self.see_end_of_a_merge(run, end);
        }
        let truth = self.machine.look(run);
        let succeeded =
            if let Probe::Exited(exit) = &truth { Some(exit.result.is_ok()) } else { None };
        let conduct = self.witness.conduct(run);
        let is_true = match end {
            RunEnd::Succeeded => conduct.may_succeed || succeeded == Some(true),
            RunEnd::Failed => conduct.may_fail || succeeded == Some(false),
            RunEnd::Lost | RunEnd::Suspended if task.kind == Kind::Handler => {
                !matches!(truth, Probe::Alive { .. })
            }
            RunEnd::Lost => truth == Probe::Gone,
            // Recovery and operators end runs so, and their grounds are checked with the event.
            _ => true,
        };
        if !is_true {
            self.breach(Promise::P5, format_args!("run {run} ended as {end:?}, but is {truth:?}"));
        }
        if end == RunEnd::Succeeded {
            self.witness.finished.insert(task.id);
        }
    }

    /// A handler's records go only once a run of it has succeeded.
    fn see_fresh_start(&mut self, task: &Task) {
        let latest = self.witness.attempts.values().rfind(|it| it.run.task == task.id);
        if latest.is_none_or(|it| it.end != Some(RunEnd::Succeeded)) {
            self.breach(Promise::P3, format_args!("task {} lost its steps unasked", task.id));
        }
        self.witness.steps.forget(task.id);
    }

    fn count_failures(&mut self, task: &Task, event: &EventKind) {
        let count = self.witness.failures.entry(task.id).or_default();
        match event {
            EventKind::TaskRetried => *count = 0,
            EventKind::RetryScheduled { failure, .. }
            | EventKind::TaskBlocked(Reason::Failed(failure)) => {
                *count += u32::from(failure.kind != FailureKind::RateLimited);
            }
            _ => {}
        }
    }

    /// The ledger times external runs itself, by a clock that must not follow the calendar.
    fn see_timeout(&mut self, task: &Task, run: RunId) {
        let now = self.now();
        let conduct = self.witness.conduct(run);
        let is_due = task.policy.timeout.is_some_and(|limit| now - conduct.claimed >= limit);
        conduct.may_fail |= matches!(task.kind, Kind::External | Kind::Handler) && is_due;
    }

    /// A step gets a second task only from a rewind: its workflow was rejected, or a gate in it.
    fn see_step(&mut self, task: &Task) {
        let Some(step) = &task.step else { return };
        let siblings =
            self.witness.tasks.values().filter(|it| it.parent == task.parent && it.id < task.id);
        if !siblings.clone().any(|sibling| sibling.step == task.step) {
            return;
        }
        let rewinds = |rejected| {
            task.parent == Some(rejected) || siblings.clone().any(|gate| gate.id == rejected)
        };
        // A tear-down has another turn once an operator has brought back the work before it.
        let is_in_its_workflow =
            |other: &TaskId| task.parent.is_some_and(|it| self.witness.is_in_scope(*other, it));
        if self.witness.rejected().any(rewinds) {
            self.took(Path::Rewind);
        } else if !(is_named(task, "down")
            && self.witness.overridden.iter().any(is_in_its_workflow))
        {
            self.breach(Promise::P1, format_args!("step `{step}` repeats as task {}", task.id));
        }
    }

    /// Such a run that holds its claim, or of which something is really running.
    pub(super) fn at_work(&self, is_such: impl Fn(&Attempt) -> bool) -> Option<RunId> {
        let mut such = self.witness.attempts.values().filter(|attempt| is_such(attempt));
        such.find(|it| it.end.is_none() || self.machine.is_running(it.run.id)).map(|it| it.run.id)
    }
}

struct Subject<'a>(&'a Task, Option<RunId>);

impl std::fmt::Display for Subject<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self(task, run) = self;
        write!(f, "{} {}", task.kind, task.id)?;
        task.step.iter().try_for_each(|step| write!(f, " `{step}`"))?;
        task.parent.iter().try_for_each(|parent| write!(f, " under {parent}"))?;
        run.iter().try_for_each(|run| write!(f, ", run {run}"))
    }
}
