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
    is_rejoinable: bool,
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
        is_rejoinable: true,
    };
    let mut pending: Vec<_> = view.children(task)?.into_iter().map(|it| (it, false)).collect();
    let mut open_children = 0;
    while let Some((descendant, is_below_a_spawned_child)) = pending.pop() {
        let descendant = view.task(descendant)?;
        let is_child = descendant.parent == Some(task);
        let is_recorded = is_below_a_spawned_child || (is_child && descendant.is_spawned);
        let is_open = !descendant.status.has_ended();
        open_children += u64::from(is_child && is_open);
        scope.is_rejoinable &= is_recorded || !(is_open || descendant.live_run.is_some());
        scope.descendants.push((descendant.id, descendant.version));
        scope.live_runs.extend(descendant.live_run);
        pending.extend(view.children(descendant.id)?.into_iter().map(|it| (it, is_recorded)));
    }
    // Any others belong to a batch that is still being written out.
    scope.is_rejoinable &= open_children == scope.open_children;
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

    /// Returns true if all that is open or live here belongs to children that the task's recorded
    /// steps name. Another run of the task would rejoin them, and start no second copy.
    #[doc(hidden)]
    pub fn is_rejoinable(&self) -> bool {
        self.is_rejoinable
    }

    /// Returns true if the task is a workflow that has not yet reacted to a child's change of status.
    #[doc(hidden)]
    pub fn is_about_to_advance(&self) -> bool {
        self.is_about_to_advance
    }
}
