//! A rejected gate sends its workflow back to an earlier step, and a rejected workflow that is retried
//! goes back to its start.
//!
//! The tasks of that step and of all that follow from it are *voided*: they stay as history, and the
//! steps get new tasks. This JSON is the workflow's memo, and part of the stored format.

use std::collections::{BTreeMap, BTreeSet};

use dispatch_state::{
    EventId, EventKind, Reason, StateError, Status, Step as Position, Task, TaskId, Txn, View,
};
use runtime::Briefing;
use serde::{Deserialize, Serialize};

use super::frame::{from_json, to_json};
use super::steps::{CHECK_STEP, Flow};
use crate::definition::Body;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Rewinds {
    /// How often each gate has sent the workflow back.
    used: BTreeMap<String, u32>,
    /// Each rewound step's last void task, and every reviewer's reason so far.
    void: BTreeMap<String, (TaskId, String)>,
    /// The last rejection of the workflow itself that has sent it back to its start.
    rejection: Option<EventId>,
    /// The tear-down steps whose tasks were made after a failure, which they pass on.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) after_failure: BTreeSet<String>,
    /// Whether the workflow's timeout has passed since it last started.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) has_timed_out: bool,
    /// Whether a step had failed when the present cancel began. A retry of the tear-down clears that
    /// step's own status.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) had_failed: bool,
    /// Whether the timeout has stopped a nested workflow's tear-down during the present cancel.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) has_cut_a_tear_down: bool,
}

/// Lists the tasks that a step's task has replaced through rewinds, oldest first. Within a nested
/// file or a map, those are the children of what its parent has replaced.
///
/// # Errors
/// When the ledger fails.
pub fn replaced_tasks(view: &impl View, task: &Task) -> Result<Vec<Task>, StateError> {
    let Some((parent, step)) = task.parent.zip(task.step.as_ref()) else { return Ok(Vec::new()) };
    let parents = replaced_tasks(view, &view.task(parent)?)?;
    let mut replaced = Vec::new();
    for parent in parents.iter().map(|earlier| earlier.id).chain([parent]) {
        for earlier in view.tasks_of_step(parent, step)?.into_iter().filter(|id| *id < task.id) {
            // An item's title holds the item, which may be another one this time.
            replaced.extend(Some(view.task(earlier)?).filter(|it| it.title == task.title));
        }
    }
    Ok(replaced)
}

impl Rewinds {
    pub(super) fn read(view: &impl View, workflow: TaskId) -> Result<Self, StateError> {
        view.memo(workflow)?
            .map_or_else(|| Ok(Self::default()), |memo| from_json("this workflow's rewinds", &memo))
    }

    pub(super) fn write(&self, txn: &mut Txn<'_>, workflow: TaskId) -> Result<(), StateError> {
        txn.set_memo(workflow, &to_json(self)?)
    }

    pub(super) fn has_voided(&self, step: &str) -> bool {
        self.void.contains_key(step)
    }

    pub(super) fn is_void(&self, step: &str, task: TaskId) -> bool {
        self.void.get(step).is_some_and(|(void, _)| task <= *void)
    }

    /// Every reason for which the step has been sent back, after those of the workflow `around` it.
    pub(super) fn reasons_for(&self, step: &str, around: Option<&str>) -> Option<String> {
        let own = self.void.get(step).map(|(_, reasons)| reasons.as_str());
        Some(Briefing::join_reasons(around.into_iter().chain(own))).filter(|all| !all.is_empty())
    }

    /// Whether a run under the step's void task still lives. Its successor must wait, or there
    /// would be two copies of the step at once. That run's death is news to the workflow.
    pub(super) fn is_dying(&self, view: &impl View, step: &str) -> Result<bool, StateError> {
        let Some((void, _)) = self.void.get(step) else { return Ok(false) };
        if has_dying_run(view, *void)? {
            return Ok(true);
        }
        // It may be tearing down, or an operator may have reopened it.
        Ok(!view.task(*void)?.status.has_ended())
    }
}

impl Flow<'_> {
    /// Rewinds, if the failed step with this index is a rejected gate that still may. True if it did.
    pub(super) fn rewind(
        &mut self,
        txn: &mut Txn<'_>,
        index: usize,
        failed: &Task,
    ) -> Result<bool, StateError> {
        let definition = self.definition;
        let gate = &definition.steps[index];
        let (
            Body::Gate { on_reject: Some(rewind), .. },
            Status::Blocked,
            Some(rejected @ Reason::Rejected { .. }),
        ) = (&gate.body, failed.status, &failed.reason)
        else {
            return Ok(false);
        };
        let used = self.rewinds.used.entry(gate.id.clone()).or_default();
        if *used >= rewind.max {
            return Ok(false);
        }
        *used += 1;
        for (index, step) in definition.steps.iter().enumerate() {
            if index == rewind.goto || definition.is_upstream(rewind.goto, index) {
                self.void_step(txn, &step.id, rejected)?;
            }
        }
        self.rewinds.write(txn, self.task.id).map(|()| true)
    }

    /// Voids every step, once for each rejection of the workflow itself.
    pub(super) fn start_over_if_rejected(&mut self, txn: &mut Txn<'_>) -> Result<(), StateError> {
        let (workflow, definition) = (self.task, self.definition);
        let Some(rejected @ Reason::Rejected { .. }) = &workflow.feedback else { return Ok(()) };
        let since = txn.events(
            Some(workflow.id),
            self.rewinds.rejection.unwrap_or(EventId::new(0)),
            usize::MAX,
        )?;
        let is_rejection =
            |kind: &EventKind| matches!(kind, EventKind::TaskBlocked(Reason::Rejected { .. }));
        let Some(latest) = since.iter().rfind(|event| is_rejection(&event.kind)) else {
            return Ok(());
        };
        (self.rewinds.rejection, self.rewinds.used) = (Some(latest.id), BTreeMap::new());
        for step in definition.steps.iter().map(|step| &*step.id).chain([CHECK_STEP]) {
            self.void_step(txn, step, rejected)?;
        }
        self.rewinds.write(txn, workflow.id)
    }

    /// Returns the task that stands for a step, or else its void task if that is blocked, as after a
    /// failed tear-down. The step cannot go on until a person has seen to it.
    pub(super) fn current_or_stuck(
        &self,
        view: &impl View,
        index: usize,
    ) -> Result<Option<Task>, StateError> {
        match (self.current(view, index)?, self.rewinds.void.get(&self.definition.steps[index].id))
        {
            (None, Some((void, _))) => {
                Ok(Some(view.task(*void)?).filter(|it| it.status == Status::Blocked))
            }
            (current, _) => Ok(current),
        }
    }

    /// Lets a step have a new task. Its present one is cancelled with this reason, if it is open.
    pub(super) fn void_step(
        &mut self,
        txn: &mut Txn<'_>,
        step: &str,
        reason: &Reason,
    ) -> Result<(), StateError> {
        let Some(task) = txn.step(self.task.id, &Position::new(step))? else { return Ok(()) };
        let (void, reasons) = self.rewinds.void.entry(step.into()).or_insert((task, String::new()));
        *void = task;
        if let Reason::Rejected { comment } = reason {
            *reasons = Briefing::join_reasons([reasons.as_str(), comment]);
        }
        self.rewinds.after_failure.remove(step);
        let task = txn.task(task)?;
        if !task.status.has_ended() {
            self.workflows.call_off(txn, &task, reason.clone())?;
        }
        Ok(())
    }
}

/// True if a run of this task or a descendant has ended and is not yet dead.
pub(super) fn has_dying_run(view: &impl View, top: TaskId) -> Result<bool, StateError> {
    for run in view.fenced_runs()? {
        let task = view.run(run)?.task;
        if task == top || view.descends_from(task, top)? {
            return Ok(true);
        }
    }
    Ok(false)
}
