//! Advancing one workflow file: which steps start next, and when it is over.

use std::collections::BTreeSet;

use dispatch_state::{Json, NewTask, StateError, Status, Step as Position, Task, Txn, View};
use serde_json::Value;

use super::frame::{Context, StepsFrame, abort, exact_value, to_json};
use super::rewind::Rewinds;
use super::spawn::Spawner;
use super::{News, Workflows, active_children, failure_of, has_failed, was_interrupted, write_off};
use crate::definition::{Body, Compiled, OnFailure, References, Workflow};

/// The step that runs a workflow's own check. No id in a file can look like it.
pub(super) const CHECK_STEP: &str = "(check)";

pub(super) struct Flow<'a> {
    pub(super) workflows: &'a Workflows,
    pub(super) compiled: &'a Compiled,
    pub(super) definition: &'a Workflow,
    pub(super) task: &'a Task,
    pub(super) frame: &'a StepsFrame,
    pub(super) rewinds: Rewinds,
}

pub(super) fn advance(
    workflows: &Workflows,
    txn: &mut Txn<'_>,
    task: &Task,
    frame: &StepsFrame,
    news: News<'_>,
) -> Result<(), StateError> {
    let compiled = workflows.library.compiled(txn, frame.place)?;
    let mut flow = Flow::read(workflows, txn, task, frame, &compiled)?;
    let definition = flow.definition;
    if let News::Unknown = news {
        flow.start_over_if_rejected(txn)?;
    }
    flow.keep_time(txn, news)?;
    if let Some(reason) = &task.cancelling {
        return flow.halt_for_cancel(txn, reason);
    }
    if flow.rewinds.had_failed || flow.rewinds.has_cut_a_tear_down {
        (flow.rewinds.had_failed, flow.rewinds.has_cut_a_tear_down) = (false, false);
        flow.rewinds.write(txn, task.id)?;
    }
    if flow.rewinds.has_timed_out {
        return flow.halt_for_timeout(txn);
    }

    // Usually the steps that changed are all that need a look, so a long file costs no more reads a step.
    if let News::Of(children) = news {
        let mut changed = BTreeSet::new();
        for child in children {
            changed
                .extend(txn.task(*child)?.step.and_then(|step| definition.step_index(&step.name)));
        }
        if flow.go_on_from(txn, &changed)? {
            return Ok(());
        }
    }
    if flow.go_on_from(txn, &(0..definition.steps.len()).collect())? {
        return Ok(());
    }
    flow.come_to_rest(txn)
}

impl<'a> Flow<'a> {
    pub(super) fn read(
        workflows: &'a Workflows,
        view: &impl View,
        task: &'a Task,
        frame: &'a StepsFrame,
        compiled: &'a Compiled,
    ) -> Result<Self, StateError> {
        let (definition, rewinds) = (frame.place.within(compiled)?, Rewinds::read(view, task.id)?);
        Ok(Self { workflows, compiled, definition, task, frame, rewinds })
    }

    /// Acts on these steps' failures, and starts what they let start. True if more news will come,
    /// or the workflow has ended.
    fn go_on_from(
        &mut self,
        txn: &mut Txn<'_>,
        changed: &BTreeSet<usize>,
    ) -> Result<bool, StateError> {
        let steps = &self.definition.steps;
        let mut made_news = false;
        for index in changed.iter().copied() {
            let Some(failed) = self.current(txn, index)?.filter(has_failed) else { continue };
            if self.rewind(txn, index, &failed)? {
                // Cancelling the gate is news, which comes back here.
                return Ok(true);
            }
            if was_interrupted(&failed) {
                continue;
            }
            if steps[index].on_failure != OnFailure::Block {
                made_news |= failed.status == Status::Blocked;
                write_off(txn, &failed)?;
            }
            if steps[index].on_failure == OnFailure::Cancel {
                return self.workflows.call_off(txn, self.task, failure_of(&failed)).map(|()| true);
            }
        }
        made_news |= self.tear_down(txn, false)?;
        for (index, step) in steps.iter().enumerate() {
            let is_concerned =
                changed.contains(&index) || step.needs.iter().any(|need| changed.contains(need));
            if (is_concerned || self.rewinds.has_voided(&step.id)) && self.can_start(txn, index)? {
                self.spawn(txn, index, false)?;
                made_news = true;
            }
        }
        Ok(made_news || active_children(txn, self.task.id)? > 0)
    }

    pub(super) fn spawn(
        &self,
        txn: &mut Txn<'_>,
        index: usize,
        follows_a_failure: bool,
    ) -> Result<(), StateError> {
        let context = |txn: &Txn<'_>| self.context_of(txn, index);
        let course = self.course(txn, follows_a_failure)?;
        self.spawner(index).spawn_step(txn, index, course, context)
    }

    pub(super) fn spawner(&self, index: usize) -> Spawner<'_> {
        Spawner {
            workflows: self.workflows,
            compiled: self.compiled,
            place: self.frame.place,
            parent: self.task,
            step: &self.definition.steps[index],
        }
    }

    pub(super) fn context_of(&self, view: &impl View, index: usize) -> Result<Context, StateError> {
        let step = &self.definition.steps[index];
        let mut context = self.context(view, &step.references)?;
        context.setting.rejection = self.reasons_for(&step.id);
        Ok(context)
    }

    pub(super) fn task_of_check(&self, line: &str) -> Result<NewTask, StateError> {
        let mut setting = self.frame.setting.clone();
        setting.rejection = self.reasons_for(CHECK_STEP);
        self.workflows.task_of_check(self.task, line, &setting)
    }

    fn reasons_for(&self, step: &str) -> Option<String> {
        self.rewinds.reasons_for(step, self.frame.setting.rejection.as_deref())
    }

    /// Runs the check, or blocks or finishes the workflow, once no step is active and none can
    /// start.
    fn come_to_rest(&self, txn: &mut Txn<'_>) -> Result<(), StateError> {
        let mut waits_for_a_death = false;
        let mut failed = None;
        for index in 0..self.definition.steps.len() {
            match self.current_or_stuck(txn, index)? {
                Some(step) if has_failed(&step) && !self.lets_others_go_on(index, &step) => {
                    failed = failed.or(Some(step))
                }
                Some(_) => {}
                None => waits_for_a_death |= self.needs_are_met(txn, index)?,
            }
        }
        if waits_for_a_death {
            return Ok(());
        }
        if let Some(line) = self.frame.check.as_ref().filter(|_| failed.is_none()) {
            let position = Position::new(CHECK_STEP);
            let latest = txn.step(self.task.id, &position)?;
            match latest.filter(|check| !self.rewinds.is_void(CHECK_STEP, *check)) {
                Some(check) => failed = Some(txn.task(check)?).filter(has_failed),
                None if self.rewinds.is_dying(txn, CHECK_STEP)? => return Ok(()),
                None => return txn.submit(self.task_of_check(line)?).map(drop),
            }
        }
        match failed {
            Some(step) => txn.block(self.task.id, failure_of(&step)).map(drop),
            // A child that is no step is blocked. It is waited for, as by any parent.
            None if txn.child_counts(self.task.id)?.open() > 0 => Ok(()),
            None => self.workflows.finish(txn, self.task, self.output(txn)?),
        }
    }

    /// The task that stands for a step, unless a rewind has voided it.
    pub(super) fn current(
        &self,
        view: &impl View,
        index: usize,
    ) -> Result<Option<Task>, StateError> {
        let id = &self.definition.steps[index].id;
        let latest = view.step(self.task.id, &Position::new(id))?;
        latest
            .filter(|task| !self.rewinds.is_void(id, *task))
            .map(|task| view.task(task))
            .transpose()
    }

    pub(super) fn lets_others_go_on(&self, index: usize, task: &Task) -> bool {
        let step = &self.definition.steps[index];
        let may_fail = step.on_failure == OnFailure::Continue && !was_interrupted(task);
        (task.status.satisfies_dependents() || (task.status == Status::Cancelled && may_fail))
            && !self.rewinds.after_failure.contains(&step.id)
    }

    pub(super) fn needs_are_met(&self, view: &impl View, index: usize) -> Result<bool, StateError> {
        for need in self.definition.steps[index].needs.iter().copied() {
            if !self.current(view, need)?.is_some_and(|step| self.lets_others_go_on(need, &step)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn can_start(&self, view: &impl View, index: usize) -> Result<bool, StateError> {
        let id = &self.definition.steps[index].id;
        Ok(self.current(view, index)?.is_none()
            && self.needs_are_met(view, index)?
            && !self.rewinds.is_dying(view, id)?)
    }

    /// Loads only what the templates name, since any output may be large.
    fn context(&self, view: &impl View, references: &References) -> Result<Context, StateError> {
        let inputs = self.frame.inputs.iter().filter(|(name, _)| references.inputs.contains(*name));
        let inputs = inputs.map(|(name, value)| (name.clone(), value.clone())).collect();
        let mut context =
            Context { inputs, steps: Default::default(), setting: self.frame.setting.clone() };
        for index in references.steps.iter().copied() {
            let id = &self.definition.steps[index].id;
            // Only a tear-down step can see one that never had its turn.
            let (mut status, mut output) = ("skipped", Value::Null);
            if let Some(step) = self.current(view, index)? {
                status = if has_failed(&step) { "failed" } else { step.status.name() };
                output =
                    output_of(view, &step)?.map_or(Ok(Value::Null), |it| exact_value(id, &it))?;
            }
            context.steps.insert(id.clone(), (status.to_owned(), output));
        }
        Ok(context)
    }

    fn output(&self, view: &impl View) -> Result<Option<Json>, StateError> {
        let Some(expression) = &self.definition.output else { return self.last_output(view) };
        let bindings = self.context(view, &self.definition.output_references)?.bindings();
        to_json(&expression.evaluate(&bindings).map_err(abort)?).map(Some)
    }

    /// The last step's output. A gate or a tear-down step at the end passes on the latest before it.
    fn last_output(&self, view: &impl View) -> Result<Option<Json>, StateError> {
        let mut looks_further = false;
        for (index, step) in self.definition.steps.iter().enumerate().rev() {
            let output =
                self.current(view, index)?.map_or(Ok(None), |task| output_of(view, &task))?;
            let is_gate = matches!(step.body, Body::Gate { .. });
            looks_further |= step.tears_down || (is_gate && self.frame.setting.looks_past_gates);
            if output.is_some() || !looks_further {
                return Ok(output);
            }
        }
        Ok(None)
    }
}

/// Reads a step's output if the step is done. One that was reopened may still have an old output
/// stored.
pub(super) fn output_of(view: &impl View, step: &Task) -> Result<Option<Json>, StateError> {
    if step.status == Status::Done { view.output(step.id) } else { Ok(None) }
}
