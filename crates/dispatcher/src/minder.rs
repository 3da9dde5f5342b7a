//! Seeing one run through, from its launch to the record of its death.
//!
//! The watchdog and restart recovery may act on the same run at any moment. Nothing here needs to
//! exclude them: a launch is idempotent, a stop forbids a later launch, and recording is idempotent.

use std::sync::Arc;
use std::time::Duration;

use dispatch_state::{
    Decider, Environment, Failure, Kind, Reason, Refusal, Run, RunId, StateError, Status, View,
};
use recovery::{Observation, catch_panic};
use runtime::{Briefing, Launch, Runtime};
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::engine::{Engine, RETRY_AFTER};
use crate::{DispatchError, briefing, split};

/// How often a dying run is asked again, since a stop may take several calls to finish.
const STOP_AGAIN_AFTER: Duration = Duration::from_millis(200);

impl Engine {
    pub(crate) async fn mind(&self, run: RunId, mut just_claimed: bool, fenced: &Notify) {
        loop {
            match self.mind_once(run, std::mem::take(&mut just_claimed), fenced).await {
                Ok(Minding::Continues) => {}
                Ok(Minding::IsOver) | Err(DispatchError::State(StateError::Closed)) => return,
                // Someone else saw it die, and it has been removed since.
                Err(DispatchError::State(StateError::Refused(Refusal::NoSuchRun(_)))) => return,
                Err(error) => {
                    logger::debug!(%run, %error, "cannot mind a run; trying again shortly");
                    sleep(RETRY_AFTER).await;
                }
            }
        }
    }

    async fn mind_once(
        &self,
        run: RunId,
        just_claimed: bool,
        fenced: &Notify,
    ) -> Result<Minding, DispatchError> {
        // All that is large here is kept on the heap, since a smaller future is cheaper to move.
        let run = Arc::new(self.state.snapshot()?.run(run)?);
        if run.kind == Kind::External {
            return Ok(Minding::IsOver);
        }
        let runtime = self.runtimes.of(&run)?;
        if run.dead {
            forget(runtime, &run).await;
            return Ok(Minding::IsOver);
        }
        let observation = if just_claimed && run.end.is_none() {
            Observation::NotStarted
        } else {
            Box::pin(self.recovery.observe(&run)).await
        };
        match observation {
            news if news.is_news() => {
                let report = Box::new((run.clone(), news, self.recovery.shared_policy()));
                let recorded = self.write(move |txn| {
                    let (run, news, policy) = *report;
                    recovery::record(txn, &run, news, &policy, Decider::Dispatcher)?;
                    let is_dead = !txn.is_live(run.id)?;
                    // Log inside the section, since a caller that waits for the task may shut down
                    // before this future wakes.
                    if is_dead
                        && !txn.has_status(run.task, Status::Done)?
                        && let Some(failure) = txn.run(run.id)?.failure
                    {
                        log_failure(&run, &failure, txn.task(run.task)?.status);
                    }
                    Ok(is_dead)
                });
                if recorded.await? {
                    forget(runtime, &run).await;
                    return Ok(Minding::IsOver);
                }
            }
            Observation::NotStarted => {
                let Some(prepared) = self.prepare(&run)? else { return Ok(Minding::Continues) };
                match launch(runtime, prepared).await {
                    Ok(()) => until_changed(runtime, &run, fenced.notified()).await,
                    Err(failure) => {
                        let token = run.token;
                        Box::pin(self.write(move |txn| txn.fail(token, failure))).await?;
                    }
                }
            }
            Observation::Alive => until_changed(runtime, &run, fenced.notified()).await,
            Observation::Dying => until_changed(runtime, &run, sleep(STOP_AGAIN_AFTER)).await,
            _ => sleep(RETRY_AFTER).await,
        }
        Ok(Minding::Continues)
    }

    /// Reads all that a run is launched with. There is nothing if it was fenced while it was being
    /// probed: its task may have been edited since, and must not start.
    fn prepare(&self, run: &Run) -> Result<Option<Box<Launch>>, StateError> {
        let view = self.state.snapshot()?;
        if view.run(run.id)?.end.is_some() {
            return Ok(None);
        }
        let task = view.task(run.task)?;
        let settings = self.settings();

        let mut launch = Box::new(Launch::new(run.clone(), view.payload(task.id)?));
        launch.timeout = task.policy.timeout;
        launch.stuck_after = settings.recovery.threshold(&task);
        launch.briefing.feedback.clone_from(&task.feedback);
        launch.title.clone_from(&task.title);
        if run.kind == Kind::Handler {
            return Ok(Some(launch));
        }

        launch.workspace = view.workspace(&task)?;
        launch.is_optional = task.policy.optional;
        briefing::add_history(&view, &task, run, &mut launch)?;
        if let Some(prompt) = split::wanted(&view, &task)? {
            (launch.payload, launch.briefing.split) = (split::request(prompt).to_payload(), true);
        }

        let mut environment = view.environment_to_run(&task)?.unwrap_or_else(Environment::current);
        if !run.is_remote() {
            self.variables.iter().for_each(|(name, value)| environment.set(name, value));
        }
        let mut give = |name: &str, value: String| {
            environment.set(name, value);
            environment.pass(name);
        };
        if let Some((name, slot)) = settings.slot_variable(run) {
            give(name, slot);
        }
        give("DOGWATCH_TASK", task.id.to_string());
        give("DOGWATCH_ATTEMPT", run.attempt.to_string());
        give("DOGWATCH_RUN_TOKEN", run.token.reveal());
        if let Some(Reason::Rejected { .. }) = task.feedback {
            let reasons = launch.briefing.rejections.iter().map(String::as_str);
            give(Briefing::REJECTION_VARIABLE, Briefing::join_reasons(reasons));
        }
        if !launch.briefing.notes.is_empty() {
            let notes = launch.briefing.notes.iter().map(String::as_str);
            give("DOGWATCH_NOTE", Briefing::join_reasons(notes));
        }
        launch.environment = environment;
        Ok(Some(launch))
    }
}

enum Minding {
    Continues,
    IsOver,
}

/// Logs a run's failure. Only a handler's message is included: a process has a log of its own, and
/// its failure may quote what it printed.
fn log_failure(run: &Run, failure: &Failure, status: Status) {
    let (Run { task, attempt, .. }, kind) = (run, failure.kind.name());
    match status {
        _ if run.kind != Kind::Handler => {
            logger::debug!(%task, attempt, kind, %status, "a run failed")
        }
        Status::Todo => {
            logger::warn!(%task, attempt, kind, "failed, and will be retried: {}", failure.message)
        }
        _ => logger::error!(%task, attempt, kind, "failed, and is {status}: {}", failure.message),
    }
}

/// Launches a run. A panic becomes a failure, and the run is then stopped like any that failed to
/// start.
async fn launch(runtime: &dyn Runtime, launch: Box<Launch>) -> Result<(), Failure> {
    let launched = catch_panic(async { runtime.launch(*launch).await }).await;
    launched.map_err(|message| Failure::structural(format!("its runtime panicked: {message}")))?
}

async fn forget(runtime: &dyn Runtime, run: &Run) {
    if let Err(message) = catch_panic(async { runtime.forget(run).await }).await {
        logger::error!(run = %run.id, "a runtime panicked as it let go of a run: {message}");
    }
}

async fn until_changed(runtime: &dyn Runtime, run: &Run, or_until: impl Future<Output = ()>) {
    let changed = async {
        // A runtime that panics here is polled instead.
        if catch_panic(async { runtime.changed(run).await }).await.is_err() {
            sleep(RETRY_AFTER).await;
        }
    };
    tokio::select! {
        biased;
        () = changed => {}
        () = or_until => {}
    }
    // A runtime may wake its minder at once, again and again. That must not starve other tasks.
    tokio::task::consume_budget().await;
}
