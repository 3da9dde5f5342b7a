//! Which runtime a run belongs to.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use dispatch_state::{DispatchState, Exit, Failure, Json, Kind, Run, StateError, View};
use runtime::{Probe, Runtime, Stop, Supervisor};
use topology::Workflows;

use crate::{DispatchError, recheck, split};

pub(crate) type ByKind = BTreeMap<Kind, Arc<dyn Runtime>>;

/// All of a dispatcher's runtimes, which recovery sees as one supervisor.
pub(crate) struct Runtimes {
    pub(crate) local: ByKind,
    pub(crate) remote: ByKind,
    /// Advances workflows, and checks their steps' outputs against their schemas.
    pub(crate) workflows: Workflows,
    pub(crate) routers: crate::routing::RouterLoads,
    pub(crate) state: DispatchState,
}

impl Runtimes {
    /// Finds a run's runtime from the run's own row. Its pool's settings may have changed since,
    /// and any other runtime would report the run as not started.
    pub(crate) fn of(&self, run: &Run) -> Result<&dyn Runtime, DispatchError> {
        self.for_kind(run.kind, run.is_remote())
    }

    pub(crate) fn for_kind(&self, kind: Kind, remote: bool) -> Result<&dyn Runtime, DispatchError> {
        let (runtimes, missing) = match remote {
            true => (&self.remote, DispatchError::NoRemoteRuntime(kind)),
            false => (&self.local, DispatchError::NoRuntime(kind)),
        };
        runtimes.get(&kind).map(Arc::as_ref).ok_or(missing)
    }

    /// The output to store for a run that succeeded, or the failure that it counts as.
    pub(crate) fn vet(
        &self,
        run: &Run,
        output: Option<Json>,
    ) -> Result<Result<Option<Json>, Failure>, StateError> {
        let view = self.state.snapshot()?;
        self.workflows.vet(&view, &view.task(run.task)?, output)
    }

    /// Checks a successful exit against its step's schema, and adds the subtasks of a split or a
    /// repeated check. Every exit passes through here, whoever probes the run.
    fn vetted(&self, run: &Run, mut exit: Exit) -> Result<Exit, StateError> {
        // A report was vetted when it came, and a task with a check can make none. A suspension has no result.
        if run.reported || exit.suspension.is_some() {
            return Ok(exit);
        }
        let Ok(output) = exit.result else { return Ok(exit) };
        let view = self.state.snapshot()?;
        let task = view.task(run.task)?;
        exit.result = match split::wanted(&view, &task)? {
            Some(prompt) => split::subtasks(&task, &prompt, output.as_ref()).map(|subtasks| {
                exit.subtasks = subtasks;
                output
            }),
            None => {
                exit.subtasks.extend(recheck::after_children(&view, &task)?);
                self.workflows.vet(&view, &task, output)?
            }
        };
        Ok(exit)
    }
}

/// Passes each call to the run's runtime. If this start lacks that runtime the answer is
/// `CannotTell`, since the run may well be alive.
#[async_trait]
impl Supervisor for Runtimes {
    async fn probe(&self, run: &Run) -> Probe {
        match self.of(run) {
            Ok(runtime) => match runtime.probe(run).await {
                Probe::Exited(exit) => self
                    .vetted(run, exit)
                    .map_or_else(|error| Probe::CannotTell(error.to_string()), Probe::Exited),
                other => other,
            },
            Err(missing) => Probe::CannotTell(missing.to_string()),
        }
    }

    async fn stop(&self, run: &Run) -> Stop {
        match self.of(run) {
            Ok(runtime) => match runtime.stop(run).await {
                // A run that is finishing still holds its claim, so this exit counts.
                Stop::Dead(Some(exit)) if run.end.is_none() => match self.vetted(run, exit) {
                    Ok(exit) => Stop::Dead(Some(exit)),
                    Err(error) => Stop::CannotTell(error.to_string()),
                },
                other => other,
            },
            Err(missing) => Stop::CannotTell(missing.to_string()),
        }
    }
}
