//! Putting a dispatcher together.

use std::ffi::OsString;
use std::sync::Arc;

use dispatch_state::{DispatchState, Environment, Failure, Kind};
use recovery::Recovery;
use runtime::Runtime;
use serde::Serialize;
use serde::de::DeserializeOwned;
use team_routing::Calls;
use tokio::sync::{Notify, mpsc, watch};
use topology::Workflows;

use crate::engine::Engine;
use crate::handlers::{Handlers, Registry};
use crate::notices::NoticeQueues;
use crate::plan::Planner;
use crate::runtimes::{ByKind, Runtimes};
use crate::{DispatchError, Dispatcher, Job, Settings, routing, workflows};

/// Starts a [`Dispatcher`].
#[must_use]
pub struct Builder {
    state: DispatchState,
    settings: Settings,
    runtimes: ByKind,
    remote_runtimes: ByKind,
    handlers: Registry,
    variables: Environment,
}

impl Builder {
    /// Runs tasks of this kind there. External tasks, workflows and gates need no runtime.
    pub fn runtime(mut self, kind: Kind, runtime: Arc<dyn Runtime>) -> Self {
        self.runtimes.insert(kind, runtime);
        self
    }

    /// Runs tasks of this kind there if their pool is [remote](crate::Pool::remote).
    pub fn remote_runtime(mut self, kind: Kind, runtime: Arc<dyn Runtime>) -> Self {
        self.remote_runtimes.insert(kind, runtime);
        self
    }

    /// Runs `function` for each task made by a [`Call`](crate::Call) to this name, in this process.
    ///
    /// It is given the call's input, and its `Ok` is the task's output. A panic is a failure. A
    /// handler dies with its process, so after a crash its task is recovered and runs again.
    /// Handlers take the place of any [`runtime`](Self::runtime) for [`Kind::Handler`].
    ///
    /// ```
    /// use dispatcher::{Call, DispatchState, Dispatcher};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// let dispatcher = Dispatcher::builder(DispatchState::open(folder.path().join("ledger.redb"))?)
    ///     .handler("double", |_job, number: u32| async move { Ok(2 * number) })
    ///     .start();
    ///
    /// let task = dispatcher.submit(Call::new("double", &21)?).await?.id;
    /// assert_eq!(dispatcher.output::<u32>(task).await?, 42);
    /// # Ok(()) }
    /// ```
    pub fn handler<Input, Output, Work>(
        mut self,
        name: impl Into<String>,
        function: impl Fn(Job, Input) -> Work + Send + Sync + 'static,
    ) -> Self
    where
        Input: DeserializeOwned,
        Output: Serialize,
        Work: Future<Output = Result<Output, Failure>> + Send + 'static,
    {
        self.handlers.add(name.into(), function);
        self
    }

    /// Uses these settings instead of the defaults.
    pub fn settings(mut self, settings: Settings) -> Self {
        self.settings = settings;
        self
    }

    /// Adds a variable to the environment of every run on this machine.
    pub fn variable(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.variables.set(name, value);
        self
    }

    /// Starts dispatch, restart recovery and the watchdog in the background. The dispatcher takes
    /// requests at once.
    ///
    /// # Errors
    /// When the settings fail their [check](Settings::check). Nothing is started then.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn try_start(self) -> Result<Dispatcher, DispatchError> {
        self.settings.check().map(|()| self.start())
    }

    /// Starts like [`try_start`](Self::try_start), for settings that are known to be good. If they
    /// are not, the fault is logged, and each task that it keeps from starting is blocked.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn start(mut self) -> Dispatcher {
        self.settings.check().unwrap_or_else(|error| logger::error!("{error}"));
        let handlers = (!self.handlers.is_empty())
            .then(|| Arc::new(Handlers::new(self.handlers, self.state.clone())));
        self.runtimes
            .extend(handlers.clone().map(|handlers| (Kind::Handler, handlers as Arc<dyn Runtime>)));
        let workflows = Workflows::new(workflows::encode);
        let (local, remote) = (self.runtimes, self.remote_runtimes);
        let runtimes = Arc::new(Runtimes { local, remote, workflows, state: self.state.clone() });
        let (askings, to_ask) = mpsc::channel(routing::MAX_WAITING);
        let recovery =
            Recovery::new(self.state.clone(), runtimes.clone(), self.settings.recovery_policy());
        let planner = Planner {
            settings: Arc::new(self.settings),
            runtimes: runtimes.clone(),
            draining: false,
        };
        let engine = Engine {
            notices: NoticeQueues::new(&self.state, &planner.settings),
            schedule_added: Notify::new(),
            state: self.state,
            recovery,
            handlers,
            runtimes,
            variables: self.variables,
            planner: watch::Sender::new(planner),
            calls: Calls::new(),
            askings,
            stopped: watch::Sender::new(None),
        };
        Dispatcher::spawn(engine, to_ask)
    }

    pub(crate) fn new(state: DispatchState) -> Self {
        Self {
            state,
            settings: Settings::default(),
            runtimes: ByKind::new(),
            remote_runtimes: ByKind::new(),
            handlers: Registry::default(),
            variables: Environment::default(),
        }
    }
}
