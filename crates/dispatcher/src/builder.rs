//! Putting a dispatcher together.

use std::ffi::OsString;
use std::sync::{Arc, Weak};

use dispatch_state::{DispatchState, Environment, Failure, Kind};
use recovery::Recovery;
use runtime::Runtime;
use serde::Serialize;
use serde::de::DeserializeOwned;
use team_routing::Calls;
use tokio::sync::{Notify, mpsc, watch};
use topology::Workflows;

use crate::engine::Engine;
use crate::handlers::{CrashPoint, Registry, Running};
use crate::notices::NoticeQueues;
use crate::plan::Planner;
use crate::pool_sizes;
use crate::routing::Asking;
use crate::runtimes::{ByKind, Runtimes};
use crate::{
    DispatchError, Dispatcher, Handlers, Job, Settings, mark_as_embedded, routing, workflows,
};

/// Starts a [`Dispatcher`].
#[must_use]
pub struct Builder {
    state: DispatchState,
    settings: Settings,
    runtimes: ByKind,
    remote_runtimes: ByKind,
    handlers: Registry,
    variables: Environment,
    pub(crate) crash_point: Option<CrashPoint>,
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
        self.handlers.add(name.into(), Arc::new(()), function);
        self
    }

    /// Adds handlers whose calls are typed, and which share a value. May be repeated.
    pub fn handlers<State>(mut self, handlers: Handlers<State>) -> Self {
        self.handlers.extend(handlers.registry);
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
    /// When the settings fail their [check](Settings::check), or two handlers have one name. Nothing
    /// is started then.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn try_start(self) -> Result<Dispatcher, DispatchError> {
        if let Some(name) = &self.handlers.duplicate {
            return Err(DispatchError::BadSettings(format!("two handlers are named `{name}`")));
        }
        self.settings.check().map(|()| self.start())
    }

    /// Starts like [`try_start`](Self::try_start), for settings that are known to be good. If they
    /// are not, the fault is logged, and each task that it keeps from starting is blocked.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn start(self) -> Dispatcher {
        self.settings.check().unwrap_or_else(|error| logger::error!("{error}"));
        if !self.handlers.is_empty() {
            mark_as_embedded(&self.state);
        }
        crate::secrets::mask_all_variables(&self.state, self.variables.clone());
        let (askings, to_ask) = mpsc::channel(routing::MAX_WAITING);
        Dispatcher::spawn(Arc::new_cyclic(|engine| self.assemble(engine, askings)), to_ask)
    }

    fn assemble(mut self, engine: &Weak<Engine>, askings: mpsc::Sender<Asking>) -> Engine {
        let changed = Arc::new(Notify::new());
        let handlers = (!self.handlers.is_empty()).then(|| {
            let engine = (engine.clone(), changed.clone());
            Arc::new(Running::new(self.handlers, self.state.clone(), engine, self.crash_point))
        });
        self.runtimes
            .extend(handlers.clone().map(|handlers| (Kind::Handler, handlers as Arc<dyn Runtime>)));
        let workflows = Workflows::new(workflows::encode);
        let (local, remote) = (self.runtimes, self.remote_runtimes);
        let runtimes = Arc::new(Runtimes {
            routers: Default::default(),
            local,
            remote,
            workflows,
            state: self.state.clone(),
        });
        let settings = pool_sizes::applied_to(&self.settings, &self.state);
        let recovery =
            Recovery::new(self.state.clone(), runtimes.clone(), settings.recovery_policy());
        let planner = Planner {
            settings: Arc::new(settings),
            configured: Arc::new(self.settings),
            runtimes: runtimes.clone(),
            draining: false,
        };
        Engine {
            notices: NoticeQueues::new(&self.state, &planner.settings),
            schedule_added: Notify::new(),
            state: self.state,
            changed,
            recovery,
            handlers,
            runtimes,
            variables: self.variables,
            planner: watch::Sender::new(planner),
            calls: Calls::new(),
            askings,
            stopped: watch::Sender::new(None),
        }
    }

    pub(crate) fn new(state: DispatchState) -> Self {
        Self {
            state,
            settings: Settings::default(),
            runtimes: ByKind::new(),
            remote_runtimes: ByKind::new(),
            handlers: Registry::default(),
            variables: Environment::default(),
            crash_point: None,
        }
    }
}
