//! What a handler knows and tells of its own run. Its durable calls are in `steps.rs`.

use std::fmt;
use std::sync::Arc;

use dispatch_state::{Failure, Reason, Run, Usage};

use super::Shared;
use super::shared::Busy;

/// One run of a handler. Clones share it.
///
/// A handler that does its work in [steps](Self::step) is *durable*: after a crash it is run again
/// from its start, and each step that was recorded gives its result without running. So between
/// steps it must make the same choices for the same results.
///
/// ```
/// use std::time::Duration;
///
/// use dispatcher::runtime::Command;
/// use dispatcher::{Failure, Job};
///
/// async fn release(job: Job, version: String) -> Result<String, Failure> {
///     let notes: String = job.step("draft", async || Ok(format!("Notes on {version}"))).await?;
///     // A real process. It outlives this one, and after a crash the job rejoins it.
///     let build = job.spawn("build", Command::new(["make", "dist"])).await?;
///     job.join(&build).await?;
///     // While it waits, the job has no slot and is not in memory.
///     let answer = job.ask("ship", format!("Ship with these notes?\n{notes}")).await?;
///     job.sleep("soak", Duration::from_secs(3 * 86_400)).await?;
///     Ok(answer)
/// }
/// ```
pub struct Job<State = ()> {
    pub(super) shared: Arc<Shared>,
    pub(super) state: Arc<State>,
}

impl<State> Job<State> {
    /// The value that its [`Handlers`](crate::Handlers) share.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// Its run: the task, the attempt, the slot, and the token for
    /// [`Dispatcher::wait_as`](crate::Dispatcher::wait_as). A job that wakes has a new one.
    pub fn run(&self) -> &Run {
        &self.shared.run
    }

    /// Why the task's earlier work was [sent back](crate::Dispatcher::send_back), if it was.
    pub fn feedback(&self) -> Option<&Reason> {
        self.shared.feedback.as_ref()
    }

    /// Says that the work is making progress, as each step does. A handler with no timeout that
    /// goes for `stuck_after` without saying so is stopped, and its task runs again.
    pub fn heartbeat(&self) {
        self.shared.heartbeat();
    }

    /// Says how much of the work is done, for people. It is a heartbeat too.
    pub fn progress(&self, done: u64, total: u64) {
        self.shared.note(|notes| notes.progress = Some((done, total)));
    }

    /// Adds a line to the run's log, which keeps its first mebibyte. A line that comes before a
    /// recorded step is not logged again by a later run.
    pub fn log(&self, line: impl fmt::Display) {
        let line = line.to_string();
        self.shared.note(|notes| notes.log(&line));
    }

    /// Counts tokens and cost against the task, its ancestors, and the budget of the agent that it
    /// is [addressed](dispatch_state::NewTask::assignee) to. Call it inside the step that used them,
    /// so that they count once.
    pub fn charge(&self, usage: Usage) {
        self.shared.note(|notes| notes.usage = notes.usage + usage);
    }

    /// Resolves once the run has lost its claim or timed out, or a shutdown has reached its
    /// deadline. The handler then has a second to tidy up before its future is dropped, and its
    /// result no longer counts.
    pub async fn cancelled(&self) {
        self.shared.until_cancelled().await;
    }

    /// Whether [`cancelled`](Self::cancelled) would resolve, for [`blocking`](Self::blocking) work.
    pub fn is_cancelled(&self) -> bool {
        self.shared.cancelled.initialized()
    }

    /// Runs work that cannot await on a thread of its own. No retry starts until it has returned,
    /// which is not so for a thread or task that the handler spawns by itself. Its silence raises
    /// an alert, and stops the run only if the task sets `stuck_after`.
    ///
    /// # Errors
    /// When the work panics, or the run is already over.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T, Failure>
    where
        State: Send + Sync + 'static,
    {
        let (busy, job) = (Busy::begin(&self.shared)?, self.clone());
        let working = tokio::task::spawn_blocking(move || {
            busy.witness.ledger.unstoppably(job.run().id, || work(&job))
        });
        working.await.map_err(Failure::failed)
    }
}

impl<State> Clone for Job<State> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), state: self.state.clone() }
    }
}

impl<State> fmt::Debug for Job<State> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("run", self.run()).finish_non_exhaustive()
    }
}
