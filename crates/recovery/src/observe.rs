//! Looking at one run, outside the lock.

use std::time::Duration;

use dispatch_state::{Exit, Kind, Run, RunEnd, View};
use runtime::{Mark, Probe, Stop};

use crate::{Recovery, ask_runtime};

/// How long a supervisor may take to answer. After that the run is observed as `CannotTell`.
const ANSWER_WITHIN: Duration = Duration::from_secs(10);
/// How long a run that has reported a failure may take to exit, and one that has reported success
/// may go without progress, before it is stopped.
const WIND_DOWN: Duration = Duration::from_secs(10);

/// What has become of a live run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Observation {
    /// It holds its claim, and has never been launched.
    NotStarted,
    /// It holds its claim, and is running or on its way to a start.
    Alive,
    /// It is wholly dead, and left this.
    Exited(Exit),
    /// It is wholly dead, and its runtime waits for the stored intent to commit or merge its work.
    Finishing,
    /// It will never report, and parts of it may still be running.
    Gone,
    /// It is being stopped, and is not dead yet.
    Dying,
    /// It has ended, is wholly dead, and left nothing.
    Dead,
    /// There is no telling, for this reason.
    CannotTell(String),
}

impl Observation {
    /// Whether the ledger must be told, through [`record`](crate::record).
    #[doc(hidden)]
    pub fn is_news(&self) -> bool {
        matches!(self, Self::Exited(_) | Self::Finishing | Self::Gone | Self::Dead)
    }
}

impl Recovery {
    /// Probes a run that holds its claim and notes its progress, or goes on stopping one that has
    /// ended. The fence is the stored intent to stop, so a crash in between only delays the stop.
    #[doc(hidden)]
    pub async fn observe(&self, run: &Run) -> Observation {
        let looking = async {
            match run.end {
                None if run.kind == Kind::External => Observation::Alive,
                None => self.probe(run).await,
                Some(_) => self.stop(run).await,
            }
        };
        ask_runtime(ANSWER_WITHIN, looking).await.unwrap_or_else(Observation::CannotTell)
    }

    async fn probe(&self, run: &Run) -> Observation {
        match self.supervisor.probe(run).await {
            Probe::NotStarted => Observation::NotStarted,
            Probe::Alive { progress } => {
                let Mark { progress, repeats, looping } = progress.into();
                let is_excused = looping.is_some() && self.has_open_children(run);
                self.state.note_loop(run.id, (progress, repeats), looping, is_excused);
                self.state.note_output(run.id, progress, repeats);
                if self.has_outstayed_its_report(run) {
                    self.stop_reported(run).await
                } else {
                    Observation::Alive
                }
            }
            Probe::Delayed(_) => {
                // A mark that moves with the clock, so that `stuck_after` counts from the start.
                let waited = self.state.now().watched.since(run.claimed.watched);
                self.state.note_progress(run.id, !(waited.as_millis() as u64));
                Observation::Alive
            }
            Probe::Exited(exit) => Observation::Exited(exit),
            Probe::Finishing if !run.finishing => Observation::Finishing,
            Probe::Finishing => match self.stop(run).await {
                // Its exit record has vanished since the probe.
                Observation::Dead => Observation::Gone,
                finished => finished,
            },
            Probe::Gone => Observation::Gone,
            Probe::CannotTell(why) => Observation::CannotTell(why),
            other => Observation::CannotTell(format!("{other:?}")),
        }
    }

    async fn stop(&self, run: &Run) -> Observation {
        if self.is_winding_down(run)
            && matches!(self.supervisor.probe(run).await, Probe::Alive { .. })
        {
            return Observation::Dying;
        }
        match self.supervisor.stop(run).await {
            Stop::Dead(exit) => exit.map_or(Observation::Dead, Observation::Exited),
            Stop::Dying => Observation::Dying,
            Stop::CannotTell(why) => Observation::CannotTell(why),
            other => Observation::CannotTell(format!("{other:?}")),
        }
    }

    /// Stops a run that has reported success and gone quiet. The stored report is the intent to
    /// stop. The run keeps its claim, so its exit will count.
    async fn stop_reported(&self, run: &Run) -> Observation {
        match self.supervisor.stop(run).await {
            Stop::CannotTell(why) => Observation::CannotTell(why),
            // The next probe finds how it has ended, and whether it has work to save.
            _ => Observation::Dying,
        }
    }

    /// True if the run's task has open children, or that cannot be read. An agent that polls its
    /// subtasks does not count as looping.
    fn has_open_children(&self, run: &Run) -> bool {
        let counts = self.state.snapshot().and_then(|view| view.child_counts(run.task));
        counts.map_or(true, |counts| counts.open() > 0)
    }

    fn has_outstayed_its_report(&self, run: &Run) -> bool {
        let is_quiet = || {
            let view = self.state.snapshot().ok()?;
            let threshold = self.policy().threshold(&view.task(run.task).ok()?);
            let limit = threshold.map_or(WIND_DOWN, |threshold| threshold.min(WIND_DOWN));
            Some(view.now().watched.since(view.last_progress(run.id)) >= limit)
        };
        run.reported && is_quiet() == Some(true)
    }

    /// True if the run reported its result less than `WIND_DOWN` ago. A report writes its task's
    /// row, so that row's age is the report's.
    fn is_winding_down(&self, run: &Run) -> bool {
        let reported_lately = || {
            let view = self.state.snapshot().ok()?;
            Some(view.now().watched.since(view.task(run.task).ok()?.changed.watched) < WIND_DOWN)
        };
        matches!(run.end, Some(RunEnd::Succeeded | RunEnd::Failed))
            && reported_lately() == Some(true)
    }
}
