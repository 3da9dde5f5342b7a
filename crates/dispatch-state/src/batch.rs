//! Submitting many tasks, all or none, without one long section.
//!
//! A large batch is *staged* in chunks that no reader sees, *published* in one small write that
//! reserves its ids and counts its tasks as open, and then *unfolded* into rows a chunk at a time.
//! After a crash, a batch that was only staged is dropped and a published one unfolds to its end.

use serde::{Deserialize, Serialize};

use crate::model::new_task::{check_payload, shortened};
use crate::store::Table;
use crate::store::key::{Key, Span};
use crate::store::rows::Sealed;
use crate::{
    DispatchState, Json, NewTask, Reason, Refusal, StartId, StateError, Submitted, Task, TaskId,
    Txn, View,
};

/// The most tasks in one batch.
pub const MAX_BATCH_TASKS: usize = 1_000_000;

const CHUNK_TASKS: usize = 1024;

/// What sets one task of a batch apart from the others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchItem {
    title: String,
    payload: Json,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Batch {
    /// Being staged by this start, or by nobody any more.
    Staging(Option<StartId>),
    /// `next` is the row of the next task to insert.
    Published { next: Box<Task>, remaining: u64 },
}

impl BatchItem {
    /// A task with this title and payload.
    pub fn new(title: impl Into<String>, payload: Json) -> Self {
        Self { title: shortened(title.into()), payload }
    }
}

impl DispatchState {
    /// Adds one task for each item, all or none, with everything else taken from `like`. Its key
    /// stands for the whole batch. Other sections run in between, so the first tasks may start
    /// before this returns.
    ///
    /// # Errors
    /// As for [`Txn::submit`], or a [`Refusal`] for no items or more than [`MAX_BATCH_TASKS`].
    pub async fn submit_batch(
        &self,
        like: NewTask,
        items: Vec<BatchItem>,
    ) -> Result<Submitted, StateError> {
        Refusal::check_limit("tasks in a batch", items.len(), MAX_BATCH_TASKS)?;
        items.iter().try_for_each(|item| check_payload(&item.payload))?;
        let submitted = match items.len() {
            0 => return Err(Refusal::EmptyBatch.into()),
            1..=CHUNK_TASKS => self.with_lock(move |txn| txn.submit_chunk(&like, items)).await?,
            _ => self.stage_and_publish(like, items).await?,
        };
        // From here on the batch will run whole, so a failure must not read as a refusal.
        let last = TaskId::new(submitted.id.get() + submitted.count - 1);
        let unfolded = || self.snapshot().is_ok_and(|view| view.task(last).is_ok());
        while !unfolded() && self.with_lock(|txn| txn.advance_batches()).await == Ok(true) {}
        Ok(submitted)
    }

    async fn stage_and_publish(
        &self,
        like: NewTask,
        items: Vec<BatchItem>,
    ) -> Result<Submitted, StateError> {
        let batch = self.with_lock(|txn| txn.begin_batch()).await?;
        let count = items.len() as u64;
        let published = async {
            let mut items = items.into_iter();
            for chunk in 0..count.div_ceil(CHUNK_TASKS as u64) {
                let items: Vec<_> = items.by_ref().take(CHUNK_TASKS).collect();
                self.with_lock(move |txn| {
                    txn.put(Table::Staged, Key::of(batch).number(chunk), &items)
                })
                .await?;
            }
            self.with_lock(move |txn| txn.publish_batch(batch, &like, count)).await
        };
        let published = published.await;
        if !published.as_ref().is_ok_and(|submitted| submitted.created) {
            // If this fails too, the next start drops the chunks.
            let _ = self.with_lock(move |txn| txn.disown_batch(batch)).await;
        }
        published
    }
}

impl Txn<'_> {
    /// Unfolds or drops one chunk. False if no batch needs either.
    pub(crate) fn advance_batches(&mut self) -> Result<bool, StateError> {
        for key in self.rows().keys(Table::Batches, &Span::all())? {
            let published = match self.rows().get(Table::Batches, &key)? {
                Some(Batch::Published { next, remaining }) => Some((next, remaining)),
                Some(Batch::Staging(owner)) if owner != Some(self.shared.start) => None,
                _ => continue,
            };
            let Some(chunk) = self.rows().first_key(Table::Staged, Span::under(key.clone()))?
            else {
                return self.remove(Table::Batches, key).map(|()| true);
            };
            if let Some((mut next, remaining)) = published {
                let items: Vec<BatchItem> =
                    self.rows().get(Table::Staged, &chunk)?.unwrap_or_default();
                let remaining = remaining.saturating_sub(items.len() as u64);
                self.insert_all(&mut next, items)?;
                self.put(Table::Batches, key, &Batch::Published { next, remaining })?;
            }
            return self.remove(Table::Staged, chunk).map(|()| true);
        }
        Ok(false)
    }

    fn submit_chunk(
        &mut self,
        like: &NewTask,
        items: Vec<BatchItem>,
    ) -> Result<Submitted, StateError> {
        let (submitted, first) = self.reserve_batch(like, items.len() as u64)?;
        first.map(|mut first| self.insert_all(&mut first, items)).transpose()?;
        Ok(submitted)
    }

    fn begin_batch(&mut self) -> Result<u64, StateError> {
        self.counters.batches += 1;
        let batch = self.counters.batches;
        self.put(Table::Batches, Key::of(batch), &Batch::Staging(Some(self.shared.start)))
            .map(|()| batch)
    }

    fn publish_batch(
        &mut self,
        batch: u64,
        like: &NewTask,
        count: u64,
    ) -> Result<Submitted, StateError> {
        let (submitted, first) = self.reserve_batch(like, count)?;
        if let Some(first) = first {
            self.put(
                Table::Batches,
                Key::of(batch),
                &Batch::Published { next: Box::new(first), remaining: count },
            )?;
        }
        Ok(submitted)
    }

    /// A publication whose outcome was unknown may have landed, and then stands.
    fn disown_batch(&mut self, batch: u64) -> Result<(), StateError> {
        match self.rows().get(Table::Batches, &Key::of(batch))? {
            Some(Batch::Staging(_)) => {
                self.put(Table::Batches, Key::of(batch), &Batch::Staging(None))
            }
            _ => Ok(()),
        }
    }

    /// Also gives the first task's row, unless the batch was submitted before.
    fn reserve_batch(
        &mut self,
        like: &NewTask,
        count: u64,
    ) -> Result<(Submitted, Option<Task>), StateError> {
        if let Some(earlier) = self.submitted_before(like)? {
            return Ok((earlier, None));
        }
        let task = self.admit(like)?;
        let submitted = self.reserve(like, &task, count)?;
        Ok((submitted, Some(Task { id: submitted.id, ..task })))
    }

    fn insert_all(&mut self, next: &mut Task, items: Vec<BatchItem>) -> Result<(), StateError> {
        let parent = next.parent.map(|parent| self.task(parent)).transpose()?;
        let ended_meanwhile = parent.filter(|parent| parent.status.has_ended());
        for BatchItem { title, payload } in items {
            self.insert(Task { title, ..next.clone() }, Some(&payload))?;
            if let Some(parent) = &ended_meanwhile {
                self.call_off(next.id, Reason::Abandoned { by: parent.id })?;
            }
            next.id = TaskId::new(next.id.get() + 1);
        }
        Ok(())
    }
}
