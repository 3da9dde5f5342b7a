//! A rejected gate sends its workflow back to an earlier step, and a rejected workflow that is retried
//! goes back to its start.
//!
//! The tasks of that step and of all that follow from it are *voided*: they stay as history, and the
//! steps get new tasks. This JSON is the workflow's memo, and part of the stored format.

use std::collections::BTreeMap;

use dispatch_state::{
    EventId, EventKind, Reason, StateError, Status, Step as Position, Task, TaskId, Txn, View,
};
use serde::{Deserialize, Serialize};

use super::frame::{from_json, to_json};
use crate::definition::{Body, Workflow};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Rewinds {
    /// How often each gate has sent the workflow back.
    used: BTreeMap<String, u32>,
    /// Each rewound step's last void task, and the reviewer's reason.
    void: BTreeMap<String, (TaskId, String)>,
    /// The last rejection of the workflow itself that has sent it back to its start.
    rejection: Option<EventId>,
}

impl Rewinds {
    pub(super) fn read(view: &impl View, workflow: TaskId) -> Result<Self, StateError> {
        view.memo(workflow)?
            .map_or_else(|| Ok(Self::default()), |memo| from_json("this workflow's rewinds", &memo))
    }

    /// Rewinds, if the failed step with this index is a rejected gate that still may. True if it did.
    pub(super) fn rewind(
        &mut self,
        txn: &mut Txn<'_>,
        workflow: TaskId,
        definition: &Workflow,
        index: usize,
        failed: &Task,
    ) -> Result<bool, StateError> {
        let gate = &definition.steps[index];
        let (
            Body::Gate { on_reject: Some(rewind), .. },
            Status::Blocked,
            Some(rejected @ Reason::Rejected { .. }),
        ) = (&gate.body, failed.status, &failed.reason)
        else {
            return Ok(false);
        };
        let used = self.used.entry(gate.id.clone()).or_default();
        if *used >= rewind.max {
            return Ok(false);
        }
        *used += 1;
        for (index, step) in definition.steps.iter().enumerate() {
            if index == rewind.goto || definition.is_upstream(rewind.goto, index) {
                self.void_step(txn, workflow, &step.id, rejected)?;
            }
        }
        txn.set_memo(workflow, &to_json(self)?).map(|()| true)
    }

    /// Voids all these steps, once for each rejection of the workflow itself.
    pub(super) fn start_over_if_rejected<'a>(
        &mut self,
        txn: &mut Txn<'_>,
        workflow: &Task,
        steps: impl Iterator<Item = &'a str>,
    ) -> Result<(), StateError> {
        let Some(rejected @ Reason::Rejected { .. }) = &workflow.feedback else { return Ok(()) };
        let since =
            txn.events(Some(workflow.id), self.rejection.unwrap_or(EventId::new(0)), usize::MAX)?;
        let is_rejection =
            |kind: &EventKind| matches!(kind, EventKind::TaskBlocked(Reason::Rejected { .. }));
        let Some(latest) = since.iter().rfind(|event| is_rejection(&event.kind)) else {
            return Ok(());
        };
        (self.rejection, self.used) = (Some(latest.id), BTreeMap::new());
        for step in steps {
            self.void_step(txn, workflow.id, step, rejected)?;
        }
        txn.set_memo(workflow.id, &to_json(self)?)
    }

    pub(super) fn has_voided(&self, step: &str) -> bool {
        self.void.contains_key(step)
    }

    pub(super) fn is_void(&self, step: &str, task: TaskId) -> bool {
        self.void.get(step).is_some_and(|(void, _)| task <= *void)
    }

    pub(super) fn reason_for(&self, step: &str) -> Option<String> {
        self.void.get(step).map(|(_, reason)| reason.clone())
    }

    /// Whether a run under the step's void task still lives. Its successor must wait, or there
    /// would be two copies of the step at once. That run's death is news to the workflow.
    pub(super) fn is_dying(&self, view: &impl View, step: &str) -> Result<bool, StateError> {
        let Some((void, _)) = self.void.get(step) else { return Ok(false) };
        for run in view.fenced_runs()? {
            let task = view.run(run)?.task;
            if task == *void || view.descends_from(task, *void)? {
                return Ok(true);
            }
        }
        // An operator may have reopened it.
        Ok(!view.task(*void)?.status.has_ended())
    }

    fn void_step(
        &mut self,
        txn: &mut Txn<'_>,
        workflow: TaskId,
        step: &str,
        rejected: &Reason,
    ) -> Result<(), StateError> {
        let (Some(task), Reason::Rejected { comment }) =
            (txn.step(workflow, &Position::new(step))?, rejected)
        else {
            return Ok(());
        };
        self.void.insert(step.into(), (task, comment.clone()));
        if !txn.task(task)?.status.has_ended() {
            txn.call_off(task, rejected.clone())?;
        }
        Ok(())
    }
}
