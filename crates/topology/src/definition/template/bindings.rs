//! What templates and expressions can see.

use std::collections::BTreeMap;
use std::sync::Arc;

use minijinja::value::{Object, Value};

use super::json::import;

/// The values behind `inputs`, `steps`, `rejection`, `item` and `index`.
///
/// Each is converted once, when it is added. Cloning, [`Bindings::for_item`] and evaluating
/// share them, so an item of a map costs the same however large the rest is.
#[derive(Clone, Debug)]
pub(crate) struct Bindings {
    inputs: Value,
    steps: Arc<BTreeMap<Value, Value>>,
    rejection: Value,
    item: Option<(usize, Value)>,
    course: Course,
}

/// How a workflow has gone up to a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Course {
    Success,
    Failure,
    Cancel,
}

impl Bindings {
    /// Creates bindings with these inputs and no steps.
    pub(crate) fn new<'a>(
        inputs: impl IntoIterator<Item = (&'a String, &'a serde_json::Value)>,
    ) -> Self {
        let inputs: BTreeMap<_, _> = inputs
            .into_iter()
            .map(|(name, value)| (Value::from(name.as_str()), import(value)))
            .collect();
        Self {
            inputs: Value::from_object(inputs),
            steps: Arc::default(),
            rejection: Value::from(()),
            item: None,
            course: Course::Success,
        }
    }

    /// Adds `steps.ID.status` and `steps.ID.output`.
    #[must_use]
    pub(crate) fn with_step(mut self, id: &str, status: &str, output: &serde_json::Value) -> Self {
        let step = BTreeMap::from([
            (Value::from("status"), Value::from(status)),
            (Value::from("output"), import(output)),
        ]);
        Arc::make_mut(&mut self.steps).insert(id.into(), Value::from_object(step));
        self
    }

    /// Sets `rejection`, which is null unless a gate rewound the step.
    #[must_use]
    pub(crate) fn with_rejection(mut self, reason: Option<&str>) -> Self {
        self.rejection = reason.map_or(Value::from(()), Value::from);
        self
    }

    /// Sets what `success()` and `failure()` give.
    #[must_use]
    pub(crate) fn on_course(self, course: Course) -> Self {
        Self { course, ..self }
    }

    /// Adds `item` and `index`, for one item of a map. `index` counts from 0.
    #[must_use]
    pub(crate) fn for_item(&self, index: usize, item: &serde_json::Value) -> Self {
        Self { item: Some((index, import(item))), ..self.clone() }
    }

    pub(super) fn to_value(&self) -> Value {
        Value::from_object(Root(self.clone()))
    }
}

#[derive(Debug)]
struct Root(Bindings);

impl Object for Root {
    fn get_value(self: &Arc<Self>, name: &Value) -> Option<Value> {
        let Bindings { inputs, steps, rejection, item, course } = &self.0;
        let giving = |answer: bool| Some(Value::from_function(move || answer));
        match name.as_str()? {
            "always" => giving(true),
            "failure" => giving(*course == Course::Failure),
            "success" => giving(*course == Course::Success),
            "inputs" => Some(inputs.clone()),
            "steps" => Some(Value::from_dyn_object(Arc::clone(steps))),
            "rejection" => Some(rejection.clone()),
            "index" => item.as_ref().map(|(index, _)| Value::from(*index)),
            "item" => item.as_ref().map(|(_, item)| item.clone()),
            _ => None,
        }
    }
}
