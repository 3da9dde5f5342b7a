//! Lists a task's descendants and their live runs, for recovery.

use dispatch_state::{Json, RunId, StateError, TaskId, Version, View};

/// A snapshot of a task's descendants, taken by [`scope`]. Two snapshots are equal only if no
/// descendant was added or changed in between.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope {
    descendants: Vec<(TaskId, Version)>,
    live_runs: Vec<RunId>,
    open_children: u64,
    is_about_to_advance: bool,
}

/// Reads all of a task's descendants. Finished ones are included, since their last run may still be stopping.
///
/// # Errors
/// When any row in the scope cannot be read, since that row may be the one with a live run.
pub fn scope(view: &impl View, task: TaskId) -> Result<Scope, StateError> {
    let mut scope = Scope {
        descendants: Vec::new(),
        live_runs: Vec::new(),
        open_children: view.child_counts(task)?.open(),
        // A workflow with no definition is driven by an embedder, who may never advance it.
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
    /// Returns the number of descendants, plus one for the task itself.
    pub fn size(&self) -> u64 {
        self.descendants.len() as u64 + 1
    }

    /// Returns the descendants' runs that are not confirmed dead.
    pub fn live_descendant_runs(&self) -> &[RunId] {
        &self.live_runs
    }

    /// Returns true if any descendant has not ended. Only the children need counting, since every
    /// ancestor of an open task is open.
    pub fn has_open_descendant(&self) -> bool {
        self.open_children > 0
    }

    /// Returns true if the task is a workflow that has not yet reacted to a child's change of status.
    #[doc(hidden)]
    pub fn is_about_to_advance(&self) -> bool {
        self.is_about_to_advance
    }
}
