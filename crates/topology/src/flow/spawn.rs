//! Making the task that stands for one step, or one item of a map.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use dispatch_state::{
    Assignee, Json, Kind, NewTask, StateError, Step as Position, StuckAfter, Task, Txn,
};
use serde_json::{Map, Value};

use super::Workflows;
use super::frame::{Context, Frame, MapFrame, Place, Setting, StepsFrame, abort, to_json};
use crate::definition::{Action, Body, Compiled, Scope, Step};

/// The default retries of work with a check, which is there to catch what another try may get right.
pub const RETRIES_WITH_CHECK: u32 = 2;

/// What a command or prompt step is to do, with its templates filled in.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Work {
    /// The line or the prompt.
    pub instruction: Instruction,
    /// The folder to work in, unless the workflow was given none.
    pub cwd: Option<PathBuf>,
    /// Whether that is only where the workflow was submitted from.
    pub cwd_is_implied: bool,
    /// Variables to add to the workflow's environment.
    pub env: BTreeMap<String, String>,
    /// A shell line that must exit 0 for a run to count.
    pub check: Option<String>,
    /// The JSON Schema that its output must fit.
    pub output_schema: Option<Value>,
}

/// The heart of a [`Work`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Instruction {
    /// A line for `sh -c`, exactly as it is in the file.
    Shell(String),
    /// A prompt for the task's agent.
    Prompt(String),
}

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
        context: &Context,
    ) -> Result<(), StateError> {
        self.or_broken(txn, Position::new(&*self.step.id), |txn, position| {
            let scope = context.scope();
            let wanted = self
                .step
                .condition
                .as_ref()
                .map_or(Ok(true), |condition| condition.is_true(&scope));
            if !wanted.map_err(abort)? {
                let skipped =
                    txn.submit(self.child(kind_of(&self.step.body), &*self.step.id, position))?;
                return txn.skip(skipped.id).map(drop);
            }
            let task = match &self.step.body {
                Body::Single(action) => {
                    self.task_for(action, &self.step.id, position, &scope, &context.setting)?
                }
                Body::Map { max_parallel, .. } => {
                    let frame = MapFrame {
                        place: self.place,
                        step: index,
                        context: txn.store_document(&to_json(context)?)?,
                    };
                    let map =
                        self.child(Kind::Workflow, &*self.step.id, position).holding(frame.context);
                    max_parallel
                        .iter()
                        .copied()
                        .fold(map, NewTask::max_parallel)
                        .payload(to_json(&Frame::Map(frame))?)
                }
                Body::Gate { question, .. } => {
                    let question = question.render(&scope).map_err(abort)?;
                    self.child(Kind::Gate, question.trim(), position).payload(to_json(&question)?)
                }
            };
            txn.submit(task).map(drop)
        })
    }

    /// Adds the task of one item of this map step.
    pub(super) fn spawn_item(
        &self,
        txn: &mut Txn<'_>,
        action: &Action,
        (index, item): (u32, &Value),
        scope: &Scope,
        setting: &Setting,
    ) -> Result<(), StateError> {
        self.or_broken(txn, Position::item(&*self.step.id, index), |txn, position| {
            let title = format!(
                "{position} {}",
                item.as_str().map_or_else(|| item.to_string(), str::to_owned)
            );
            let task = self.task_for(
                action,
                &title,
                position,
                &scope.for_item(index as usize, item),
                setting,
            )?;
            txn.submit(task).map(drop)
        })
    }

    /// A step that cannot be made still gets a task, which blocks and says why. So it shows in the
    /// tree, and `on_failure` applies to it as to any other.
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
        scope: &Scope,
        around: &Setting,
    ) -> Result<NewTask, StateError> {
        let setting = self.setting(scope, around)?;
        let check = self.step.check.clone();
        let payload = |instruction| {
            let output_schema =
                self.step.output_schema.as_ref().map(|schema| schema.as_json().clone());
            self.workflows.payload_of(Work {
                check: check.clone(),
                output_schema,
                ..setting.work(instruction)
            })
        };
        Ok(match action {
            Action::Run(line) => self
                .child(Kind::Command, title, position)
                .payload(payload(Instruction::Shell(line.clone()))?),
            Action::Prompt { prompt, agent } => {
                let mut text = prompt.render(scope).map_err(abort)?;
                if let Some(reason) =
                    setting.rejection.as_ref().filter(|_| !prompt.names_rejection())
                {
                    text = format!("{text}\n\nAn earlier attempt was rejected in review: {reason}");
                }
                let task = self
                    .child(Kind::Prompt, title, position)
                    .payload(payload(Instruction::Prompt(text))?);
                task.assignee(Assignee::from_address(agent.render(scope).map_err(abort)?.trim()))
            }
            Action::Workflow { workflow, with } => {
                let given = with
                    .iter()
                    .map(|(name, value)| Ok((name.clone(), value.value(scope).map_err(abort)?)));
                let given: Map<_, _> = given.collect::<Result<_, StateError>>()?;
                let place = Place { workflow: *workflow, ..self.place };
                let inputs = place.within(self.compiled)?.bind_inputs(given).map_err(abort)?;
                let frame = Frame::Steps(StepsFrame { place, inputs, setting, check });
                self.child(Kind::Workflow, title, position).payload(to_json(&frame)?)
            }
        })
    }

    fn setting(&self, scope: &Scope, around: &Setting) -> Result<Setting, StateError> {
        let mut setting = around.clone();
        if let Some(cwd) = &self.step.cwd {
            setting.cwd = Path::new(around.cwd.as_os_str()).join(cwd).into();
            setting.cwd_is_implied = false;
        }
        for (name, value) in &self.step.env {
            setting.env.insert(name.clone(), value.render(scope).map_err(abort)?);
        }
        Ok(setting)
    }

    /// What a step does not say, it takes from its parent.
    fn child(&self, kind: Kind, title: impl Into<String>, position: Position) -> NewTask {
        let (step, inherited) = (self.step, &self.parent.policy);
        let with_check = (step.check.is_some() && kind.has_runs()).then_some(RETRIES_WITH_CHECK);
        let mut task = child_of(self.parent, kind, title, position);
        task = step
            .retries
            .or(inherited.retries)
            .or(with_check)
            .into_iter()
            .fold(task, NewTask::retries);
        if let Some(timeout) = step.timeout {
            task = task.timeout(timeout);
        }
        if step.stuck_after != StuckAfter::Default {
            task = task.stuck_after(step.stuck_after);
        }
        task = step.on_lost.into_iter().fold(task, NewTask::on_lost);
        step.pool.iter().fold(task, NewTask::pool)
    }
}

impl Workflows {
    /// Adds the task that runs a workflow's own check.
    pub(super) fn spawn_check(
        &self,
        txn: &mut Txn<'_>,
        parent: &Task,
        position: Position,
        line: &str,
        setting: &Setting,
    ) -> Result<(), StateError> {
        let payload = self.payload_of(setting.work(Instruction::Shell(line.to_owned())))?;
        txn.submit(child_of(parent, Kind::Command, line, position).payload(payload)).map(drop)
    }

    fn payload_of(&self, work: Work) -> Result<Json, StateError> {
        (self.encode)(work).map_err(abort)
    }
}

impl Setting {
    fn work(&self, instruction: Instruction) -> Work {
        let mut env = self.env.clone();
        env.extend(self.rejection.clone().map(|reason| ("DOGWATCH_REJECTION".to_owned(), reason)));
        let cwd = Some(PathBuf::from(self.cwd.as_os_str())).filter(|cwd| cwd != Path::new(""));
        let cwd_is_implied = self.cwd_is_implied;
        Work { instruction, cwd, cwd_is_implied, env, check: None, output_schema: None }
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
        Body::Gate { .. } => Kind::Gate,
    }
}
