//! Getting rid of the plain text of the environments that format 1 stored.
//!
//! First each one is encrypted, a chunk of tasks at a time. Then the rows are copied to a new file,
//! which takes the old one's place with none of its journal or freed pages. A crash at any point
//! leaves a whole ledger, and the next opening goes on from its cursor.

use tokio::task::spawn_blocking;

use crate::model::schedule::Template;
use crate::rows::Sealed;
use crate::schema::{SCHEMA, Table, encode};
use crate::store::key::{Key, KeyRange};
use crate::store::rewrite::Rewrite;
use crate::txn::TaskDraft;
use crate::{DispatchState, StateError, Task, TaskId, Txn, index};

/// The key in [`Table::Meta`] of the cursor: the id of the last task whose environment has been
/// encrypted, or else [`ALL_ROWS`] or [`WHOLE_FILE`].
pub(crate) const SEALED_KEY: &[u8] = b"sealed";
/// Every row is encrypted, but the file's journal and freed pages may still hold plain text.
const ALL_ROWS: u64 = u64::MAX - 1;
/// The file has never held plain text.
pub(crate) const WHOLE_FILE: u64 = u64::MAX;

const CHUNK: usize = 1024;

impl DispatchState {
    /// Encrypts the environments that an earlier release stored, and rewrites the file without
    /// their plain text. Other sections go on meanwhile. It does nothing if that has been done.
    ///
    /// # Errors
    /// When the ledger fails, or its disk has no room for a second copy. It can be repeated.
    pub async fn seal_old_environments(&self) -> Result<(), StateError> {
        let _alone = self.shared().sealing.lock().await;
        if cursor(&self.snapshot()?)? == WHOLE_FILE {
            return Ok(());
        }
        while self.with_lock(|txn| txn.seal_a_chunk()).await? {}
        let Some(path) = self.shared().path.clone() else { return Ok(()) };
        let latest = self.with_writer(|writer| writer.begin_rewrite()).await?;
        let copying = spawn_blocking(move || Rewrite::copy(&path, SCHEMA, &latest.durable));
        let copied = copying.await.unwrap_or_else(|it| Err(StateError::Aborted(it.to_string())));
        let mut mark = Vec::new();
        encode(&WHOLE_FILE, &mut mark)?;
        let marked = move |mut rewrite: Rewrite| {
            rewrite.put_last(Table::Meta.id(), SEALED_KEY.into(), mark);
            rewrite
        };
        self.with_writer(|writer| writer.finish_rewrite(copied.map(marked))).await
    }
}

impl Txn<'_> {
    /// True until every task is encrypted. Until then [`Table::Needs`] may lack entries.
    pub(crate) fn is_sealing(&self) -> Result<bool, StateError> {
        Ok(cursor(self)? < ALL_ROWS)
    }

    /// Encrypts a task's environment if that is still plain, and marks the task as indexed.
    pub(crate) fn seal_old_environment(&mut self, task: &mut Task) -> Result<(), StateError> {
        let Some(number) = task.environment.filter(|_| !task.is_sealed) else { return Ok(()) };
        if let Some(plain) = self.rows().bytes(Table::Blobs, &Key::of(number))?.map(Vec::from) {
            self.seal_as(number, plain)?;
            self.remove(Table::Blobs, Key::of(number))?;
        }
        task.is_sealed = true;
        Ok(())
    }

    /// Encrypts the environments of the next chunk of tasks. Returns false once all are done.
    fn seal_a_chunk(&mut self) -> Result<bool, StateError> {
        let after = cursor(self)?;
        // Unfold any batch first, since its tasks have no rows yet.
        if after >= ALL_ROWS || self.advance_batches()? {
            return Ok(after < ALL_ROWS);
        }
        let range = KeyRange::past(&Key::of(after)).limit(CHUNK);
        let tasks = self.rows().ids(Table::Tasks, &range, TaskId::new)?;
        for task in &tasks {
            let mut task = TaskDraft::from(crate::View::task(self, *task)?);
            let entries = index::of_task(&task);
            self.seal_old_environment(&mut task)?;
            // Its version stays, since nothing has happened to it.
            if index::of_task(&task) != entries {
                self.write_task(entries, &task)?;
            }
        }
        if tasks.is_empty() {
            for key in self.rows().keys(Table::Templates, &KeyRange::all())? {
                let Some(mut template) = self.rows().get::<Template>(Table::Templates, &key)?
                else {
                    continue;
                };
                self.seal_template(&mut template)?;
                self.put(Table::Templates, key, &template)?;
            }
        }
        let last = tasks.last().map_or(ALL_ROWS, |task| task.get());
        self.put(Table::Meta, SEALED_KEY.into(), &last).map(|()| !tasks.is_empty())
    }
}

fn cursor(view: &impl Sealed) -> Result<u64, StateError> {
    Ok(view.rows().get(Table::Meta, &SEALED_KEY.into())?.unwrap_or(0))
}
