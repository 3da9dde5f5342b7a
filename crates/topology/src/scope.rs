//! The scope walk: a task and everything under it.

use dispatch_state::{Json, RunId, StateError, TaskId, Version, View};

/// A task and all its descendants, as one walk found them. Two walks are equal only if no descendant
/// was added or written in between.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope {
    descendants: Vec<(TaskId, Version)>,
    live_runs: Vec<RunId>,
    open_children: u64,
    is_about_to_advance: bool,
}

/// Walks a task's scope. Finished descendants count too: their last run may still be winding down.
///
/// # Errors
/// When any row in the scope cannot be read, since that row may be the one with a live run.
pub fn scope(view: &impl View, task: TaskId) -> Result<Scope, StateError> {
    let mut scope = Scope {
        descendants: Vec::new(),
        live_runs: Vec::new(),
        open_children: view.child_counts(task)?.open(),
        // One with no definition is driven by someone else, who may never take its news.
        is_about_to_advance: view.has_news(task)? && view.payload(task)? != Json::default(),
    };
    let mut pending = view.children(task)?;
    while let Some(descendant) = pending.pop() {
        let descendant = view.task(descendant)?;
        scope.descendants.push((descendant.id, descendant.version));
        scope.live_runs.extend(descendant.live_run);
        pending.extend(view.children(descendant.id)?);
    }
    Ok(scope)
}

impl Scope {
    /// How many tasks it holds, the top one included.
    pub fn size(&self) -> u64 {
        self.descendants.len() as u64 + 1
    }

    /// The descendants' runs that are not confirmed dead.
    pub fn live_descendant_runs(&self) -> &[RunId] {
        &self.live_runs
    }

    /// Whether any descendant has not ended. An open task's ancestors are all open, so the
    /// children speak for the rest.
    pub fn has_open_descendant(&self) -> bool {
        self.open_children > 0
    }

    /// Whether the top task is a workflow that has yet to see that a child came to rest.
    #[doc(hidden)]
    pub fn is_about_to_advance(&self) -> bool {
        self.is_about_to_advance
    }
}
