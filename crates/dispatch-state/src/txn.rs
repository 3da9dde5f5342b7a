//! [`Txn`], and the row-level writes that the rules are made of.

use std::io::Read;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::Serialize;

use crate::index::{self, Entries};
use crate::rows::{Rows, Sealed};
use crate::schema::{Committed, Counters, Table, encode};
use crate::state::Shared;
use crate::store::key::Key;
use crate::store::keyring::{Keyring, MasterKey};
use crate::store::writable::Writable;
use crate::{
    Actor, Counts, Event, EventId, EventKind, Evidence, Json, Moment, Run, RunId, StateError,
    Status, Task, TaskId, Version, View,
};

/// A transaction on the ledger, with the lock held. Every write is one of its methods, and it reads
/// through [`View`].
///
/// A method that returns `Err` may have written part of its work. Pass the error up, which undoes
/// the whole section, or call the method inside [`attempt`](Self::attempt).
pub struct Txn<'t> {
    tables: Writable,
    pub(crate) counters: Counters,
    pub(crate) shared: &'t Shared,
    entropy: &'t mut dyn Read,
    keyring: Keyring,
    pub(crate) new_master_key: Option<MasterKey>,
    /// The run that this section's request came from.
    pub(crate) actor: Option<Actor>,
    /// The task that new tasks and schedules are made by.
    pub(crate) maker: Option<TaskId>,
    now: Moment,
    died: Vec<RunId>,
    /// Where each row is encoded, so that none allocates a buffer.
    scratch: Vec<u8>,
}

/// A task's row that is being changed, with the stored status and index entries that saving it
/// replaces.
pub(crate) struct TaskDraft {
    stored_status: Status,
    stored_entries: Entries,
    /// Boxed, because a row is large and the rules often move a draft.
    task: Box<Task>,
}

/// What a group of sections has to commit.
pub(crate) struct Written {
    pub(crate) tables: Writable,
    pub(crate) counters: Counters,
    pub(crate) died: Vec<RunId>,
    pub(crate) new_master_key: Option<MasterKey>,
}

/// An event before it has an id and a time.
pub(crate) struct NewEvent {
    pub(crate) kind: EventKind,
    pub(crate) run: Option<RunId>,
    pub(crate) evidence: Option<Evidence>,
}

impl<'t> Txn<'t> {
    /// Runs part of a section as a nested transaction: if `part` fails or panics, its writes are
    /// undone and the rest of the section goes on.
    ///
    /// # Errors
    /// Whatever `part` returns, or [`StateError::Panicked`].
    pub fn attempt<T>(
        &mut self,
        part: impl FnOnce(&mut Self) -> Result<T, StateError>,
    ) -> Result<T, StateError> {
        let (savepoint, counters, died) = (self.tables.savepoint(), self.counters, self.died.len());
        let result = catch_unwind(AssertUnwindSafe(|| part(self))).unwrap_or_else(|panic| {
            Err(StateError::Panicked(crate::panic_message(&*panic).into()))
        });
        if result.is_err() {
            self.counters = counters;
            self.died.truncate(died);
            self.tables.undo_to(savepoint);
        }
        result
    }

    pub(crate) fn begin(
        tables: Writable,
        latest: &Committed,
        shared: &'t Shared,
        entropy: &'t mut dyn Read,
    ) -> Self {
        let now = shared.now();
        Self {
            tables,
            counters: latest.counters,
            shared,
            entropy,
            keyring: latest.durable.keyring,
            new_master_key: None,
            actor: None,
            maker: None,
            now,
            died: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// Runs one section. The time is read once, so it stands still within a section.
    pub(crate) fn run_section<T>(
        &mut self,
        actor: Option<Actor>,
        section: impl FnOnce(&mut Self) -> Result<T, StateError>,
    ) -> Result<T, StateError> {
        (self.now, self.actor, self.maker) = (self.shared.now(), actor, actor.map(|it| it.task));
        // Clear any refusal that an earlier section left behind when it panicked.
        let _ = self.tables.take_refusal();
        self.tables.keep();
        self.attempt(|txn| {
            let result = section(txn);
            // A full disk fails the whole section, as its commit would have, even from an `attempt`.
            txn.tables.take_refusal().and(result)
        })
    }

    pub(crate) fn bytes_written(&self) -> usize {
        self.tables.bytes_written()
    }

    /// Writes the counters. `None` if there is nothing to commit.
    pub(crate) fn finish_group(mut self) -> Result<Option<Written>, StateError> {
        if self.bytes_written() == 0 {
            return Ok(None);
        }
        self.counters.commits += 1;
        self.write_counters()?;
        let Self { tables, counters, died, new_master_key, .. } = self;
        Ok(Some(Written { tables, counters, died, new_master_key }))
    }

    /// Writes the counters, with this start's id and time. Opening does not, so that it works on a
    /// full disk.
    pub(crate) fn write_counters(&mut self) -> Result<(), StateError> {
        self.counters.starts = self.shared.start.get();
        self.counters.watched = self.now.watched;
        self.counters.write(&mut self.tables, &mut self.scratch)
    }

    pub(crate) fn put(
        &mut self,
        table: Table,
        key: Key,
        value: &impl Serialize,
    ) -> Result<(), StateError> {
        encode(value, &mut self.scratch)?;
        self.tables.set(table.id(), key, Some(&self.scratch))
    }

    pub(crate) fn put_bytes(
        &mut self,
        table: Table,
        key: Key,
        value: &[u8],
    ) -> Result<(), StateError> {
        self.tables.set(table.id(), key, Some(value))
    }

    /// Stores JSON as its bare text, under the id of a task or a run.
    pub(crate) fn put_json(
        &mut self,
        table: Table,
        id: u64,
        json: &Json,
    ) -> Result<(), StateError> {
        self.put_bytes(table, Key::of(id), json.as_str().as_bytes())
    }

    pub(crate) fn remove(&mut self, table: Table, key: Key) -> Result<(), StateError> {
        self.tables.set(table.id(), key, None)
    }

    pub(crate) fn random<const N: usize>(&mut self) -> Result<[u8; N], StateError> {
        let mut bytes = [0; N];
        self.entropy.read_exact(&mut bytes).map_err(StateError::from_io)?;
        Ok(bytes)
    }

    pub(crate) fn draft(&self, task: TaskId) -> Result<TaskDraft, StateError> {
        self.task(task).map(TaskDraft::from)
    }

    /// Writes a changed row. Only `transition` may have changed its status.
    pub(crate) fn save(&mut self, draft: TaskDraft) -> Result<Task, StateError> {
        let TaskDraft { stored_status, stored_entries, mut task } = draft;
        task.version = Version::new(task.version.get() + 1);
        task.changed = self.now;
        if task.status != stored_status {
            self.tally(&task, Some(stored_status), 1)?;
        }
        // Wake the next task under each limit if this one leaves its lane or stops holding the
        // limit.
        let leaves = |table| {
            let has_it = |entries: &Entries| entries.iter().any(|entry| entry.0 == table);
            has_it(&stored_entries) && !has_it(&index::of_task(&task))
        };
        let leaves_room =
            !task.policy.limits.is_empty() && (leaves(Table::Ready) || leaves(Table::Holders));
        self.write_task(stored_entries, &task)?;
        for limit in task.policy.limits.iter().filter(|_| leaves_room) {
            self.pass_room(&limit.key)?;
        }
        Ok(*task)
    }

    pub(crate) fn write_task(
        &mut self,
        old_entries: Entries,
        task: &Task,
    ) -> Result<(), StateError> {
        self.put(Table::Tasks, Key::of(task.id.get()), task)?;
        self.reindex(old_entries, index::of_task(task))
    }

    pub(crate) fn write_run(&mut self, old_entries: Entries, run: &Run) -> Result<(), StateError> {
        self.died.extend(run.dead.then_some(run.id));
        self.put(Table::Runs, Key::of(run.id.get()), run)?;
        self.reindex(old_entries, index::of_run(run))?;
        if run.dead {
            self.forget_silence(run.id)?;
        }
        let keys = run.limits.iter().chain(run.limits_above.iter().map(|(key, _)| key));
        keys.filter(|_| run.dead).try_for_each(|key| self.pass_room(key))
    }

    /// Counts `count` tasks like this one under its status, and no longer under `from`.
    pub(crate) fn tally(
        &mut self,
        task: &Task,
        from: Option<Status>,
        count: u64,
    ) -> Result<(), StateError> {
        self.counters.counts.shift(from, task.status, count);
        for key in index::tallies_of(task) {
            self.recount(key, |counts| counts.shift(from, task.status, count))?;
        }
        Ok(())
    }

    /// Changes the tally of a group or a parent, and removes it once it counts no task.
    pub(crate) fn recount(
        &mut self,
        key: Key,
        change: impl FnOnce(&mut Counts),
    ) -> Result<(), StateError> {
        let mut counts: Counts = self.rows().get(Table::Tallies, &key)?.unwrap_or_default();
        change(&mut counts);
        match counts.total() {
            0 => self.remove(Table::Tallies, key),
            _ => self.put(Table::Tallies, key, &counts),
        }
    }

    pub(crate) fn record(
        &mut self,
        task: Option<TaskId>,
        new_event: impl Into<NewEvent>,
    ) -> Result<(), StateError> {
        let NewEvent { kind, run, evidence } = new_event.into();
        self.counters.events += 1;
        let id = self.counters.events;
        let by = self.actor.filter(|actor| Some(actor.run) != run);
        let event =
            Event { id: EventId::new(id), at: self.now.wall, task, run, kind, evidence, by };
        self.put(Table::Events, Key::of(id), &event)?;
        index::of_event(&event).map_or(Ok(()), |(table, key)| self.put_bytes(table, key, &[]))
    }

    fn reindex(&mut self, old: Entries, mut new: Entries) -> Result<(), StateError> {
        for entry in old {
            match new.iter().position(|kept| *kept == entry) {
                Some(kept) => drop(new.swap_remove(kept)),
                None => self.remove(entry.0, entry.1)?,
            }
        }
        new.into_iter().try_for_each(|(table, key)| self.put_bytes(table, key, &[]))
    }
}

impl Sealed for Txn<'_> {
    fn rows(&self) -> Rows<'_> {
        Rows {
            source: self.tables.overlay(),
            counters: &self.counters,
            progress: &self.shared.progress,
            secret_picker: &self.shared.secret_picker,
            keyring: &self.keyring,
            new_master_key: self.new_master_key.as_ref(),
            now: self.now,
        }
    }
}

impl View for Txn<'_> {}

impl From<Task> for TaskDraft {
    fn from(task: Task) -> Self {
        Self {
            stored_status: task.status,
            stored_entries: index::of_task(&task),
            task: Box::new(task),
        }
    }
}

impl Deref for TaskDraft {
    type Target = Task;

    fn deref(&self) -> &Task {
        &self.task
    }
}

impl DerefMut for TaskDraft {
    fn deref_mut(&mut self) -> &mut Task {
        &mut self.task
    }
}

impl From<EventKind> for NewEvent {
    fn from(kind: EventKind) -> Self {
        Self { kind, run: None, evidence: None }
    }
}

impl EventKind {
    pub(crate) fn of_run(self, run: RunId) -> NewEvent {
        NewEvent { run: Some(run), ..self.into() }
    }

    pub(crate) fn on(self, evidence: Evidence) -> NewEvent {
        NewEvent { evidence: Some(evidence), ..self.into() }
    }
}
