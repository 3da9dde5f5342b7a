//! Submitting many tasks, all or none, without one long section.
//!
//! A large batch is *staged* in chunks that no reader sees, *published* in one small write that
//! reserves its ids and counts its tasks as open, and then *unfolded* into rows a chunk at a time.
//! If its submitter crashes or gives up, a batch that was only staged is dropped and a published one
//! unfolds to its end.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use serde::{Deserialize, Serialize};

use crate::encoding::since;
use crate::model::new_task::{check_payload, shortened};
use crate::rows::Sealed;
use crate::rules::holdings::users_key;
use crate::schema::Table;
use crate::store::key::{Key, KeyRange};
use crate::{
    Assignee, DispatchState, Json, Limit, NewTask, Reason, Refusal, StateError, Submitted, Task,
    TaskId, Txn, View,
};

/// The most tasks in one batch.
pub const MAX_BATCH_TASKS: usize = 1_000_000;

/// A chunk ends at either bound.
const CHUNK_TASKS: usize = 1024;
const CHUNK_BYTES: usize = 1 << 20;

/// The title and payload of one task in a batch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchItem {
    title: String,
    payload: Json,
    #[serde(default, deserialize_with = "since::<2, _, _>")]
    own: Option<Box<ItemOptions>>,
}

/// What one task of a batch has in place of the batch's options. Start from the default, and set fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ItemOptions {
    /// An idempotency key of its own. If another task has that by then, this one is skipped.
    pub key: Option<String>,
    /// Its pool.
    pub pool: Option<String>,
    /// Its agent or team.
    pub assignee: Option<Assignee>,
    /// How many slots it takes.
    pub slots: Option<u32>,
    /// Limits beside the batch's.
    pub limits: Vec<Limit>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Batch {
    /// Being staged, if it still has a [`Stager`].
    Staging,
    /// `next` is the row of the next task to insert.
    Published { next: Box<Task>, remaining: u64 },
}

/// Keeps the chunks of the batch with this number from being dropped.
type Stager = Arc<u64>;

/// Who is staging which batch. It is not stored, since no submitter outlives the process.
#[derive(Default)]
pub(crate) struct Stagers(Mutex<BTreeMap<u64, Weak<u64>>>);

enum Begun {
    Before(Submitted),
    Now(Stager),
}

impl BatchItem {
    /// Creates an item with this title and payload.
    pub fn new(title: impl Into<String>, payload: Json) -> Self {
        Self { title: shortened(title.into()), payload, own: None }
    }

    /// Gives the item options of its own.
    #[must_use]
    pub fn with(self, options: ItemOptions) -> Self {
        Self { own: (options != ItemOptions::default()).then(|| options.into()), ..self }
    }

    /// Returns its own options, if it has any.
    pub fn options(&self) -> Option<&ItemOptions> {
        self.own.as_deref()
    }
}

impl ItemOptions {
    /// Sets these options on a task.
    #[doc(hidden)]
    pub fn apply(&self, mut task: NewTask) -> NewTask {
        let Self { key, pool, assignee, slots, limits } = self.clone();
        task.key = key.or(task.key);
        (task.pool, task.assignee) = (pool.or(task.pool), assignee.or(task.assignee));
        task.policy.slots = slots.or(task.policy.slots).filter(|slots| *slots > 1);
        limits.into_iter().fold(task, NewTask::limit)
    }
}

impl DispatchState {
    /// Adds one task for each item, all or none, with every other option taken from `like`. The key
    /// of `like` applies to the whole batch. Other sections run in between, so the first tasks may
    /// start before this returns. If the future is dropped, it is still all or none.
    ///
    /// # Errors
    /// As for [`Txn::submit`], or a [`Refusal`] for no items or more than [`MAX_BATCH_TASKS`].
    pub async fn submit_batch(
        &self,
        like: NewTask,
        items: Vec<BatchItem>,
    ) -> Result<Submitted, StateError> {
        Refusal::check_limit("tasks in a batch", items.len(), MAX_BATCH_TASKS)?;
        if like.unique.is_some() {
            return Err(Refusal::UniqueBatch.into());
        }
        items.iter().try_for_each(|item| check_payload(&item.payload))?;
        let bare = NewTask { policy: like.policy.clone(), ..NewTask::new(like.kind, "") };
        let mut own = items.iter().filter_map(BatchItem::options);
        own.try_for_each(|options| options.apply(bare.clone()).check_limits())?;
        let count = items.len() as u64;
        let mut chunks = chunked(items);
        let submitted = match chunks.len() {
            0 => return Err(Refusal::EmptyBatch.into()),
            1 => self.with_lock(move |txn| txn.submit_chunk(&like, chunks.remove(0))).await?,
            _ => self.stage_and_publish(like, chunks, count).await?,
        };
        // From here on the batch will run whole, so a failure must not read as a refusal.
        let last = TaskId::new(submitted.id.get() + submitted.count - 1);
        let unfolded = || self.snapshot().is_ok_and(|view| view.task(last).is_ok());
        while !unfolded() && self.with_lock(|txn| txn.advance_batches()).await == Ok(true) {}
        Ok(submitted)
    }

    /// Stages the chunks, one section each, and publishes the batch. Each section owns a clone of
    /// the stager, as it may run after this future is dropped.
    async fn stage_and_publish(
        &self,
        like: NewTask,
        chunks: Vec<Vec<BatchItem>>,
        count: u64,
    ) -> Result<Submitted, StateError> {
        let trial = like.clone();
        let stager = match self.with_lock(move |txn| txn.begin_batch(&trial)).await? {
            Begun::Before(earlier) => return Ok(earlier),
            Begun::Now(stager) => stager,
        };
        for (chunk, items) in (0..).zip(chunks) {
            let stager = stager.clone();
            self.with_lock(move |txn| {
                txn.put(Table::Staged, Key::of(*stager).number(chunk), &items)
            })
            .await?;
        }
        self.with_lock(move |txn| txn.publish_batch(*stager, &like, count)).await
    }
}

impl Txn<'_> {
    /// Unfolds or drops one chunk. False if no batch needs either.
    pub(crate) fn advance_batches(&mut self) -> Result<bool, StateError> {
        for key in self.rows().keys(Table::Batches, &KeyRange::all())? {
            let published = match self.rows().get(Table::Batches, &key)? {
                Some(Batch::Published { next, remaining }) => Some((next, remaining)),
                Some(Batch::Staging) if !self.shared.stagers.has(key.last_number()) => None,
                _ => continue,
            };
            let Some(chunk) = self.rows().first_key(Table::Staged, KeyRange::under(key.clone()))?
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

    /// For each published batch, the next of its tasks that has no row yet.
    pub(crate) fn tasks_to_unfold(&self) -> Result<Vec<Task>, StateError> {
        let batches = self.rows().values(Table::Batches, &KeyRange::all())?.into_iter();
        let next = batches.filter_map(|batch| match batch {
            Batch::Published { next, remaining: 1.. } => Some(*next),
            _ => None,
        });
        Ok(next.collect())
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

    /// Starts to stage a batch. It makes publishing's checks early, so that a repeated or refused
    /// submission is answered before any chunk is stored.
    fn begin_batch(&mut self, like: &NewTask) -> Result<Begun, StateError> {
        if let Some(earlier) = self.submitted_before(like)? {
            return Ok(Begun::Before(earlier));
        }
        self.check_place(like)?;
        self.counters.batches += 1;
        let batch = self.counters.batches;
        self.put(Table::Batches, Key::of(batch), &Batch::Staging)?;
        Ok(Begun::Now(self.shared.stagers.add(batch)))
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

    /// Reserves a batch's ids. Also returns the first task's row, unless the batch was submitted
    /// before.
    fn reserve_batch(
        &mut self,
        like: &NewTask,
        count: u64,
    ) -> Result<(Submitted, Option<Task>), StateError> {
        if let Some(earlier) = self.find_again(like)? {
            return Ok((earlier, None));
        }
        let task = self.admit(like)?;
        let submitted = self.reserve(like, &task, count)?;
        Ok((submitted, Some(Task { id: submitted.id, ..task })))
    }

    fn insert_all(&mut self, next: &mut Task, items: Vec<BatchItem>) -> Result<(), StateError> {
        let parent = next.parent.map(|parent| self.task(parent)).transpose()?;
        let ended_meanwhile = parent.filter(|parent| parent.status.has_ended());
        for BatchItem { title, payload, own } in items {
            let mut task = Task { title, ..next.clone() };
            let is_a_twin = own.map_or(Ok(false), |own| self.give_options(&mut task, &own))?;
            self.insert(task, Some(&payload))?;
            if is_a_twin {
                self.skip(next.id)?;
            } else if let Some(parent) = &ended_meanwhile {
                self.call_off(next.id, Reason::Abandoned { by: parent.id })?;
            }
            next.id = TaskId::new(next.id.get() + 1);
        }
        Ok(())
    }

    /// Applies an item's own options to its task. Returns true if the item's key already belongs to
    /// another task, which was added since the submitter looked.
    fn give_options(&mut self, task: &mut Task, own: &ItemOptions) -> Result<bool, StateError> {
        let Task { kind, pool, assignee, policy, .. } = task.clone();
        let new = own.apply(NewTask { pool, assignee, policy, ..NewTask::new(kind, "") });
        (task.pool, task.assignee, task.policy) = (new.pool, new.assignee, new.policy);
        task.drop_claimant();
        let Some(key) = new.key else { return Ok(false) };
        if self.keyed(&key)?.is_some() {
            return Ok(true);
        }
        self.put(Table::Keys, users_key(&key), &(task.id, 1_u64))?;
        task.key = Some(key);
        Ok(false)
    }
}

impl Stagers {
    fn add(&self, batch: u64) -> Stager {
        let stager = Arc::new(batch);
        let mut stagers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        stagers.retain(|_, stager| stager.strong_count() > 0);
        stagers.insert(batch, Arc::downgrade(&stager));
        stager
    }

    fn has(&self, batch: u64) -> bool {
        let stagers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        stagers.get(&batch).is_some_and(|stager| stager.strong_count() > 0)
    }
}

fn chunked(items: Vec<BatchItem>) -> Vec<Vec<BatchItem>> {
    let mut chunks: Vec<Vec<BatchItem>> = Vec::new();
    let mut bytes = 0;
    for item in items {
        let size = item.payload.as_str().len();
        match chunks.last_mut().filter(|chunk| chunk.len() < CHUNK_TASKS && bytes < CHUNK_BYTES) {
            Some(chunk) => {
                bytes += size;
                chunk.push(item);
            }
            None => {
                bytes = size;
                chunks.push(vec![item]);
            }
        }
    }
    chunks
}
