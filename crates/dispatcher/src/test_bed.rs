//! A dispatcher for the tests of handlers.

use std::path::PathBuf;
use std::time::Duration;

use dispatch_state::{DispatchState, ManualClock, StateError, View};
use serde::de::DeserializeOwned;

use crate::engine::until_the_next_timer;
use crate::handlers::CrashPoint;
use crate::{Builder, DispatchError, Dispatcher, Request};

const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(20);

/// A real dispatcher on a [`ManualClock`], which can crash a handler at a chosen step.
///
/// A job that can be suspended always is here, however short its wait, so each wait tests the replay.
///
/// ```
/// use std::time::Duration;
///
/// use dispatcher::{Failure, Handler, Handlers, Job, TestBed};
///
/// const BAKE: Handler<(), String> = Handler::new("bake");
///
/// async fn bake(job: Job, (): ()) -> Result<String, Failure> {
///     let dough = job.step("knead", async || Ok("dough".to_owned())).await?;
///     job.sleep("prove", Duration::from_secs(86_400)).await?;
///     job.step("bake", async || Ok(dough + ", baked")).await
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// let ledger = folder.path().join("ledger.redb");
/// let bed = TestBed::new(ledger, |builder| builder.handlers(Handlers::new(()).on(BAKE, bake)))?;
///
/// bed.crash_at("bake");
/// assert_eq!(bed.run(BAKE.call(&())?).await?, "dough, baked");
/// assert!(bed.has_crashed());
/// # Ok(()) }
/// ```
pub struct TestBed {
    dispatcher: Dispatcher,
    parts: Parts,
}

/// What each of a test bed's dispatchers is made from.
struct Parts {
    ledger: PathBuf,
    clock: ManualClock,
    crash_point: CrashPoint,
    configure: Box<dyn Fn(Builder) -> Builder + Send + Sync>,
}

impl TestBed {
    /// Starts a dispatcher on a ledger at this path. `configure` gives it its handlers and settings.
    /// The clock stands at the start of 2030, in UTC.
    ///
    /// # Errors
    /// When the ledger cannot be opened, or the settings are bad.
    pub fn new(
        ledger: impl Into<PathBuf>,
        configure: impl Fn(Builder) -> Builder + Send + Sync + 'static,
    ) -> Result<Self, DispatchError> {
        let (clock, crash_point) = (ManualClock::new(), CrashPoint::default());
        let parts =
            Parts { ledger: ledger.into(), clock, crash_point, configure: Box::new(configure) };
        Ok(Self { dispatcher: parts.start()?, parts })
    }

    /// The dispatcher, until the next [`restart`](Self::restart).
    pub fn dispatcher(&self) -> &Dispatcher {
        &self.dispatcher
    }

    /// The clock. Moving it wakes what is due, and does not wait for that.
    pub fn clock(&self) -> &ManualClock {
        &self.parts.clock
    }

    /// Submits a request, and moves the clock as far as it takes to get its output.
    ///
    /// # Errors
    /// [`DispatchError::NotDone`] if it fails, or waits for something that time will not bring.
    pub async fn run<Output: DeserializeOwned>(
        &self,
        request: Request<Output>,
    ) -> Result<Output, DispatchError> {
        let task = self.dispatcher.enqueue(request).await?.id;
        loop {
            self.settle().await?;
            let view = self.dispatcher.state().snapshot()?;
            let moves =
                matches!(view.task(task)?.status, crate::Status::Todo | crate::Status::InProgress);
            match self.until_the_next_timer(&view)? {
                _ if !moves => return self.dispatcher.output(task).await,
                Some(timer) => self.advance(timer).await?,
                None => {
                    let cause = Box::new(self.dispatcher.why(task).await?);
                    return Err(DispatchError::NotDone { task, cause });
                }
            }
        }
    }

    /// Moves the clock, and [settles](Self::settle) at each timer and schedule on the way, and at the end.
    ///
    /// # Errors
    /// When the ledger fails.
    pub async fn advance(&self, mut duration: Duration) -> Result<(), DispatchError> {
        loop {
            self.settle().await?;
            if duration.is_zero() {
                return Ok(());
            }
            let view = self.dispatcher.state().snapshot()?;
            let fires = view.schedules()?.into_iter().filter_map(|schedule| schedule.next);
            let stops = fires
                .map(|next| next.at.since(view.now().wall))
                .chain(self.until_the_next_timer(&view)?);
            let stretch = stops.filter(|stop| !stop.is_zero()).fold(duration, Duration::min);
            self.parts.clock.advance(stretch);
            duration -= stretch;
        }
    }

    /// Returns once nothing runs, and nothing more can start at the present time.
    ///
    /// # Errors
    /// When the ledger fails.
    pub async fn settle(&self) -> Result<(), DispatchError> {
        let (state, engine) = (self.dispatcher.state(), &self.dispatcher.engine);
        let mut changes = state.changes();
        loop {
            changes.mark_unchanged();
            let (planner, handlers) = (engine.planner.borrow().clone(), engine.handlers.clone());
            let settling = state.with_lock(move |txn| {
                let (before, is_behind) = (txn.last_event(), txn.catch_up()?);
                // Before planning, since a job begins to wait, and so frees a slot, without the lock.
                let was_still =
                    is_still(txn)? && !handlers.map_or(Ok(false), |it| it.is_any_due(txn))?;
                planner.start_what_can(txn)?;
                Ok(was_still && !is_behind && txn.last_event() == before && is_still(txn)?)
            });
            if settling.await? {
                return Ok(());
            }
            // A job in memory can come to rest with no commit.
            let _ = tokio::time::timeout(LOOK_AGAIN_AFTER, changes.changed()).await;
        }
    }

    /// Has the next handler that makes a call of this name vanish there, as if its process were
    /// killed: a step's work is done, and its result is not recorded. The task is then recovered.
    pub fn crash_at(&self, name: impl Into<String>) {
        self.crash_at_nth(name, 0);
    }

    /// Like [`crash_at`](Self::crash_at), for the call that has `nth` of its name before it.
    pub fn crash_at_nth(&self, name: impl Into<String>, nth: u32) {
        self.parts.crash_point.set(name.into(), nth);
    }

    /// False while a crash that was asked for has yet to happen.
    pub fn has_crashed(&self) -> bool {
        !self.parts.crash_point.is_set()
    }

    /// Shuts the dispatcher down with no time to spare, and starts another on the same ledger.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub async fn restart(&mut self) -> Result<(), DispatchError> {
        self.dispatcher.shutdown_within(Duration::ZERO).await;
        self.dispatcher = self.parts.start()?;
        Ok(())
    }

    fn until_the_next_timer(&self, view: &impl View) -> Result<Option<Duration>, StateError> {
        let in_memory = self.dispatcher.engine.handlers.as_ref().and_then(|it| it.next_alarm());
        let in_memory = in_memory.map(|alarm| alarm.since(view.now().wall));
        Ok(until_the_next_timer(view)?.into_iter().chain(in_memory).min())
    }
}

impl Parts {
    fn start(&self) -> Result<Dispatcher, DispatchError> {
        let state = DispatchState::builder().clock(self.clock.clone()).open(&self.ledger)?;
        let mut builder = (self.configure)(Dispatcher::builder(state));
        builder.crash_point = Some(self.crash_point.clone());
        builder.try_start()
    }
}

/// True if no schedule is due, and every run is an external worker's or waits.
fn is_still(view: &impl View) -> Result<bool, StateError> {
    for run in view.live_runs(None)? {
        if view.run(run)?.kind != dispatch_state::Kind::External && view.awaited_by(run)?.is_none()
        {
            return Ok(false);
        }
    }
    for schedule in view.schedules()? {
        if view.is_due(&schedule)? {
            return Ok(false);
        }
    }
    Ok(!view.has_joins()?)
}
