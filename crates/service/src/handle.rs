//! The handle to a running service: its parts, changing its settings, and ending it.

use std::sync::Arc;

use dispatch_state::{Snapshot, StateError, Task, View};
use dispatcher::Dispatcher;
use runtime::Archive;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;
use worktrees::{Worktree, Worktrees};

use crate::error::Result;
use crate::runtimes::Runtimes;
use crate::{Retention, ServiceError, Settings};

/// A running Dogwatch. Clones share it, and it stops when the last one is dropped.
///
/// Stopping leaves commands going: the next service on the same folder adopts them.
#[derive(Clone)]
pub struct Service {
    pub(crate) dispatcher: Dispatcher,
    /// Absent if the embedder has stacked the runtimes.
    pub(crate) runtimes: Option<Arc<Runtimes>>,
    pub(crate) folder: Option<crate::Folder>,
    pub(crate) worktrees: Option<Worktrees>,
    pub(crate) logs: Option<Arc<dyn Archive>>,
    pub(crate) retention: watch::Sender<Retention>,
    /// Held by the one loop that enforces retention.
    pub(crate) retention_loop: Arc<Mutex<()>>,
    background: Arc<JoinSet<()>>,
}

impl Service {
    /// Returns the folder in which its confined runs look for a socket.
    #[doc(hidden)]
    pub fn folder_for_sandboxes(&self) -> Option<crate::Folder> {
        self.folder.as_ref().map(crate::Folder::for_sandboxes)
    }

    /// The dispatcher, for waiting, cancelling, retrying, pausing, logs and the ledger.
    pub fn dispatcher(&self) -> &Dispatcher {
        &self.dispatcher
    }

    /// Changes the settings. Runs go on even if their pool or agent has gone.
    ///
    /// # Errors
    /// When the settings are bad. The old ones stay in force.
    pub fn reconfigure(&self, settings: Settings) -> Result<(), ServiceError> {
        let dispatch = settings.for_dispatcher()?;
        // First, or a task could be claimed for a new agent that cannot be launched yet.
        self.runtimes.iter().try_for_each(|runtimes| runtimes.configure(&settings))?;
        self.dispatcher.try_reconfigure(dispatch)?;
        self.set_retention(settings.retention);
        Ok(())
    }

    /// Stops dispatching and closes the ledger. Commands go on; [drain](Dispatcher::drain) first to
    /// let them finish.
    pub async fn shutdown(&self) {
        self.set_retention(Retention::OFF);
        self.dispatcher.shutdown().await;
    }

    /// Finds the worktree that a task works in, which may be an ancestor's.
    #[doc(hidden)]
    pub fn worktree_of(&self, view: &impl View, task: &Task) -> Result<Option<Worktree>> {
        let Some(workspace) = view.workspace(task)? else { return Ok(None) };
        let tree = self.worktrees()?.of(&workspace)?;
        Ok(Some(match view.environment(&view.task(workspace.owner)?)? {
            Some(submitters) => tree.with_environment(submitters),
            None => tree,
        }))
    }

    /// Lets tasks ask for a worktree. The dispatcher must run its commands in these same worktrees.
    #[doc(hidden)]
    #[must_use]
    pub fn with_worktrees(mut self, worktrees: Worktrees) -> Self {
        self.worktrees = Some(worktrees);
        self
    }

    /// Lets clean-ups remove logs from here.
    #[doc(hidden)]
    #[must_use]
    pub fn with_logs(mut self, archive: impl Archive + 'static) -> Self {
        self.logs = Some(Arc::new(archive));
        self
    }

    /// Starts the retention loop, which ends when the last clone of the service is dropped. The
    /// loop's own clone is made first, so it does not keep the loop alive.
    pub(crate) fn spawn_retention(mut self) -> Self {
        let (service, mut background) = (self.clone(), JoinSet::new());
        background.spawn(async move { service.enforce_retention().await });
        self.background = Arc::new(background);
        self
    }

    pub(crate) fn snapshot(&self) -> Result<Snapshot, StateError> {
        self.dispatcher.state().snapshot()
    }

    pub(crate) fn worktrees(&self) -> Result<&Worktrees> {
        self.worktrees.as_ref().ok_or(ServiceError::WorktreesOff)
    }

    /// Does blocking or long work on a thread of its own, so that it does not hold up dispatch.
    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let service = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&service)).await;
        done.map_err(|error| ServiceError::System(error.to_string()))?
    }
}

/// Applies the service's rules to a dispatcher whose runtimes you have stacked yourself. It has no
/// worktrees, and removes nothing.
impl From<Dispatcher> for Service {
    fn from(dispatcher: Dispatcher) -> Self {
        Self {
            dispatcher,
            runtimes: None,
            folder: None,
            worktrees: None,
            logs: None,
            retention: watch::Sender::new(Retention::OFF),
            retention_loop: Arc::default(),
            background: Arc::default(),
        }
    }
}

impl std::fmt::Debug for Service {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Service").field("dispatcher", &self.dispatcher).finish_non_exhaustive()
    }
}
