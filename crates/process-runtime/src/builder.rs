//! Setting up a [`ProcessRuntime`].

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, PathBuf};
use std::time::Duration;

use crate::boot::Boot;
use crate::{ProcessRuntime, keeper, linux};

/// The default for [`Builder::stop_grace`].
pub const DEFAULT_STOP_GRACE: Duration = Duration::from_secs(10);
/// The default for [`Builder::max_log_size`].
pub const DEFAULT_MAX_LOG_SIZE: u64 = 64 << 20;

/// The program to start as a keeper: the process that supervises one run at a time, and outlives
/// the daemon.
#[derive(Clone, Debug)]
pub struct Keeper(Option<PathBuf>);

impl Keeper {
    /// Uses the running program, whose `main` must begin with
    /// [`keep_if_asked`](crate::keep_if_asked). This goes on working after an upgrade has replaced
    /// the program's file.
    pub fn this_program() -> Self {
        Self(None)
    }

    /// Uses the program at this path: `dogwatch-keeper`, or any other that calls
    /// [`keep_if_asked`](crate::keep_if_asked).
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(Some(path.into()))
    }

    pub(crate) fn program(self) -> Result<PathBuf, SetupError> {
        match self.0 {
            Some(path) => path::absolute(&path)
                .and_then(|program| program.metadata().map(|_| program))
                .map_err(|cause| SetupError::Keeper { path, cause }),
            None if keeper::is_available() => Ok(linux::THIS_PROGRAM.into()),
            // Each launch would run the embedder's whole `main` again.
            None => Err(SetupError::NotAKeeper),
        }
    }
}

/// A builder for a [`ProcessRuntime`]. See [`ProcessRuntime::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    runs: PathBuf,
    keeper: Keeper,
    limits: Limits,
}

impl Builder {
    /// Sets how long a stopped run has between TERM and KILL. The default is 10 seconds.
    pub fn stop_grace(mut self, grace: Duration) -> Self {
        self.limits.stop_grace = grace;
        self
    }

    /// Sets how many bytes of each run's log are kept. The default is 64 MiB.
    pub fn max_log_size(mut self, bytes: u64) -> Self {
        self.limits.max_log_size = bytes;
        self
    }

    /// Creates the runtime, and its runs folder if that is missing.
    ///
    /// # Errors
    /// Fails if the folder or the keeper program cannot be used.
    pub fn build(self) -> Result<ProcessRuntime, SetupError> {
        let keeper = self.keeper.program()?;
        let boot_id = linux::boot_id().map_err(SetupError::BootId)?;
        let open = || {
            let runs = path::absolute(&self.runs)?;
            DirBuilder::new().recursive(true).mode(0o700).create(&runs)?;
            let boot = Boot::load(&runs, boot_id)?;
            Ok(ProcessRuntime::new(runs, keeper, boot, self.limits))
        };
        open().map_err(|cause| SetupError::Folder { path: self.runs, cause })
    }

    pub(crate) fn new(runs: PathBuf, keeper: Keeper) -> Self {
        let limits = Limits { stop_grace: DEFAULT_STOP_GRACE, max_log_size: DEFAULT_MAX_LOG_SIZE };
        Self { runs, keeper, limits }
    }
}

/// Why a [`ProcessRuntime`] could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// The runs folder cannot be made or read.
    #[error("cannot use `{}` as the runs folder: {cause}", path.display())]
    #[non_exhaustive]
    Folder {
        /// The path of the runs folder.
        path: PathBuf,
        /// The underlying error.
        cause: io::Error,
    },
    /// The program given to [`Keeper::at`] cannot be found.
    #[error("cannot use `{}` as the keeper: {cause}", path.display())]
    #[non_exhaustive]
    Keeper {
        /// The path that was given.
        path: PathBuf,
        /// The underlying error.
        cause: io::Error,
    },
    /// [`Keeper::this_program`] was used in a program that cannot serve as one.
    #[error(
        "this program cannot be a keeper; call `process_runtime::keep_if_asked()` first in `main`"
    )]
    NotAKeeper,
    /// The machine's boot id cannot be read, so a reboot could not be detected.
    #[error("cannot read this machine's boot id: {0}; is /proc mounted?")]
    BootId(io::Error),
}

/// The settings that a run takes with it at launch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) stop_grace: Duration,
    pub(crate) max_log_size: u64,
}
