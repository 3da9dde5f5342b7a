//! Making the rows of a damaged ledger agree with one another.
//!
//! A task whose own row is lost gets a stand-in, a gate that nothing can run, so that what depends
//! on it goes on waiting. A task that lacks something, or may have run, is blocked.

use std::collections::{BTreeMap, BTreeSet};

use super::Salvaged;
use super::reading::Reading;
use crate::batch::Batch;
use crate::model::schedule::Template;
use crate::schema::{COUNTERS_KEY, Table};
use crate::sealing::SEALED_KEY;
use crate::store::key::Key;
use crate::store::keyring::id_of;
use crate::store::volume::{FORMAT_KEY, MASTER_KEY};
use crate::{
    Counts, Event, Kind, Moment, NewTask, OnLost, Park, Reason, Run, RunEnd, Schedule, StateError,
    Status, Step, StuckAfter, Task, TaskId, index,
};

const ROW_IS_LOST: &str =
    "its row is lost; submit its work again, and move this stand-in to `done` or cancel it";
const MAY_HAVE_RUN: &str = "it may have run, or still be running; check, then retry it";

/// What is made again from other rows, or is not worth keeping.
const REMADE: [Table; 8] = [
    Table::EventsByTask,
    Table::Tallies,
    Table::Dependents,
    Table::Releases,
    Table::Alerts,
    Table::Silences,
    Table::Rates,
    Table::Lapses,
];

struct Mender<'r> {
    reading: &'r mut Reading,
    tasks: BTreeMap<TaskId, Task>,
    runs: BTreeMap<TaskId, Vec<Run>>,
    lost: BTreeMap<TaskId, String>,
    notes: Vec<String>,
}

/// Leaves `reading` with the rows of a sound ledger, and says what was lost.
pub(super) fn mend(reading: &mut Reading) -> Result<Salvaged, StateError> {
    let rows = reading.take::<Task>(Table::Tasks).into_iter();
    let tasks = rows
        .filter(|(key, task)| *key == Key::of(task.id.get()))
        .map(|(_, it)| (it.id, it))
        .collect();
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    for (_, run) in reading
        .take::<Run>(Table::Runs)
        .into_iter()
        .filter(|(key, run)| *key == Key::of(run.id.get()))
    {
        runs.entry(run.task).or_default().push(run);
    }
    let mut mender = Mender { reading, tasks, runs, lost: BTreeMap::new(), notes: Vec::new() };
    mender.note_losses();
    mender.mend_environments()?;
    mender.mend_schedules()?;
    let batches = mender.mend_batches()?;
    mender.replace_lost_tasks();
    mender.mend_tasks();
    mender.write(&batches)?;
    let Mender { lost, notes, .. } = mender;
    Ok(Salvaged { lost: lost.into_iter().collect(), notes, ..Salvaged::default() })
}

impl Mender<'_> {
    fn note_losses(&mut self) {
        let is_remade = |table: &Table| index::DERIVED.contains(table) || REMADE.contains(table);
        let damaged =
            Table::ALL.iter().filter(|it| !is_remade(it) && self.reading.table(**it).is_damaged());
        let damaged: Vec<_> = damaged.map(|table| table.name()).collect();
        if !damaged.is_empty() {
            self.notes
                .push(format!("rows may be missing from these tables: {}", damaged.join(", ")));
        }
        if !self.reading.gaps.is_empty() || self.reading.lacks_its_end {
            self.notes.push(
                "a recent commit is lost, so a recent change, such as a cancel, may be undone"
                    .into(),
            );
        }
        if self.reading.lacks_its_end {
            self.notes.push(format!("any task after task {} is lost", self.reading.counters.tasks));
        }
    }

    /// Keeps the environments that can still be decrypted.
    fn mend_environments(&mut self) -> Result<(), StateError> {
        let reading = &mut *self.reading;
        let named = reading.rows(Table::Meta).remove(&MASTER_KEY.into());
        let named = named.and_then(|bytes| bytes.first_chunk().copied()).map(u64::from_le_bytes);
        let keyring = reading.remains.keyring;
        let master = named.map_or(keyring.only_key(), |id| keyring.find(id));
        if let Some(master) = master {
            reading
                .rows(Table::Meta)
                .insert(MASTER_KEY.into(), id_of(&master).to_le_bytes().into());
        }
        let mut keys = std::mem::take(reading.rows(Table::EnvironmentKeys));
        reading
            .rows(Table::Environments)
            .retain(|key, _| master.is_some() && keys.contains_key(key));
        keys.retain(|key, _| reading.has(Table::Environments, key.last_number()));
        *reading.rows(Table::EnvironmentKeys) = keys;
        if !reading.rows(Table::Meta).contains_key(&SEALED_KEY.into()) {
            reading.put(Table::Meta, SEALED_KEY.into(), &0_u64)?;
        }
        Ok(())
    }

    fn mend_schedules(&mut self) -> Result<(), StateError> {
        let mut templates = BTreeMap::from_iter(self.reading.take::<Template>(Table::Templates));
        let mut names = BTreeSet::from_iter(templates.keys().cloned());
        for (key, schedule) in self.reading.take::<Schedule>(Table::Schedules) {
            let has_environment = |it: &Template| {
                it.environment.is_none_or(|it| self.reading.has(Table::Environments, it))
            };
            let Some(template) = templates.remove(&key).filter(has_environment) else {
                names.insert(key);
                continue;
            };
            names.remove(&key);
            self.reading.put(Table::Templates, key.clone(), &template)?;
            self.reading.put(Table::Schedules, key, &schedule)?;
        }
        let names = names.iter().filter_map(|key| key.parts().name());
        self.notes.extend(names.map(|name| format!("schedule `{name}` is lost; add it again")));
        Ok(())
    }

    /// Keeps the batches that can still be written out, and returns the next task and the rest of each.
    fn mend_batches(&mut self) -> Result<Vec<(Task, u64)>, StateError> {
        let is_whole =
            !self.reading.table(Table::Staged).is_damaged() && self.reading.gaps.is_empty();
        let (mut kept, mut numbers) = (Vec::new(), BTreeSet::new());
        for (key, batch) in self.reading.take::<Batch>(Table::Batches) {
            let Batch::Published { next, remaining: remaining @ 1.. } = &batch else { continue };
            if is_whole {
                kept.push(((**next).clone(), *remaining));
                numbers.insert(key.last_number());
                self.reading.put(Table::Batches, key, &batch)?;
            } else {
                self.notes.push(format!(
                    "tasks {} to {} of a batch are lost",
                    next.id,
                    next.id.get() + remaining - 1
                ));
            }
        }
        self.reading
            .rows(Table::Staged)
            .retain(|key, _| key.parts().number().is_some_and(|it| numbers.contains(&it)));
        Ok(kept)
    }

    /// Finds each task that other rows tell of and that has no row, and gives it a stand-in.
    fn replace_lost_tasks(&mut self) {
        let keys = |table| {
            self.reading
                .table(table)
                .intact
                .keys()
                .map(|key| (TaskId::new(key.last_number()), key.parts()))
        };
        let status = |tag| Status::ALL.iter().copied().find(|status| Some(*status as u8) == tag);
        let statuses = BTreeMap::from_iter(
            keys(Table::ByStatus).filter_map(|(id, mut key)| Some((id, status(key.tag())?))),
        );
        let parents = BTreeMap::from_iter(
            keys(Table::Children)
                .filter_map(|(id, mut key)| Some((id, TaskId::new(key.number()?)))),
        );
        let steps = BTreeMap::from_iter(keys(Table::Steps).filter_map(|(id, mut key)| {
            let (_, name, item) = (key.number()?, key.name()?, key.number()?);
            Some((id, Step { name, item: item.checked_sub(1).map(|item| item as u32) }))
        }));
        let [lacks_rows, lacks_statuses] =
            [Table::Tasks, Table::ByStatus].map(|it| self.reading.table(it).is_damaged());
        let strays = if lacks_rows { self.reading.stray_tasks() } else { BTreeMap::new() };

        let mut pending: Vec<_> = statuses.keys().chain(self.runs.keys()).copied().collect();
        pending.extend(self.tasks.values().flat_map(|task| task.parent.iter().chain(&task.after)));
        pending.extend(
            self.reading
                .gaps
                .iter()
                .flat_map(|(before, after)| (before.tasks + 1..=after.tasks).map(TaskId::new)),
        );
        pending.extend(
            strays.values().filter(|it| lacks_statuses && !it.status.has_ended()).map(|it| it.id),
        );
        while let Some(id) = pending.pop() {
            if let Some(task) = self.tasks.get(&id) {
                // A damaged page pointer may have led to an old copy of this task's row.
                let is_old = lacks_rows && statuses.get(&id).is_some_and(|it| *it != task.status);
                if is_old && !task.status.has_ended() {
                    self.lost.entry(id).or_insert(MAY_HAVE_RUN.into());
                }
                continue;
            }
            let title = strays.get(&id).map_or("a lost task", |stray| &stray.title);
            let mut task =
                Task { id, ..Task::first_row(&NewTask::new(Kind::Gate, title), Moment::default()) };
            task.parent = parents.get(&id).copied().filter(|parent| *parent < id);
            task.step = steps.get(&id).cloned().filter(|_| task.parent.is_some());
            task.group = strays.get(&id).and_then(|stray| stray.group.clone());
            let loss = match statuses.get(&id).filter(|status| status.has_ended()) {
                Some(status) => {
                    (task.status, task.ended_at) = (*status, Some(task.created_at));
                    task.reason = (*status == Status::Cancelled).then_some(Reason::Operator);
                    format!("its row is lost; it was {status}")
                }
                None => match self
                    .runs
                    .get(&id)
                    .and_then(|runs| runs.last())
                    .filter(|run| run.end.is_none())
                {
                    Some(run) => {
                        (task.status, task.last_run, task.live_run) =
                            (Status::InProgress, Some(run.id), Some(run.id));
                        (task.policy.review, task.policy.stuck_after) = (true, StuckAfter::Off);
                        "its row is lost; its run goes on, and it then waits for review".into()
                    }
                    None => ROW_IS_LOST.into(),
                },
            };
            self.reading.rows(Table::Payloads).remove(&Key::of(id.get()));
            pending.extend(task.parent);
            self.lost.insert(id, loss);
            self.tasks.insert(id, task);
        }
    }

    fn mend_tasks(&mut self) {
        let known = BTreeSet::from_iter(self.runs.values().flatten().map(|run| run.id.get()));
        let Reading { gaps, lacks_its_end, has_unknown_runs, .. } = &*self.reading;
        let lacks_a_run = gaps
            .iter()
            .any(|(before, after)| (before.runs + 1..=after.runs).any(|it| !known.contains(&it)));
        let any_may_have_run = lacks_a_run || *lacks_its_end || *has_unknown_runs;
        let needs_outputs = |task: &Task| {
            task.parent.filter(|_| {
                task.status == Status::Done
                    && task.step.is_some()
                    && self.reading.table(Table::Outputs).may_have_lost(&Key::of(task.id.get()))
            })
        };
        let lack_outputs = BTreeSet::from_iter(self.tasks.values().filter_map(needs_outputs));
        let with_open_children = BTreeSet::from_iter(
            self.tasks.values().filter(|it| !it.status.has_ended()).filter_map(|it| it.parent),
        );

        // A parent is older than its children, and so is mended before them.
        for id in Vec::from_iter(self.tasks.keys().copied()) {
            let Some(mut task) = self.tasks.remove(&id) else { continue };
            let mut runs = self.runs.remove(&id).unwrap_or_default();
            let is_out_of_step = link_runs(&mut task, &mut runs);
            let waits_for_nothing = task.succeeded
                && task.status == Status::InProgress
                && !with_open_children.contains(&id);
            let may_have_started = any_may_have_run && task.status == Status::Todo;
            let loss = (self.what_is_missing(&mut task))
                .or((lack_outputs.contains(&id))
                    .then_some("the output of one of its steps may be lost"))
                .or((is_out_of_step || waits_for_nothing || may_have_started)
                    .then_some(MAY_HAVE_RUN));
            if let Some(loss) = loss.filter(|_| !task.status.has_ended()) {
                self.lost.entry(id).or_insert(loss.into());
            }
            let ended_parent = task
                .parent
                .filter(|parent| self.tasks.get(parent).is_some_and(|it| it.status.has_ended()));
            match (ended_parent, self.lost.get(&id)) {
                _ if task.status.has_ended() => {}
                (Some(by), _) => stop(&mut task, Status::Cancelled, Reason::Abandoned { by }),
                // Its run needs nothing more, and may finish. It must not be repeated.
                (None, Some(_))
                    if task.live_run.is_some()
                        && !is_out_of_step
                        && task.status == Status::InProgress =>
                {
                    (task.policy.retries, task.policy.on_lost) = (Some(0), OnLost::Block);
                }
                (None, Some(loss)) => {
                    stop(&mut task, Status::Blocked, Reason::Damaged(loss.clone()))
                }
                (None, None) => {}
            }
            if let Some(run) = runs.last_mut().filter(|_| task.status != Status::InProgress) {
                run.end.get_or_insert(RunEnd::Cancelled);
                run.dead |= run.kind == Kind::External;
                task.live_run.take_if(|_| run.dead);
            }
            // The planner files it again when it meets it.
            task.hold = None;
            // What it waits for may be among the losses, so it looks again.
            task.suspension =
                task.suspension.filter(|_| task.status == Status::Todo).map(|_| Box::default());
            self.runs.insert(id, runs);
            self.tasks.insert(id, task);
        }
    }

    /// Says what a task needs and has lost.
    fn what_is_missing(&mut self, task: &mut Task) -> Option<&'static str> {
        let (reading, key) = (&mut *self.reading, Key::of(task.id.get()));
        if task.workspace.take_if(|(_, blob)| !reading.has(Table::Blobs, *blob)).is_some() {
            // It must never run in the submitter's own checkout instead.
            reading.rows(Table::Payloads).remove(&key);
            return Some("the description of its worktree is lost; submit it again");
        }
        let is_kept = |number| {
            reading.has(Table::Environments, number)
                || (!task.is_sealed && reading.has(Table::Blobs, number))
        };
        let lost = |table| reading.table(table).may_have_lost(&key);
        let was_added_unseen = reading
            .gaps
            .iter()
            .any(|(before, after)| (before.tasks + 1..=after.tasks).contains(&task.id.get()));
        if lost(Table::Payloads)
            || (was_added_unseen && !reading.has(Table::Payloads, task.id.get()))
        {
            Some("what it is to do may be lost; submit it again")
        } else if !task.environment.is_none_or(is_kept) {
            Some("its environment is lost; retry it with `--refresh-env`")
        } else if task.kind == Kind::Handler
            && (lost(Table::Recorded)
                || [Table::Records, Table::Signals]
                    .iter()
                    .any(|it| reading.table(*it).is_damaged()))
        {
            Some("a recorded step or a signal may be lost; check what it did, then retry it")
        } else if task.is_question && !reading.has(Table::Questions, task.id.get()) {
            Some("what it asks is lost")
        } else {
            (task.kind == Kind::Workflow && lost(Table::Memos))
                .then_some("its place in its steps may be lost")
        }
    }

    /// Writes the mended rows, and all that follows from them.
    fn write(&mut self, batches: &[(Task, u64)]) -> Result<(), StateError> {
        let Self { reading, tasks, runs, .. } = self;
        index::DERIVED.iter().chain(&REMADE).for_each(|table| reading.rows(*table).clear());
        let (mut counters, mut tallies) = (reading.counters, BTreeMap::<Key, Counts>::new());
        let mut entries = index::Entries::new();
        counters.counts = Counts::default();
        for (task, count) in
            tasks.values().map(|task| (task, 1)).chain(batches.iter().map(|it| (&it.0, it.1)))
        {
            counters.counts.shift(None, task.status, count);
            index::tallies_of(task)
                .for_each(|key| tallies.entry(key).or_default().shift(None, task.status, count));
            counters.tasks = counters.tasks.max(task.id.get() + count - 1);
            counters.watched = counters.watched.max(task.changed.watched);
        }
        let root_of = |task: TaskId| {
            std::iter::successors(Some(task), |it| tasks.get(it)?.parent).last().unwrap_or(task)
        };
        for task in tasks.values() {
            reading.put(Table::Tasks, Key::of(task.id.get()), task)?;
            entries.extend(index::of_task(task));
            let others = task
                .after
                .iter()
                .map(|other| root_of(*other))
                .filter(|root| *root != root_of(task.id));
            entries.extend(
                others.map(|root| (Table::Dependents, Key::of(root.get()).number(task.id.get()))),
            );
            let key = task.key.as_deref().map(crate::rules::holdings::users_key);
            if let Some(key) =
                key.filter(|key| !reading.table(Table::Keys).intact.contains_key(key))
            {
                reading.put(Table::Keys, key, &(task.id, 1_u64))?;
            }
        }
        for run in runs.values().flatten() {
            reading.put(Table::Runs, Key::of(run.id.get()), run)?;
            entries.extend(index::of_run(run));
            (counters.runs, counters.starts) =
                (counters.runs.max(run.id.get()), counters.starts.max(run.start.get()));
        }
        for (_, event) in reading.take::<Event>(Table::Events) {
            reading.put(Table::Events, Key::of(event.id.get()), &event)?;
            entries.extend(index::of_event(&event));
            counters.events = counters.events.max(event.id.get());
        }
        for (key, park) in reading.take::<Park>(Table::Parks) {
            reading.put(Table::Parks, key, &Park { probe: None, ..park })?;
        }
        // Nothing says any longer who holds each blob, so none is ever removed.
        if [Table::Holdings, Table::BlobShares].iter().any(|it| reading.table(*it).is_damaged())
            || !reading.gaps.is_empty()
        {
            let blobs = Vec::from_iter(reading.table(Table::Blobs).intact.keys().cloned());
            blobs
                .into_iter()
                .try_for_each(|key| reading.put(Table::BlobShares, key, &u64::from(u32::MAX)))?;
        }
        entries
            .into_iter()
            .for_each(|(table, key)| drop(reading.rows(table).insert(key, Vec::new())));
        tallies
            .into_iter()
            .try_for_each(|(key, counts)| reading.put(Table::Tallies, key, &counts))?;
        reading.rows(Table::Meta).remove(&FORMAT_KEY.into());
        reading.counters = counters;
        reading.put(Table::Meta, COUNTERS_KEY.into(), &counters)
    }
}

/// Chains the runs that are left of a task. True if its row and its latest run disagree.
fn link_runs(task: &mut Task, runs: &mut [Run]) -> bool {
    let (mut previous, count) = (None, runs.len());
    for (place, run) in runs.iter_mut().enumerate() {
        (run.attempt, run.previous) = (place as u32 + 1, previous.replace(run.id));
        if place + 1 < count {
            run.end.get_or_insert(RunEnd::Lost);
            run.dead = true;
        }
    }
    let live_run = runs.last().filter(|run| !run.dead).map(|run| run.id);
    let holds_claim = runs.last().is_some_and(|run| run.end.is_none());
    let is_out_of_step = task.live_run != live_run
        || previous > task.last_run
        || (holds_claim && task.status != Status::InProgress)
        || (task.interrupted && task.last_run != previous);
    (task.attempts, task.last_run, task.live_run) = (count as u32, previous, live_run);
    is_out_of_step
}

fn stop(task: &mut Task, status: Status, reason: Reason) {
    (task.status, task.reason, task.timer) = (status, Some(reason), None);
    (task.succeeded, task.interrupted, task.merging) = (false, false, false);
    task.ended_at = status.has_ended().then_some(task.changed.wall);
}
