//! Looking down a workflow. Everything goes by tallies and indexes, so a map of any length costs
//! the same.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use dispatch_state::{Counts, Filter, Reason, Snapshot, StateError, Status, Task, TaskId, View};
use service::gates_below;
use topology::{Outline, Outlines};

use crate::api::{self, Summary, Tree, TreeRow};
use crate::context::Api;
use crate::error::Answer;
use crate::extract::Addressed;

/// Once a tree has this many rows, what lies deeper is only counted.
const MAX_ROWS: usize = 500;
/// A file with more steps is summarised like a map.
const MAX_STEPS: usize = 200;
/// How many children with one status a summary names.
const MAX_SAMPLED: usize = 5;

pub(super) async fn tree(State(api): State<Api>, Addressed(id): Addressed) -> Answer<Tree> {
    let context = Arc::clone(&api);
    api.read(move |view| {
        let mut walk = Walk { view, outlines: &context.outlines, rows: Vec::new() };
        walk.visit(view.task(id)?, 0)?;
        Ok(Json(Tree { rows: walk.rows, gates: gates_below(view, id)? }))
    })
    .await
}

pub(super) fn name_of(task: &Task) -> String {
    task.step.as_ref().map_or_else(|| task.title.clone(), ToString::to_string)
}

struct Walk<'a> {
    view: &'a Snapshot,
    outlines: &'a Outlines,
    rows: Vec<TreeRow>,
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
        for (name, task) in steps {
            match task {
                Some(task) => self.visit(self.view.task(*task)?, depth)?,
                None => self.rows.push(TreeRow { depth, name: name.clone(), ..TreeRow::default() }),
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
