//! Giving a parent that runs again the children that it has already added.
//!
//! A child is found by its key, or else by its content: the nth submission of some content in one
//! run is the nth of an earlier run. Once the parent has succeeded or failed its check, its next
//! run is meant to do the work anew, so no older child is found by content.

use serde::{Deserialize, Serialize};

use crate::rows::Sealed;
use crate::schema::{Table, decode};
use crate::store::key::{Key, KeyRange};
use crate::{
    EventKind, FailureKind, Filter, Kind, NewTask, Run, RunEnd, RunId, StateError, Status,
    Submitted, TaskId, Txn, View,
};

/// One submission that a parent's run made without a key.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Call {
    count: u64,
    added_by: RunId,
    /// The latest run that asked for it, and that request's id, in case it is sent again.
    asked_by: RunId,
    request: Option<String>,
}

impl Txn<'_> {
    /// Finds the tasks that a submission stands for, if they were added before.
    pub(crate) fn find_again(&mut self, new: &NewTask) -> Result<Option<Submitted>, StateError> {
        let known = self.submitted_before(new)?;
        let Some(((run, content), parent)) = new.call.zip(new.parent) else { return Ok(known) };
        let run = self.run(run)?;
        if run.previous.is_none() || run.end.is_some() {
            return Ok(known);
        }
        match (known, &new.key) {
            (None, None) => self.find_by_content(new, &run, content),
            (Some(keyed), Some(_)) => {
                let child = self.task(keyed.id)?;
                // Retry only a child that last changed before this run began. The run handles later
                // failures itself.
                let is_old = child.changed.watched <= run.claimed.watched;
                match child.parent == Some(parent) && is_old {
                    true => self.reuse(new, parent, keyed.id, keyed.count).map(Some),
                    false => Ok(known),
                }
            }
            _ => Ok(known),
        }
    }

    pub(crate) fn note_call(&mut self, new: &NewTask, added: Submitted) -> Result<(), StateError> {
        let (Some((run, content)), Some(parent), None) = (new.call, new.parent, &new.key) else {
            return Ok(());
        };
        let call = Call { count: added.count, added_by: run, asked_by: run, request: None };
        self.put(Table::Calls, call_key(parent, content).number(added.id.get()), &call)
    }

    fn find_by_content(
        &mut self,
        new: &NewTask,
        run: &Run,
        content: u128,
    ) -> Result<Option<Submitted>, StateError> {
        let fresh_start = self.last_verdict(run)?.max(self.task(run.task)?.fresh_after);
        let mut found = None;
        for (key, bytes) in
            self.rows().scan(Table::Calls, &KeyRange::under(call_key(run.task, content)))?
        {
            let (call, id): (Call, _) =
                (decode(Table::Calls, &bytes)?, TaskId::new(key.last_number()));
            if call.asked_by == run.id {
                if call.request.is_some() && call.request == new.request {
                    return Ok(Some(Submitted {
                        id,
                        count: call.count,
                        created: false,
                        reused: true,
                    }));
                }
            } else if Some(call.added_by) > fresh_start && !self.has_consumed_input(id)? {
                found = Some((key, id, call));
                break;
            }
        }
        let Some((key, id, call)) = found else { return Ok(None) };
        let call = Call { asked_by: run.id, request: new.request.clone(), ..call };
        self.put(Table::Calls, key, &call)?;
        self.reuse(new, run.task, id, call.count).map(Some)
    }

    /// Leaves tasks that are finished or live as they are, and retries those that failed.
    fn reuse(
        &mut self,
        new: &NewTask,
        parent: TaskId,
        id: TaskId,
        count: u64,
    ) -> Result<Submitted, StateError> {
        self.record(Some(id), EventKind::TaskReused)?;
        let failed = Filter::new().parent(parent).statuses(&[Status::Blocked, Status::Cancelled]);
        let from_the_first = failed.beyond(TaskId::new(id.get() - 1)).limit(count as usize);
        for task in self.task_ids(&from_the_first)? {
            if task.get() < id.get() + count {
                self.retry(task)?;
            }
        }
        // Store the new payload: the work is the same, but its next run must attach to the client
        // that asks now.
        if let Some(payload) = new.payload.as_ref().filter(|_| new.kind == Kind::Command)
            && self.task(id)?.status == Status::Todo
        {
            self.replace_payload(id, payload)?;
        }
        Ok(Submitted { id, count, created: false, reused: true })
    }

    /// The latest earlier run of this task that succeeded or failed its check.
    fn last_verdict(&self, run: &Run) -> Result<Option<RunId>, StateError> {
        let mut earlier = run.previous;
        while let Some(run) = earlier.map(|run| self.run(run)).transpose()? {
            let has_failed_check =
                run.failure.is_some_and(|it| it.kind == FailureKind::CheckFailed);
            if has_failed_check || run.end == Some(RunEnd::Succeeded) {
                break;
            }
            earlier = run.previous;
        }
        Ok(earlier)
    }

    /// True if a run of the task read piped input. Such a task is not reused, since that input is
    /// not in its digest and may differ this time.
    fn has_consumed_input(&self, task: TaskId) -> Result<bool, StateError> {
        Ok(self.runs(&self.task(task)?)?.iter().any(|run| run.consumed_input))
    }
}

fn call_key(parent: TaskId, content: u128) -> Key {
    Key::of(parent.get()).number((content >> 64) as u64).number(content as u64)
}
