//! The handle to a running dispatcher: submitting, looking, and ending it.

use std::sync::{Arc, Mutex};

use dispatch_state::{
    BatchItem, DispatchState, Kind, NewTask, Run, StateError, Status, Submitted, Txn, View,
};
use runtime::LogChunk;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::engine::Engine;
use crate::routing::Asking;
use crate::{Builder, DispatchError, Settings};

/// A running dispatcher. Clones share it, and it stops when the last one is dropped.
///
/// Stopping leaves runs going: the next dispatcher on the same ledger adopts them.
#[derive(Clone)]
pub struct Dispatcher {
    pub(crate) engine: Arc<Engine>,
    pub(crate) background: Arc<Mutex<JoinSet<()>>>,
}

impl Dispatcher {
    /// A dispatcher for this ledger. One ledger takes one dispatcher.
    pub fn builder(state: DispatchState) -> Builder {
        Builder::new(state)
    }

    /// The ledger, for snapshots and for sections of your own.
    pub fn state(&self) -> &DispatchState {
        &self.engine.state
    }

    /// The settings in force.
    pub fn settings(&self) -> Arc<Settings> {
        self.engine.settings()
    }

    /// Changes the settings. Runs go on even if their pool has shrunk or gone.
    ///
    /// # Errors
    /// When the settings fail their [check](Settings::check). The old ones stay in force.
    pub fn try_reconfigure(&self, settings: Settings) -> Result<(), DispatchError> {
        settings.check()?;
        self.engine.notices.reconfigure(self.state(), &settings);
        self.engine.resize(Some(settings));
        Ok(())
    }

    /// Changes the settings like [`try_reconfigure`](Self::try_reconfigure), and logs a refusal.
    pub fn reconfigure(&self, settings: Settings) {
        let changed = self.try_reconfigure(settings);
        changed.unwrap_or_else(|error| logger::error!("keeping the old settings: {error}"));
    }

    /// Adds a task, and resolves once that is durable.
    ///
    /// # Errors
    /// When its kind has no runtime here, its pool, agent or team is unknown, or the ledger refuses
    /// it. A call to an unknown handler is added, and blocks when its turn comes.
    pub async fn submit(&self, task: impl Into<NewTask>) -> Result<Submitted, DispatchError> {
        let task = task.into();
        self.check(&task)?;
        Ok(self.engine.write(move |txn| txn.submit(task)).await?)
    }

    /// Adds one task for each item, all or none, with everything else taken from `like`, whose
    /// title is not used. For [`Call`](crate::Call)s, `like` is of [`Kind::Handler`].
    ///
    /// # Errors
    /// As for [`submit`](Self::submit).
    pub async fn submit_batch(
        &self,
        like: NewTask,
        items: Vec<BatchItem>,
    ) -> Result<Submitted, DispatchError> {
        self.check(&like)?;
        let mut checked = Vec::new();
        for own in items.iter().filter_map(BatchItem::options) {
            let shape = (&own.pool, own.slots, &own.assignee);
            if !checked.contains(&shape) {
                self.check(&own.apply(like.clone()))?;
                checked.push(shape);
            }
        }
        Ok(self.engine.state.submit_batch(like, items).await?)
    }

    /// Up to `limit` bytes of a run's log, from 0 or from the last chunk's `next`. An external run
    /// has an empty one.
    ///
    /// # Errors
    /// [`DispatchError::Log`], or [`DispatchError::NoRuntime`].
    pub async fn log(
        &self,
        run: &Run,
        offset: u64,
        limit: usize,
    ) -> Result<LogChunk, DispatchError> {
        if run.kind == Kind::External {
            return Ok(LogChunk::new(Vec::new(), offset));
        }
        let read = self.engine.runtimes.of(run)?.log(run, offset, limit).await;
        read.map_err(|error| DispatchError::Log(error.to_string()))
    }

    /// Whether nothing can happen until someone asks for it: no task is queued or in progress, no
    /// run is being stopped, no notice waits, and there is no schedule. Tasks that are blocked or in
    /// review do not count.
    pub fn is_idle(&self) -> bool {
        self.engine.state.snapshot().is_ok_and(|view| {
            let active = view.counts().of(Status::Todo) + view.counts().of(Status::InProgress);
            active == 0
                && view.live_runs(None).is_ok_and(|runs| runs.is_empty())
                && view.oldest_event_needed().is_ok_and(|event| event.is_none())
                && view.schedules().is_ok_and(|schedules| schedules.is_empty())
        })
    }

    /// Starts nothing more, except what a running task waits for, and resolves once every run but
    /// the external ones is dead. Queued tasks stay queued for the next dispatcher. Dropping the
    /// future does not undo this.
    ///
    /// # Errors
    /// When the ledger fails.
    pub async fn drain(&self) -> Result<(), DispatchError> {
        self.engine.planner.send_modify(|planner| planner.draining = true);
        let mut changes = self.engine.state.changes();
        // Through the lock, so that a claim planned just before this call is seen.
        while self.engine.state.with_lock(|txn| has_supervised_run(txn)).await? {
            let _ = changes.changed().await;
        }
        Ok(())
    }

    /// Resolves once the dispatcher has stopped, and starts nothing more. Await it beside your own
    /// main loop, so that a dispatcher which has failed is never left looking alive.
    ///
    /// # Errors
    /// Unless it was [shut down](Self::shutdown): [`DispatchError::Panicked`], or
    /// [`StateError::Closed`] if something else closed the ledger. Every later request fails too.
    pub async fn stopped(&self) -> Result<(), DispatchError> {
        let mut stopped = self.engine.stopped.subscribe();
        let outcome = stopped.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        outcome.unwrap_or(Ok(()))
    }

    /// Runs a section under the lock, and starts whatever it has made possible.
    #[doc(hidden)]
    pub async fn write<T: Send + 'static>(
        &self,
        section: impl FnOnce(&mut Txn<'_>) -> Result<T, StateError> + Send + 'static,
    ) -> Result<T, DispatchError> {
        Ok(self.engine.write(section).await?)
    }

    pub(crate) fn spawn(engine: Arc<Engine>, to_ask: mpsc::Receiver<Asking>) -> Self {
        let mut background = JoinSet::new();
        background.spawn(engine.clone().vital(engine.clone().run(to_ask)));
        background.spawn(engine.clone().vital(engine.clone().keep_schedules()));
        background.spawn(engine.clone().vital(engine.clone().send_notices()));
        Self { engine, background: Arc::new(Mutex::new(background)) }
    }

    pub(crate) fn check(&self, task: &NewTask) -> Result<(), DispatchError> {
        self.engine.check(task)
    }
}

impl std::fmt::Debug for Dispatcher {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Dispatcher").field("state", self.state()).finish_non_exhaustive()
    }
}

fn has_supervised_run(view: &impl View) -> Result<bool, StateError> {
    for run in view.live_runs(None)? {
        if view.run(run)?.kind != Kind::External {
            return Ok(true);
        }
    }
    Ok(false)
}
