//! Putting a dispatcher together.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Arc;

use dispatch_state::{DispatchState, Environment, Kind};
use recovery::Recovery;
use runtime::Runtime;
use team_routing::Calls;
use tokio::sync::{mpsc, watch};
use topology::Workflows;

use crate::engine::Engine;
use crate::plan::Planner;
use crate::runtimes::Runtimes;
use crate::{Dispatcher, Settings, routing, workflows};

/// Starts a [`Dispatcher`].
#[must_use]
pub struct Builder {
    state: DispatchState,
    settings: Settings,
    runtimes: BTreeMap<Kind, Arc<dyn Runtime>>,
    variables: Environment,
}

impl Builder {
    /// Runs tasks of this kind there. External tasks, workflows and gates need no runtime.
    pub fn runtime(mut self, kind: Kind, runtime: Arc<dyn Runtime>) -> Self {
        self.runtimes.insert(kind, runtime);
        self
    }

    /// Uses these settings instead of the defaults.
    pub fn settings(mut self, settings: Settings) -> Self {
        self.settings = settings;
        self
    }

    /// Adds a variable to every run's environment.
    pub fn variable(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.variables.set(name, value);
        self
    }

    /// Starts dispatch, restart recovery and the watchdog in the background. The dispatcher takes
    /// requests at once.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn start(self) -> Dispatcher {
        let workflows = Workflows::new(workflows::encode);
        let runtimes =
            Arc::new(Runtimes { by_kind: self.runtimes, workflows, state: self.state.clone() });
        let (askings, to_ask) = mpsc::channel(routing::MAX_WAITING);
        let recovery = Recovery::new(self.state.clone(), runtimes.clone(), self.settings.recovery);
        let planner = Planner {
            settings: Arc::new(self.settings),
            runtimes: runtimes.clone(),
            draining: false,
        };
        let engine = Engine {
            state: self.state,
            recovery,
            runtimes,
            variables: self.variables,
            planner: watch::Sender::new(planner),
            calls: Calls::new(),
            askings,
        };
        Dispatcher::spawn(engine, to_ask)
    }

    pub(crate) fn new(state: DispatchState) -> Self {
        Self {
            state,
            settings: Settings::default(),
            runtimes: BTreeMap::new(),
            variables: Environment::default(),
        }
    }
}
