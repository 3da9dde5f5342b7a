//! Looking down a workflow. Everything goes by tallies and indexes, so a map of any length costs
//! the same.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use dispatch_state::{
    Counts, Filter, Kind, Reason, Snapshot, StateError, Status, Task, TaskId, View,
};
use service::{gates_below, questions_below};
use topology::{Outline, Outlines};

use crate::api::{self, Summary, Tree, TreeRow};
use crate::caller::Caller;
use crate::context::Api;
use crate::error::Answer;
use crate::extract::Addressed;

/// Once a tree has this many rows, what lies deeper is only counted.
const MAX_ROWS: usize = 500;
/// A file with more steps is summarised like a map.
const MAX_STEPS: usize = 200;
/// How many children with one status a summary names.
const MAX_SAMPLED: usize = 5;
/// How many tasks of a stack are listed below a task, and likewise above it.
const MAX_STACKED: usize = 20;

pub(super) async fn tree(
    State(api): State<Api>,
    caller: Caller,
    Addressed(id): Addressed,
) -> Answer<Tree> {
    let (context, sees_all) = (Arc::clone(&api), api.service.must_reach(&caller, None).is_ok());
    api.read(move |view| {
        let mut walk =
            Walk { view, outlines: &context.outlines, rows: Vec::new(), rejections: Vec::new() };
        walk.visit(view.task(id)?, 0)?;
        let stack = if sees_all { stack(view, view.task(id)?)? } else { Vec::new() };
        let stack = stack.into_iter().map(|row| Summary::with_work(&context.service, view, row));
        Ok(Json(Tree {
            rows: walk.rows,
            gates: gates_below(view, id)?,
            questions: questions_below(view, id)?,
            rejections: walk.rejections,
            stack: stack.collect::<Result<_, _>>()?,
        }))
    })
    .await
}

/// Lists a task with all that it builds on and all that builds on it, unless it stands alone. Work is
/// always younger than the work below it.
fn stack(view: &Snapshot, task: Task) -> Result<Vec<Task>, StateError> {
    if task.workspace() != Some(task.id) {
        return Ok(Vec::new());
    }
    let (mut stack, mut pending) = (BTreeMap::new(), vec![task.clone()]);
    while let Some(next) = pending.pop().filter(|_| stack.len() < MAX_STACKED) {
        let id = next.id;
        if stack.insert(id, next).is_none() {
            pending.extend(view.below(id)?);
        }
    }
    let mut above = vec![task.id];
    for later in view.tasks(&Filter::new().beyond(task.id).limit(MAX_ROWS))? {
        if later.builds_on.iter().any(|lower| above.contains(lower)) && above.len() < MAX_STACKED {
            above.push(later.id);
            stack.insert(later.id, later);
        }
    }
    Ok(if stack.len() > 1 { stack.into_values().collect() } else { Vec::new() })
}

pub(super) fn name_of(task: &Task) -> String {
    task.step.as_ref().map_or_else(|| task.title.clone(), ToString::to_string)
}

struct Walk<'a> {
    view: &'a Snapshot,
    outlines: &'a Outlines,
    rows: Vec<TreeRow>,
    rejections: Vec<Summary>,
}

impl Walk<'_> {
    fn visit(&mut self, task: Task, depth: u32) -> Result<(), StateError> {
        let (id, has_room) = (task.id, self.rows.len() < MAX_ROWS);
        let outline = self.outlines.of(self.view, &task)?;
        let mut row = TreeRow {
            depth,
            name: name_of(&task),
            kind: Some(task.kind),
            agent: task.agent.clone(),
            ..TreeRow::default()
        };
        row.task = Some(Summary::read(self.view, task)?);
        match outline {
            Some(Outline::Steps(steps)) if has_room && steps.len() <= MAX_STEPS => {
                self.rows.push(row);
                return self.visit_steps(id, &steps, depth + 1);
            }
            Some(Outline::Map(items)) => row.items = Some(items),
            _ => {}
        }
        row.counts = present(self.view.child_counts(id)?);
        let statuses = [Status::Blocked, Status::Cancelled, Status::Review, Status::InProgress];
        let sampled: Vec<_> = statuses
            .into_iter()
            .filter(|status| has_room && row.counts.contains_key(status))
            .collect();
        self.rows.push(row);
        for status in sampled {
            for child in
                self.view.tasks(&Filter::new().parent(id).statuses(&[status]).limit(MAX_SAMPLED))?
            {
                if !matches!(child.reason, Some(Reason::Abandoned { .. })) {
                    self.visit(child, depth + 1)?;
                }
            }
        }
        Ok(())
    }

    fn visit_steps(
        &mut self,
        workflow: TaskId,
        steps: &[(String, Option<TaskId>)],
        depth: u32,
    ) -> Result<(), StateError> {
        for ((name, task), needs) in steps.iter().zip(self.outlines.needs(self.view, workflow)?) {
            let place = self.rows.len();
            match task {
                Some(task) => self.visit(self.view.task(*task)?, depth)?,
                None => self.rows.push(TreeRow { depth, name: name.clone(), ..TreeRow::default() }),
            }
            let needs = needs.iter().filter_map(|need| steps.get(*need));
            self.rows[place].needs = needs.map(|(name, _)| name.clone()).collect();
        }
        let replaced = Filter::new().parent(workflow).statuses(&[Status::Cancelled]).newest_first();
        for gate in self.view.tasks(&replaced.limit(MAX_STEPS))?.into_iter().rev() {
            let is_rejected = matches!(gate.reason, Some(Reason::Rejected { .. }));
            if gate.kind == Kind::Gate && is_rejected && !gate.is_question {
                self.rejections.push(Summary::read(self.view, gate)?);
            }
        }
        // Children that were added by hand are in no file.
        let newest =
            self.view.tasks(&Filter::new().parent(workflow).newest_first().limit(MAX_SAMPLED))?;
        let is_planned = |child: &Task| {
            child.step.as_ref().is_some_and(|step| steps.iter().any(|(name, _)| *name == step.name))
        };
        newest
            .into_iter()
            .rev()
            .filter(|child| !is_planned(child))
            .try_for_each(|child| self.visit(child, depth))
    }
}

/// The counts that are not zero.
pub(super) fn present(counts: Counts) -> api::Counts {
    Status::ALL
        .iter()
        .map(|status| (*status, counts.of(*status)))
        .filter(|(_, count)| *count > 0)
        .collect()
}
