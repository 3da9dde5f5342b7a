//! What a running handler stores: its steps, log, progress and usage. A step is refused unless
//! its run still holds its claim.

use std::collections::BTreeSet;

use crate::index;
use crate::model::new_task::check_name;
use crate::rows::Sealed;
use crate::schema::Table;
use crate::store::key::{Key, KeyRange};
use crate::{
    EventKind, Failure, Filter, Json, Kind, MAX_HANDLER_LOG_BYTES, MAX_RECORDED_BYTES, MAX_STEPS,
    MAX_TEXT_BYTES, NewTask, Reason, Record, Recorded, Refusal, Run, RunEnd, StateError, Status,
    StepId, StepKind, Submitted, Task, TaskId, Token, Txn, Usage, View,
};

#[doc(hidden)]
impl Txn<'_> {
    /// Reads the run that has this token, if it still holds its claim. This is the fence.
    ///
    /// # Errors
    /// [`Refusal::RunEnded`] or [`Refusal::BadToken`].
    pub fn claimant(&self, token: Token) -> Result<Run, StateError> {
        let run = self.run_of(token)?;
        run.end.map_or(Ok(()), |end| Err(Refusal::run_ended(run.id, end)))?;
        Ok(run)
    }

    /// Records a step for a [claimant](Self::claimant), and returns the record with its number.
    /// `seen` lists every record whose outcome the handler has been given, over all its runs.
    ///
    /// # Errors
    /// [`Refusal::OverLimit`] or [`Refusal::BadName`].
    pub fn record_step(
        &mut self,
        run: &Run,
        step: StepId,
        (outcome, subject): (Result<Json, Failure>, Option<u64>),
        (seen, was_alone): (&[u32], bool),
    ) -> Result<(u32, Record), StateError> {
        check_name("step's name", &step.name)?;
        let (mut totals, outcome) = (self.recorded(run.task)?, outcome.map_err(Failure::clipped));
        let bytes = outcome.as_ref().map_or_else(|it| it.message.len(), |it| it.as_str().len());
        let (number, unstored) = (totals.steps, seen.get(totals.seen as usize..).unwrap_or(&[]));
        totals.steps += 1;
        totals.bytes += bytes as u64;
        totals.seen += unstored.len() as u32;
        totals.seen_since.clear();
        Refusal::check_limit("bytes in a step's result", bytes, MAX_TEXT_BYTES)?;
        Refusal::check_limit("steps", totals.steps as usize, MAX_STEPS as usize)?;
        let (all_bytes, most) = (totals.bytes as usize, MAX_RECORDED_BYTES as usize);
        Refusal::check_limit("bytes in the results of all steps", all_bytes, most)?;
        if outcome.is_ok() && totals.latest_run.replace(run.id) != Some(run.id) {
            self.note_headway(run)?;
        }
        let (at, seen) = (self.now().wall, unstored.to_vec());
        let record =
            Record { step, outcome, subject, is_void: false, run: run.id, at, seen, was_alone };
        self.put(Table::Records, record_key(run.task, number), &record)?;
        self.put(Table::Recorded, Key::of(run.task.get()), &totals)?;
        Ok((number, record))
    }

    /// Stores the order in which a claimant has been given outcomes, when no record follows that
    /// would. `seen` is as for [`record_step`](Self::record_step).
    ///
    /// # Errors
    /// When the ledger fails.
    pub fn note_seen(&mut self, run: &Run, seen: &[u32]) -> Result<(), StateError> {
        let totals = self.recorded(run.task)?;
        let seen_since = seen.get(totals.seen as usize..).unwrap_or_default().to_vec();
        self.put(Table::Recorded, Key::of(run.task.get()), &Recorded { seen_since, ..totals })
    }

    /// Voids the recorded failures that a handler has ended without being given, as when a join
    /// lost a race. Its task has not gone past those.
    ///
    /// # Errors
    /// When the ledger fails.
    pub fn void_unseen_failures(&mut self, run: &Run, seen: &[u32]) -> Result<(), StateError> {
        let seen = BTreeSet::from_iter(seen);
        for (number, record) in (0..).zip(self.records(run.task, 0, usize::MAX)?) {
            let is_work = matches!(record.step.kind, StepKind::Step | StepKind::Join);
            if is_work && record.outcome.is_err() && !record.is_void && !seen.contains(&number) {
                self.void_step(run, number)?;
            }
        }
        Ok(())
    }

    /// Submits a task for a claimant. If it asks for the unique key of the claimant's own task, it
    /// takes that over, or a job could never submit its successor.
    ///
    /// # Errors
    /// As for [`submit`](Self::submit).
    pub fn submit_from(&mut self, run: &Run, new: NewTask) -> Result<Submitted, StateError> {
        if new.unique.is_some() {
            let mut own = self.draft(run.task)?;
            if own.unique.take() == new.unique {
                self.save(own)?;
            }
        }
        self.submit(new)
    }

    /// Says that a recorded failure has ended its run, so that the next run does the step again.
    ///
    /// # Errors
    /// When the ledger fails.
    pub fn void_step(&mut self, run: &Run, number: u32) -> Result<(), StateError> {
        let key = record_key(run.task, number);
        let Some(record) = self.rows().get::<Record>(Table::Records, &key)? else { return Ok(()) };
        if let Some(child) = record.task().filter(|_| record.outcome.is_err()) {
            let mut child = self.draft(child)?;
            child.is_written_off = false;
            self.save(child)?;
        }
        self.put(Table::Records, key, &Record { is_void: true, ..record })
    }

    /// Lets a task be done without a child that has failed, since its run has been told of that.
    /// A blocked child is cancelled, and keeps its reason.
    ///
    /// # Errors
    /// [`Refusal::NoSuchTask`].
    pub fn write_off(&mut self, child: TaskId) -> Result<(), StateError> {
        let mut child = self.draft(child)?;
        child.is_written_off = true;
        match (child.status, child.reason.clone()) {
            (Status::Blocked, Some(reason)) => {
                self.transition(child, EventKind::TaskCancelled(reason)).map(drop)
            }
            (Status::Cancelled, _) => self.save(child).map(drop),
            _ => Ok(()),
        }
    }

    /// Stores all that a live run has logged and used so far, and its latest progress. That is true
    /// even if it has lost its claim. Repeating this changes nothing.
    ///
    /// # Errors
    /// When the ledger fails.
    pub fn note(
        &mut self,
        run: &Run,
        log: &str,
        usage: Usage,
        progress: Option<(u64, u64)>,
    ) -> Result<(), StateError> {
        let pieces = KeyRange::under(Key::of(run.id.get())).backwards(true);
        let stored = self.rows().first_key(Table::Logs, pieces)?.map_or(0, |key| key.last_number());
        let end = log.len().min(2 * MAX_HANDLER_LOG_BYTES);
        if let Some(piece) = log.as_bytes().get(stored as usize..end).filter(|it| !it.is_empty()) {
            self.put_bytes(Table::Logs, Key::of(run.id.get()).number(end as u64), piece)?;
        }
        let totals = self.recorded(run.task)?;
        if progress.is_some() && progress != totals.progress {
            self.put(Table::Recorded, Key::of(run.task.get()), &Recorded { progress, ..totals })?;
        }
        if usage != run.usage() {
            self.count_usage(run, usage.beyond(run.usage()))?;
            let mut run = run.clone();
            run.recap.get_or_insert_default().usage = usage;
            self.write_run(index::of_run(&run), &run)?;
        }
        Ok(())
    }

    /// Readies a handler's records for a new attempt. Work that has succeeded and runs again starts
    /// afresh. Otherwise the spawned children that are wanted again are retried.
    pub(super) fn prepare_replay(&mut self, run: &Run) -> Result<(), StateError> {
        let Some(previous) = run.previous.filter(|_| run.kind == Kind::Handler) else {
            return Ok(());
        };
        if self.run(previous)?.end == Some(RunEnd::Succeeded) {
            return self.forget_steps(run.task);
        }
        for child in self.tasks(&Filter::new().parent(run.task).statuses(&[Status::Cancelled]))? {
            let is_called_off =
                matches!(child.reason, Some(Reason::Operator | Reason::Withdrawn { .. }));
            if child.is_spawned && !child.is_written_off && !is_called_off {
                self.retry(child.id)?;
            }
        }
        Ok(())
    }

    /// Removes a handler's records, and the signals that they took. Other signals stay for the next
    /// run.
    fn forget_steps(&mut self, task: TaskId) -> Result<(), StateError> {
        let (totals, mut taken) = (self.recorded(task)?, BTreeSet::new());
        for (number, record) in (0..).zip(self.records(task, 0, usize::MAX)?) {
            self.remove(Table::Records, record_key(task, number))?;
            match (record.step.kind, record.subject) {
                (StepKind::Signal, Some(signal)) => {
                    taken.insert(Key::of(task.get()).name(&record.step.name).number(signal));
                }
                (StepKind::Spawn | StepKind::Ask, Some(child)) => {
                    let child = self.task(TaskId::new(child))?;
                    if !child.status.has_ended() {
                        self.call_off(child.id, Reason::Withdrawn { by: task })?;
                    }
                    self.write_off(child.id)?;
                }
                _ => {}
            }
        }
        let signals = self.rows().scan(Table::Signals, &KeyRange::under(Key::of(task.get())))?;
        let signals: Vec<_> =
            signals.into_iter().map(|(key, data)| (key, Vec::from(data))).collect();
        signals.iter().try_for_each(|(key, _)| self.remove(Table::Signals, key.clone()))?;
        for (key, data) in signals.iter().filter(|(key, _)| !taken.contains(key)) {
            let mut parts = key.parts();
            let name = parts.number().and(parts.name()).unwrap_or_default();
            self.append_signal(task, &name, data)?;
        }
        self.remove(Table::Recorded, Key::of(task.get()))?;
        if totals.steps > 0 { self.record(Some(task), EventKind::StepsForgotten) } else { Ok(()) }
    }

    /// Resets a task's counts of recoveries and transient failures, because this run has recorded a
    /// new step. A task that gets further with each run is not failing, however often its process
    /// is killed.
    fn note_headway(&mut self, run: &Run) -> Result<(), StateError> {
        if run.previous.is_none() {
            return Ok(());
        }
        let mut task = self.draft(run.task)?;
        if (task.recoveries, task.transient_failures) != (0, 0) {
            (task.recoveries, task.transient_failures) = (0, 0);
            self.save(task)?;
        }
        Ok(())
    }
}

impl Txn<'_> {
    /// Retries a blocked or cancelled task from its very start. A handler's records go, and the
    /// children that they name no longer count. Any other task reuses no child, answer or session.
    ///
    /// # Errors
    /// [`Refusal::OpenChildren`] while a child is at work, or as for [`retry`](Self::retry).
    pub fn retry_afresh(&mut self, task: TaskId) -> Result<Task, StateError> {
        let mut row = self.draft(task)?;
        if !row.kind.has_runs() {
            return Err(row.wrong_kind("started afresh").into());
        }
        if !matches!(row.status, Status::Blocked | Status::Cancelled) {
            return Err(row.wrong_status("started afresh").into());
        }
        // The new run would start the same work beside them.
        let is_at_work = |it: &&Task| it.live_run.is_some() || it.status == Status::InProgress;
        let children = self.tasks(&Filter::new().parent(task))?;
        if let open @ 1.. = children.iter().filter(is_at_work).count() as u64 {
            return Err(Refusal::OpenChildren { task, open }.into());
        }
        (row.succeeded, row.fresh_after) = (false, row.last_run);
        self.save(row)?;
        let retried = self.retry(task)?;
        self.forget_steps(task).map(|()| retried)
    }
}

fn record_key(task: TaskId, number: u32) -> Key {
    Key::of(task.get()).number(number.into())
}
