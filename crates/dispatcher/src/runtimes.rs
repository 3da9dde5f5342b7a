//! Which runtime a run belongs to.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use dispatch_state::{Kind, Run};
use runtime::{Probe, Runtime, Stop, Supervisor};

use crate::DispatchError;

/// All of a dispatcher's runtimes, which recovery sees as one supervisor.
#[derive(Default)]
pub(crate) struct Runtimes(pub(crate) BTreeMap<Kind, Arc<dyn Runtime>>);

impl Runtimes {
    pub(crate) fn of(&self, kind: Kind) -> Result<&dyn Runtime, DispatchError> {
        self.0.get(&kind).map(Arc::as_ref).ok_or(DispatchError::NoRuntime(kind))
    }
}

/// A run from an earlier start may belong to a runtime that this start lacks, and may well be alive.
#[async_trait]
impl Supervisor for Runtimes {
    async fn probe(&self, run: &Run) -> Probe {
        match self.of(run.kind) {
            Ok(runtime) => runtime.probe(run).await,
            Err(missing) => Probe::CannotTell(missing.to_string()),
        }
    }

    async fn stop(&self, run: &Run) -> Stop {
        match self.of(run.kind) {
            Ok(runtime) => runtime.stop(run).await,
            Err(missing) => Stop::CannotTell(missing.to_string()),
        }
    }
}
