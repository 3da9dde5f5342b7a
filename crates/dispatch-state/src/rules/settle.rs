//! Ending an attempt. Two facts are kept apart: the fence, after which nothing that the run says
//! counts, and its death, after which its task and slot are free.

use crate::index;
use crate::model::reason::clipped;
use crate::schema::Table;
use crate::store::key::Key;
use crate::txn::{NewEvent, TaskDraft};
use crate::{
    Assignee, EventKind, Exit, Failure, FailureKind, Json, Kind, MAX_TEXT_BYTES, NewTask, Reason,
    Refusal, Run, RunEnd, RunId, StateError, TaskId, Token, Txn, View,
};

/// The most notes that are kept of one run.
const MAX_NOTES: usize = 8;
const INPUT_IS_GONE: &str =
    "It is not retried, since the input that it read is gone. `--stdin` stores input for retries.";

/// The outcome of a worker's report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Report {
    /// The report was applied.
    Accepted,
    /// The run had already ended in this way. The report was recorded, and changed nothing.
    Late(RunEnd),
}

impl Txn<'_> {
    /// Reports that the run with this `token` succeeded. Its task is done once it has no open
    /// child.
    ///
    /// # Errors
    /// [`Refusal::BadToken`], or [`Refusal::OverLimit`] for an output past [`MAX_TEXT_BYTES`].
    pub fn complete(&mut self, token: Token, output: Option<Json>) -> Result<Report, StateError> {
        check_output(output.as_ref())?;
        self.report(token, |txn, run| txn.end_by_result(txn.draft(run.task)?, run, Ok(output)))
    }

    /// Stores a success that a run reports while its processes still live. The run keeps its
    /// claim, and [`settle`](Self::settle) applies the report, so that no dependent starts on work
    /// that is half written. The run can make no other report.
    ///
    /// # Errors
    /// As for [`complete`](Self::complete).
    pub fn complete_on_exit(
        &mut self,
        token: Token,
        output: Option<Json>,
    ) -> Result<Report, StateError> {
        check_output(output.as_ref())?;
        self.report(token, |txn, run| {
            if let Some(output) = output {
                txn.put_json(Table::Reports, run.id.get(), &output)?;
            }
            txn.shared.progress.beat(run.id, txn.now().watched);
            txn.record(Some(run.task), EventKind::RunReported.of_run(run.id))?;
            txn.write_run(index::of_run(&run), &Run { reported: true, ..run })
        })
    }

    /// Reports that the run with this `token` failed. Its task is retried or blocked.
    ///
    /// # Errors
    /// [`Refusal::BadToken`].
    pub fn fail(&mut self, token: Token, mut failure: Failure) -> Result<Report, StateError> {
        self.report(token, |txn, run| {
            let task = txn.draft(run.task)?;
            txn.secrets_of(&task, Some(token)).mask_failure(&mut failure);
            txn.end_by_result(task, run, Err(failure))
        })
    }

    /// Stores the intent to finish a run: its program has exited successfully, and its runtime may
    /// now commit or merge the work. Returns false, and writes nothing, if the run has ended.
    ///
    /// It records no event and does not write the task's row. Repeating it changes nothing.
    ///
    /// # Errors
    /// [`Refusal::NoSuchRun`].
    pub fn begin_finishing(&mut self, run: RunId) -> Result<bool, StateError> {
        let run = self.run(run)?;
        let holds_claim = run.end.is_none();
        if holds_claim && !run.finishing {
            self.write_run(index::of_run(&run), &Run { finishing: true, ..run })?;
        }
        Ok(holds_claim)
    }

    /// Records that a run has exited and all its processes are dead. If the run had already ended,
    /// its result no longer counts. Repeating this changes nothing.
    ///
    /// # Errors
    /// [`Refusal::NoSuchRun`].
    pub fn settle(&mut self, run: RunId, mut exit: Exit) -> Result<(), StateError> {
        let stored = self.run(run)?;
        if stored.dead {
            return Ok(());
        }
        let task = self.draft(stored.task)?;
        if exit.result.is_err() || exit.recap.is_some() || !exit.notes.is_empty() {
            self.secrets_of(&task, Some(stored.token)).mask_exit(&mut exit);
        }
        let is_as_reported = stored.reported && stored.end.is_none() && exit.is_success_of(&stored);
        let (suspension, resources) = (exit.suspension.take(), exit.resources);
        let Exit { code, signal, mut result, recap, mut notes, consumed_input, subtasks, .. } =
            exit;
        if is_as_reported {
            let overruled = std::mem::replace(&mut result, Ok(self.reported_output(run)?)).err();
            notes.extend(overruled.map(|it| format!("after it had reported success: {it}")));
        }
        let notes: Vec<_> = notes.into_iter().take(MAX_NOTES).map(clipped).collect();
        for note in &notes {
            self.record(Some(task.id), EventKind::RunNoted(note.clone()).of_run(run))?;
        }
        let recap = recap.map(|recap| Box::new(recap.clipped()));
        // A handler's usage was counted as it was reported.
        recap.iter().try_for_each(|recap| self.count_usage(&stored, recap.usage))?;
        let recap = recap.or(stored.recap);
        let mut run =
            Run { exit_code: code, signal, recap, notes, consumed_input, resources, ..stored };
        if run.end.is_some() {
            return self.record_death(task, run);
        }
        if let Some(wake) = suspension {
            return self.suspend(task, Run { dead: true, ..run }, wake);
        }
        // Drop the subtasks if the agent gets another turn. That turn's exit brings them again.
        let subtasks = if task.has_unheard_notes() { Vec::new() } else { subtasks };
        let result = match result {
            Ok(output) => match self.accept(task.id, output.as_ref(), subtasks) {
                Err(StateError::Refused(refusal)) => {
                    Err(Failure::new(FailureKind::BadOutput, refusal.to_string()))
                }
                accepted => accepted.map(|()| Ok(output))?,
            },
            failed => failed,
        };
        run.dead = true;
        self.end_by_result(task, run, result)
    }

    /// Records that nothing of a run is left, though it reported no exit. If it still held its
    /// claim, it is lost. Repeating this changes nothing.
    ///
    /// # Errors
    /// [`Refusal::NoSuchRun`].
    pub fn confirm_dead(&mut self, run: RunId) -> Result<(), StateError> {
        self.lose(run)?;
        match self.run(run)? {
            run if run.dead => Ok(()),
            run => self.record_death(self.draft(run.task)?, run),
        }
    }

    pub(crate) fn heartbeat(&mut self, token: Token) -> Result<Report, StateError> {
        let run = self.run_of(token)?;
        if let Some(end) = run.end {
            return self.refuse_late(&run, end);
        }
        self.shared.progress.beat(run.id, self.now().watched);
        self.forget_silence(run.id).map(|()| Report::Accepted)
    }

    pub(crate) fn end_by_result(
        &mut self,
        mut task: TaskDraft,
        mut run: Run,
        result: Result<Option<Json>, Failure>,
    ) -> Result<(), StateError> {
        match result.map_err(Failure::clipped) {
            Ok(output) => {
                self.fence(&mut task, run, RunEnd::Succeeded, EventKind::RunSucceeded.into())?;
                if task.has_unheard_notes() {
                    self.add_turn(task)
                } else {
                    self.succeed(task, output)
                }
            }
            Err(failure) => {
                let has_a_team = matches!(task.assignee, Some(Assignee::Team(_)));
                let is_parked = run.account.is_some()
                    && (failure.kind == FailureKind::RateLimited
                        || (failure.kind == FailureKind::NoCredit && has_a_team));
                let would_repeat =
                    task.policy.retries > Some(0) || failure.kind == FailureKind::Transient;
                let cannot_repeat = run.consumed_input && would_repeat;
                run.failure = Some(failure.clone());
                self.fence(
                    &mut task,
                    run,
                    RunEnd::Failed,
                    EventKind::RunFailed(failure.clone()).into(),
                )?;
                if is_parked {
                    return self.requeue(task, failure);
                }
                if cannot_repeat {
                    let reason = Reason::Failed(failure.advising(INPUT_IS_GONE));
                    return self.transition(task, EventKind::TaskBlocked(reason)).map(drop);
                }
                self.retry_or_block(task, failure).map(drop)
            }
        }
    }

    pub(crate) fn succeed(
        &mut self,
        mut task: TaskDraft,
        output: Option<Json>,
    ) -> Result<(), StateError> {
        match output {
            Some(output) => self.put_json(Table::Outputs, task.id.get(), &output)?,
            None => self.remove(Table::Outputs, Key::of(task.id.get()))?,
        }
        self.withdraw_questions(task.id, |_| true)?;
        (task.succeeded, task.feedback, task.session_failures) = (true, None, 0);
        (task.has_notes, task.has_another_turn) = (false, false);
        self.conclude(task).map(drop)
    }

    /// Ends a run that held its claim. The caller saves `task`.
    pub(crate) fn fence(
        &mut self,
        task: &mut TaskDraft,
        mut run: Run,
        end: RunEnd,
        event: NewEvent,
    ) -> Result<(), StateError> {
        let entries = index::of_live_run(&run);
        run.end = Some(end);
        run.ended_at = Some(self.now().wall);
        // An external run cannot be seen to die, so its fence is its end.
        run.dead |= run.kind == Kind::External;
        task.live_run = task.live_run.filter(|_| !run.dead);
        task.timer = None;
        if !run.dead {
            run.limits_above = self.limits_above(task)?;
        }
        if run.reported {
            self.remove(Table::Reports, Key::of(run.id.get()))?;
        }
        self.write_run(entries, &run)?;
        self.record(Some(task.id), NewEvent { run: Some(run.id), ..event })?;
        if run.kind == Kind::Prompt {
            self.withdraw_questions(task.id, |question| question.is_for_one_run)?;
        }
        self.update_park(task, &run)
    }

    /// Stores a successful run's output and subtasks, all or none.
    fn accept(
        &mut self,
        task: TaskId,
        output: Option<&Json>,
        subtasks: Vec<NewTask>,
    ) -> Result<(), StateError> {
        check_output(output)?;
        self.attempt(|txn| {
            let mut previous = None;
            for subtask in subtasks {
                let mut subtask = subtask.parent(task);
                if let Some(previous) = previous {
                    subtask = subtask.after(previous);
                }
                previous = Some(txn.submit(subtask)?.id);
            }
            Ok(())
        })
    }

    /// Applies a worker's report, or records it as late. It is late if the run has ended or has
    /// already reported success.
    fn report(
        &mut self,
        token: Token,
        apply: impl FnOnce(&mut Self, Run) -> Result<(), StateError>,
    ) -> Result<Report, StateError> {
        let run = self.run_of(token)?;
        match run.end.or(run.reported.then_some(RunEnd::Succeeded)) {
            Some(end) => self.refuse_late(&run, end),
            None => apply(self, run).map(|()| Report::Accepted),
        }
    }

    fn refuse_late(&mut self, run: &Run, end: RunEnd) -> Result<Report, StateError> {
        self.record(Some(run.task), EventKind::ReportRefused(end).of_run(run.id))?;
        Ok(Report::Late(end))
    }

    /// Marks a fenced run as dead, which frees its task and slot.
    fn record_death(&mut self, mut task: TaskDraft, mut run: Run) -> Result<(), StateError> {
        let entries = index::of_run(&run);
        run.dead = true;
        self.write_run(entries, &run)?;
        self.record(Some(task.id), EventKind::RunStopped.of_run(run.id))?;
        task.live_run = None;
        self.announce_death(&task)?;
        self.refile(task)
    }
}

fn check_output(output: Option<&Json>) -> Result<(), Refusal> {
    Refusal::check_limit(
        "bytes in an output",
        output.map_or(0, |output| output.as_str().len()),
        MAX_TEXT_BYTES,
    )
}
