//! The two traits: [`Supervisor`], which recovery needs, and [`Runtime`], which a dispatcher needs.

use async_trait::async_trait;
use dispatch_state::{Exit, Failure, Run};

use crate::{Launch, LogChunk};

/// Looks at runs and ends them. This is all that recovery and the watchdog need.
///
/// Neither call waits for the work: each answers at once with what it knows, and may be repeated,
/// by this process or a later one. A run of kind `external` is never asked about.
///
/// This one watches work that its own process runs as tokio tasks:
///
/// ```
/// use std::collections::HashMap;
/// use std::sync::Mutex;
///
/// use dispatch_state::{Run, RunId, StartId};
/// use runtime::{Probe, Stop, Supervisor, async_trait};
/// use tokio::task::JoinHandle;
///
/// struct Tasks {
///     this_start: StartId,
///     /// `None` forbids a start: whoever spawns a run's task does so only if it has no entry.
///     runs: Mutex<HashMap<RunId, Option<JoinHandle<()>>>>,
/// }
///
/// #[async_trait]
/// impl Supervisor for Tasks {
///     async fn probe(&self, run: &Run) -> Probe {
///         match self.runs.lock().unwrap().get(&run.id) {
///             // The mark never changes, so only heartbeats count as progress.
///             Some(Some(task)) if !task.is_finished() => Probe::Alive { progress: 0 },
///             None if run.start == self.this_start => Probe::NotStarted,
///             _ => Probe::Gone,
///         }
///     }
///
///     async fn stop(&self, run: &Run) -> Stop {
///         match self.runs.lock().unwrap().entry(run.id).or_default() {
///             Some(task) if !task.is_finished() => {
///                 task.abort();
///                 Stop::Dying
///             }
///             _ => Stop::Dead(None),
///         }
///     }
/// }
/// ```
#[async_trait]
pub trait Supervisor: Send + Sync {
    /// Reports what has become of the run. It has no effects: it starts, stops and writes nothing.
    async fn probe(&self, run: &Run) -> Probe;

    /// Starts to end the run's whole tree, and forbids any later launch of it.
    ///
    /// For a run that probed as [`Probe::Finishing`], it also does the work that was left, and
    /// answers with the exit that counts.
    async fn stop(&self, run: &Run) -> Stop;
}

/// Starts runs and keeps their logs.
#[async_trait]
pub trait Runtime: Supervisor {
    /// Starts the run. However often it is called, the work starts at most once, and never after
    /// [`Supervisor::stop`].
    ///
    /// # Errors
    /// When the run could not be started. The caller ends it with that failure and stops it.
    async fn launch(&self, launch: Launch) -> Result<(), Failure>;

    /// Returns when a probe or stop of this run may have a new answer, so that nobody polls.
    /// It must return once the run is neither alive nor delayed, may return earlier, and may be dropped.
    async fn changed(&self, run: &Run);

    /// Says that the ledger has durably recorded the run's death. The log stays.
    async fn forget(&self, _run: &Run) {}

    /// Up to `limit` bytes of the run's log from `offset`, which is 0 or a [`LogChunk::next`].
    /// An empty chunk means that there is no more for now.
    ///
    /// # Errors
    /// When the log exists but cannot be read.
    async fn log(&self, run: &Run, offset: u64, limit: usize) -> std::io::Result<LogChunk>;

    /// Answers a message from this runtime's own end of a remote run, whose token it has shown.
    ///
    /// # Errors
    /// `InvalidData` for a message that cannot be read, and `Unsupported` if none is expected.
    /// After any other error the message may be sent again.
    #[doc(hidden)]
    async fn hear(&self, _run: &Run, _message: Vec<u8>) -> std::io::Result<Vec<u8>> {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}

/// What a [`Supervisor`] sees of a run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Probe {
    /// It has certainly never started, and a launch could still start it.
    NotStarted,
    /// It has been launched, and has yet to start, for this cause. It does not go stale meanwhile.
    Delayed(Delay),
    /// It is running.
    Alive {
        /// Starts at 0, and changes whenever the run makes progress. It is a mark and not a time,
        /// so no clock but the watchdog's own can make a run look stuck.
        progress: u64,
    },
    /// It has ended, and its whole tree is dead.
    Exited(Exit),
    /// Its whole tree is dead, but its runtime has work to do before the exit counts, such as a
    /// commit. Recovery stores the intent to do that work, and then calls [`Supervisor::stop`].
    Finishing,
    /// It will never report. Parts of it may still run until [`Supervisor::stop`] says otherwise.
    Gone,
    /// There is no telling, for this reason. Unreachable is not dead.
    CannotTell(String),
}

/// Why a run that has been launched has yet to start. Each holds the particulars, for people.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delay {
    /// No node has room for it, or none fits it.
    NoRoom(String),
    /// It is on its way to a node.
    Starting(String),
}

/// How far a [`Supervisor::stop`] has come.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// Nothing of the run is left, and nothing can start. Holds its exit, if that was recorded.
    Dead(Option<Exit>),
    /// It has been told to end. Ask again.
    Dying,
    /// There is no telling, for this reason. Ask again.
    CannotTell(String),
}
