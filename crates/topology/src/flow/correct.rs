//! Editing a workflow that has begun: a corrected file, other inputs, or other defaults for its steps.
//!
//! What is finished stays. Each unfinished step or item is made again in its place, so it keeps its
//! id and its logs. One that the new file has no such place for is outdated, and gets a new task
//! when its turn comes.

use std::sync::Arc;

use dispatch_state::{
    Edit, Filter, Kind, NewTask, Reason, StateError, Status, Step, Task, TaskId, Txn, View,
};
use runtime::RunSpec;
use serde_json::{Map, Value};

use super::frame::{Frame, Place, Setting, StepsFrame, abort, from_json, to_json};
use super::spawn::Spawner;
use super::steps::{CHECK_STEP, Flow};
use super::{WorkflowError, Workflows};
use crate::definition::{Body, Bundle, Compiled, Names};

/// A new file for a workflow, new values for its inputs, or both.
#[derive(Clone, Debug, Default)]
#[doc(hidden)]
pub struct Correction {
    file: Option<(Arc<Bundle>, Arc<Compiled>)>,
    inputs: Map<String, Value>,
}

impl Correction {
    /// Checks the file. This may take a while, so do it outside the lock.
    pub fn new(
        file: Option<Bundle>,
        inputs: Map<String, Value>,
        names: &Names,
    ) -> Result<Self, WorkflowError> {
        let compiled = file.as_ref().map(|bundle| bundle.compile(names)).transpose()?;
        Ok(Self { file: file.map(Arc::new).zip(compiled.map(Arc::new)), inputs })
    }

    pub fn is_empty(&self) -> bool {
        self.file.is_none() && self.inputs.is_empty()
    }
}

#[doc(hidden)]
impl Workflows {
    /// Reads a workflow's run options, with its check. A map has none of its own.
    pub fn options_of(view: &impl View, workflow: TaskId) -> Result<Option<RunSpec>, StateError> {
        Ok(match Frame::read(view, workflow)? {
            Frame::Steps(frame) => Some(RunSpec { check: frame.check, ..frame.setting.spec }),
            _ => None,
        })
    }

    /// Gives an edit the payload for these options and this correction. `shell` is for a file that
    /// no longer names one.
    pub fn correct(
        &self,
        txn: &mut Txn<'_>,
        (workflow, edit): (TaskId, &mut Edit),
        (mut spec, shell): (RunSpec, &str),
        correction: &Correction,
    ) -> Result<(), StateError> {
        let Frame::Steps(old) = Frame::read(txn, workflow)? else {
            return Err(abort("it has no file or options of its own; change its workflow"));
        };
        let was = self.library.compiled(txn, old.place)?;
        let (mut place, mut compiled) = (old.place, was.clone());
        if let Some((bundle, new)) = &correction.file {
            place = Place {
                bundle: txn.store_document(&to_json(&**bundle)?)?,
                workflow: Compiled::ROOT,
            };
            self.library.bundles.put(place.bundle, new.clone());
            edit.documents.push(place.bundle);
            compiled = new.clone();
        }
        // The frame holds the old file's settings and defaults, mixed with what was given.
        let (was, file) = (old.place.within(&was)?, place.within(&compiled)?);
        spec.env.retain(|name, _| !was.env.contains_key(name));
        if was.shell.is_some() && spec.shell == was.shell {
            spec.shell = Some(shell.into());
        }
        let mut inputs = old.inputs;
        inputs.retain(|name, value| {
            let was_a_default =
                was.inputs.iter().any(|it| it.name == *name && it.default.as_ref() == Some(value));
            file.inputs
                .iter()
                .any(|it| it.name == *name && !(was_a_default && it.default.is_some()))
        });
        inputs.extend(correction.inputs.clone());
        let inputs = file.bind_inputs(inputs).map_err(abort)?;
        let frame = StepsFrame::new(place, file, inputs, Setting { spec, ..old.setting })?;
        edit.payload = to_json(&Frame::Steps(frame))?;
        Ok(())
    }

    /// Brings the unfinished steps of a workflow that was edited into line with it. False for a map
    /// with an item that cannot be made again in its place.
    pub fn remake_children(
        &self,
        txn: &mut Txn<'_>,
        workflow: TaskId,
        has_a_new_file: bool,
    ) -> Result<bool, StateError> {
        let task = txn.task(workflow)?;
        let unfinished = [Status::OPEN, &[Status::Cancelled]].concat();
        let mut children = txn.tasks(&Filter::new().parent(workflow).statuses(&unfinished))?;
        children.retain(|child| !child.succeeded && (has_a_new_file || !child.has_its_own_edit));
        match Frame::read(txn, workflow)? {
            Frame::Steps(frame) => {
                let compiled = self.library.compiled(txn, frame.place)?;
                let mut flow = Flow::read(self, txn, &task, &frame, &compiled)?;
                children
                    .iter()
                    .try_for_each(|step| flow.remake_or_outdate(txn, step, has_a_new_file))?;
                flow.void_a_passed_check(txn)?;
            }
            Frame::Map(frame) => {
                let (compiled, items) =
                    (self.library.compiled(txn, frame.place)?, self.library.items(txn, frame)?);
                let step = &frame.place.within(&compiled)?.steps[frame.step];
                let Body::Map { action, .. } = &step.body else { return Ok(false) };
                let spawner = Spawner {
                    workflows: self,
                    compiled: &compiled,
                    place: frame.place,
                    parent: &task,
                    step,
                };
                for child in &children {
                    let Some(index) = child.step.as_ref().and_then(|it| it.item) else { continue };
                    if !self.remake(
                        txn,
                        child,
                        spawner.task_of_item(action, &items, index)?,
                        has_a_new_file,
                    )? {
                        return Ok(false);
                    }
                }
            }
            Frame::Broken(_) => {}
        }
        Ok(true)
    }

    /// Makes a step or an item anew in its place. False if what it has done so far would not fit.
    fn remake(
        &self,
        txn: &mut Txn<'_>,
        old: &Task,
        new: NewTask,
        has_a_new_file: bool,
    ) -> Result<bool, StateError> {
        let is_bare = txn.child_counts(old.id)?.total() == 0;
        let was = (old.kind == Kind::Workflow).then(|| Frame::read(txn, old.id)).transpose()?;
        let frame = new.requested_payload().filter(|_| new.kind() == Kind::Workflow);
        let fits = match (was, frame.map(|json| from_json("a step", json)).transpose()?) {
            (Some(Frame::Steps(_)), Some(Frame::Steps(_))) | (Some(Frame::Broken(_)), _) => true,
            (Some(Frame::Map(was)), Some(Frame::Map(frame))) => {
                is_bare
                    || self.library.items(txn, was)?.list == self.library.items(txn, frame)?.list
            }
            (Some(_), _) => false,
            (None, _) => old.kind == new.kind() || (is_bare && old.status != Status::Review),
        };
        if !fits {
            return Ok(false);
        }
        let remade = txn.remake(old.id, new)?;
        Ok(remade.kind != Kind::Workflow || self.remake_children(txn, old.id, has_a_new_file)?)
    }
}

impl Flow<'_> {
    fn remake_or_outdate(
        &mut self,
        txn: &mut Txn<'_>,
        step: &Task,
        has_a_new_file: bool,
    ) -> Result<(), StateError> {
        let Some(position) = &step.step else { return Ok(()) };
        let (name, index) = (&position.name, self.definition.step_index(&position.name));
        let is_history = txn.step(self.task.id, position)? != Some(step.id)
            || self.rewinds.is_void(name, step.id);
        if is_history || index.is_some_and(|index| self.lets_others_go_on(index, step)) {
            return Ok(());
        }
        let new = match (index, &self.frame.check) {
            (Some(index), _)
                if self.definition.steps[index].tears_down || self.needs_are_met(txn, index)? =>
            {
                let course = self.course(txn, self.rewinds.after_failure.contains(name))?;
                let context = self.context_of(txn, index)?;
                self.spawner(index).task_of_step(txn, index, course, &context)?
            }
            (None, Some(line)) if name == CHECK_STEP && self.is_finished(txn)? => {
                Some(self.task_of_check(line)?)
            }
            _ => None,
        };
        if !new.map_or(Ok(false), |new| self.workflows.remake(txn, step, new, has_a_new_file))? {
            self.void_step(txn, name, &Reason::Outdated)?;
            self.rewinds.write(txn, self.task.id)?;
            txn.outdate(step.id)?;
        }
        Ok(())
    }

    /// Voids a check that has passed, since the edit may have changed the check or added steps.
    fn void_a_passed_check(&mut self, txn: &mut Txn<'_>) -> Result<(), StateError> {
        let latest =
            txn.step(self.task.id, &Step::new(CHECK_STEP))?.map(|id| txn.task(id)).transpose()?;
        let has_passed = latest.is_some_and(|check| check.status.satisfies_dependents());
        if has_passed && !self.task.succeeded && self.task.status != Status::Review {
            self.void_step(txn, CHECK_STEP, &Reason::Outdated)?;
            self.rewinds.write(txn, self.task.id)?;
        }
        Ok(())
    }

    fn is_finished(&self, view: &impl View) -> Result<bool, StateError> {
        for index in 0..self.definition.steps.len() {
            if !self.current(view, index)?.is_some_and(|step| self.lets_others_go_on(index, &step))
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
