//! Holds what the daemon does to the machine against what its ledger has shown.

use dispatch_state::{Assignee, Kind, Run, RunEnd, RunId, StateError, Step, TaskId, View};
use runtime::Probe;

use super::Witness;
use crate::world::State;
use crate::{Path, Promise};

impl State {
    pub(crate) fn see_launch(&mut self, run: &Run) {
        let id = run.id;
        if self.witness.attempts.get(&id).is_none_or(|attempt| attempt.run.token != run.token) {
            self.breach(
                Promise::P3,
                format_args!("run {id} is launched before its claim is durable"),
            );
        }
        if self.witness.inherited.remove(&id) {
            self.took(Path::RestartLaunched);
        }
    }

    pub(crate) fn see_start(&mut self, run: &Run) {
        let id = run.id;
        self.note(format_args!("run {id} really starts"));
        for other in self.machine.running().into_iter().filter(|other| *other != id) {
            let Some(theirs) = self.witness.attempts.get(&other).map(|it| it.run.clone()) else {
                continue;
            };
            if theirs.task == run.task || self.witness.are_one_step(theirs.task, run.task) {
                self.breach(
                    Promise::P1,
                    format_args!("runs {other} and {id} do the same work at once"),
                );
            }
            if (&theirs.pool, theirs.slot) != (&run.pool, run.slot) {
                continue;
            }
            if self.witness.is_in_scope(run.task, theirs.task) {
                self.took(Path::SlotLent);
            } else {
                self.breach(Promise::Sound, format_args!("runs {other} and {id} are in one slot"));
            }
        }
        let Some(task) = self.witness.tasks.get(&run.task) else { return };
        let steps: Vec<_> = self.witness.line(task.id).filter_map(|it| it.step.as_ref()).collect();
        let paths = [
            (Path::TeamPick, matches!(task.assignee, Some(Assignee::Team(_)))),
            (Path::MapItem, steps.iter().any(|step| step.item.is_some())),
            (Path::NestedStep, steps.len() > 1 && steps[0].item.is_none()),
        ];
        paths.into_iter().filter(|(_, taken)| *taken).for_each(|(path, _)| self.took(path));
    }

    pub(crate) fn see_stop(&mut self, run: &Run) {
        if self.witness.end_of(run.id).is_none()
            && !self.witness.has_reported(run.id)
            && !run.finishing
        {
            self.breach(
                Promise::P5,
                format_args!("run {} is stopped while it holds its claim", run.id),
            );
        }
    }

    pub(crate) fn see_forget(&mut self, run: &Run) {
        if self.witness.attempts.get(&run.id).is_none_or(|attempt| !attempt.is_dead) {
            self.breach(
                Promise::P5,
                format_args!("run {} is forgotten before its end is durable", run.id),
            );
        }
    }

    /// A power cut may take the run's exit record, and keep the commit that was made from it.
    pub(crate) fn see_exit(&mut self, run: RunId) {
        if let Probe::Exited(exit) = self.machine.look(run) {
            let conduct = self.witness.conduct(run);
            conduct.may_succeed |= exit.result.is_ok();
            conduct.may_fail |= exit.result.is_err();
        }
    }

    /// Everything is at rest.
    pub(crate) fn see_the_end(&mut self) {
        if let Some(run) = self.machine.running().pop() {
            self.breach(
                Promise::P1,
                format_args!("run {run} is dead by the ledger, and still runs"),
            );
        }
        if self.witness.tasks.len() > 2 {
            self.took(Path::ManyTasks);
        }
        self.note("everything is at rest");
        self.is_over = true;
    }

    /// A run that the ledger newly calls dead must have kept its real exit status and output.
    pub(super) fn see_deaths(&mut self, view: &impl View) -> Result<(), StateError> {
        let live = view.live_runs(None)?;
        let attempts = self.witness.attempts.values_mut();
        let mut died = Vec::new();
        for attempt in attempts.filter(|it| !it.is_dead && !live.contains(&it.run.id)) {
            attempt.is_dead = true;
            died.push(view.run(attempt.run.id)?);
        }
        for run in died {
            let id = run.id;
            if let Probe::Exited(exit) = self.machine.look(id)
                && run.kind != Kind::External
                && (run.exit_code, run.signal) != (exit.code, exit.signal)
            {
                self.breach(Promise::P5, format_args!("run {id} lost its exit status, {exit:?}"));
            }
            let is_latest =
                self.witness.tasks.get(&run.task).is_some_and(|it| it.last_run == Some(id));
            if is_latest && run.end == Some(RunEnd::Succeeded) {
                let output = view.output(run.task)?;
                if output.as_ref().is_none_or(|output| output.as_str() != id.to_string()) {
                    self.breach(
                        Promise::P4,
                        format_args!("the output of run {id} reads {output:?}"),
                    );
                }
            }
        }
        Ok(())
    }
}

impl Witness {
    /// Whether two tasks stand for the same step, as after a rewind. An operator may reopen the
    /// older one, and then gets what was asked for.
    fn are_one_step(&self, one: TaskId, other: TaskId) -> bool {
        let place = |task| -> Option<(Vec<&Step>, TaskId)> {
            let root = self.line(task).find(|it| it.step.is_none())?.id;
            let steps = self.line(task).map_while(|it| it.step.as_ref()).collect();
            self.line(task).all(|it| !self.overridden.contains(&it.id)).then_some((steps, root))
        };
        place(one).is_some() && place(one) == place(other)
    }
}
