//! One durable call on its way: its turn in the replay, its wait, and the writing of its record.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use dispatch_state::{
    Failure, Json, MAX_STEPS, Record, Refusal, Run, StateError, StepId, StepKind, Txn, View,
    check_name,
};
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use super::Shared;
use super::replay::{Numbered, Replay};
use super::shared::{Busy, Halt, IN_A_STEP, run_is_over};
use super::waits::Wait;
use crate::engine::{Engine, RETRY_AFTER, is_transient};

const ADVICE: &str =
    "Mend the handler and retry the task, or retry it afresh to run every step again.";

/// What a call gave, and the task or signal that it is about.
pub(super) type Entry = (Result<Json, Failure>, Option<u64>);

/// A call that has its id, and has not been polled.
pub(super) struct Begun {
    pub(super) shared: Arc<Shared>,
    pub(super) step: StepId,
    pub(super) record: Option<Numbered>,
}

/// A call that is being carried out or replayed.
pub(super) struct Underway {
    pub(super) busy: Busy,
    pub(super) step: StepId,
}

impl Begun {
    /// Counts the call as it is made, since a future that loses a race may never be polled.
    pub(super) fn new(shared: &Arc<Shared>, kind: StepKind, name: String) -> Self {
        let mut inner = shared.lock();
        let step = inner.replay.begin(kind, name);
        Self { shared: shared.clone(), record: inner.replay.claim(&step), step }
    }

    /// Begins the second half of a call that has two records, such as the end of a sleep.
    pub(super) fn followed_by(&self, kind: StepKind) -> Self {
        let step = StepId::new(kind, self.step.name.clone(), self.step.count);
        Self { shared: self.shared.clone(), record: self.shared.lock().replay.claim(&step), step }
    }

    /// Waits for the call's turn. With no record, the call is then to be carried out.
    pub(super) async fn turn(self) -> Result<(Underway, Option<Numbered>), Failure> {
        let call = Underway { busy: Busy::begin(&self.shared)?, step: self.step };
        if IN_A_STEP.try_with(|run| *run == self.shared.run.id) == Ok(true) {
            let fault = "it is called inside another step, whose work a replay leaves out";
            return Err(call.fault(fault).await);
        }
        let number = self.record.as_ref().map(|(number, _)| *number);
        // Yield first, so that concurrent calls have begun before this one can end, in the first
        // run and in a replay alike.
        yield_once().await;
        let turn = poll_fn(|context| {
            let mut inner = self.shared.lock();
            if inner.halt.is_none() && !inner.replay.is_turn_of(number) {
                inner.replay.hold_up(call.busy.number, number, &call.step, context.waker());
                return Poll::Pending;
            }
            inner.replay.let_go(call.busy.number);
            Poll::Ready((inner.is_stopping, inner.replay.recorded))
        });
        let (is_stopping, recorded) = turn.await;
        call.must_go_on().await?;
        if number.is_none() {
            if let Err(refusal) = check_name("step's name", &call.step.name) {
                return Err(call.fault(refusal).await);
            }
            if recorded >= MAX_STEPS {
                return Err(call.fault(format!("too many steps: the limit is {MAX_STEPS}")).await);
            }
            if is_stopping {
                call.wait(Wait::Restart).await?;
            }
        }
        Ok((call, self.record))
    }
}

impl Underway {
    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.busy.shared
    }

    pub(super) fn engine(&self) -> Result<Arc<Engine>, Failure> {
        self.busy.witness.engine.upgrade().ok_or_else(run_is_over)
    }

    /// Hands a record's outcome to the handler.
    pub(super) async fn give<T: DeserializeOwned>(
        &self,
        (number, record): Numbered,
    ) -> Result<T, Failure> {
        let place = (number, record.was_alone);
        let fault = match record.outcome.map(|json| serde_json::from_str(json.as_str())) {
            Ok(Err(error)) => format!("its recorded value does not decode: {error}"),
            Ok(Ok(value)) => return self.given(place, Ok(value)),
            Err(failure) => return self.given(place, Err(failure)),
        };
        Err(self.fault(fault).await)
    }

    /// Returns once what the call waits for has come. The driver watches for that, and may end the
    /// run instead.
    pub(super) async fn wait(&self, wait: Wait) -> Result<(), Failure> {
        let (shared, call) = (self.shared(), self.busy.number);
        let has_come = |view| shared.lock().waits.has_come(&view, shared.run.task, &wait);
        if self.busy.witness.ledger.snapshot().and_then(has_come) != Ok(true) {
            let mut wait = Some(wait);
            let woken = poll_fn(|context| {
                let mut inner = shared.lock();
                match wait.take() {
                    _ if inner.halt.is_some() => {}
                    Some(wait) => {
                        inner.waits.add(call, wait, context.waker());
                        shared.news.notify_one();
                        return Poll::Pending;
                    }
                    None if inner.waits.renew(call, context.waker()) => return Poll::Pending,
                    None => {}
                }
                inner.waits.remove(call);
                Poll::Ready(())
            });
            woken.await;
        }
        self.must_go_on().await
    }

    /// Makes the winner of any race so far durable, before work that may follow from it.
    pub(super) async fn store_races(&self) -> Result<(), Failure> {
        let has_raced = |replay: &Replay| replay.raced > replay.stored;
        if !has_raced(&self.shared().lock().replay) {
            return Ok(());
        }
        let (job, seen) = (self.shared().clone(), self.shared().lock().replay.seen.len());
        let storing =
            self.write(move |txn, run| txn.note_seen(run, &job.lock().replay.seen).map(|()| None));
        storing.await?;
        let replay = &mut self.shared().lock().replay;
        replay.stored = replay.stored.max(seen);
        Ok(())
    }

    /// Lets any other call whose wait is over be recorded first. So a signal that came while the
    /// job could not run still beats its timeout.
    pub(super) async fn give_way(&self) -> Result<(), Failure> {
        yield_once().await;
        if self.shared().lock().busy > 1 {
            self.write(|_, _| Ok(None)).await?;
            yield_once().await;
        }
        Ok(())
    }

    /// Records what the call has given.
    pub(super) async fn record(&self, entry: Entry) -> Result<Numbered, Failure> {
        self.record_with(move |_, _| Ok(Some(entry.clone()))).await?.ok_or_else(run_is_over)
    }

    /// Runs `act` and records what it gives, in one section and under the run's fence. If it gives
    /// nothing, nothing is recorded.
    pub(super) async fn record_with(
        &self,
        act: impl Fn(&mut Txn<'_>, &Run) -> Result<Option<Entry>, StateError> + Send + Sync + 'static,
    ) -> Result<Option<Numbered>, Failure> {
        if self.busy.witness.crash_point.as_ref().is_some_and(|it| it.is_reached_by(&self.step)) {
            self.shared().halt(Halt::Crash);
        }
        self.write(act).await
    }

    async fn write(
        &self,
        act: impl Fn(&mut Txn<'_>, &Run) -> Result<Option<Entry>, StateError> + Send + Sync + 'static,
    ) -> Result<Option<Numbered>, Failure> {
        let (act, shared) = (Arc::new(act), self.shared());
        let (known, mut may_have_landed) = (shared.lock().replay.recorded, false);
        loop {
            self.must_go_on().await?;
            let (act, job, step) = (act.clone(), shared.clone(), self.step.clone());
            let writing = self.busy.witness.ledger.with_lock(move |txn| {
                let run = txn.claimant(job.run.token)?;
                if may_have_landed {
                    let mut later = (known..).zip(txn.records(run.task, known, usize::MAX)?);
                    if let Some(landed) = later.find(|(_, record)| record.step == step) {
                        return Ok((Some(landed), 0));
                    }
                }
                let Some(entry) = act(txn, &run)? else { return Ok((None, 0)) };
                let inner = job.lock();
                let record =
                    txn.record_step(&run, step, entry, (&inner.replay.seen, inner.busy <= 1))?;
                Ok((Some(record), inner.notes.store(txn, &run)?))
            });
            match writing.await {
                Ok((record, notes)) => {
                    shared.heartbeat();
                    let mut inner = shared.lock();
                    let count = record.as_ref().map_or(0, |(number, _)| number + 1);
                    inner.replay.recorded = inner.replay.recorded.max(count);
                    inner.notes.stored = inner.notes.stored.max(notes);
                    return Ok(record);
                }
                Err(StateError::Refused(Refusal::RunEnded { .. }) | StateError::Closed) => {
                    shared.cancel()
                }
                // The result may have been costly, so it is kept until the disk takes it.
                Err(error) if is_transient(&error) => {
                    may_have_landed = true;
                    shared.heartbeat();
                    sleep(RETRY_AFTER).await;
                }
                Err(error) => return Err(self.fault(error).await),
            }
        }
    }

    /// Blocks the task, and names this call. The handler is dropped, so it cannot go past this.
    pub(super) async fn fault(&self, cause: impl std::fmt::Display) -> Failure {
        let failure = Failure::structural(format_args!("{}: {cause}.", self.step)).advising(ADVICE);
        self.shared().halt(Halt::Fault(failure.clone()));
        yield_once().await;
        failure
    }

    /// Fails once the run is over. After a halt it yields first, so that the driver drops the handler.
    async fn must_go_on(&self) -> Result<(), Failure> {
        let is_halted = self.shared().lock().halt.is_some();
        if is_halted {
            yield_once().await;
        }
        if is_halted || self.shared().cancelled.initialized() { Err(run_is_over()) } else { Ok(()) }
    }

    fn given<T>(
        &self,
        (number, was_alone): (u32, bool),
        outcome: Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.shared().heartbeat();
        self.shared().lock().replay.give(number, outcome.as_ref().err(), was_alone);
        outcome
    }
}

/// The failure of a handler that has left its record, as `misfit` tells.
pub(super) fn replay_fault(misfit: &str) -> Failure {
    Failure::structural(format_args!("the handler no longer fits its recorded steps: {misfit}."))
        .advising(ADVICE)
}

/// Reads the value of a record that Dogwatch wrote for itself.
pub(super) fn value_of<T: DeserializeOwned>(record: &Record) -> Result<T, Failure> {
    serde_json::from_str(record.outcome.as_ref().map_err(Clone::clone)?.as_str())
        .map_err(Failure::structural)
}

/// Returns to the caller's executor once. Unlike tokio's, this wakes its waker at once.
async fn yield_once() {
    let mut has_yielded = false;
    let yielding = poll_fn(|context| match std::mem::replace(&mut has_yielded, true) {
        true => Poll::Ready(()),
        false => {
            context.waker().wake_by_ref();
            Poll::Pending
        }
    });
    yielding.await;
}
