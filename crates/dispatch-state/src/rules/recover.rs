//! The writes that recovery makes. Whether to make them is decided elsewhere, in the same section.

use crate::schema::Table;
use crate::store::key::Key;
use crate::txn::{NewEvent, TaskDraft};
use crate::{
    Alert, EventKind, Evidence, Reason, Refusal, RunEnd, RunId, StateError, Status, Task, TaskId,
    Txn, View,
};

// Not promised: without the verdict of `recovery`, these would touch work that is alive.
#[doc(hidden)]
impl Txn<'_> {
    /// Takes the claim from a stale run. Its task stays in progress until the run is dead and
    /// recovery has given a verdict. Returns false if the run had already ended.
    ///
    /// # Errors
    /// [`Refusal::NoSuchRun`].
    pub fn supersede(&mut self, run: RunId, evidence: Evidence) -> Result<bool, StateError> {
        self.interrupt(run, RunEnd::Superseded, EventKind::RunSuperseded.on(evidence))
    }

    /// Takes the claim from a run that will never report. Parts of it may still be running, so it
    /// stays live. Returns false if the run had already ended.
    ///
    /// # Errors
    /// [`Refusal::NoSuchRun`].
    pub fn lose(&mut self, run: RunId) -> Result<bool, StateError> {
        self.interrupt(run, RunEnd::Lost, EventKind::RunLost.into())
    }

    /// Takes the claim from a run whose dispatcher is shutting down. Returns false if the run had
    /// already ended.
    ///
    /// # Errors
    /// [`Refusal::NoSuchRun`].
    pub fn cut_off(&mut self, run: RunId) -> Result<bool, StateError> {
        self.interrupt(run, RunEnd::CutOff, EventKind::RunCutOff.into())
    }

    /// Puts a stranded task back in `todo` and counts the recovery, in one write. A run that was
    /// cut off counts none.
    ///
    /// # Errors
    /// A [`Refusal`] unless the task is in progress with no live run, and has not succeeded.
    pub fn recover(&mut self, task: TaskId, evidence: Evidence) -> Result<Task, StateError> {
        let mut task = self.draft_stranded(task)?;
        if task.succeeded {
            return Err(Refusal::OpenChildren {
                task: task.id,
                open: self.child_counts(task.id)?.open(),
            }
            .into());
        }
        task.recoveries = task.recoveries.saturating_add((!self.was_cut_off(&task)?).into());
        self.keep_limits(&mut task)?;
        let event = EventKind::TaskRecovered { recoveries: task.recoveries }.on(evidence);
        self.transition(task, event)
    }

    /// Blocks a stranded task.
    ///
    /// # Errors
    /// A [`Refusal`] unless the task is in progress with no live run.
    pub fn give_up(
        &mut self,
        task: TaskId,
        reason: Reason,
        evidence: Evidence,
    ) -> Result<Task, StateError> {
        self.transition(self.draft_stranded(task)?, EventKind::TaskBlocked(reason).on(evidence))
    }

    /// Records that a task in progress looks stuck, without writing its row. Returns false if the
    /// task already has a current alert.
    ///
    /// # Errors
    /// [`Refusal::NoSuchTask`].
    pub fn raise_alert(&mut self, task: TaskId, evidence: Evidence) -> Result<bool, StateError> {
        let task = self.task(task)?;
        if task.status != Status::InProgress || self.alert(&task)?.is_some() {
            return Ok(false);
        }
        let alert = Alert { task: task.id, version: task.version, raised: self.now(), evidence };
        self.put(Table::Alerts, Key::of(task.id.get()), &alert)?;
        if !matches!(alert.evidence.finding, crate::Finding::Deadlock { .. }) {
            task.live_run.map(|run| self.store_silence(run)).transpose()?;
        }
        self.record(
            Some(task.id),
            NewEvent { run: task.live_run, ..EventKind::AlertRaised.on(alert.evidence) },
        )?;
        Ok(true)
    }

    /// Ends a task's alert.
    ///
    /// # Errors
    /// When the ledger fails.
    pub fn end_alert(&mut self, task: TaskId) -> Result<(), StateError> {
        self.remove(Table::Alerts, Key::of(task.get()))
    }

    /// Records that a run of an earlier start was found alive.
    ///
    /// # Errors
    /// [`Refusal::NoSuchRun`].
    pub fn adopt(&mut self, run: RunId) -> Result<(), StateError> {
        match self.run(run)? {
            run if run.end.is_some() => Ok(()),
            run => self.record(Some(run.task), EventKind::RunAdopted.of_run(run.id)),
        }
    }

    fn interrupt(&mut self, run: RunId, end: RunEnd, event: NewEvent) -> Result<bool, StateError> {
        let run = self.run(run)?;
        if run.end.is_some() {
            return Ok(false);
        }
        let mut task = self.draft(run.task)?;
        self.fence(&mut task, run, end, event)?;
        task.interrupted = true;
        self.save(task).map(|_| true)
    }

    fn draft_stranded(&self, task: TaskId) -> Result<TaskDraft, StateError> {
        let task = self.draft(task)?;
        match task.live_run {
            Some(run) => Err(Refusal::StillLive { task: task.id, run }.into()),
            None if task.status == Status::InProgress => Ok(task),
            None => Err(task.wrong_status("recovered").into()),
        }
    }
}
