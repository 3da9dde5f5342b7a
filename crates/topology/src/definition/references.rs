//! Checks what templates and expressions name against what they will be able to see.

use std::collections::BTreeMap;

use super::names::unknown;
use super::order::StepGraph;
use super::problems::quoted;
use super::reader::{Field, Reader};
use super::template::{Mention, Named, Parsed, Variable};
use super::yaml::Node;
use super::{Expression, Input, References, Template};

const STEP_FIELDS: [&str; 2] = ["output", "status"];

/// The inputs and steps that one step, or the workflow's `output`, may refer to. It records those that are used.
pub(super) struct VisibleNames<'a> {
    /// Absent if they could not be read, and then any name passes.
    inputs: Option<&'a [Input]>,
    pub(super) order: &'a StepGraph,
    step: Option<usize>,
    pub(super) sees_item: bool,
    /// Whether `always()` and the like may be called, and whether one has been.
    pub(super) sees_status: bool,
    pub(super) reads_status: bool,
    pub(super) references: References,
}

impl<'a> VisibleNames<'a> {
    pub(super) fn new(
        inputs: Option<&'a [Input]>,
        order: &'a StepGraph,
        step: Option<usize>,
    ) -> Self {
        Self {
            inputs,
            order,
            step,
            sees_item: false,
            sees_status: false,
            reads_status: false,
            references: References::default(),
        }
    }

    fn check(&mut self, named: &Named) -> Result<(), String> {
        let inputs = || self.inputs.unwrap_or_default().iter().map(|input| input.name.as_str());
        match named {
            Named::Step(id) => return self.check_step(id),
            Named::StepField(field) if !STEP_FIELDS.contains(&field.as_str()) => {
                return Err(unknown("step field", field, STEP_FIELDS));
            }
            Named::Input(name) if self.inputs.is_some() && inputs().all(|known| known != name) => {
                let before_minus = name.rsplit_once('-').map(|(left, _)| left);
                return Err(match inputs().any(|known| Some(known) == before_minus) {
                    true => format!(
                        "unknown input {}; to subtract, put spaces around `-`",
                        quoted(name)
                    ),
                    false => unknown("input", name, inputs()),
                });
            }
            Named::Input(name) => drop(self.references.inputs.insert(name.clone())),
            Named::AllInputs => self.references.inputs.extend(inputs().map(str::to_owned)),
            Named::Variable(Variable::Item | Variable::Index) if !self.sees_item => {
                return Err("`item` and `index` exist only inside a map: in its `prompt`, `agent`, `env` and `with`".to_owned());
            }
            Named::Variable(Variable::Rejection) if self.step.is_none() => {
                return Err("`rejection` exists only in a step".to_owned());
            }
            Named::Variable(Variable::Status) if self.sees_status => self.reads_status = true,
            Named::Variable(Variable::Status) => {
                return Err("`always()`, `failure()` and `success()` exist only in a step's `if`"
                    .to_owned());
            }
            Named::StepField(_) | Named::Variable(_) => {}
        }
        Ok(())
    }

    fn check_step(&mut self, id: &str) -> Result<(), String> {
        let index = self.order.index_of(id).ok_or_else(|| unknown("step", id, self.order.ids()))?;
        let id = quoted(id);
        match self.step {
            Some(step) if step == index => Err(format!("step {id} cannot refer to itself")),
            Some(step) if self.order.is_upstream(step, index) => {
                Err(format!("step {id} runs after this one"))
            }
            Some(step) if !self.order.is_upstream(index, step) => Err(format!(
                "step {id} may not have finished by now; add it to this step's `needs`"
            )),
            _ => {
                self.references.steps.insert(index);
                Ok(())
            }
        }
    }
}

impl Reader<'_> {
    pub(super) fn template(
        &mut self,
        field: Field,
        visible: &mut VisibleNames,
    ) -> Option<Template> {
        let text = self.scalar(field)?;
        if text.starts_with("${{") && text.trim_end().ends_with("}}") {
            let message = "the `$` stays in the text; a template is written `{{ … }}`";
            self.report.warning(self.place_within(field.value, 0..1), message);
        }
        self.resolve(field.value, Template::parse(text), visible)
    }

    pub(super) fn env(
        &mut self,
        field: Field,
        visible: &mut VisibleNames,
    ) -> Option<BTreeMap<String, Template>> {
        let mut env = BTreeMap::new();
        for entry in self.entries(field, "a mapping such as `NAME: value`")? {
            let starts_well = entry.name.starts_with(|first: char| !first.is_ascii_digit());
            if !starts_well || !entry.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                let rule = "use ASCII letters, digits and `_`, and no digit first";
                self.error(entry.key, format!("bad variable name {}; {rule}", quoted(entry.name)));
            }
            let value = self.template(entry, visible);
            env.extend(value.map(|value| (entry.name.to_owned(), value)));
        }
        Some(env)
    }

    pub(super) fn expression(
        &mut self,
        field: Field,
        visible: &mut VisibleNames,
    ) -> Option<Expression> {
        match field.value.text() {
            Some(text) if !text.trim().is_empty() => {
                self.resolve(field.value, Expression::parse(text), visible)
            }
            _ => self
                .expected(field, "an expression, in quotes if it starts with a bracket or brace"),
        }
    }

    fn resolve<T>(
        &mut self,
        node: &Node,
        parsed: Parsed<T>,
        visible: &mut VisibleNames,
    ) -> Option<T> {
        for Mention { named, range } in parsed.mentions {
            if self.report.is_full() {
                return None;
            }
            if let Err(message) = visible.check(&named) {
                self.report.error(self.place_within(node, range), message);
            }
        }
        for (range, message) in parsed.faults {
            if !self.report.is_full() {
                self.report.error(self.place_within(node, range), message);
            }
        }
        parsed.value
    }
}
