//! Making the task that stands for one step, or one item of a map.

use dispatch_state::{
    Assignee, Json, Kind, Limit, NewTask, StateError, Step as Position, StuckAfter, Task, Txn,
};
use runtime::{Briefing, RunSpec};
use serde_json::{Map, Value};

use super::Workflows;
use super::frame::{Context, Frame, MapFrame, Place, Setting, StepsFrame, abort, to_json};
use super::map::Items;
use super::steps::CHECK_STEP;
use super::work::{Instruction, Work};
use crate::definition::{Action, Bindings, Body, Compiled, Course, Data, OnFailure, Step};

/// The default retries of work with a check, which is there to catch what another try may get right.
pub const RETRIES_WITH_CHECK: u32 = 2;

/// One step of a file, under one parent.
pub(super) struct Spawner<'a> {
    pub(super) workflows: &'a Workflows,
    pub(super) compiled: &'a Compiled,
    pub(super) place: Place,
    pub(super) parent: &'a Task,
    pub(super) step: &'a Step,
}

impl Spawner<'_> {
    /// Adds the task of the step with this index: skipped at once, if its condition is false.
    pub(super) fn spawn_step(
        &self,
        txn: &mut Txn<'_>,
        index: usize,
        course: Course,
        context: impl FnOnce(&Txn<'_>) -> Result<Context, StateError>,
    ) -> Result<(), StateError> {
        self.or_broken(txn, Position::new(&*self.step.id), |txn, position| {
            let context = context(txn)?;
            match self.task_of_step(txn, index, course, &context)? {
                Some(task) => txn.submit(task).map(drop),
                None => {
                    let skipped = self.child(kind_of(&self.step.body), self.title(), position);
                    let skipped = txn.submit(skipped)?;
                    txn.skip(skipped.id).map(drop)
                }
            }
        })
    }

    /// Makes the task of the step with this index, unless its condition is false.
    pub(super) fn task_of_step(
        &self,
        txn: &mut Txn<'_>,
        index: usize,
        course: Course,
        context: &Context,
    ) -> Result<Option<NewTask>, StateError> {
        let bindings = context.bindings().on_course(course);
        let (title, position) = (self.title(), Position::new(&*self.step.id));
        let wanted = self.step.condition.as_ref().map_or(Ok(true), |it| it.is_true(&bindings));
        if !wanted.map_err(abort)? {
            return Ok(None);
        }
        let task = match &self.step.body {
            Body::Single(action) => {
                self.task_for(action, title, position, &bindings, &context.setting)?
            }
            Body::Map { max_parallel, .. } => {
                let frame = MapFrame {
                    place: self.place,
                    step: index,
                    context: txn.store_document(&to_json(context)?)?,
                };
                let mut map = self.child(Kind::Workflow, title, position);
                if let Some(most) = max_parallel {
                    map = map.max_parallel(*most);
                }
                map.holding(frame.context).payload(to_json(&Frame::Map(frame))?)
            }
            Body::Gate { question, .. } => {
                let question = question.render(&bindings).map_err(abort)?;
                self.child(Kind::Gate, question.trim(), position).payload(to_json(&question)?)
            }
        };
        Ok(Some(match self.step.delay {
            Some(delay) => task.delay(delay),
            None => task,
        }))
    }

    /// Adds the task of one item of this map step.
    pub(super) fn spawn_item(
        &self,
        txn: &mut Txn<'_>,
        action: &Action,
        items: &Items,
        index: u32,
    ) -> Result<(), StateError> {
        self.or_broken(txn, Position::item(&*self.step.id, index), |txn, _| {
            txn.submit(self.task_of_item(action, items, index)?).map(drop)
        })
    }

    pub(super) fn task_of_item(
        &self,
        action: &Action,
        items: &Items,
        index: u32,
    ) -> Result<NewTask, StateError> {
        let item = items.list.get(index as usize).ok_or_else(|| abort("the map lacks an item"))?;
        let position = Position::item(&*self.step.id, index);
        let title =
            format!("{position} {}", item.as_str().map_or_else(|| item.to_string(), str::to_owned));
        let bindings = items.bindings.for_item(index as usize, item);
        self.task_for(action, &title, position, &bindings, &items.setting)
    }

    fn title(&self) -> &str {
        self.step.description.as_ref().unwrap_or(&self.step.id)
    }

    /// Runs `make`, and adds a placeholder task if that is refused. The placeholder blocks with the
    /// error, so the step shows in the tree and `on_failure` applies to it.
    fn or_broken(
        &self,
        txn: &mut Txn<'_>,
        position: Position,
        make: impl FnOnce(&mut Txn<'_>, Position) -> Result<(), StateError>,
    ) -> Result<(), StateError> {
        match txn.attempt(|txn| make(txn, position.clone())) {
            Err(error @ (StateError::Aborted(_) | StateError::Refused(_))) => {
                let broken = self.child(Kind::Workflow, position.to_string(), position);
                txn.submit(broken.payload(to_json(&Frame::Broken(error.to_string()))?)).map(drop)
            }
            made => made,
        }
    }

    fn task_for(
        &self,
        action: &Action,
        title: &str,
        position: Position,
        bindings: &Bindings,
        around: &Setting,
    ) -> Result<NewTask, StateError> {
        let setting = self.setting(bindings, around)?;
        let payload = |instruction| {
            let schema = self.step.output_schema.as_ref().map(|schema| schema.as_json().clone());
            self.workflows.payload_of(instruction, &setting, schema)
        };
        let task = match action {
            Action::Run(line) => self
                .child(Kind::Command, title, position)
                .payload(payload(Instruction::Shell(line.clone()))?),
            Action::Prompt { prompt, agent } => {
                let mut text = prompt.render(bindings).map_err(abort)?;
                if let Some(reason) =
                    setting.rejection.as_ref().filter(|_| !prompt.names_rejection())
                {
                    text = format!("{text}\n\nAn earlier attempt was rejected in review: {reason}");
                }
                let task = self
                    .child(Kind::Prompt, title, position)
                    .payload(payload(Instruction::Prompt(text))?);
                task.assignee(Assignee::from_address(agent.render(bindings).map_err(abort)?.trim()))
            }
            Action::Handler { name, input } => {
                let call =
                    Instruction::Handler { name: name.clone(), input: filled_in(input, bindings)? };
                self.child(Kind::Handler, title, position).payload(payload(call)?)
            }
            Action::Workflow { workflow, with } => {
                let given = with
                    .iter()
                    .map(|(name, value)| Ok((name.clone(), value.value(bindings).map_err(abort)?)));
                let given: Map<_, _> = given.collect::<Result<_, StateError>>()?;
                let place = Place { workflow: *workflow, ..self.place };
                let file = place.within(self.compiled)?;
                let inputs = file.bind_inputs(given).map_err(abort)?;
                let frame = Frame::Steps(StepsFrame::new(place, file, inputs, setting)?);
                self.child(Kind::Workflow, title, position).payload(to_json(&frame)?)
            }
        };
        Ok(match &self.step.lock {
            Some(name) => task.limit(Limit::lock(name.render(bindings).map_err(abort)?.trim())),
            None => task,
        })
    }

    /// The step's own options, with its templates filled in and the rest inherited from `around`.
    fn setting(&self, bindings: &Bindings, around: &Setting) -> Result<Setting, StateError> {
        let mut own = self.step.spec.clone();
        for (name, value) in &self.step.env {
            own.env.insert(name.clone(), value.render(bindings).map_err(abort)?);
        }
        Ok(around.inherited_by(own))
    }

    /// Makes the step's task. The limits that the step does not set come from its parent.
    fn child(&self, kind: Kind, title: impl Into<String>, position: Position) -> NewTask {
        let step = self.step;
        let with_check =
            (step.spec.check.is_some() && kind.has_runs()).then_some(RETRIES_WITH_CHECK);
        let is_optional = self.parent.policy.optional || step.on_failure == OnFailure::Continue;
        let mut task = child_of(self.parent, kind, title, position).optional(is_optional);
        if let Some(retries) = step.retries.or(self.parent.policy.retries).or(with_check) {
            task = task.retries(retries);
        }
        if let Some(timeout) = step.timeout {
            task = task.timeout(timeout);
        }
        if step.stuck_after != StuckAfter::Default {
            task = task.stuck_after(step.stuck_after);
        }
        if let Some(on_lost) = step.on_lost {
            task = task.on_lost(on_lost);
        }
        if let Some(pool) = &step.pool {
            task = task.pool(pool);
        }
        if let Some(slots) = step.slots.or(self.parent.policy.slots) {
            task = task.slots(slots);
        }
        if let Some(bytes) = step.memory {
            task = task.memory(bytes);
        }
        task
    }
}

impl Workflows {
    /// Makes the task that runs a workflow's own check.
    pub(super) fn task_of_check(
        &self,
        parent: &Task,
        line: &str,
        setting: &Setting,
    ) -> Result<NewTask, StateError> {
        let setting = setting.inherited_by(RunSpec::default());
        let payload = self.payload_of(Instruction::Shell(line.to_owned()), &setting, None)?;
        Ok(child_of(parent, Kind::Command, line, Position::new(CHECK_STEP)).payload(payload))
    }

    fn payload_of(
        &self,
        instruction: Instruction,
        Setting { spec, rejection, .. }: &Setting,
        output_schema: Option<Value>,
    ) -> Result<Json, StateError> {
        let mut work = Work::new(instruction, spec.clone(), output_schema);
        if let Some(reason) = rejection {
            work.env.insert(Briefing::REJECTION_VARIABLE.into(), reason.clone());
        }
        (self.encode)(work).map_err(abort)
    }
}

impl Setting {
    fn inherited_by(&self, own: RunSpec) -> Self {
        Self { spec: own.inheriting(&self.spec), rejection: self.rejection.clone(), ..*self }
    }
}

fn filled_in(data: &Data, bindings: &Bindings) -> Result<Value, StateError> {
    match data {
        Data::One(template) => template.value(bindings).map_err(abort),
        Data::List(items) => items.iter().map(|item| filled_in(item, bindings)).collect(),
        Data::Map(entries) => entries
            .iter()
            .map(|(key, item)| Ok((key.clone(), filled_in(item, bindings)?)))
            .collect(),
    }
}

fn child_of(parent: &Task, kind: Kind, title: impl Into<String>, position: Position) -> NewTask {
    NewTask::new(kind, title).parent(parent.id).step(position).inheriting(parent)
}

fn kind_of(body: &Body) -> Kind {
    match body {
        Body::Single(Action::Run(_)) => Kind::Command,
        Body::Single(Action::Prompt { .. }) => Kind::Prompt,
        Body::Single(Action::Workflow { .. }) | Body::Map { .. } => Kind::Workflow,
        Body::Single(Action::Handler { .. }) => Kind::Handler,
        Body::Gate { .. } => Kind::Gate,
    }
}
