//! What a submission holds beyond its tasks' rows: its key, and a share in each blob that it uses.
//!
//! They are noted once for a whole batch, and given up with the last of its tasks.

use std::hash::{DefaultHasher, Hasher};

use serde::{Deserialize, Serialize};

use crate::rows::Sealed;
use crate::schema::{Table, encode};
use crate::store::key::{Key, KeyRange};
use crate::{NewTask, StateError, Submitted, Task, TaskId, Txn};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Holdings {
    first: TaskId,
    count: u64,
    key: Option<Vec<u8>>,
    blobs: Vec<u64>,
}

impl Txn<'_> {
    /// Records a submission's key and blobs. A child does not hold what it inherits, since its
    /// parent outlasts it.
    pub(crate) fn note_holdings(
        &mut self,
        new: &NewTask,
        like: &Task,
        Submitted { id: first, count, .. }: Submitted,
    ) -> Result<(), StateError> {
        let workspace = like.workspace.filter(|(owner, _)| owner.is_none()).map(|(_, blob)| blob);
        let blobs: Vec<_> = workspace.into_iter().chain(new.documents.iter().copied()).collect();
        let key = idempotency_key(new);
        if key.is_none() && blobs.is_empty() {
            return Ok(());
        }
        for blob in &blobs {
            let shares = self.shares_in(*blob)? + 1;
            self.put(Table::BlobShares, Key::of(*blob), &shares)?;
        }
        key.clone().map(|key| self.put(Table::Keys, key, &(first, count))).transpose()?;
        let holdings = Holdings { first, count, key: key.map(|key| key.to_vec()), blobs };
        self.put(Table::Holdings, Key::of(first.get()), &holdings)
    }

    /// Keeps one more blob for as long as a task is kept.
    pub(super) fn hold_blob(&mut self, task: TaskId, blob: u64) -> Result<(), StateError> {
        let none = Holdings { first: task, count: 1, key: None, blobs: Vec::new() };
        let mut holdings = self.holdings_of(task)?.unwrap_or(none);
        if holdings.blobs.contains(&blob) {
            return Ok(());
        }
        holdings.blobs.push(blob);
        let shares = self.shares_in(blob)? + 1;
        self.put(Table::BlobShares, Key::of(blob), &shares)?;
        self.put(Table::Holdings, Key::of(holdings.first.get()), &holdings)
    }

    /// Gives up the holdings of a removed task's submission, if that has no task left.
    pub(crate) fn release_holdings(&mut self, removed: TaskId) -> Result<(), StateError> {
        let Some(Holdings { first, count, key, blobs }) = self.holdings_of(removed)? else {
            return Ok(());
        };
        let (end, onwards) = (first.get() + count, KeyRange::past(&Key::of(first.get() - 1)));
        let next = self.rows().first_key(Table::Tasks, onwards)?;
        if next.is_some_and(|task| task.last_number() < end) {
            return Ok(());
        }
        key.map(|key| self.remove(Table::Keys, key[..].into())).transpose()?;
        for blob in blobs {
            match self.shares_in(blob)? {
                shares @ 2.. => self.put(Table::BlobShares, Key::of(blob), &(shares - 1))?,
                _ => {
                    self.remove(Table::BlobShares, Key::of(blob))?;
                    self.remove(Table::Blobs, Key::of(blob))?;
                }
            }
        }
        self.remove(Table::Holdings, Key::of(first.get()))
    }

    /// Removes the documents of a submission that added nothing, unless another holds them.
    pub(crate) fn drop_unheld_documents(&mut self, new: &NewTask) -> Result<(), StateError> {
        for document in &new.documents {
            if self.shares_in(*document)? == 0 {
                self.remove(Table::Blobs, Key::of(*document))?;
            }
        }
        Ok(())
    }

    /// Stores a blob unless an equal one is there, and returns its number. The hash only finds a
    /// likely place: if a later release hashes otherwise, it stores a copy.
    pub(crate) fn store_once(&mut self, value: &impl Serialize) -> Result<u64, StateError> {
        let mut bytes = Vec::new();
        encode(value, &mut bytes)?;
        let mut hasher = DefaultHasher::new();
        hasher.write(&bytes);
        let mut number = hasher.finish();
        loop {
            match self.rows().bytes(Table::Blobs, &Key::of(number))? {
                Some(stored) if stored == bytes => return Ok(number),
                Some(_) => number = number.wrapping_add(1),
                None => {
                    return self.put_bytes(Table::Blobs, Key::of(number), &bytes).map(|()| number);
                }
            }
        }
    }

    fn holdings_of(&self, task: TaskId) -> Result<Option<Holdings>, StateError> {
        let up_to = KeyRange::all().backwards(true).beyond(Some(Key::of(task.get() + 1))).limit(1);
        let latest: Option<Holdings> = self.rows().values(Table::Holdings, &up_to)?.pop();
        Ok(latest.filter(|it| task.get() < it.first.get() + it.count))
    }

    fn shares_in(&self, blob: u64) -> Result<u64, StateError> {
        Ok(self.rows().get(Table::BlobShares, &Key::of(blob))?.unwrap_or(0))
    }
}

pub(crate) fn idempotency_key(new: &NewTask) -> Option<Key> {
    let key = new.key.as_deref().map(users_key);
    key.or_else(|| new.request.as_ref().map(|request| Key::new().tag(1).name(request)))
}

pub(crate) fn users_key(key: &str) -> Key {
    Key::new().tag(0).name(key)
}
