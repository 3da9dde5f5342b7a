//! Putting a service together.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;

use dispatch_state::DispatchState;
use dispatcher::Dispatcher;
use process_runtime::{Keeper, RunFolders};
use worktrees::Worktrees;

use crate::runtimes::Runtimes;
use crate::{Folder, Retention, Service, ServiceError, Settings};

/// The ledger holds tasks' environments, so only its owner may enter the folder.
const OWNER_ONLY: u32 = 0o700;

type Customize = Box<dyn FnOnce(dispatcher::Builder) -> dispatcher::Builder + Send>;

/// Starts a [`Service`].
#[must_use]
pub struct Builder {
    folder: PathBuf,
    state: Option<DispatchState>,
    keeper: Keeper,
    settings: Settings,
    customize: Vec<Customize>,
}

/// A service that has passed all that can fail, and has launched nothing yet.
#[doc(hidden)]
#[must_use]
pub struct Prepared {
    folder: Folder,
    runtimes: Runtimes,
    dispatcher: dispatcher::Builder,
    retention: Retention,
}

impl Service {
    /// Begins a service that keeps its ledger, runs and worktrees in this folder. The folder is
    /// made if it is missing, and has the layout of the binary's home.
    pub fn builder(folder: impl Into<PathBuf>) -> Builder {
        Builder {
            folder: folder.into(),
            state: None,
            keeper: Keeper::this_program(),
            settings: Settings::default(),
            customize: Vec::new(),
        }
    }
}

impl Builder {
    /// Uses these settings instead of the defaults.
    pub fn settings(mut self, settings: Settings) -> Self {
        self.settings = settings;
        self
    }

    /// Uses this open ledger instead of opening the folder's, as for a clock of your own.
    pub fn state(mut self, state: DispatchState) -> Self {
        self.state = Some(state);
        self
    }

    /// Runs commands under this keeper. The default is this program, which must then call
    /// [`keep_if_asked`](crate::keep_if_asked).
    pub fn keeper(mut self, keeper: Keeper) -> Self {
        self.keeper = keeper;
        self
    }

    /// Adds to the dispatcher before it starts, such as [handlers](dispatcher::Builder::handler).
    pub fn dispatcher(
        mut self,
        customize: impl FnOnce(dispatcher::Builder) -> dispatcher::Builder + Send + 'static,
    ) -> Self {
        self.customize.push(Box::new(customize));
        self
    }

    /// Opens the ledger, and starts dispatch, restart recovery, the watchdog and retention in the
    /// background.
    ///
    /// # Errors
    /// When the settings are bad, or the folder, the ledger or the keeper cannot be used. Nothing
    /// has been launched then.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn start(self) -> Result<Service, ServiceError> {
        self.prepare().map(Prepared::start)
    }

    /// Does the part of [`start`](Self::start) that can fail.
    #[doc(hidden)]
    pub fn prepare(self) -> Result<Prepared, ServiceError> {
        let dispatch = self.settings.for_dispatcher()?;
        let cannot = || ServiceError::cannot(format!("use the folder `{}`", self.folder.display()));
        // Runs start in other folders, and are told these paths.
        let folder = Folder::new(std::path::absolute(&self.folder).map_err(cannot())?);
        DirBuilder::new()
            .recursive(true)
            .mode(OWNER_ONLY)
            .create(folder.for_sandboxes().path())
            .map_err(cannot())?;
        if self.state.is_none() {
            folder.must_have_its_ledger()?;
        }
        folder.remove_unfinished_backup();
        let state = self.state.map_or_else(|| DispatchState::open(folder.ledger()), Ok)?;
        let runtimes = Runtimes::new(&folder, self.keeper, &state)?;
        runtimes.configure(&self.settings)?;
        let mut dispatcher = runtimes
            .attach(Dispatcher::builder(state))
            .settings(dispatch)
            .variable("DOGWATCH_HOME", folder.path());
        for customize in self.customize {
            dispatcher = customize(dispatcher);
        }
        Ok(Prepared { folder, runtimes, dispatcher, retention: self.settings.retention })
    }
}

impl Prepared {
    pub fn start(self) -> Service {
        let mut service = Service::from(self.dispatcher.start())
            .with_worktrees(Worktrees::new(self.folder.worktrees()))
            .with_logs(RunFolders::at(self.folder.runs()));
        service.runtimes = Some(Arc::new(self.runtimes));
        service.folder = Some(self.folder);
        service.set_retention(self.retention);
        service.spawn_retention()
    }
}
