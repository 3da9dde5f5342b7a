//! The pre-filter: which tasks are worth a section.

use dispatch_state::{
    Decider, Filter, Finding, Kind, RunId, StateError, Status, TaskId, Version, View, Watched,
};
use topology::Scope;

use crate::verdict::{finding, verdict};
use crate::{Policy, Verdict};

/// What a [`scan`] found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Scan {
    /// The tasks that looked stuck or stranded, oldest first.
    pub candidates: Vec<Candidate>,
    /// The tasks that could not be judged, and are left alone.
    pub unreadable: Vec<(TaskId, StateError)>,
}

/// A task that a scan would act on, with what the scan saw. It proves nothing by itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub(crate) task: TaskId,
    pub(crate) version: Version,
    pub(crate) scope: Scope,
    /// The run that looked stale, and the time of its last news.
    pub(crate) stale_run: Option<(RunId, Watched)>,
    pub(crate) by: Decider,
}

/// Nominates the tasks in progress that look stuck or stranded. Writes nothing.
///
/// # Errors
/// When the tasks in progress cannot be listed. One unreadable task stops no other.
pub fn scan(view: &impl View, policy: &Policy, by: Decider) -> Result<Scan, StateError> {
    let mut scan = Scan::default();
    for task in view.task_ids(&Filter::new().statuses(&[Status::InProgress]))? {
        match nominate(view, task, policy, by) {
            Ok(candidate) => scan.candidates.extend(candidate),
            Err(error) => scan.unreadable.push((task, error)),
        }
    }
    Ok(scan)
}

impl Candidate {
    /// The task.
    pub fn task(&self) -> TaskId {
        self.task
    }
}

pub(crate) fn nominate(
    view: &impl View,
    task: TaskId,
    policy: &Policy,
    by: Decider,
) -> Result<Option<Candidate>, StateError> {
    let task = view.task(task)?;
    let Some(found) = finding(view, &task, policy, by)? else { return Ok(None) };
    let stale_run = stale_run(&found).map(|run| (run, view.last_news(run)));
    let is_worth_a_verdict = match found {
        _ if stale_run.is_some() => true,
        Finding::Deadlock { .. } | Finding::CrossedLocks { .. } => view.alert(&task)?.is_none(),
        _ if task.kind == Kind::Handler && !task.succeeded => true,
        // Spares every healthy workflow a walk of its whole scope on every tick.
        _ => view.child_counts(task.id)?.open() == 0,
    };
    if !is_worth_a_verdict {
        return Ok(None);
    }
    let scope = topology::scope(view, task.id)?;
    Ok(match verdict(view, &task, &scope, policy, by)? {
        Verdict::Leave(_) => None,
        _ => Some(Candidate { task: task.id, version: task.version, scope, stale_run, by }),
    })
}

/// Returns the run that a finding accuses of making no progress.
pub(crate) fn stale_run(finding: &Finding) -> Option<RunId> {
    match finding {
        Finding::Stale { run, .. }
        | Finding::Repeating { run, .. }
        | Finding::Looping { run, .. } => Some(*run),
        _ => None,
    }
}
