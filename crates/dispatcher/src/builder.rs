//! Putting a dispatcher together.

use std::ffi::OsString;
use std::sync::Arc;

use dispatch_state::{DispatchState, Environment, Kind};
use recovery::Recovery;
use runtime::Runtime;
use tokio::sync::watch;

use crate::engine::Engine;
use crate::plan::Planner;
use crate::runtimes::Runtimes;
use crate::{Dispatcher, Settings};

/// Starts a [`Dispatcher`].
#[must_use]
pub struct Builder {
    state: DispatchState,
    settings: Settings,
    runtimes: Runtimes,
    variables: Environment,
}

impl Builder {
    /// Runs tasks of this kind there. External tasks, workflows and gates need no runtime.
    pub fn runtime(mut self, kind: Kind, runtime: Arc<dyn Runtime>) -> Self {
        self.runtimes.0.insert(kind, runtime);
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
        let runtimes = Arc::new(self.runtimes);
        let recovery = Recovery::new(self.state.clone(), runtimes.clone(), self.settings.recovery);
        let planner = Planner {
            settings: Arc::new(self.settings),
            runtimes: runtimes.clone(),
            draining: false,
        };
        Dispatcher::spawn(Engine {
            state: self.state,
            recovery,
            runtimes,
            variables: self.variables,
            planner: watch::Sender::new(planner),
        })
    }

    pub(crate) fn new(state: DispatchState) -> Self {
        Self {
            state,
            settings: Settings::default(),
            runtimes: Runtimes::default(),
            variables: Environment::default(),
        }
    }
}
