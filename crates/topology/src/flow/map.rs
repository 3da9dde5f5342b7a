//! Advancing a map: a window of open items moves along its list, and the results are joined in order.
//!
//! Everything here goes by tallies and indexes, so an item costs the same in a list of any length.

use dispatch_state::{Filter, Json, StateError, Status, Step as Position, Task, Txn, View};
use serde_json::Value;

use super::frame::{Context, MapFrame, Setting, abort, from_json, to_json};
use super::spawn::Spawner;
use super::steps::output_of;
use super::{Workflows, active_children, failure_of, write_off};
use crate::definition::{Bindings, Body, Expression, OnFailure};

/// The most items in one map.
const MAX_ITEMS: usize = 100_000;
/// With no `max_parallel`, at least this many items are open, and two for each slot.
const NARROWEST_WINDOW: u64 = 8;
/// A larger `max_parallel` opens only this many, unless there are slots for more.
const WIDEST_WINDOW: u64 = 1024;

/// A map's list, and what its items' templates see.
pub(super) struct Items {
    pub(super) list: Vec<Value>,
    pub(super) bindings: Bindings,
    pub(super) setting: Setting,
}

pub(super) fn advance(
    workflows: &Workflows,
    txn: &mut Txn<'_>,
    task: &Task,
    frame: &MapFrame,
    slots: u64,
) -> Result<(), StateError> {
    let compiled = workflows.library.compiled(txn, frame.place)?;
    let step = frame.place.within(&compiled)?.steps.get(frame.step);
    let Some((step, Body::Map { max_parallel, action, .. })) = step.map(|step| (step, &step.body))
    else {
        return Err(abort("the stored workflow lacks this map"));
    };
    let items = workflows.library.items(txn, *frame)?;

    match step.on_failure {
        OnFailure::Block => {}
        OnFailure::Continue => failed_items(txn, task, Status::Blocked, usize::MAX)?
            .iter()
            .try_for_each(|item| write_off(txn, item))?,
        OnFailure::Cancel => {
            if let Some(failed) = first_failed(txn, task)? {
                write_off(txn, &failed)?;
                return workflows.call_off(txn, task, failure_of(&failed));
            }
        }
    }

    let fills_the_slots = slots.saturating_mul(2).max(NARROWEST_WINDOW);
    let window = max_parallel
        .map_or(fills_the_slots, |most| u64::from(most).min(fills_the_slots.max(WIDEST_WINDOW)));
    let room = window.saturating_sub(active_children(txn, task.id)?) as usize;
    let next: u32 =
        txn.memo(task.id)?.map_or(Ok(0), |memo| from_json("this map's place", &memo))?;
    let spawner =
        Spawner { workflows, compiled: &compiled, place: frame.place, parent: task, step };
    let mut spawned = 0;
    for index in (next..items.list.len() as u32).take(room) {
        spawner.spawn_item(txn, action, &items, index)?;
        spawned += 1;
    }
    if spawned > 0 {
        return txn.set_memo(task.id, &to_json(&(next + spawned))?);
    }
    if active_children(txn, task.id)? > 0 {
        return Ok(());
    }

    workflows.library.maps.remove(frame);
    match first_failed(txn, task)?.filter(|_| step.on_failure == OnFailure::Block) {
        Some(failed) => txn.block(task.id, failure_of(&failed)).map(drop),
        None if txn.child_counts(task.id)?.open() > 0 => Ok(()),
        None => txn.finish(task.id, Some(results(txn, task, &step.id, next)?)),
    }
}

impl Items {
    pub(super) fn new(expression: &Expression, context: Context) -> Result<Self, StateError> {
        let bindings = context.bindings();
        let list = match expression.evaluate(&bindings).map_err(abort)? {
            Value::Array(list) if list.len() <= MAX_ITEMS => list,
            Value::Array(list) => {
                return Err(abort(format!(
                    "the map has {} items; the limit is {MAX_ITEMS}",
                    list.len()
                )));
            }
            other => {
                return Err(abort(format!(
                    "`map` needs a list, but `{}` is {}",
                    expression.source(),
                    type_of(&other)
                )));
            }
        };
        Ok(Self { list, bindings, setting: context.setting })
    }
}

fn first_failed(view: &impl View, map: &Task) -> Result<Option<Task>, StateError> {
    match failed_items(view, map, Status::Blocked, 1)?.pop() {
        Some(blocked) => Ok(Some(blocked)),
        None => Ok(failed_items(view, map, Status::Cancelled, 1)?.pop()),
    }
}

/// Lists a map's items that have this status. A child that someone else has added to the map is
/// left out.
fn failed_items(
    view: &impl View,
    map: &Task,
    status: Status,
    limit: usize,
) -> Result<Vec<Task>, StateError> {
    let children = view
        .task_ids(&Filter::new().parent(map.id).statuses(&[status]))?
        .into_iter()
        .map(|child| view.task(child));
    children.filter(|child| !matches!(child, Ok(Task { step: None, .. }))).take(limit).collect()
}

/// The items' outputs, in the list's order: `null` for one that failed or gave none.
fn results(view: &impl View, map: &Task, step: &str, count: u32) -> Result<Json, StateError> {
    let mut list = String::from("[");
    for index in 0..count {
        let item = view
            .step(map.id, &Position::item(step, index))?
            .map(|item| view.task(item))
            .transpose()?;
        let output = item.map_or(Ok(None), |item| output_of(view, &item))?.unwrap_or_default();
        list.extend([if index == 0 { "" } else { "," }, output.as_str()]);
        if list.len() > dispatch_state::MAX_JOINED_BYTES {
            break;
        }
    }
    Ok(Json::from_text(list + "]"))
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null; did that step write its list to $DOGWATCH_OUTPUT?",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => {
            "text; give an agent's step an `output_schema` to have its answer parsed"
        }
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}
