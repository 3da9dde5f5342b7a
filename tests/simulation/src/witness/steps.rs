//! Durable functions: no recorded step runs again, none is recorded by a fenced run, and no signal or
//! answer is lost.

use std::collections::{BTreeMap, BTreeSet};

use dispatch_state::{EventKind, Kind, Run, RunId, StateError, Task, TaskId, View, Wake};

use super::Witness;
use crate::world::State;
use crate::{Path, Promise};

#[derive(Default)]
pub(crate) struct Steps {
    by_task: BTreeMap<TaskId, Memory>,
    signals_begun: u32,
}

/// What is known of one handler since it last started afresh.
#[derive(Default)]
struct Memory {
    /// How many of its records have been read, and the steps among them that succeeded.
    read: u32,
    recorded: BTreeSet<String>,
    given: BTreeMap<String, String>,
    /// Each acknowledged signal, with how many had begun to be sent by then.
    acknowledged: Vec<(u32, u32)>,
    taken: BTreeMap<u32, u32>,
    /// Starting afresh uses up the signals that were recorded, which the witness cannot follow.
    has_started_afresh: bool,
}

impl Steps {
    pub(crate) fn begin_signal(&mut self) -> u32 {
        self.signals_begun += 1;
        self.signals_begun
    }

    pub(crate) fn acknowledge_signal(&mut self, task: TaskId, number: u32) {
        let begun = self.signals_begun;
        self.of(task).acknowledged.push((number, begun));
    }

    pub(super) fn forget(&mut self, task: TaskId) {
        *self.of(task) = Memory { has_started_afresh: true, ..Memory::default() };
    }

    fn of(&mut self, task: TaskId) -> &mut Memory {
        self.by_task.entry(task).or_default()
    }
}

impl State {
    pub(crate) fn see_handler_start(&mut self, run: &Run) {
        self.machine.start(&runtime::Launch::new(run.clone(), Default::default()));
        self.see_launch(run);
        self.see_start(run);
        self.see_sign(run.id);
        // Its waits are inside the product, where the witness cannot see them begin.
        self.witness.conduct(run.id).has_waited = true;
    }

    pub(crate) fn see_step_run(&mut self, run: &Run, name: &str) {
        self.note(format_args!("run {} really runs step `{name}`", run.id));
        self.see_sign(run.id);
        let memory = self.witness.steps.of(run.task);
        if memory.recorded.contains(name) || memory.given.contains_key(name) {
            self.breach(
                Promise::P1,
                format_args!("step `{name}` of task {} is recorded, and runs again", run.task),
            );
        }
    }

    pub(crate) fn see_value_given(&mut self, run: &Run, name: &str, value: String) {
        self.see_sign(run.id);
        match self.witness.steps.of(run.task).given.insert(name.into(), value.clone()) {
            Some(earlier) if earlier != value => {
                self.breach(
                    Promise::P3,
                    format_args!("`{name}` of task {} gave {earlier}, and now {value}", run.task),
                );
            }
            Some(_) => self.took(Path::StepReplayed),
            None => {}
        }
    }

    /// Every signal that was acknowledged before this one was sent must have been taken first.
    pub(crate) fn see_signal_taken(&mut self, task: TaskId, turn: u32, number: u32) {
        self.took(Path::SignalTaken);
        let Memory { acknowledged, taken, has_started_afresh, .. } = self.witness.steps.of(task);
        taken.insert(turn, number);
        let times_taken = |signal| taken.values().filter(|it| **it == signal).count();
        let skipped =
            acknowledged.iter().find(|(it, begun)| *begun < number && times_taken(*it) == 0);
        if times_taken(number) > 1 || (skipped.is_some() && !*has_started_afresh) {
            let detail = format!("task {task} took the signals {taken:?}, of {acknowledged:?}");
            self.breach(Promise::P3, detail);
        }
    }

    pub(crate) fn see_answer_given(&mut self, task: TaskId, answer: &str) {
        self.took(Path::AnswerGiven);
        let is_its = |id: Option<TaskId>| {
            id.and_then(|id| self.witness.tasks.get(&id)?.parent) == Some(task)
        };
        let answered = EventKind::QuestionAnswered(answer.into());
        let was_said = self.witness.history.iter().any(|it| is_its(it.task) && it.kind == answered);
        let asked = self
            .witness
            .tasks
            .values()
            .filter(|it| it.is_question && it.parent == Some(task))
            .count();
        if !was_said || (asked > 1 && !self.witness.steps.of(task).has_started_afresh) {
            self.breach(
                Promise::P3,
                format_args!("task {task} asked {asked} times, and was told {answer:?}"),
            );
        }
    }

    /// Reads the new records. `fenced` lists the runs that had ended before the commits that wrote them.
    pub(super) fn see_records(
        &mut self,
        view: &impl View,
        fenced: &BTreeSet<RunId>,
    ) -> Result<(), StateError> {
        let handlers = self.witness.tasks.values().filter(|task| task.kind == Kind::Handler);
        let handlers = handlers.filter(|task| !self.witness.removed.contains(&task.id));
        for task in Vec::from_iter(handlers.map(|task| task.id)) {
            let read = self.witness.steps.of(task).read;
            if view.recorded(task)?.steps < read {
                self.breach(Promise::P3, format_args!("task {task} has lost a recorded step"));
            }
            for record in view.records(task, read, usize::MAX)? {
                self.note(format_args!(
                    "  ledger: handler {task}, run {}: {} recorded",
                    record.run, record.step
                ));
                if fenced.contains(&record.run) {
                    self.breach(
                        Promise::P4,
                        format_args!("run {} had ended, and recorded {}", record.run, record.step),
                    );
                }
                let memory = self.witness.steps.of(task);
                memory.read += 1;
                memory.recorded.extend(record.outcome.is_ok().then_some(record.step.name));
            }
        }
        Ok(())
    }
}

impl Witness {
    /// True if nothing that this suspended task waits for has come.
    pub(super) fn must_still_wait(&self, task: &Task, wake: &Wake) -> bool {
        let has_every_signal = self
            .steps
            .by_task
            .get(&task.id)
            .is_none_or(|it| it.has_started_afresh || it.acknowledged.len() <= it.taken.len());
        task.suspension.as_deref() == Some(wake)
            && !wake
                .children
                .iter()
                .any(|child| self.tasks.get(child).is_none_or(Task::is_joinable))
            && (wake.signals.is_empty() || has_every_signal)
    }

    /// True if this task is, or is below, a child that a handler has spawned.
    pub(super) fn is_rejoined_by(&self, task: TaskId, handler: TaskId) -> bool {
        self.line(task).any(|it| it.parent == Some(handler) && it.is_spawned)
    }
}
