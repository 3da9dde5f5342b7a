//! The rows of a damaged ledger, as of its last commit that can be read, and what may be missing.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::schema::{COUNTERS_KEY, Counters, Table, decode, encode};
use crate::store::key::Key;
use crate::store::scavenge::{Remains, Rows};
use crate::{StateError, Task, TaskId};

pub(super) struct Reading {
    pub(super) remains: Remains,
    pub(super) counters: Counters,
    /// For each stretch of lost commits, the counters before it and those of the commit after it.
    pub(super) gaps: Vec<(Counters, Counters)>,
    /// True if the latest commits may be lost, so that nothing tells what they did.
    pub(super) lacks_its_end: bool,
    /// True if a run has left files that no row knows of.
    pub(super) has_unknown_runs: bool,
}

impl Reading {
    pub(super) fn of(mut remains: Remains, last_task: u64, last_run: u64) -> Self {
        let read = |remains: &Remains| -> Option<Counters> {
            let row = remains.tables[Table::Meta as usize].intact.get(&COUNTERS_KEY.into())?;
            decode(Table::Meta, row).ok()
        };
        let (mut counters, mut gaps) = (read(&remains), Vec::new());
        let (records, last) = remains.records_after(counters.map(|it| it.commits));
        for (commit, record) in records {
            remains.apply(&record);
            let before = std::mem::replace(&mut counters, read(&remains));
            gaps.extend(before.zip(counters).filter(|(before, _)| before.commits + 1 != commit));
        }
        let lacks_its_end = counters.map_or(last == u64::MAX, |counters| counters.commits < last);
        let has_unknown_runs = counters.is_some_and(|counters| counters.runs < last_run);
        let mut counters = counters.unwrap_or_default();
        (counters.tasks, counters.runs) =
            (counters.tasks.max(last_task), counters.runs.max(last_run));
        Self { remains, counters, gaps, lacks_its_end, has_unknown_runs }
    }

    pub(super) fn table(&self, table: Table) -> &Rows {
        &self.remains.tables[table as usize]
    }

    pub(super) fn rows(&mut self, table: Table) -> &mut BTreeMap<Key, Vec<u8>> {
        &mut self.remains.tables[table as usize].intact
    }

    pub(super) fn has(&self, table: Table, number: u64) -> bool {
        self.table(table).intact.contains_key(&Key::of(number))
    }

    /// Takes all rows out of a table. One that is not of this type is dropped.
    pub(super) fn take<T: DeserializeOwned>(&mut self, table: Table) -> Vec<(Key, T)> {
        let rows = std::mem::take(self.rows(table)).into_iter();
        rows.filter_map(|(key, bytes)| Some((key, decode(table, &bytes).ok()?))).collect()
    }

    pub(super) fn put(
        &mut self,
        table: Table,
        key: Key,
        row: &impl Serialize,
    ) -> Result<(), StateError> {
        encode(row, self.rows(table).entry(key).or_default())
    }

    /// The latest version of each task's row that is anywhere in the file, even in a freed page.
    pub(super) fn stray_tasks(&self) -> BTreeMap<TaskId, Task> {
        let mut tasks = BTreeMap::<TaskId, Task>::new();
        self.remains.stray_rows(|key, bytes| {
            let task = decode::<Task>(Table::Tasks, bytes).ok();
            if let Some(task) = task.filter(|task| task.id.get() == key.last_number())
                && tasks.get(&task.id).is_none_or(|known| known.version < task.version)
            {
                tasks.insert(task.id, task);
            }
        });
        tasks
    }
}
