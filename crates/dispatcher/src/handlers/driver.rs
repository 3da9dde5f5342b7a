//! Polling a handler, and seeing to its waits.
//!
//! A job is *idle* when every call that it has under way is a wait. It then gives up its slot, and
//! unless the wait is likely to be short its future is dropped and its task suspended.
//!
//! The handler may also be awaiting something of its own, such as a timeout around a wait, which a
//! later run would not find as it was. Whatever it awaits keeps a clone of the waker. So each poll has
//! a fresh waker, and the clones that the waits do not account for are counted.

use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use dispatch_state::{Exit, Failure, FailureKind, View, WaitTerms, Waiting, Wake, panic_message};
use futures_util::FutureExt;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use super::Shared;
use super::call::Outcome;
use super::recording::replay_fault;
use super::running::Witness;
use super::shared::Halt;
use crate::engine::{RETRY_AFTER, is_transient};

/// How long an idle job stays in memory, if its wait may be over by then.
const LINGER: Duration = Duration::from_secs(1);
/// No job lingers by choice while this many runs wait, since the planner starts less beside many.
const MAX_LINGERING: usize = 32;
/// How long a replay may stand still with a call held up, before the handler is taken to have changed.
const PATIENCE: Duration = Duration::from_millis(500);
/// The same for a handler with concurrent branches, one of which may be slow between its calls.
const PATIENCE_IF_CONCURRENT: Duration = Duration::from_secs(60);
/// How long notes wait for a step whose commit they can share.
const NOTES_DELAY: Duration = Duration::from_millis(250);

/// What a handler is doing after a poll.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Posture {
    Working,
    /// It awaits nothing but its waits.
    Idle,
    /// Its waits are inside something with wakers of its own, so there is no telling what else it awaits.
    SeemsIdle,
    /// It awaits something of its own beside its waits.
    Attentive,
}

struct Bell(Arc<Notify>);

impl std::task::Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// Runs a handler until it returns, or its task is to be suspended or blocked. `None` if it is to vanish.
pub(super) async fn drive(
    shared: &Arc<Shared>,
    witness: &Witness,
    handler: Pin<&mut impl Future<Output = Outcome>>,
) -> Option<Exit> {
    let handler = AssertUnwindSafe(handler).catch_unwind().map(|outcome| {
        let panicked = |said: &str| Failure::failed(format!("the handler panicked: {said}"));
        outcome.unwrap_or_else(|panic| Err(panicked(panic_message(&*panic))))
    });
    tokio::select! {
        biased;
        exit = poll_to_an_end(shared, witness, handler) => exit,
        fault = until_the_replay_stalls(shared) => Some(Exit::new(Err(fault))),
        never = keep_notes(shared, witness) => never,
    }
}

/// Writes what must be durable before a run's exit counts: its last notes, and what its result
/// means for the failures that it has seen.
pub(super) async fn conclude(shared: &Arc<Shared>, witness: &Witness, exit: Option<&Exit>) {
    let result = exit.filter(|exit| exit.suspension.is_none()).map(|exit| exit.result.as_ref());
    let (void, written_off, has_raced, may_have_missed) = {
        let inner = shared.lock();
        let result = result.filter(|_| matches!(inner.halt, Some(Halt::Over)));
        let void = result.and_then(Result::err).map(|failure| inner.replay.causes_of(failure));
        let written_off = result.and_then(Result::ok).map(|_| inner.failed_children.clone());
        let (void, written_off) = (void.unwrap_or_default(), written_off.unwrap_or_default());
        let has_raced = inner.replay.raced > inner.replay.stored;
        let may_have_missed = result.is_some() && inner.replay.is_concurrent;
        let has_notes = inner.notes.version != inner.notes.stored;
        if void.is_empty() && written_off.is_empty() && !(has_raced || may_have_missed || has_notes)
        {
            return;
        }
        (void, written_off, has_raced, may_have_missed)
    };
    loop {
        let (job, void, written_off) = (shared.clone(), void.clone(), written_off.clone());
        let concluding = witness.ledger.with_lock(move |txn| {
            let (run, inner) = (txn.run(job.run.id)?, job.lock());
            if run.end.is_none() {
                if has_raced {
                    txn.note_seen(&run, &inner.replay.seen)?;
                }
                if may_have_missed {
                    txn.void_unseen_failures(&run, &inner.replay.seen)?;
                }
                void.iter().try_for_each(|number| txn.void_step(&run, *number))?;
                written_off.iter().try_for_each(|child| txn.write_off(*child))?;
            }
            inner.notes.store(txn, &run)
        });
        match concluding.await {
            Err(error) if is_transient(&error) && !shared.cancelled.initialized() => {}
            _ => return,
        }
        shared.heartbeat();
        sleep(RETRY_AFTER).await;
    }
}

async fn poll_to_an_end(
    shared: &Arc<Shared>,
    witness: &Witness,
    handler: impl Future<Output = Outcome>,
) -> Option<Exit> {
    let mut handler = pin!(handler);
    // While it is idle: what gives up its slot, and since when.
    let mut idling: Option<(Waiting, Instant)> = None;
    loop {
        let bell = Arc::new(Bell(shared.news.clone()));
        let waker = Waker::from(bell.clone());
        let polled = handler.as_mut().poll(&mut Context::from_waker(&waker));
        let posture = {
            let mut inner = shared.lock();
            let listeners = inner.listeners.values().filter(|it| it.will_wake(&waker)).count();
            let calls = inner.waits.len() + inner.replay.holding(&waker);
            inner.awaits_its_own = Arc::strong_count(&bell) > 2 + listeners + calls;
            match (&inner.halt, polled) {
                (Some(Halt::Fault(failure)), _) => return Some(Exit::new(Err(failure.clone()))),
                (Some(_), _) => return None,
                (None, Poll::Ready(mut outcome)) => {
                    // A usage limit is retried without bound, but a replayed one would recur for
                    // ever. So it counts as an ordinary failure.
                    if let Err(failure) = &mut outcome
                        && failure.kind == FailureKind::RateLimited
                        && inner.replay.is_only_replayed(failure)
                    {
                        failure.kind = FailureKind::Failed;
                    }
                    let misfit = inner
                        .replay
                        .misfit()
                        .filter(|_| outcome.is_ok() && !inner.replay.is_over());
                    return Some(Exit::new(misfit.map_or(outcome, |it| Err(replay_fault(&it)))));
                }
                _ if inner.waits.is_empty() || inner.busy > inner.waits.len() => Posture::Working,
                _ if !inner.waits.all_hold(&waker) => Posture::SeemsIdle,
                _ if inner.awaits_its_own => Posture::Attentive,
                _ => Posture::Idle,
            }
        };
        let mut leave_at = None;
        if posture == Posture::Working {
            regain_a_slot(shared, witness, idling.take()).await;
        } else {
            let children = shared.lock().waits.to_wake().children;
            let terms = WaitTerms { has_a_deadline: false, outlasts_review: true };
            let waiting = || witness.ledger.waiting_for(shared.run.id, &children, terms);
            leave_at = linger(shared, witness, posture).map(|linger| match &idling {
                Some((_, since)) => *since + linger,
                None => Instant::now() + linger,
            });
            if leave_at.is_none_or(|at| at > Instant::now()) {
                idling.get_or_insert_with(|| (waiting(), Instant::now()));
            }
        }
        let leaving = async {
            match leave_at {
                Some(at) if at > Instant::now() => sleep_until(at).await,
                // Yield, so that any wake which tokio has deferred is seen before the job suspends.
                _ => tokio::task::yield_now().await,
            }
        };
        tokio::select! {
            biased;
            () = shared.news.notified() => {}
            ready = until_a_wait_is_over(shared, witness) => {
                regain_a_slot(shared, witness, idling.take()).await;
                let mut inner = shared.lock();
                ready.into_iter().for_each(|call| inner.waits.wake(call));
            }
            () = leaving, if leave_at.is_some() => {
                if let Some(wake) = close_if_idle(shared) {
                    // If the handler may have awaited more than its waits, wake its task at once,
                    // so that the next run can await that again.
                    let wake = if posture == Posture::Idle { wake } else { Wake::default() };
                    let mut exit = Exit::new(Ok(None));
                    exit.suspension = Some(Box::new(wake));
                    return Some(exit);
                }
            }
        }
        // A handler may wake itself at once, again and again. That must not starve other tasks.
        tokio::task::consume_budget().await;
    }
}

/// How long an idle job stays in memory; for as long as it is idle if `None`.
fn linger(shared: &Shared, witness: &Witness, posture: Posture) -> Option<Duration> {
    let is_stopping = shared.lock().is_stopping;
    match posture {
        Posture::Attentive => None,
        Posture::SeemsIdle => is_stopping.then_some(Duration::ZERO),
        _ if is_stopping || witness.crash_point.is_some() => Some(Duration::ZERO),
        _ => {
            let is_crowded =
                |view: dispatch_state::Snapshot| view.waiting_runs().len() > MAX_LINGERING;
            let may_end_soon = shared.lock().waits.may_end_by(witness.ledger.now().wall + LINGER);
            let stays = may_end_soon && !witness.ledger.snapshot().is_ok_and(is_crowded);
            Some(if stays { LINGER } else { Duration::ZERO })
        }
    }
}

/// Ends the run if it is still idle, in one move, so that no clone of the job begins a step in between.
fn close_if_idle(shared: &Shared) -> Option<Wake> {
    let mut inner = shared.lock();
    if inner.halt.is_some() || inner.waits.is_empty() || inner.busy > inner.waits.len() {
        return None;
    }
    inner.halt = Some(Halt::Over);
    Some(inner.waits.to_wake())
}

async fn regain_a_slot(shared: &Shared, witness: &Witness, idling: Option<(Waiting, Instant)>) {
    if let Some((waiting, _)) = idling
        && let Some(regaining) = witness.engine.upgrade().map(|it| it.regain(&shared.run, waiting))
    {
        // Boxed, since it is rare, and would double the size of every run.
        Box::pin(regaining).await;
    }
}

/// Returns the calls whose wait is over, once there are any.
async fn until_a_wait_is_over(shared: &Shared, witness: &Witness) -> Vec<u64> {
    if shared.lock().waits.is_empty() {
        return std::future::pending().await;
    }
    loop {
        let changed = witness.changed.notified();
        let ready = witness
            .ledger
            .snapshot()
            .and_then(|view| shared.lock().waits.ready(&view, shared.run.task));
        if let Some(ready) = ready.ok().filter(|ready| !ready.is_empty()) {
            return ready;
        }
        // The calendar can jump, so it is read again now and then.
        let alarm = shared.lock().waits.next_time().map(|at| at.since(witness.ledger.now().wall));
        tokio::select! {
            biased;
            () = changed => {}
            () = sleep(alarm.unwrap_or_default().min(LINGER)), if alarm.is_some() => {}
        }
    }
}

async fn until_the_replay_stalls(shared: &Shared) -> Failure {
    let mut before = None;
    loop {
        let patience = {
            let inner = shared.lock();
            let replay = &inner.replay;
            // A call that once lost to a timeout of the handler's own has no record, and must lose again.
            let backlog = replay.backlog().filter(|_| !inner.awaits_its_own);
            if let Some(misfit) = replay.misfit().filter(|_| backlog.is_some() && backlog == before)
            {
                return replay_fault(&misfit);
            }
            before = backlog;
            let is_patient = replay.is_concurrent && backlog.is_some();
            (!replay.is_over()).then_some(if is_patient {
                PATIENCE_IF_CONCURRENT
            } else {
                PATIENCE
            })
        };
        match patience {
            Some(patience) => sleep(patience).await,
            None => std::future::pending().await,
        }
    }
}

async fn keep_notes<Never>(shared: &Arc<Shared>, witness: &Witness) -> Never {
    loop {
        shared.has_notes.notified().await;
        sleep(NOTES_DELAY).await;
        let job = shared.clone();
        let storing = witness.ledger.with_lock(move |txn| {
            let run = txn.run(job.run.id)?;
            job.lock().notes.store(txn, &run)
        });
        if let Ok(version) = storing.await {
            let notes = &mut shared.lock().notes;
            notes.stored = notes.stored.max(version);
        }
    }
}
