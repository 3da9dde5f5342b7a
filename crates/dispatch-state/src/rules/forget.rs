//! Removing history, a whole tree of tasks at a time.
//!
//! A large tree is first *condemned*, in one small write, after which nothing can reopen it or come
//! to depend on it. Its rows then go a chunk at a time, leaves first, across crashes.

use super::holdings::users_key;
use super::obstacle::unmet_dependency;
use crate::index;
use crate::rows::Sealed;
use crate::schema::Table;
use crate::store::key::{Key, KeyRange};
use crate::txn::TaskDraft;
use crate::{EventId, Kind, Refusal, StateError, Task, TaskId, Timestamp, Txn, View};

/// How many tasks, or events, one call removes or looks at.
const CHUNK: usize = 256;
/// A tree that more tasks than this came after stays until they have gone.
const MAX_DEPENDENTS: usize = 1024;
/// The key in [`Table::Meta`] of the last event that has been considered for removal.
const SWEPT_KEY: &[u8] = b"events_swept";

/// Returns whether [`Txn::forget`] would remove a task: it is top-level and ended by `before`, no
/// run in its tree is live, and no task outside it could still wait for any part of it.
///
/// # Errors
/// When the ledger fails.
pub fn can_forget(view: &impl View, task: &Task, before: Timestamp) -> Result<bool, StateError> {
    let is_old = |task: &Task| task.ended_at.is_some_and(|ended| ended <= before);
    // A batch that is being written out has tasks that no index knows of yet.
    if task.parent.is_some()
        || !is_old(task)
        || view.rows().has(Table::Condemned, &Key::of(task.id.get()))?
        || view.has_cascades()?
        || !view.waiting_behind(task.id, 1)?.is_empty()
        || view.rows().has_any(Table::Batches)?
    {
        return Ok(false);
    }
    for run in view.fenced_runs()? {
        if view.root_of(view.run(run)?.task)?.id == task.id {
            return Ok(false);
        }
    }
    let dependents = dependents_of(view, task.id)?;
    if dependents.len() > MAX_DEPENDENTS {
        return Ok(false);
    }
    for dependent in dependents {
        let dependent = view.task(dependent)?;
        // One that was cancelled may yet be retried, and must then go on waiting.
        let may_wait = || Ok::<_, StateError>(unmet_dependency(view, &dependent)?.is_some());
        if !dependent.status.has_ended() || (!is_old(&view.root_of(dependent.id)?) && may_wait()?) {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Txn<'_> {
    /// Removes a task with its descendants, runs, events and key, if it [can be](can_forget). What
    /// does not fit in this section is left for [`catch_up`](Self::catch_up). Ids are never reused.
    ///
    /// # Errors
    /// [`Refusal::NoSuchTask`].
    pub fn forget(&mut self, task: TaskId, before: Timestamp) -> Result<bool, StateError> {
        if !can_forget(self, &self.task(task)?, before)? {
            return Ok(false);
        }
        for dependent in dependents_of(self, task)? {
            let mut dependent = TaskDraft::from(self.task(dependent)?);
            for dependency in std::mem::take(&mut dependent.after) {
                if self.tree_of(dependency)?.is_some_and(|root| root != task) {
                    dependent.after.push(dependency);
                }
            }
            self.remove(Table::Dependents, Key::of(task.get()).number(dependent.id.get()))?;
            self.save(dependent)?;
        }
        self.put_bytes(Table::Condemned, Key::of(task.get()), &[])?;
        self.remove_tree_chunk(task).map(|()| true)
    }

    /// Removes some of the events that belong to no task, happened by `before`, and come no later
    /// than `through`. Returns false once there are no more.
    ///
    /// # Errors
    /// When the ledger fails.
    pub fn forget_events(
        &mut self,
        before: Timestamp,
        through: EventId,
    ) -> Result<bool, StateError> {
        let swept = self.rows().get(Table::Meta, &Key::from(SWEPT_KEY))?;
        let events = self.events(None, swept.unwrap_or(EventId::new(0)), CHUNK)?;
        // One that is dated in the future must not hold up all that follow it.
        let now = self.now().wall;
        let old = events
            .iter()
            .take_while(|event| (event.at <= before || event.at > now) && event.id <= through);
        let mut last = None;
        for event in old {
            if event.task.is_none() && event.at <= before {
                self.remove(Table::Events, Key::of(event.id.get()))?;
            }
            last = Some(event.id);
        }
        last.map(|last| self.put(Table::Meta, SWEPT_KEY.into(), &last)).transpose()?;
        Ok(last.is_some())
    }

    pub(crate) fn continue_removals(&mut self) -> Result<bool, StateError> {
        let Some(root) = self.rows().first_key(Table::Condemned, KeyRange::all())? else {
            return Ok(false);
        };
        match self.attempt(|txn| txn.remove_tree_chunk(TaskId::new(root.last_number()))) {
            // Give up on a damaged tree. Otherwise every call would fail on it, and hold up the
            // others.
            Err(StateError::Damaged(_)) => self.remove(Table::Condemned, root).map(|()| true),
            removed => removed.map(|()| true),
        }
    }

    /// Refuses a task whose tree is being removed, as if it were already gone.
    pub(crate) fn refuse_condemned(&self, task: TaskId) -> Result<(), StateError> {
        let root = self.root_of(task)?.id;
        if self.rows().has(Table::Condemned, &Key::of(root.get()))? {
            return Err(Refusal::NoSuchTask(task).into());
        }
        Ok(())
    }

    /// Returns the index entries that tell other trees that this task depends on a part of them.
    pub(crate) fn dependent_entries(&self, task: &Task) -> Result<Vec<Key>, StateError> {
        if task.after.is_empty() {
            return Ok(Vec::new());
        }
        let own = task.parent.map(|parent| self.tree_of(parent)).transpose()?.flatten();
        let mut entries = Vec::new();
        for dependency in &task.after {
            let other = self.tree_of(*dependency)?.filter(|root| Some(*root) != own);
            entries.extend(other.map(|root| Key::of(root.get()).number(task.id.get())));
        }
        Ok(entries)
    }

    /// Returns a task's top-level task, or `None` if the task has been removed.
    fn tree_of(&self, task: TaskId) -> Result<Option<TaskId>, StateError> {
        match self.root_of(task) {
            Err(StateError::Refused(_)) => Ok(None),
            root => root.map(|root| Some(root.id)),
        }
    }

    fn remove_tree_chunk(&mut self, root: TaskId) -> Result<(), StateError> {
        let mut path = vec![root];
        for _ in 0..CHUNK {
            while let Some(child) =
                path.last().map(|last| self.a_child_of(*last)).transpose()?.flatten()
            {
                path.push(child);
            }
            let Some(leaf) = path.pop() else { break };
            self.remove_task_rows(&self.task(leaf)?)?;
        }
        if path.is_empty() { self.remove(Table::Condemned, Key::of(root.get())) } else { Ok(()) }
    }

    fn a_child_of(&self, parent: TaskId) -> Result<Option<TaskId>, StateError> {
        let child =
            self.rows().first_key(Table::Children, KeyRange::under(Key::of(parent.get())))?;
        Ok(child.map(|key| TaskId::new(key.last_number())))
    }

    fn remove_task_rows(&mut self, task: &Task) -> Result<(), StateError> {
        let key = Key::of(task.id.get());
        let mut rows = index::of_task(task);
        let own = [
            Table::Tasks,
            Table::Payloads,
            Table::Outputs,
            Table::Memos,
            Table::Usage,
            Table::Recorded,
            Table::Questions,
        ];
        rows.extend(own.map(|table| (table, key.clone())));
        // A batch item's own key is not among its submission's holdings, so it is removed here.
        if let Some(key) = &task.key
            && self.keyed(key)? == Some((task.id, 1))
        {
            rows.push((Table::Keys, users_key(key)));
        }
        let mut prefixes = vec![(Table::Joins, key.clone()), (Table::Calls, key.clone())];
        if task.kind == Kind::Handler {
            prefixes.extend([(Table::Records, key.clone()), (Table::Signals, key.clone())]);
        }
        for run in self.runs(task)? {
            rows.push((Table::Runs, Key::of(run.id.get())));
            prefixes
                .extend((task.kind == Kind::Handler).then(|| (Table::Logs, Key::of(run.id.get()))));
        }
        rows.extend(self.dependent_entries(task)?.into_iter().map(|key| (Table::Dependents, key)));
        for entry in self.rows().keys(Table::EventsByTask, &KeyRange::under(key.clone()))? {
            rows.extend([
                (Table::Events, Key::of(entry.last_number())),
                (Table::EventsByTask, entry),
            ]);
        }
        for (table, prefix) in prefixes {
            let keys = self.rows().keys(table, &KeyRange::under(prefix))?;
            rows.extend(keys.into_iter().map(|key| (table, key)));
        }
        rows.into_iter().try_for_each(|(table, key)| self.remove(table, key))?;

        self.counters.counts.drop_one(task.status);
        for key in index::tallies_of(task) {
            self.recount(key, |counts| counts.drop_one(task.status))?;
        }
        self.release_holdings(task.id)
    }
}

fn dependents_of(view: &impl View, root: TaskId) -> Result<Vec<TaskId>, StateError> {
    let range = KeyRange::under(Key::of(root.get())).limit(MAX_DEPENDENTS + 1);
    view.rows().ids(Table::Dependents, &range, TaskId::new)
}
