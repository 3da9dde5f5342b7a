//! Cancelling or retrying more children than one section should, a chunk at a time.
//!
//! The parent changes at once, and a row says what is left to do below it. Until that is done, no
//! child of a cancelled task can start, and nor can a workflow that is being retried.

use serde::{Deserialize, Serialize};

use super::reopen::Wanted;
use crate::rows::Sealed;
use crate::schema::Table;
use crate::store::key::{Key, KeyRange};
use crate::{EventKind, Filter, Reason, Refusal, StateError, Status, Task, TaskId, Txn, View};

/// How many children one section changes.
pub(super) const CHUNK: usize = 512;

/// What is left to do to a task's children.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Cascade {
    Abandon,
    /// Retry those after this one.
    Reopen(TaskId, Wanted),
}

/// Why a task must wait for a cascade, if it must.
pub(super) fn obstacle(
    view: &(impl View + ?Sized),
    task: &Task,
) -> Result<Option<Refusal>, StateError> {
    if !view.has_cascades()? {
        return Ok(None);
    }
    let parent = task.parent.map(|parent| view.task(parent)).transpose()?;
    let ended = parent.filter(|parent| parent.status.has_ended()).map(|parent| parent.id);
    let own = view.rows().has(Table::Cascades, &Key::of(task.id.get()))?.then_some(task.id);
    Ok(ended.or(own).map(Refusal::Cascading))
}

impl Txn<'_> {
    /// Cancels the open children of a task that has ended. Those in progress never wait for a later chunk.
    pub(super) fn abandon_children(&mut self, parent: TaskId) -> Result<(), StateError> {
        if self.child_counts(parent)?.open() == 0 {
            return Ok(());
        }
        let children = |statuses| Filter::new().parent(parent).statuses(statuses);
        let mut chunk = self.task_ids(&children(Status::OPEN).limit(CHUNK))?;
        let key = Key::of(parent.get());
        if chunk.len() == CHUNK {
            self.put(Table::Cascades, key, &Cascade::Abandon)?;
            chunk.extend(self.task_ids(&children(&[Status::InProgress]).beyond(chunk[CHUNK - 1]))?);
        } else {
            self.remove(Table::Cascades, key)?;
        }
        for child in chunk {
            let event = EventKind::TaskCancelled(Reason::Abandoned { by: parent });
            self.transition(self.draft(child)?, event)?;
        }
        Ok(())
    }

    /// Does the next chunk of one cascade. False if there is none.
    pub(crate) fn continue_cascades(&mut self) -> Result<bool, StateError> {
        let Some(key) = self.rows().first_key(Table::Cascades, KeyRange::all())? else {
            return Ok(false);
        };
        let cascade = self.rows().get(Table::Cascades, &key)?;
        self.remove(Table::Cascades, key.clone())?;
        let step = |txn: &mut Self| match (cascade, txn.task(TaskId::new(key.last_number()))?) {
            (Some(Cascade::Abandon), task) if task.status.has_ended() => {
                txn.abandon_children(task.id)
            }
            (Some(Cascade::Reopen(after, wanted)), task) if !task.status.has_ended() => {
                txn.continue_retry(task.id, after, wanted)
            }
            _ => Ok(()),
        };
        match self.attempt(step) {
            // Drop a cascade that cannot be done. Otherwise every call would fail on it, and hold
            // up the others.
            Err(StateError::Damaged(_) | StateError::Refused(_)) => Ok(true),
            done => done.map(|()| true),
        }
    }
}
